"""The tasks of one queue that one consumer holds, from their claim until their outcome is stored.

The control thread fills it and the consumer empties it, with no lock between them: they meet
only in single operations on deques and dicts, which are atomic.
"""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from pbqueue.engine.claim import TASKS_PER_CALL
from pbqueue.engine.report import Note
from pbqueue.errors import LeaseLost
from pbqueue.worker import outcomes
from pbqueue.worker.claims import NO_DETAILS, Claim, ClaimedTask, Completion
from pbqueue.worker.completer import Completer
from pbqueue.worker.config import ClaimOptions, QueueConfig
from pbqueue.worker.prefetch import Prefetch
from pbqueue.worker.slots import Slots

PREFETCH_BYTES = 8_000_000


class Capacity(NamedTuple):
    """How many tasks a consumer can take on."""

    slots: Slots
    concurrency: int
    """The most of those slots for this queue."""
    prefetch: Prefetch
    batch: int = 1
    waits_for_turn: float = 0
    """For how long one call's worth of tasks may wait for a slot that other queues share."""


class Buffer:
    def __init__(
        self,
        queue: QueueConfig,
        options: ClaimOptions,
        capacity: Capacity,
        completer: Completer,
        wake: Callable[["Buffer"], None],
    ) -> None:
        self.queue = queue
        self.options = options
        self.capacity = capacity
        self.waiting: deque[ClaimedTask] = deque()
        self.incoming: list[ClaimedTask] = []
        """They join `waiting` when the fetcher hands them over."""
        self.stop_by: float | None = None
        self.closed: Future[None] = Future()
        self.was_cut_short = False
        """Whether its stop ran out of time, with jobs still under way."""
        self.idle_since = -math.inf
        """Since when it has held no lock. Infinite while it holds one."""
        self.empty_at = -math.inf
        """When the server was last asked, and had nothing that could run."""
        self.may_start: Callable[[], bool] | None = None
        """Asked before each task. Once it says no, it must stop the buffer."""
        self._completer = completer
        self._wake = wake
        self._claims: dict[str, Claim] = {}
        self._extra = 0
        self._low_water = -1
        """With no more than this many waiting, it is time to claim again."""
        self._is_closed = False

    # The consumer's side.

    def take(self, now: float) -> ClaimedTask | None:
        """The next task to start. Those that may no longer start are put back or expired."""
        while True:
            try:
                task = self.waiting.popleft()
            except IndexError:
                return None
            if len(self.waiting) == self._low_water:
                self._wake(self)
            if (
                task.stop
                or now > task.claim.good_until
                or self.stop_by is not None
                or (self.may_start and not self.may_start())
            ):
                self.give_back(task)
            elif task.details is NO_DETAILS or self._begin(task, now):
                task.started = now
                return task

    def _begin(self, task: ClaimedTask, now: float) -> bool:
        if (expires := task.details.expires) is not None:
            if now + task.claim.clock_offset > expires:
                self._completer.complete(Completion(task, outcomes.expired(task)))
                return False
            self._completer.note(task, Note(started=True))  # or after a stall it would expire
        if task.details.owner:
            self._completer.note(task, Note(progress=0, message=""))
        return True

    def stop(self, grace: float) -> None:
        """Claim no more. What still runs after `grace` is given back. Safe in a signal handler."""
        deadline = time.monotonic() + grace
        self.stop_by = deadline if self.stop_by is None else min(self.stop_by, deadline)
        if not self._is_closed:
            self._wake(self)

    def detach(self, task: ClaimedTask) -> None:
        """Leave a task, which is alone in its claim, to the caller who reserved it."""
        self._claims.pop(task.claim.id, None)

    def held(self) -> list[ClaimedTask]:
        """Those with no outcome yet."""
        return [task for claim in list(self._claims.values()) for task in list(claim.open.values())]

    def give_back(self, task: ClaimedTask) -> None:
        self._completer.complete(Completion(task, outcomes.given_back(task)))

    def give_back_waiting(self, keep: int = 0) -> None:
        while len(self.waiting) > keep:
            try:
                self.give_back(self.waiting.pop())
            except IndexError:
                return

    def give_up(self, task: ClaimedTask) -> None:
        """Give back a task whose job may be under way."""
        task.log_later(logging.INFO, "given back, since its consumer is stopping")
        self.give_back(task)
        task.halt(LeaseLost(f"Task {task.id} was given back, since its consumer is stopping."))

    # The control thread's side.

    @property
    def count(self) -> int:
        return sum([len(claim.open) for claim in list(self._claims.values())])

    @property
    def locks(self) -> int:
        return sum([claim.locks for claim in list(self._claims.values())])

    @property
    def has_plenty(self) -> bool:
        """Where claims can barely keep up, the next one goes before the incoming tasks start."""
        keeps_up = self._low_water < self._extra // 2
        return len(self.waiting) + keeps_up * len(self.incoming) > self._low_water >= 0

    @property
    def expects_more_ends(self) -> bool:
        """Whether it has tasks with no outcome yet, and they are quick enough to prefetch."""
        return bool(self._extra and self.count)

    def add_claim(self, claim: Claim) -> None:
        self._claims[claim.id], claim.stop_by = claim, lambda: self.stop_by
        self.idle_since = math.inf

    def mark_empty(self, asked_at: float) -> None:
        self.empty_at = asked_at

    def reserve_slots(self, now: float, round_trip: float, *, limited: bool) -> None:
        """A queue that prefetches reserves none, or it would never leave one to the others."""
        slots, concurrency, prefetch, batch, _ = self.capacity
        prefetch.allow_for(round_trip)
        crowded = sum([claim.size for claim in list(self._claims.values())]) > PREFETCH_BYTES
        ahead = not (limited or crowded or self.options.max_stalls == 1 or self.stop_by)
        self._extra = prefetch.extra(now) if ahead else 0
        low_water = prefetch.low_water(self._extra) + batch - 1  # a part batch cannot start
        self._low_water = low_water if self._extra else -1
        in_full_batches = self.count - len(self.waiting) % batch
        calls = min(concurrency, math.ceil(in_full_batches / batch))
        slots.reserve(self, 0 if self._extra else calls)

    def demand(self) -> tuple[int, int]:
        """How many tasks to claim, and how many of those could start at once."""
        if self.stop_by is not None:
            return 0, 0
        free = self._free()
        want = max(0, min(free + self._extra, TASKS_PER_CALL))
        return want, max(0, min(free, want))

    def _free(self) -> int:
        slots, concurrency, _, batch, _ = self.capacity
        return min(concurrency, slots.available_to(self)) * batch - self.count

    def give_back_prefetched(self, keep: int = 0) -> None:
        self.give_back_waiting(keep=max(keep, self._free() + len(self.waiting)))

    def tick(self, now: float) -> float:
        """Do what time has made due, and return when to look again."""
        due_at = (
            self._give_back_stale(now)
            if self.stop_by is None
            else self._wind_down(now, self.stop_by)
        )
        for claim in list(self._claims.values()):
            if not claim.locks:
                self._claims.pop(claim.id, None)
        if not self._claims:
            self.idle_since = min(self.idle_since, now)
        return due_at

    def _give_back_stale(self, now: float) -> float:
        try:
            arrived = self.waiting[0].claim.arrived
        except IndexError:
            return math.inf
        if now < (due_at := arrived + self.capacity.prefetch.patience):
            return due_at
        if now < (due_at := arrived + self.capacity.waits_for_turn):
            self.give_back_prefetched(keep=self.capacity.batch)
            return due_at
        self.give_back_prefetched()
        return math.inf

    def _wind_down(self, now: float, deadline: float) -> float:
        self.give_back_waiting()
        if now < deadline:
            return deadline
        for task in self.held():
            self.was_cut_short = True
            if not task.overran:
                self.give_up(task)
            elif task.claim.open.pop(task.id, None):
                task.claim.unlock(1)  # its lease runs out, so its retry does not overlap its thread
        return math.inf

    def close(self, error: BaseException | None) -> None:
        """Let go of all that it still holds, with no word to the server."""
        self._is_closed, self.stop_by = True, self.stop_by or time.monotonic()
        for task in self.held():
            task.halt(LeaseLost("The worker has stopped."))
        for claim in list(self._claims.values()):
            claim.open.clear()
            claim.unlock(claim.locks)
        self.capacity.slots.reserve(self, 0)
        if error:
            self.closed.set_exception(error)
        else:
            self.closed.set_result(None)
