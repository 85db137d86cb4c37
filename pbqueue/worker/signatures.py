"""For type checkers: which functions can be the handler of a `Queue[T, R]`."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, Protocol, TypeVar, overload

from pbqueue.worker.job import Job

T = TypeVar("T")
R = TypeVar("R")
R_contra = TypeVar("R_contra", contravariant=True)
Later = Coroutine[Any, Any, R]
Outcomes = Sequence[R | BaseException] | None


class Decorator(Protocol[T, R]):
    @overload
    def __call__(self, handler: Callable[[T], Awaitable[R]], /) -> Callable[[T], Later[R]]: ...
    @overload
    def __call__(
        self, handler: Callable[[T, Job[T]], Awaitable[R]], /
    ) -> Callable[[T, Job[T]], Later[R]]: ...
    @overload
    def __call__(self, handler: Callable[[T], R], /) -> Callable[[T], R]: ...
    @overload
    def __call__(self, handler: Callable[[T, Job[T]], R], /) -> Callable[[T, Job[T]], R]: ...


class BatchDecorator(Protocol[T, R_contra]):
    @overload
    def __call__(
        self, handler: Callable[[list[T]], Outcomes[R_contra] | Awaitable[Outcomes[R_contra]]], /
    ) -> Callable[[list[T]], Any]: ...
    @overload
    def __call__(
        self,
        handler: Callable[
            [list[T], list[Job[T]]], Outcomes[R_contra] | Awaitable[Outcomes[R_contra]]
        ],
        /,
    ) -> Callable[[list[T], list[Job[T]]], Any]: ...
