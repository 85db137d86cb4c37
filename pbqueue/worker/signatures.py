"""For type checkers: which functions can be the handler of a `Queue[T, R]`."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar, overload

from pbqueue.worker.job import Job

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")
T_contra = TypeVar("T_contra", contravariant=True)
R_co = TypeVar("R_co", covariant=True)
R_contra = TypeVar("R_contra", contravariant=True)
Later = Coroutine[Any, Any, R]
Outcomes = Sequence[R | BaseException] | None


class Handler(Protocol[T_contra, P, R_co]):
    def __call__(self, task: T_contra, /, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


class AnyResultDecorator(Protocol[T]):
    """With no overloads, an error names just what is wrong."""

    def __call__(self, handler: Handler[T, P, R], /) -> Handler[T, P, R]: ...


class Decorator(Protocol[T, R]):
    """mypy's error shows the first overload, and pyright's the last."""

    @overload
    def __call__(self, handler: Handler[T, P, R], /) -> Handler[T, P, R]: ...
    @overload
    def __call__(self, handler: Handler[T, P, R | Awaitable[R]], /) -> Handler[T, P, Later[R]]: ...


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
