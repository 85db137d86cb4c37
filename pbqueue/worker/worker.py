"""`Worker`: the handlers of some queues, started and stopped together."""

import asyncio
import contextlib
import math
import time
from typing import Protocol, Self

from pbqueue.errors import InvalidOption, WaitTimeout
from pbqueue.model import options
from pbqueue.model.options import Duration
from pbqueue.wire.drivers import arun, awaitable, blocking, run
from pbqueue.wire.steps import Steps
from pbqueue.worker import draining, lifecycle, registry
from pbqueue.worker.handler import slot_count
from pbqueue.worker.inline_executor import Caller
from pbqueue.worker.lifecycle import GRACE, Home, OnReady, Run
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
        registry.note_concurrency(self._concurrency)

    def wait(self) -> None:
        """Work until Ctrl-C, SIGTERM or `close`, then stop gracefully."""
        if not registry.only_registering():
            run(self.serve())

    def drain(
        self, timeout: Duration | None = None, *, fast_forward: bool = False, inline: bool = False
    ) -> None:
        """Work until no task is ready or running, then stop. Raises `TimeoutError`.

        For tests, `fast_forward` ends delays, backoffs, sleeps and the time-outs of waits at once,
        in their order. With `inline`, handlers run on this thread, one at a time.
        """
        limit = options.seconds_or_none("timeout", timeout)
        if registry.only_registering():
            return
        with contextlib.closing(Caller()) if inline else contextlib.nullcontext() as caller:
            if inline:
                run(self._stop())
            run(self.serve(drain=True, timeout=limit, fast_forward=fast_forward, loop=caller))

    async def adrain(
        self, timeout: Duration | None = None, *, fast_forward: bool = False, inline: bool = False
    ) -> None:
        """Async handlers run on this event loop, and so are always inline."""
        limit, loop = options.seconds_or_none("timeout", timeout), asyncio.get_running_loop()
        for one in self._registrations():
            if inline and one.handler and not one.handler.is_async:
                raise InvalidOption(
                    f"{one.handler.name} is sync, so only drain() can run it inline."
                )
        steps = self.serve(
            drain=True, timeout=limit, fast_forward=fast_forward, loop=loop, signals=False
        )
        await arun(steps)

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
        fast_forward: bool = False,
        grace: float = GRACE,
        loop: Home = None,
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
                    if drain:
                        yield from draining.until_drained(runs, deadline, fast_forward=fast_forward)
                    else:
                        yield from draining.until_stopped(runs)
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

    def _start(self, loop: Home = None, on_ready: OnReady | None = None) -> Steps[list[Run]]:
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
        raise options.invalid(
            "What a worker runs", queue, "a Queue or a @task, as in Worker(emails, send)"
        )
    return found
