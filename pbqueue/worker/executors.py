"""Calling handlers: sync ones on threads, async ones on an event loop.

A runner takes task after task from the buffer, and wakes one more runner whenever it leaves
tasks behind. So fast handlers share one runner, and slow ones soon have one each.
"""

import asyncio
import contextlib
import contextvars
import inspect
import math
import threading
import time
from typing import Any

from pbqueue.wire.drivers import arun, run
from pbqueue.wire.process import PerProcess, start_thread
from pbqueue.worker.claim import Held
from pbqueue.worker.handler import Handler
from pbqueue.worker.handling import HandlerFeed
from pbqueue.worker.job import timed_out
from pbqueue.worker.source import Source

SHARE_LOOP_AFTER = 0.005  # handlers that never wait still let the loop's other tasks run

running_feed: contextvars.ContextVar[HandlerFeed] = contextvars.ContextVar("running_feed")


class ThreadFeed(HandlerFeed):
    def __init__(self, source: Source, handler: Handler) -> None:
        super().__init__(source, handler)
        self._lock = threading.Lock()
        self._asleep: list[threading.Lock] = []
        self._runners = 0
        self._waking = False

    def offer(self) -> None:
        with self._lock, contextlib.suppress(RuntimeError):  # no more threads can start
            if self._waking:
                return
            if self._asleep:
                self._asleep.pop().release()
                self._waking = True
            elif self._runners < self.handler.concurrency:
                start_thread(self.source.name, self._run)
                self._runners += 1
                self._waking = True

    def _run(self) -> None:
        running_feed.set(self)
        alarm = threading.Lock()
        alarm.acquire()
        while not self.closed.done():
            with self._lock:
                self._waking = False
            while group := self.begin():
                if self.buffer and not self._waking:
                    self.offer()
                self._handle(group)
            with self._lock:
                if self.closed.done() or self.can_begin():
                    continue
                self._asleep.append(alarm)
            alarm.acquire()

    def _handle(self, group: list[Held]) -> None:
        result = error = None
        try:
            result = contextvars.copy_context().run(self.call, group)
            if result is not None and inspect.isawaitable(result):  # as from a lambda
                result = asyncio.run(_awaited(result))
        except BaseException as raised:
            error = raised
        if to_commit := self.end(group, result, error):
            run(self.commit(to_commit))

    def finish(self, error: BaseException | None) -> None:
        super().finish(error)
        with self._lock:
            while self._asleep:
                self._asleep.pop().release()


async def _awaited(awaitable: Any) -> Any:
    return await awaitable


class LoopFeed(HandlerFeed):
    def __init__(self, source: Source, handler: Handler, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(source, handler)
        self._loop = loop
        self._context = contextvars.copy_context()
        self._context.run(running_feed.set, self)
        self._tasks: set[asyncio.Task[None]] = set()
        self._canary: asyncio.Task[Any] | None = None
        """A task that only the end of the loop cancels."""
        self._runners = 0
        self._waking = False

    def offer(self) -> None:
        try:
            self._loop.call_soon_threadsafe(self._add_runners)
        except RuntimeError:  # the loop has ended
            self.stop(0)

    def _add_runners(self) -> None:
        self._waking = False
        if not self._canary and self.stop_by is None:
            self._canary = self._loop.create_task(asyncio.Event().wait())
        calls = math.ceil(len(self.buffer) / (self.handler.batch or 1)) if self.can_begin() else 0
        for _ in range(min(calls, self.handler.concurrency - self._runners, 1 + self._runners)):
            self._runners += 1
            task = self._loop.create_task(self._run(), context=self._context.copy())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _run(self) -> None:
        """A task for each job would cost more than a fast handler does."""
        share_at = time.monotonic() + SHARE_LOOP_AFTER
        runner = asyncio.current_task()
        assert runner
        try:
            while group := self.begin():
                if not self._waking and self._runners < self.handler.concurrency:
                    self._waking = True
                    self._loop.call_soon(self._add_runners)
                await self._handle(runner, group)
                spoiled = runner.cancelling() or contextvars.copy_context() != self._context
                if spoiled or group[0].started > share_at:
                    self._loop.call_soon(self._add_runners)  # a fresh runner takes over
                    return
        finally:
            self._runners -= 1

    async def _handle(self, runner: asyncio.Task[None], group: list[Held]) -> None:
        result = timer = None
        error: BaseException | None = None
        calling = True

        def cancel() -> None:
            if calling and all(held.stop for held in group):
                runner.cancel()

        def interrupt() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has ended
                self._loop.call_soon_threadsafe(cancel)

        for held in group:
            held.interrupt = interrupt
            if held.stop:  # it was halted just after it was taken
                interrupt()
        if self.timeout < math.inf:
            timer = self._loop.call_later(self.timeout, _time_out, group)
        try:
            result = self.call(group)
            if inspect.isawaitable(result):
                result = await result
        except BaseException as raised:
            if self._loop.is_closed():  # the coroutine is being collected
                raise
            error = raised
        finally:
            calling = False
            for held in group:
                held.interrupt = None
            if timer:
                timer.cancel()
        if isinstance(error, asyncio.CancelledError):
            self._give_up_if_loop_ends(group)
        if to_commit := self.end(group, result, error):
            await arun(self.commit(to_commit))

    def _give_up_if_loop_ends(self, group: list[Held]) -> None:
        """A loop that ends cancels all of its tasks, which is no failure of the handler's."""
        if self._canary and self._canary.cancelling():
            self.stop(0)
            for held in group:
                if not held.stop:
                    self.give_up(held)

    def finish(self, error: BaseException | None) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has ended
            self._loop.call_soon_threadsafe(lambda: self._canary and self._canary.cancel())
        super().finish(error)


def _time_out(group: list[Held]) -> None:
    for held in group:
        held.halt(timed_out(held))


class _Background:
    """The event loop of the async handlers that were given none."""

    def __init__(self) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None
        self.lock = threading.Lock()


_background = PerProcess(_Background)


def background_loop() -> asyncio.AbstractEventLoop:
    background = _background.get()
    with background.lock:
        if background.loop is None:
            loop = background.loop = asyncio.new_event_loop()
            start_thread("asyncio", lambda: _run_for_ever(loop))
        return background.loop


def _run_for_ever(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with contextlib.suppress(SystemExit, KeyboardInterrupt):  # from a task of a handler's
            loop.run_forever()
