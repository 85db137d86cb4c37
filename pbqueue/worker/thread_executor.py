"""Running a sync handler, on threads."""

import asyncio
import contextvars
import inspect
import threading
import time
from collections.abc import Awaitable
from concurrent.futures import wait
from typing import Any

from pbqueue.wire.drivers import run
from pbqueue.wire.process import start_thread
from pbqueue.wire.session import on_behalf_of
from pbqueue.worker.claims import Tasks
from pbqueue.worker.config import QueueConfig
from pbqueue.worker.event_loop import Loop, awaited, background_loop
from pbqueue.worker.executor import TIME_SLICE, Executor, current
from pbqueue.worker.handler import Handler
from pbqueue.worker.pipeline import close_runs
from pbqueue.worker.slots import Slots


class ThreadExecutor(Executor):
    def __init__(
        self,
        queue: QueueConfig,
        handler: Handler,
        slots: Slots,
        concurrency: int,
        loop: Loop | None,
    ) -> None:
        super().__init__(queue, handler, slots, concurrency)
        self._loop = loop
        self._asleep: list[threading.Lock] = []
        """Releasing one has its thread run again, unless it is among the dismissed."""
        self._dismissed: list[threading.Lock] = []
        self._closed = False

    def _start_runner(self) -> None:
        with self._lock:
            if self._asleep:
                self._asleep.pop().release()
                return
        start_thread(self.buffer.queue.name, self._live)

    def _live(self) -> None:
        current.set(self)
        alarm = threading.Lock()
        alarm.acquire()
        while True:
            self._run()
            with self._lock:
                if not (closed := self._closed):
                    self._asleep.append(alarm)
            self._runner_ended()
            if closed:
                return
            alarm.acquire()
            if alarm in self._dismissed:
                return

    def _run(self) -> None:
        self._runner_began()
        began = None
        while tasks := self._next():
            self._handle(tasks)
            began = began or tasks[0].started
            if self._slots.waiting and time.monotonic() > began + TIME_SLICE:
                return

    def _handle(self, tasks: Tasks) -> None:
        """In a context of its own, so that nothing which one job sets reaches the next."""
        try:
            contextvars.copy_context().run(self._call_and_finish, tasks)
        except BaseException as fault:
            self._pipeline.abort(tasks, fault)

    def _call_and_finish(self, tasks: Tasks) -> None:
        on_behalf_of.set(tasks[0])
        result = error = None
        try:
            result = self._pipeline.call(tasks)
            if result is not None and inspect.isawaitable(result):
                left = tasks[0].started + self._handler.timeout - time.monotonic()
                result = self._await(tasks, result, left)
        except BaseException as raised:
            result, error = None, raised
        if self._pipeline.has_runs(tasks):
            error = self._close_runs(tasks, error)
        if to_commit := self._pipeline.finish(tasks, result, error):
            run(self._pipeline.commit(to_commit))

    def _close_runs(self, tasks: Tasks, error: BaseException | None) -> BaseException | None:
        return run(close_runs(tasks, error))

    def _await(self, tasks: Tasks, awaitable: Awaitable[Any], timeout: float) -> Any:
        """A lambda or a decorator has handed on an async function's call. It runs as those do."""
        loop = self._loop or background_loop()
        future = asyncio.run_coroutine_threadsafe(awaited(awaitable, tasks, timeout), loop)
        while not (future.done() or loop.is_closed()):
            wait([future], 0.5)
        if not future.done() or future.cancelled():  # the loop has ended
            for task in tasks:
                self.buffer.give_up(task)
            return None
        result, error = future.result()
        if error is not None:
            raise error
        return result

    def close(self, error: BaseException | None) -> None:
        super().close(error)
        with self._lock:
            self._closed, self._dismissed, self._asleep = True, self._asleep, []
        for alarm in self._dismissed:
            alarm.release()
