"""Starting and stopping handlers, with their hooks around them."""

import asyncio
import inspect
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from pbqueue.engine import calls
from pbqueue.errors import InvalidOption
from pbqueue.wire.drivers import run
from pbqueue.wire.process import PerProcess, start_thread
from pbqueue.wire.steps import Steps, Wait, blocked_loop
from pbqueue.worker import children, registry
from pbqueue.worker.async_executor import AsyncExecutor
from pbqueue.worker.config import QueueConfig
from pbqueue.worker.event_loop import Loop, background_loop
from pbqueue.worker.executor import Executor, current
from pbqueue.worker.handler import Handler
from pbqueue.worker.inline_executor import Caller, InlineExecutor
from pbqueue.worker.registry import Hook, Registration
from pbqueue.worker.slots import Slots
from pbqueue.worker.thread_executor import ThreadExecutor

GRACE = 30.0

Home = Loop | Caller | None
"""Where async code runs: on a loop, inline, or else on the background loop."""

OnReady = Callable[[list[Executor]], object]
"""Called between the start-up hooks and the first claim."""


@dataclass(eq=False)
class Run:
    """A queue's handler from its start until its shutdown hooks have ended."""

    registration: Registration
    executor: Executor
    loop: Home
    group: list["Run"]
    """Those that were started together, and may share hooks."""
    attended: bool
    """Whether some caller waits for it, or holds it in a `with` block."""
    ending: threading.Lock = field(default_factory=threading.Lock)
    """Taken by the one caller who runs the shutdown hooks."""
    ended: Future[None] = field(default_factory=Future)


_runs = PerProcess(dict[Registration, Run])


def running() -> list[Run]:
    """What this process has started, and not stopped."""
    return list(_runs.get().values())


def run_of(registration: Registration) -> Run | None:
    return _runs.get().get(registration)


def runs_of(registrations: Iterable[Registration]) -> list[Run]:
    return list(filter(None, map(run_of, registrations)))


def set_handler(registration: Registration, handler: Handler) -> None:
    if (old := run_of(registration)) and not old.executor.buffer.closed.done():
        raise InvalidOption(f"Queue {registration.name!r} is running a handler. close() it first.")
    registration.has_stopped |= bool(_runs.get().pop(registration, None))
    registration.set_handler(handler)


def start(
    registrations: Sequence[Registration],
    concurrency: int | None = None,
    loop: Home = None,
    *,
    attended: bool,
    on_ready: OnReady | None = None,
) -> Steps[list[Run]]:
    """Every queue's checks and hooks come before any queue's first claim.

    A queue that is running stays as it is.
    """
    closed = [one for one in registrations if one.closed_by_user]
    yield from stop(runs_of(closed))
    for registration in closed:
        registration.closed_by_user = False
    new = {
        one: _handler_of(one, concurrency)
        for one in registrations
        if concurrency or not run_of(one)
    }
    queues = {one: one.config() for one in new}
    _refuse_namesakes(queues)
    for session in dict.fromkeys(queue.session for queue in queues.values()):
        yield from calls.ping(session)
    for hook in _distinct(one.on_startup for one in new):
        yield from _call_hook("start-up", hook, loop)
    shared = Slots(concurrency, shared=True) if concurrency else None
    executors = {one: _executor(queues[one], new[one], shared, concurrency, loop) for one in new}
    if on_ready:
        on_ready(list(executors.values()))
    group: list[Run] = []
    children.mark_as_worker(True)
    for one, executor in executors.items():
        if (
            _runs.get().setdefault(one, started := Run(one, executor, loop, group, attended))
            is started
        ):
            group.append(started)
    for started in group:
        if started.registration.closed_by_user:  # while the hooks ran
            started.executor.buffer.stop(0)
        started.executor.buffer.queue.listeners.emit("connected", started.registration.name)
        started.executor.start()
    runs = runs_of(registrations)
    for one_run in runs:
        one_run.attended |= attended
    return runs


def _refuse_namesakes(new: dict[Registration, QueueConfig]) -> None:
    """The handlers that the process runs already count too."""
    names = {queue.name for queue in new.values()}
    live = [one.registration for one in running() if one.executor.buffer.stop_by is None]
    registry.refuse_namesakes([*(one for one in live if one.name in names), *new])


def _handler_of(registration: Registration, concurrency: int | None) -> Handler:
    name = registration.name
    if not registration.handler:
        raise InvalidOption(f"Queue {name!r} has no handler. Add one with @queue.handler().")
    if concurrency and run_of(registration):
        raise InvalidOption(
            f"Queue {name!r} is running already, so it cannot share this worker's slots. "
            "Declare its handler with @queue.handler(), not process()."
        )
    return registration.handler


def _executor(
    queue: QueueConfig, handler: Handler, shared: Slots | None, most: int | None, loop: Home
) -> Executor:
    if isinstance(loop, Caller):
        return InlineExecutor(queue, handler, loop)
    concurrency = min(handler.concurrency or most, most) if most else handler.concurrency or 1
    slots = shared or Slots(concurrency)
    if handler.is_async:
        return AsyncExecutor(queue, handler, slots, concurrency, loop or background_loop())
    return ThreadExecutor(queue, handler, slots, concurrency, loop)


def close(runs: Sequence[Run], grace: float) -> Steps[None]:
    """A caller whom the jobs depend on cannot wait for them, so another thread does."""
    for one in runs:
        one.executor.buffer.stop(grace)
    loop = blocked_loop()
    if any(current.get(None) is one.executor or (loop and one.loop is loop) for one in runs):
        start_thread("closing", lambda: run(_end(runs)))
    else:
        yield from _end(runs)


def stop(runs: Sequence[Run], grace: float = GRACE) -> Steps[None]:
    """One that is stopping keeps its deadline. Raises the error that ended a worker, if any."""
    for one in runs:
        if one.executor.buffer.stop_by is None:
            one.executor.buffer.stop(grace)
    yield from _end(runs)
    for one in runs:
        yield Wait(one.ended)
    for one in runs:
        if one.executor.buffer.closed.done():
            one.executor.buffer.closed.result()


def _end(runs: Sequence[Run]) -> Steps[None]:
    for one in runs:
        buffer, flush = one.executor.buffer, one.executor.control.intervals.flush
        while not (yield Wait(buffer.closed, 0.5)):
            if time.monotonic() > (buffer.stop_by or 0) + 2 * flush:  # a call hangs
                break
    ours = [one for one in runs if one.ending.acquire(blocking=False)]
    try:
        yield from _call_in_reverse(_shutdown_hooks(ours))
    finally:
        for one in ours:
            if run_of(one.registration) is one:
                _runs.get().pop(one.registration, None)
                one.registration.has_stopped = True
            one.ended.set_result(None)
        children.mark_as_worker(bool(running()))
    for one in runs:
        yield Wait(
            one.executor.buffer.queue.listeners.flushed(), one.executor.control.intervals.flush
        )


def _shutdown_hooks(ending: list[Run]) -> list[tuple[Hook, Home]]:
    """A hook that several queues of a group share runs once, after the last of them."""
    hooks = []
    for group in {id(one.group): one.group for one in ending}.values():
        mine = _distinct(one.registration.on_shutdown for one in group if one in ending)
        later = _distinct(one.registration.on_shutdown for one in group if not one.ending.locked())
        hooks += [(hook, group[0].loop) for hook in mine if hook not in later]
    return hooks


def _distinct(lists: Iterable[list[Hook]]) -> list[Hook]:
    hooks: list[Hook] = []
    for own in lists:
        hooks += [hook for hook in own if hook not in hooks]
    return hooks


def _call_in_reverse(hooks: list[tuple[Hook, Home]]) -> Steps[None]:
    """A hook that raises does not keep the others from running. The first error is raised."""
    errors: list[BaseException] = []
    for hook, loop in reversed(hooks):
        try:
            yield from _call_hook("shutdown", hook, loop)
        except (Exception, SystemExit) as error:
            errors.append(error)
    if errors:
        raise errors[0]


def _call_hook(kind: str, hook: Hook, loop: Home) -> Steps[None]:
    try:
        if inspect.iscoroutine(called := hook()) and isinstance(loop, Caller):
            loop.loop.run_until_complete(called)
        elif inspect.iscoroutine(called) and not isinstance(loop, Caller):
            home = loop if loop and loop.is_running() else background_loop()
            future = asyncio.run_coroutine_threadsafe(called, home)
            yield Wait(future)
            future.result()
    except (Exception, SystemExit) as error:
        error.add_note(f"The {kind} hook {getattr(hook, '__name__', hook)} failed")
        raise
