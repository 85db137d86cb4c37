"""The durable half of `Job`: the methods that a handler calls."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime
from typing import Any, Literal, ParamSpec, TypeVar, Unpack, overload

from pbqueue.engine.calls import CALL_BYTES
from pbqueue.errors import PBQueueError
from pbqueue.model.codec import codec_for
from pbqueue.model.options import Duration, Entry, PushOptions
from pbqueue.wire.drivers import arun, awaitable, blocking, run
from pbqueue.wire.steps import Steps
from pbqueue.worker.claims import ClaimedTask
from pbqueue.worker.control import ControlLoop
from pbqueue.worker.workflow import children, waits
from pbqueue.worker.workflow.children import Joinable, Spawnable
from pbqueue.worker.workflow.output import Output
from pbqueue.worker.workflow.run import Misuse, Run, run_of
from pbqueue.worker.workflow.steps import Step

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")
Ref = TypeVar("Ref")

MAX_CHUNKS = 1_000_000


class DurableJob:
    """After a retry, a crash or a wait, a handler runs again from the top.

    What these methods have stored under a name is then not done again.
    """

    __slots__ = ("_claimed",)

    def __init__(self, claimed: ClaimedTask) -> None:
        self._claimed = claimed

    @property
    def _run(self) -> Run:
        return run_of(self._claimed)

    def step(self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function and store its result, unless one is stored under this name.

        The function's return annotation says how to read the result back.
        """
        if not (own := self._run).is_ready:
            run(own.get_ready())
        if not (step := Step(own, name, function)).is_stored:
            with step:
                run(step.store(function(*args, **kwargs)))
        result: R = step.result()
        return result

    @overload
    async def astep(
        self, name: str, function: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    @overload
    async def astep(
        self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    async def astep(
        self, name: str, function: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs
    ) -> Any:
        if not (own := self._run).is_ready:
            await arun(own.get_ready())
        if not (step := Step(own, name, function)).is_stored:
            with step:
                value = function(*args, **kwargs)
                await arun(step.store(await value if inspect.isawaitable(value) else value))
        return step.result()

    @blocking
    def sleep(self, name: str, until: Duration | datetime) -> Steps[None]:
        """Go on after this long, or at this time. Meanwhile the task holds no slot."""
        return self._sleep(name, until)

    def _sleep(self, name: str, until: object) -> Steps[None]:
        return waits.sleep(self._run, name, until)

    @overload
    def receive(self, name: str, type: type[T], *, timeout: Duration | None = None) -> T: ...
    @overload
    def receive(self, name: str, type: Any = ..., *, timeout: Duration | None = None) -> Any: ...
    def receive(self, name: str, type: Any = Any, *, timeout: Duration | None = None) -> Any:
        """The next value that `ref.send` gives under this name. Raises `TimeoutError`."""
        return run(self._receive(name, type, timeout))

    @overload
    async def areceive(self, name: str, type: type[T], *, timeout: Duration | None = None) -> T: ...
    @overload
    async def areceive(
        self, name: str, type: Any = ..., *, timeout: Duration | None = None
    ) -> Any: ...
    async def areceive(self, name: str, type: Any = Any, *, timeout: Duration | None = None) -> Any:
        return await arun(self._receive(name, type, timeout))

    def _receive(self, name: str, kind: Any, timeout: object) -> Steps[Any]:
        return waits.receive(self._run, name, kind, timeout)

    @blocking
    def spawn(
        self, name: str, queue: Spawnable[T, Ref], task: T, **given: Unpack[PushOptions]
    ) -> Steps[Ref]:
        """Push a child, once, and return its reference."""
        return (yield from self._spawn(name, queue, [task], given, is_single=True))[0]

    @blocking
    def spawn_many(
        self,
        name: str,
        queue: Spawnable[T, Ref],
        tasks: Iterable[T | Entry[T]],
        **given: Unpack[PushOptions],
    ) -> Steps[list[Ref]]:
        """Push children, once, and return their references."""
        return self._spawn(name, queue, tasks, given, is_single=False)

    def _spawn(
        self,
        name: str,
        queue: Spawnable[Any, Ref],
        tasks: Iterable[Any],
        given: PushOptions,
        is_single: bool,
    ) -> Steps[list[Ref]]:
        return children.spawn(self._run, name, queue, tasks, given, is_single=is_single)

    @overload
    def join(
        self, tasks: Iterable[Joinable[R]], *, return_exceptions: Literal[False] = False
    ) -> list[R]: ...
    @overload
    def join(
        self, tasks: Iterable[Joinable[R]], *, return_exceptions: bool
    ) -> list[R | PBQueueError]: ...
    def join(self, tasks: Iterable[Joinable[Any]], *, return_exceptions: bool = False) -> Any:
        """Once all of the tasks have ended, their results in order. Raises `TaskFailed`."""
        return run(self._join(tasks, return_exceptions))

    @overload
    async def ajoin(
        self, tasks: Iterable[Joinable[R]], *, return_exceptions: Literal[False] = False
    ) -> list[R]: ...
    @overload
    async def ajoin(
        self, tasks: Iterable[Joinable[R]], *, return_exceptions: bool
    ) -> list[R | PBQueueError]: ...
    async def ajoin(
        self, tasks: Iterable[Joinable[Any]], *, return_exceptions: bool = False
    ) -> Any:
        return await arun(self._join(tasks, return_exceptions))

    def _join(self, tasks: Iterable[Joinable[Any]], return_exceptions: bool) -> Steps[list[Any]]:
        return children.join(self._run, tasks, return_exceptions=return_exceptions)

    @blocking
    def emit(self, chunk: object) -> Steps[None]:
        """Add a JSON value to the task's output. It is sent a moment later, with those after it."""
        return self._emit(codec_for(Any).encode(chunk, "chunk"))

    def _emit(self, chunk: str) -> Steps[None]:
        run, step = self._run, self._run.step_at_work()
        if not step or self._claimed.stop:  # a step that is running may finish
            run.check()
        yield from run.load()
        output = run.output = run.output or Output(self._claimed)
        if output.end >= MAX_CHUNKS:
            raise Misuse(f"A task emits at most {MAX_CHUNKS:,} chunks. Emit larger ones.")
        position = output.add(chunk, step.name if step else None)
        if step:
            step.chunks.append(position)
        if output.unsent_bytes > CALL_BYTES or self._claimed.claim.options.pulled:
            yield from run.call(output.flush())
        else:
            run.session.local(ControlLoop).flusher.add(output)

    asleep = awaitable(sleep)
    aspawn = awaitable(spawn)
    aspawn_many = awaitable(spawn_many)
    aemit = awaitable(emit)
