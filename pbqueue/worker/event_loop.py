"""The event loop that awaits handlers, and cancelling one when its job must stop."""

import asyncio
import contextlib
import math
import sys
import threading
from collections.abc import Awaitable
from typing import Any

from pbqueue.errors import InvalidOption
from pbqueue.wire.process import PerProcess, start_thread
from pbqueue.worker.claims import Tasks

Loop = asyncio.AbstractEventLoop


class Canceller:
    """Cancels the asyncio task that makes it, whenever the job that this awaits must stop."""

    def __init__(self) -> None:
        task = asyncio.current_task()
        assert task
        self.task = task
        self._loop = task.get_loop()
        self._calling: Tasks = []
        self._timer: asyncio.TimerHandle | None = None

    def begin(self, tasks: Tasks, timeout: float) -> None:
        self._calling = tasks
        for task in tasks:
            task.interrupt = self
            if task.stop:  # it was halted just after it was taken
                self()
        if timeout < math.inf:
            self._timer = self._loop.call_later(timeout, _time_out, tasks)

    def end(self) -> None:
        self._calling = []
        if self._timer:
            self._timer.cancel()

    def __call__(self) -> None:
        """From any thread."""
        with contextlib.suppress(RuntimeError):  # the loop has ended
            self._loop.call_soon_threadsafe(self._cancel)

    def _cancel(self) -> None:
        if self._calling and all(task.stop for task in self._calling):
            self.task.cancel()


async def awaited(
    awaitable: Awaitable[Any], tasks: Tasks, timeout: float
) -> tuple[Any, BaseException | None]:
    """A handler's result or its error, which is not raised: `SystemExit` would end the loop."""
    canceller = Canceller()
    canceller.begin(tasks, timeout)
    try:
        return await awaitable, None
    except BaseException as error:
        if canceller.task.cancelling() and not all(task.stop for task in tasks):
            raise
        return None, error
    finally:
        canceller.end()


def _time_out(tasks: Tasks) -> None:
    for task in tasks:
        task.halt(task.timed_out())


class _Background:
    """The event loop of the async handlers that were given none."""

    def __init__(self) -> None:
        self.loop: Loop | None = None
        self.lock = threading.Lock()


_background = PerProcess(_Background)


def background_loop() -> Loop:
    background = _background.get()
    with background.lock:
        if background.loop is None:
            _refuse_gevent()
            loop = background.loop = asyncio.new_event_loop()
            start_thread("asyncio", lambda: _run_for_ever(loop))
        return background.loop


def _refuse_gevent() -> None:
    if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("threading"):
        raise InvalidOption(
            "Async handlers and hooks cannot run once gevent has patched threading. "
            "Make them sync, or run them in a worker without gevent."
        )


def _run_for_ever(loop: Loop) -> None:
    while True:
        with contextlib.suppress(SystemExit, KeyboardInterrupt):  # from a task of a handler's
            loop.run_forever()
