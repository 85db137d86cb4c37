"""`@task`: a function with a queue of its own, whose payloads are its arguments."""

import functools
import logging
from collections.abc import AsyncIterable, Callable, Coroutine, Iterable
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    TypeVar,
    Unpack,
    overload,
)

from pbqueue.client.connection import Connection
from pbqueue.client.queue import Queue
from pbqueue.client.ref import TaskRef
from pbqueue.engine.bulk import NewChunk
from pbqueue.engine.push import Stored
from pbqueue.errors import InvalidOption
from pbqueue.model import annotations, options
from pbqueue.model.arguments import Arguments, Payload
from pbqueue.model.codec import Codec
from pbqueue.model.options import Duration, Entry, PushOptions
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps
from pbqueue.worker import lifecycle, registry
from pbqueue.worker.handler import Handler, HandlerOptions
from pbqueue.worker.job import Job

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])
Later = Coroutine[Any, Any, R]
WithJob = Callable[Concatenate[Job[Any], P], R]


class TaskOptions(HandlerOptions, total=False):
    """The keywords of `@task`: those of `Queue`, and those of its `handler`."""

    name: str
    connection: Connection | None
    version: int
    failed_ttl: Duration | None
    result_ttl: Duration | None
    logger: logging.Logger | None


class Pushable(Generic[P, R]):
    """A task function with push options, as `using` gives it."""

    def __init__(self, queue: Queue[Payload, R], arguments: Arguments, given: PushOptions) -> None:
        self.queue = queue
        """An ordinary queue, for `stats`, `pause`, `configure` and the rest."""
        self._arguments = arguments
        self._given = given

    def using(self, **given: Unpack[PushOptions]) -> "Pushable[P, R]":
        """The same with these push options, as in `send.using(delay=60).push(7)`."""
        merged = Entry(None, **options.reusable(given)).over(self._given)
        self.queue.checked(merged)
        return Pushable(self.queue, self._arguments, merged)

    def args(self, /, *args: P.args, **kwargs: P.kwargs) -> Payload:
        """The payload of a call, for `push_many`, `schedule`, `spawn` and `Transaction`."""
        return self._arguments.payload(args, kwargs)

    def push(self, /, *args: P.args, **kwargs: P.kwargs) -> TaskRef[R]:
        """Have a worker call the function with these arguments. It is stored when this returns."""
        return self.queue.push(self._arguments.payload(args, kwargs), **self._given)

    async def apush(self, /, *args: P.args, **kwargs: P.kwargs) -> TaskRef[R]:
        return await self.queue.apush(self._arguments.payload(args, kwargs), **self._given)

    def push_many(
        self, tasks: Iterable[Payload | Entry[Payload]], **given: Unpack[PushOptions]
    ) -> list[TaskRef[R]]:
        """Each of `tasks` comes from `args`."""
        return self.queue.push_many(tasks, **self.options_with(given))

    async def apush_many(
        self,
        tasks: Iterable[Payload | Entry[Payload]] | AsyncIterable[Payload | Entry[Payload]],
        **given: Unpack[PushOptions],
    ) -> list[TaskRef[R]]:
        return await self.queue.apush_many(tasks, **self.options_with(given))

    def store_chunks(
        self, tasks: Iterable[Payload | Entry[Payload]], given: PushOptions, new_chunk: NewChunk
    ) -> Steps[object]:
        """For pbqueue's own use."""
        return self.queue.store_chunks(tasks, self.options_with(given), new_chunk)

    def spawned(self, stored: Stored, session: Session | None) -> TaskRef[R]:
        """For pbqueue's own use."""
        return self.queue.spawned(stored, session)

    def options_with(self, given: PushOptions) -> PushOptions:
        """For pbqueue's own use."""
        return Entry(None, **given).over(self._given)


class TaskFunction(Pushable[P, R], Generic[P, R, F]):
    """What `@task` makes. Calling it still calls the function, here and now."""

    def __init__(self, function: F, given: dict[str, Any]) -> None:
        for unknown in given.keys() - TaskOptions.__annotations__.keys():
            raise options.invalid(
                "An option", unknown, f"one of {', '.join(TaskOptions.__annotations__)}"
            )
        if not callable(function) or isinstance(function, type | Pushable):
            raise InvalidOption(f"@task takes a function, and options by name, not {function!r}.")
        for_handler = {
            key: given.pop(key) for key in HandlerOptions.__annotations__ if key in given
        }
        name = given.pop("name", getattr(function, "__name__", "<unnamed>"))
        if name in ("<lambda>", "<unnamed>"):
            raise InvalidOption('This function has no name. Give it one with task(name="...").')
        arguments = Arguments(function, Job)
        super().__init__(_FunctionQueue(name, function, arguments, given), arguments, {})
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self.registration = self.queue.registration
        handler = Handler(
            function, call=(arguments.caller(), arguments.takes_supplied), **for_handler
        )
        registry.claim_name(self.registration, function, given.get("connection"))
        lifecycle.set_handler(self.registration, handler)

    if TYPE_CHECKING:
        __call__: F
    else:

        def __call__(self, /, *args, **kwargs):
            return self._function(*args, **kwargs)

    def __reduce__(self) -> str:
        """By its name, as a function is, so that a process pool can take it."""
        return self._function.__qualname__

    def __repr__(self) -> str:
        return f"<task {self.queue.name}>"


class _FunctionQueue(Queue[Payload, Any]):
    """An annotation may name a class that is defined later, so the types are read on first use."""

    def __init__(
        self, name: str, function: Callable[..., Any], arguments: Arguments, given: dict[str, Any]
    ) -> None:
        super().__init__(name, **given)
        self._function, self._arguments = function, arguments
        try:
            _ = self.codec, self.result_codec
        except InvalidOption as error:
            if not isinstance(error.__cause__, NameError):
                raise

    @functools.cached_property
    def codec(self) -> Codec[Payload]:
        with annotations.naming_what_is_missing(self._function):
            return self._arguments.codec

    @functools.cached_property
    def _declared_result(self) -> Any:
        with annotations.naming_what_is_missing(self._function):
            returned = annotations.returned(self._function, default=None)
        return object if returned in (None, type(None)) else Any if returned is object else returned


class _NoJob:
    """A parameter that takes even this is untyped, and so is not the job's."""


class TaskDecorator:
    """Give a function, sync or async, a queue of its own name, and make it that queue's handler.

    A first parameter of type `Job` is supplied by the worker. A return annotation other than
    `None` keeps the results.
    """

    def __init__(self, **given: Any) -> None:
        self._given = given

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, function: Callable[Concatenate[_NoJob, ...], R], /, **given: Unpack[TaskOptions]
    ) -> TaskFunction[..., Any, Callable[..., R]]: ...
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, function: WithJob[P, Later[R]], /, **given: Unpack[TaskOptions]
    ) -> TaskFunction[P, R, WithJob[P, Later[R]]]: ...
    @overload
    def __call__(
        self, function: WithJob[P, R], /, **given: Unpack[TaskOptions]
    ) -> TaskFunction[P, R, WithJob[P, R]]: ...
    # With `WithJob` in these unions, mypy finds no second match for a function that takes a job.
    @overload
    def __call__(
        self,
        function: Callable[P, Later[R]] | WithJob[Q, Later[R]],
        /,
        **given: Unpack[TaskOptions],
    ) -> TaskFunction[P, R, Callable[P, Later[R]]]: ...
    @overload
    def __call__(
        self, function: Callable[P, R] | WithJob[Q, R], /, **given: Unpack[TaskOptions]
    ) -> TaskFunction[P, R, Callable[P, R]]: ...
    @overload
    def __call__(self, /, **given: Unpack[TaskOptions]) -> "TaskDecorator": ...
    def __call__(self, function: Any = None, /, **given: Any) -> Any:
        given = self._given | given
        return TaskDecorator(**given) if function is None else TaskFunction(function, given)


task = TaskDecorator()
