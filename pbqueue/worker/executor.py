"""Execute: what running a handler on threads and on an event loop have in common.

A runner holds a slot, takes task after task from the buffer, and wakes one more runner whenever it
leaves tasks behind. So fast handlers share one runner, and slow ones soon have one each.
"""

import contextvars
import math
import threading
import time
from abc import ABC, abstractmethod
from functools import partial

from pbqueue.engine.report import Note
from pbqueue.worker import outcomes
from pbqueue.worker.buffer import Buffer, Capacity
from pbqueue.worker.claims import ClaimedTask, Tasks
from pbqueue.worker.config import ClaimOptions, QueueConfig
from pbqueue.worker.control import ControlLoop
from pbqueue.worker.handler import Handler
from pbqueue.worker.pipeline import Pipeline, tell_of_failure
from pbqueue.worker.prefetch import Prefetch
from pbqueue.worker.slots import Slots

TIME_SLICE = 0.005  # after it, a runner lets other queues, and its loop's other tasks, have a turn
OVERRUN_AFTER = 0.1  # past its timeout, for a handler that was told to stop
RETRY_START = 1.0
TURN_WAIT = 5.0

current: contextvars.ContextVar["Executor"] = contextvars.ContextVar("current_executor")


class Executor(ABC):
    def __init__(
        self, queue: QueueConfig, handler: Handler, slots: Slots, concurrency: int
    ) -> None:
        self.control = queue.session.local(ControlLoop)
        options = ClaimOptions(handler.lease, handler.max_stalls, handler.timeout)
        prefetch = Prefetch(handler.prefetch, concurrency)
        turn = handler.batch_wait + TURN_WAIT if slots.shared else 0
        capacity = Capacity(slots, concurrency, prefetch, handler.batch or 1, turn)
        self.buffer: Buffer = self.control.buffer(queue, options, capacity)
        self._handler = handler
        self._pipeline = Pipeline(handler, self.buffer, self.control.completer)
        self._slots = slots
        self._concurrency = concurrency
        self._lock = threading.Lock()
        self._runners = 0
        self._starting = 0
        """How many of the runners have not taken a task yet."""
        self._next_overrun = math.inf

    def start(self) -> None:
        self.control.serve(self.buffer, self)

    def wake(self) -> None:
        if not self.buffer.waiting or time.monotonic() < self._pipeline.due_at():
            return
        with self._lock:
            if self._runners >= self._concurrency or self._starting >= self._most_starting():
                return
            self._runners += 1
            self._starting += 1
        self._slots.acquire(self._start_or_give_up)

    def _most_starting(self) -> int:
        return 1

    @abstractmethod
    def _start_runner(self) -> None:
        """With a slot, it calls `_runner_began`, `_next` until that is empty, `_runner_ended`."""

    def _start_or_give_up(self) -> None:
        try:
            self._start_runner()
        except RuntimeError:  # no more threads can start, or the loop has ended
            self._runner_began()
            self._runner_ended(wake=False)

    def _runner_began(self) -> None:
        with self._lock:
            self._starting -= 1

    def _next(self) -> Tasks:
        tasks = self._pipeline.next_tasks()
        if self.buffer.waiting:
            if not self._starting and self._runners < self._concurrency:
                self.wake()
            if self._handler.batch:  # the next batch may need a timer
                self.control.wake()
        return tasks

    def _runner_ended(self, *, wake: bool = True) -> None:
        with self._lock:
            self._runners -= 1
        self._slots.release()
        if wake:
            self.wake()

    # The control thread.

    def tick(self, now: float) -> float:
        tick_at = math.inf
        if self._runners < self._concurrency and (tick_at := self._pipeline.due_at()) <= now:
            self.wake()
            tick_at = now + RETRY_START
        if self._handler.timeout < math.inf and not now < self._next_overrun < math.inf:
            self._next_overrun = self._report_overruns(now)
        return min(tick_at, self._next_overrun)

    def _report_overruns(self, now: float) -> float:
        """Returns when the next one can come."""
        next_at = math.inf
        for task in self.buffer.held():
            if task.overran:
                continue
            if now < (due_at := min(task.started, now) + self._handler.timeout + OVERRUN_AFTER):
                next_at = min(next_at, due_at)
            else:
                self._report_overrun(task)
        return next_at

    def _report_overrun(self, task: ClaimedTask) -> None:
        """A thread cannot be killed. It keeps its lock, on which its failure is recorded."""
        error = task.timed_out()
        task.overran = True
        task.halt(error)
        retry_in = self._pipeline.retry_in(task, error)
        outcome = outcomes.failed(task, error, retry_in)
        self.control.completer.note(task, Note(fallback=outcome))
        task.queue.listeners.defer(
            partial(tell_of_failure, task, error, outcome["summary"], retry_in)
        )

    def stuck_for(self) -> float:
        """For how many seconds the worst handler has been running past its timeout."""
        now, timeout = time.monotonic(), self._handler.timeout
        return max((now - t.started - timeout for t in self.buffer.held() if t.overran), default=0)

    def close(self, error: BaseException | None) -> None:
        self.buffer.queue.listeners.emit("stopped", error)
        self.buffer.close(error)
