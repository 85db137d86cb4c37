"""`Worker`: the handlers of some queues, started and stopped together."""

import asyncio
import contextlib
import math
import time
from typing import Protocol, Self

from pbqueue.engine import queues
from pbqueue.errors import InvalidOption, ServerUnavailable, WaitTimeout
from pbqueue.model import options
from pbqueue.model.options import Duration
from pbqueue.wire.drivers import arun, awaitable, blocking, run
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Pause, Steps, Wait
from pbqueue.worker import lifecycle, registry
from pbqueue.worker.control import ControlLoop
from pbqueue.worker.event_loop import Loop
from pbqueue.worker.handler import slot_count
from pbqueue.worker.lifecycle import GRACE, OnReady, Run
from pbqueue.worker.registry import Registration
from pbqueue.worker.signals import stopping_on_signals


class Workable(Protocol):
    @property
    def registration(self) -> Registration: ...


class Worker:
    """Runs the handlers of these queues, or with none named, of all that have one.

    `concurrency` caps all of them together, and the queues take turns. A handler that sets
    no `concurrency` of its own may then use every slot. Making a worker does no I/O.
    """

    def __init__(self, *queues: Workable | Registration, concurrency: int | None = None) -> None:
        self._named = list(dict.fromkeys(map(_registration_of, queues)))
        registry.refuse_namesakes(self._named)
        self._concurrency = None if concurrency is None else slot_count(concurrency)
        self._started: list[Run] = []

    def wait(self) -> None:
        """Work until Ctrl-C, SIGTERM or `close`, then stop gracefully."""
        if not registry.only_registering():
            run(self.serve())

    def drain(self, timeout: Duration | None = None) -> None:
        """Work until no task is ready or running, then stop. Raises `TimeoutError`."""
        limit = options.seconds_or_none("timeout", timeout)
        if not registry.only_registering():
            run(self.serve(drain=True, timeout=limit))

    async def adrain(self, timeout: Duration | None = None) -> None:
        limit = options.seconds_or_none("timeout", timeout)
        await arun(
            self.serve(drain=True, timeout=limit, loop=asyncio.get_running_loop(), signals=False)
        )

    @blocking
    def close(self, timeout: Duration = GRACE) -> Steps[None]:
        """Stop claiming, let running tasks end within `timeout`, and give the rest back."""
        grace, registrations = options.seconds("timeout", timeout), self._registrations()
        for registration in registrations:
            registration.closed_by_user = not registry.only_registering()
            registration.has_stopped = True
        return lifecycle.close(lifecycle.runs_of(registrations), grace)

    aclose = awaitable(close)

    def __enter__(self) -> Self:
        run(self._start())
        return self

    def __exit__(self, *_: object) -> None:
        run(self._stop())

    async def __aenter__(self) -> Self:
        await arun(self._start(asyncio.get_running_loop()))
        return self

    async def __aexit__(self, *_: object) -> None:
        await arun(self._stop())

    def serve(
        self,
        *,
        drain: bool = False,
        timeout: float | None = None,
        grace: float = GRACE,
        loop: Loop | None = None,
        signals: bool = True,
        on_ready: OnReady | None = None,
    ) -> Steps[None]:
        """`wait` and `drain`, for pbqueue's own use."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        try:
            if not drain and any(one.closed_by_user for one in self._registrations()):
                return
            runs = yield from self._start(loop, on_ready)
            with stopping_on_signals(grace) if signals else contextlib.nullcontext():
                try:
                    yield from _until_drained(runs, deadline) if drain else _until_stopped(runs)
                except WaitTimeout:
                    grace = min(grace, 1)
                    raise
                finally:
                    closed = [one for one in lifecycle.running() if one.registration.closed_by_user]
                    yield from lifecycle.stop(list(dict.fromkeys(runs + closed)), grace)
        finally:
            yield from self._stop(grace)

    def _registrations(self) -> list[Registration]:
        return self._named or registry.with_handlers()

    def _start(self, loop: Loop | None = None, on_ready: OnReady | None = None) -> Steps[list[Run]]:
        if not (registrations := self._registrations()):
            raise InvalidOption("No queue has a handler. Add one with @queue.handler().")
        if not (self._started and self._started == lifecycle.runs_of(registrations)) or any(
            one.closed_by_user for one in registrations
        ):
            self._started = yield from lifecycle.start(
                registrations, self._concurrency, loop, attended=True, on_ready=on_ready
            )
        return self._started

    def _stop(self, grace: float = GRACE) -> Steps[None]:
        self._started = []
        return lifecycle.stop(lifecycle.runs_of(self._registrations()), grace)


def _registration_of(queue: Workable | Registration) -> Registration:
    found = getattr(queue, "registration", queue)
    if not isinstance(found, Registration):
        raise options.invalid("What a worker runs", queue, "a Queue, as in Worker(emails, texts)")
    return found


def _none_has_stopped(runs: list[Run]) -> bool:
    return all(one.executor.buffer.stop_by is None for one in runs)


def _until_stopped(runs: list[Run]) -> Steps[None]:
    while _none_has_stopped(runs):
        yield Wait(runs[0].executor.buffer.closed, 0.2)


def _until_drained(runs: list[Run], deadline: float) -> Steps[None]:
    buffers, gap = [one.executor.buffer for one in runs], 0.01
    while _none_has_stopped(runs):
        if any(buffer.locks for buffer in buffers):
            gap = 0.01
        else:
            with contextlib.suppress(ServerUnavailable):
                # The queues are read in parts, between which a job of ours may have pushed.
                began = time.monotonic()
                if not (yield from _any_work(runs)) and all(b.idle_since < began for b in buffers):
                    return
            gap = min(gap * 2, 1)
        if (left := deadline - time.monotonic()) <= 0:
            if not all(one.executor.control.is_up for one in runs):
                raise WaitTimeout("PocketBase is not answering, so the queue may have tasks.")
            raise WaitTimeout("The queue still has tasks that are ready or running.")
        yield Pause(min(gap, left))


def _any_work(runs: list[Run]) -> Steps[bool]:
    """Counts also what other workers run, since they may die. A paused queue has no work."""
    served: dict[Session, list[str]] = {}
    for queue in (one.executor.buffer.queue for one in runs):
        served.setdefault(queue.session, []).append(queue.name)
    for session, names in served.items():
        if not (control := session.local(ControlLoop)).is_up:
            return True
        if busy := (yield from queues.with_work(session.impatient(), names)):
            for name in (name for name, can_start in busy.items() if can_start):
                control.look(name)
            return True
    return False
