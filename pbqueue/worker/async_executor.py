"""Running an async handler, on an event loop."""

import asyncio
import contextlib
import contextvars
import time
from types import CoroutineType
from typing import Any

from pbqueue.wire.drivers import arun
from pbqueue.wire.session import on_behalf_of
from pbqueue.worker.claims import Completion, Tasks
from pbqueue.worker.config import QueueConfig
from pbqueue.worker.event_loop import Canceller, Loop
from pbqueue.worker.executor import TIME_SLICE, Executor, current
from pbqueue.worker.handler import Handler
from pbqueue.worker.pipeline import close_runs
from pbqueue.worker.slots import Slots


class AsyncExecutor(Executor):
    def __init__(
        self, queue: QueueConfig, handler: Handler, slots: Slots, concurrency: int, loop: Loop
    ) -> None:
        super().__init__(queue, handler, slots, concurrency)
        self._loop = loop
        self._context = contextvars.copy_context()
        self._context.run(current.set, self)
        self._tasks: set[asyncio.Task[None]] = set()
        self._canary: asyncio.Task[Any] | None = None
        """A task that only the end of the loop cancels."""
        self._slice_ends = 0.0
        self._yielding = False

    def _most_starting(self) -> int:
        """Each turn of the loop may double the runners."""
        return max(1, self._runners - self._starting)

    def _start_runner(self) -> None:
        if asyncio._get_running_loop() is self._loop:
            self._create_runner()
            return
        try:
            self._loop.call_soon_threadsafe(self._create_runner)
        except RuntimeError:  # the loop has ended
            self.buffer.stop(0)
            raise

    def _create_runner(self) -> None:
        if not self._canary and self.buffer.stop_by is None:
            self._canary = self._loop.create_task(asyncio.Event().wait())
        task = self._loop.create_task(self._run(), context=self._context.copy())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _run(self) -> None:
        """A task for each job would cost more than a fast handler does."""
        canceller, began = Canceller(), time.monotonic()
        self._runner_began()
        self.wake()
        try:
            while tasks := self._next():
                result = error = None
                canceller.begin(tasks, self._handler.timeout)
                token = on_behalf_of.set(tasks[0])
                try:
                    result = await self._pipeline.call(tasks)
                    while type(result) is CoroutineType:  # a decorator has not awaited it
                        result = await result
                except BaseException as raised:
                    if self._loop.is_closed():  # the coroutine is being collected
                        raise
                    error = raised
                canceller.end()
                if self._pipeline.has_runs(tasks):
                    error = await self._close_runs(tasks, error)
                if to_commit := self._finish(tasks, result, error):
                    await self._commit(tasks, to_commit)
                on_behalf_of.reset(token)
                if canceller.task.cancelling() or contextvars.copy_context() != self._context:
                    return  # the next job gets a clean runner
                if self._slots.waiting and time.monotonic() > began + TIME_SLICE:
                    return
                if tasks[0].started > self._slice_ends:
                    await self._share_the_loop()
        finally:
            self._runner_ended(wake=not (self._canary and self._canary.cancelling()))

    async def _close_runs(self, tasks: Tasks, error: BaseException | None) -> BaseException | None:
        try:
            return await arun(close_runs(tasks, error))
        except asyncio.CancelledError as cancelled:  # the loop is ending
            return cancelled

    async def _share_the_loop(self) -> None:
        """Handlers that never wait still let the loop's other tasks run."""
        if not self._yielding:
            self._yielding = True
            self._loop.call_soon(self._begin_slice)
        await asyncio.sleep(0)

    def _begin_slice(self) -> None:
        self._yielding, self._slice_ends = False, time.monotonic() + TIME_SLICE

    def _finish(self, tasks: Tasks, result: Any, error: BaseException | None) -> list[Completion]:
        try:
            if error is not None and isinstance(error, asyncio.CancelledError):
                self._give_up_if_loop_ends(tasks)
            return self._pipeline.finish(tasks, result, error)
        except BaseException as fault:
            self._pipeline.abort(tasks, fault)
            return []

    async def _commit(self, tasks: Tasks, to_commit: list[Completion]) -> None:
        try:
            await arun(self._pipeline.commit(to_commit))
        except BaseException as fault:
            if self._loop.is_closed():
                raise
            self._give_up_if_loop_ends(tasks)
            self._pipeline.abort(tasks, fault)

    def _give_up_if_loop_ends(self, tasks: Tasks) -> None:
        """A loop that ends cancels all of its tasks, which is no failure of the handler's."""
        if self._canary and self._canary.cancelling():
            self.buffer.stop(0)
            for task in tasks:
                if not task.stop:
                    self.buffer.give_up(task)

    def tick(self, now: float) -> float:
        """A loop that was closed with its tasks pending will never end their jobs."""
        if self._loop.is_closed() and self.buffer.stop_by is None:
            self.buffer.stop(0)
        return super().tick(now)

    def close(self, error: BaseException | None) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has ended
            self._loop.call_soon_threadsafe(lambda: self._canary and self._canary.cancel())
        super().close(error)
