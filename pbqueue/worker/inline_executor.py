"""Running handlers on the thread that waits for them, one at a time. For tests."""

import asyncio
import contextvars
import queue
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from pbqueue.wire.drivers import arun
from pbqueue.worker.claims import Tasks
from pbqueue.worker.config import QueueConfig
from pbqueue.worker.event_loop import awaited
from pbqueue.worker.executor import current
from pbqueue.worker.handler import Handler
from pbqueue.worker.pipeline import close_runs
from pbqueue.worker.slots import Slots
from pbqueue.worker.thread_executor import ThreadExecutor

blocking_on: list[Callable[[Callable[..., Coroutine[Any, Any, Any]]], Callable[..., Any]]] = []
"""Django puts its `async_to_sync` here, which brings an async handler's queries to this thread."""


class Caller:
    """The waiting thread, with an event loop that runs only while something is awaited."""

    def __init__(self) -> None:
        self.slots = Slots(1, shared=True)
        self.loop = asyncio.new_event_loop()
        self._work: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def post(self, work: Callable[[], None]) -> None:
        self._work.put(work)

    def work(self, timeout: float) -> None:
        try:
            work = self._work.get(timeout=timeout)
        except queue.Empty:
            return
        work()

    def close(self) -> None:
        self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        self.loop.close()


class InlineExecutor(ThreadExecutor):
    def __init__(self, queue: QueueConfig, handler: Handler, caller: Caller) -> None:
        super().__init__(queue, handler, caller.slots, 1, caller.loop)
        self._caller = caller

    def _start_runner(self) -> None:
        self._caller.post(self._run_one)

    def _run_one(self) -> None:
        self._runner_began()
        try:
            if tasks := self._next():
                contextvars.copy_context().run(self._handle_as_runner, tasks)
        finally:
            self._runner_ended()

    def _handle_as_runner(self, tasks: Tasks) -> None:
        current.set(self)
        self._handle(tasks)

    def _close_runs(self, tasks: Tasks, error: BaseException | None) -> BaseException | None:
        """Steps that are still running need the loop."""
        return self._caller.loop.run_until_complete(arun(close_runs(tasks, error)))

    def _await(self, tasks: Tasks, awaitable: Awaitable[Any], timeout: float) -> Any:
        if blocking_on:
            result, error = blocking_on[0](awaited)(awaitable, tasks, timeout)
        else:
            result, error = self._caller.loop.run_until_complete(awaited(awaitable, tasks, timeout))
        if error is not None:
            raise error
        return result
