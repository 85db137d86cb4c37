"""Execute, for a caller who pulls: the wait for the next job from any of some queues."""

import contextlib
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError

from pbqueue.engine import calls
from pbqueue.errors import InvalidOption, ServerUnavailable
from pbqueue.model.options import CENTURY
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps, Wait
from pbqueue.worker.buffer import Capacity
from pbqueue.worker.claims import ClaimedTask
from pbqueue.worker.config import ClaimOptions, QueueConfig
from pbqueue.worker.control import ControlLoop
from pbqueue.worker.pipeline import decode
from pbqueue.worker.prefetch import Prefetch, Setting
from pbqueue.worker.slots import Slots

ASK_AGAIN = 0.05
ENDED = "This consumer has ended. Make another with consume()."


class _PulledQueue:
    """One of a puller's queues, as the control loop sees it."""

    def __init__(
        self,
        queue: QueueConfig,
        options: ClaimOptions,
        capacity: Capacity,
        wake: Callable[[], None],
    ) -> None:
        self.control = queue.session.local(ControlLoop)
        self.buffer = self.control.buffer(queue, options, capacity)
        self.served_at = -math.inf
        self.attached = False
        self._wake = wake
        self._was_idle = True

    def wake(self) -> None:
        self._wake()

    def tick(self, now: float) -> float:
        was_idle, self._was_idle = self._was_idle, self.buffer.idle_since < math.inf
        if self._was_idle and not was_idle:
            self._wake()
        return math.inf

    def close(self, error: BaseException | None) -> None:
        self.buffer.close(error)
        self._wake()


class Puller:
    """One caller at a time waits in `next`. Any thread may `add`, `remove` and `stop`.

    Its queues share one slot, which is open only while the caller waits or is fast. So a slow
    caller hoards nothing, and no task is claimed only to be given back.
    """

    def __init__(self, options: ClaimOptions, prefetch: Setting) -> None:
        self._options = options
        self._capacity = Capacity(Slots(0, shared=True), 1, Prefetch(prefetch, 1))
        self.stopped = False
        self._lock = threading.RLock()  # a signal handler may `stop` in the middle of `next`
        self._queues: dict[tuple[Session, str], _PulledQueue] = {}
        self._attached: list[_PulledQueue] = []
        self._woken: Future[None] = Future()

    def add(self, queue: QueueConfig) -> None:
        with self._lock:
            if self.stopped:
                raise InvalidOption(ENDED)
            if (key := (queue.session, queue.name)) not in self._queues:
                self._queues[key] = _PulledQueue(queue, self._options, self._capacity, self._wake)
        self._wake()

    def remove(self, queue: QueueConfig) -> None:
        """A job that is under way keeps its lease."""
        with self._lock:
            if pulled := self._queues.pop((queue.session, queue.name), None):
                pulled.buffer.stop(CENTURY)

    def stop(self) -> None:
        """Give back what is not settled."""
        with self._lock:
            self.stopped, self._queues = True, {}
            for pulled in self._attached:
                pulled.buffer.stop(0)
        self._wake()

    def flush(self) -> Steps[None]:
        """After `stop`, wait until the server has all outcomes."""
        stopped_at = time.monotonic()
        for pulled in self._attached:
            deadline = stopped_at + 2 * pulled.control.intervals.flush
            yield Wait(pulled.buffer.closed, max(0, deadline - time.monotonic()))

    def done_with(self, task: ClaimedTask) -> None:
        """Each queue's next turn comes after all the others'."""
        now = time.monotonic()
        self._capacity.prefetch.record((now - task.started) * max(1, len(self._queues)), now)

    def next(self, timeout: float | None) -> Steps[ClaimedTask | None]:
        """The queues take turns. However short the timeout, each is asked before giving up."""
        began = time.monotonic()
        deadline = began + (math.inf if timeout is None else timeout)
        slots = self._capacity.slots
        try:
            while not self.stopped:
                queues = sorted(self._queues.copy().values(), key=lambda one: one.served_at)
                if task := self._take(queues):
                    return task
                self._woken = Future()
                slots.resize(1)
                for pulled in queues:
                    yield from self._attach(pulled)
                if self.stopped or any(
                    one.buffer.waiting or one.buffer.closed.done() for one in queues
                ):
                    continue
                if len(queues) != len(self._queues):
                    continue
                for control in {pulled.control for pulled in queues}:
                    control.wake()
                if (left := deadline - time.monotonic()) > 0:
                    yield Wait(self._woken, None if timeout is None else left)
                elif self._are_empty(queues, began, overdue=-left):
                    return None
                else:
                    yield Wait(self._woken, ASK_AGAIN)
            return None
        finally:
            slots.resize(min(1, self._capacity.prefetch.extra(time.monotonic())))

    def _take(self, queues: list[_PulledQueue]) -> ClaimedTask | None:
        for pulled in queues:
            buffer = pulled.buffer
            if buffer.closed.done():
                buffer.closed.result()  # raises what ended the worker
            while task := buffer.take(time.monotonic()):
                if decode(task, pulled.control.completer):
                    pulled.served_at = task.started
                    if not self._options.renews:
                        buffer.detach(task)
                    return task
        return None

    def _attach(self, pulled: _PulledQueue) -> Steps[None]:
        if pulled.attached:
            return
        session = pulled.buffer.queue.session
        if not session.login.token:  # a worker would take a wrong URL for an outage
            yield from calls.ping(session)
        with self._lock:
            if pulled.buffer.stop_by is None and not self.stopped:
                self._attached = [one for one in self._attached if not one.buffer.closed.done()]
                self._attached.append(pulled)
                pulled.attached = True
                pulled.control.serve(pulled.buffer, pulled)

    def _are_empty(self, queues: list[_PulledQueue], began: float, overdue: float) -> bool:
        """An outcome of ours may free a task in any queue, so only a later answer counts."""
        since = max(
            [
                began,
                *(one.buffer.idle_since for one in self._attached if not one.buffer.closed.done()),
            ]
        )
        unsure = [pulled for pulled in queues if pulled.buffer.empty_at < since]
        for pulled in unsure:
            if overdue > pulled.control.intervals.flush and not pulled.control.is_up:
                raise ServerUnavailable("PocketBase is not answering, so there may be tasks.")
            if since < math.inf:
                pulled.control.look(pulled.buffer.queue.name)
        return not unsure

    def _wake(self) -> None:
        with contextlib.suppress(InvalidStateError):
            self._woken.set_result(None)
