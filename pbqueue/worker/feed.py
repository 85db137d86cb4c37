"""One consumer's supply of tasks from one queue.

The control thread fills it and other threads empty it, with no lock between them: they meet
only in single operations on deques and dicts, which are atomic.
"""

import logging
import math
import time
from collections import deque
from concurrent.futures import Future
from typing import TYPE_CHECKING

from pbqueue.engine.working import Grant, Outcome, Turn
from pbqueue.errors import LeaseLost
from pbqueue.worker import outcomes
from pbqueue.worker.claim import NO_DETAILS, Claim, Held
from pbqueue.worker.prefetch import Prefetch
from pbqueue.worker.rivalry import Rivalry
from pbqueue.worker.source import Source

if TYPE_CHECKING:
    from pbqueue.worker.loop import Worker

GATHER = 0.02  # while plenty waits to start, acknowledgements gather for this long
PREFETCH_BYTES = 8_000_000
FLUSH = 3.0  # how long a stop waits past its deadline for the server to take the outcomes


class Feed:
    renews = True
    """Whether leases renew themselves."""
    isolates = False
    """Whether a task's last chance must have the process to itself."""
    timeout = math.inf

    def __init__(
        self,
        source: Source,
        worker: "Worker",
        capacity: int,
        lease: float,
        max_stalls: int,
        prefetch: Prefetch,
    ) -> None:
        self.source = source
        self.worker = worker
        self.capacity = capacity
        """How many tasks the consumer can have under way."""
        self.lease = lease
        self.max_stalls = max_stalls
        self.prefetch = prefetch
        self.rivalry = Rivalry()
        self.claims: dict[str, Claim] = {}
        self.incoming: list[Held] = []
        self.buffer: deque[Held] = deque()
        self.done: deque[Held] = deque()
        self.rung = True
        """Whether the queue may have ready tasks."""
        self.barred = False
        """Whether a pause or a rate lets nothing start before `look_at`, so pushes are no news."""
        self.look_at = self.hesitates_until = 0.0
        self.turned_at = -math.inf
        self.stirred_at = 0.0
        """When the queue's counts may last have changed."""
        self.backlog_since = math.inf
        self.limited = False
        self.stop_by: float | None = None
        self.closed: Future[None] = Future()
        self._low_water = 0
        self._wake_below = math.inf

    # The consumer's side.

    def offer(self) -> None:
        """Tell the consumer that the buffer has tasks."""

    def take(self) -> Held | None:
        while True:
            try:
                held = self.buffer.popleft()
            except IndexError:
                return None
            now = time.monotonic()
            expires = held.details.expires
            if held.stop or now > held.claim.good_until or self.stop_by is not None:
                self.settle(held, outcomes.given_back())
            elif expires and now + held.claim.clock_offset > expires:
                reason = "It did not start before it expired."
                self.settle(held, outcomes.ended(held, "expired", reason))
            else:
                held.started = now
                if held.details.owner:
                    self.worker.reporter.note(held, {"progress": 0, "message": ""})
                return held

    def is_plain(self, held: Held) -> bool:
        """Whether its success takes no more than deleting it."""
        details, source = held.details, self.source
        return not (
            source.keeps_results
            or held.writes
            or source.listeners.by_name["succeeded"]
            or (details is not NO_DETAILS and (details.keep or details.group or details.owner))
        )

    def acknowledge(self, held: Held) -> None:
        """Settle a plain success. It is queued first, so that the feed never looks idle."""
        self.done.append(held)
        held.claim.open.pop(held.id, None)
        if len(self.buffer) <= self._wake_below:
            self.worker.wake()

    def settle(self, held: Held, outcome: Outcome, *told: object) -> None:
        self.worker.reporter.settle(held, outcome, *told)

    def stop(self, grace: float) -> None:
        """Claim no more. What still runs after `grace` is given back."""
        deadline = time.monotonic() + grace
        self.stop_by = deadline if self.stop_by is None else min(self.stop_by, deadline)
        self.worker.wake()

    def holding(self) -> list[Held]:
        return [held for claim in list(self.claims.values()) for held in list(claim.open.values())]

    def give_up(self, held: Held) -> None:
        """Give back a task whose job is under way."""
        held.log(logging.INFO, "given back, since its consumer is stopping")
        self.settle(held, outcomes.given_back() | Outcome(started=held.started < math.inf))
        held.halt(LeaseLost(f"Task {held.id} was given back, since its consumer is stopping."))

    def give_back_waiting(self, keep: int = 0) -> None:
        while len(self.buffer) > keep:
            try:
                self.settle(self.buffer.pop(), outcomes.given_back())
            except IndexError:
                return

    # The control thread's side.

    @property
    def count(self) -> int:
        return sum(len(claim.open) for claim in list(self.claims.values()))

    def wants(self, now: float) -> tuple[int, int]:
        """How many tasks to claim, and how many of those could start at once."""
        worker = self.worker
        if self.stop_by is not None or worker.last_chances.busy or worker.reporter.is_behind:
            return 0, 0
        free = self.capacity - self.count
        crowded = sum(claim.size for claim in list(self.claims.values())) > PREFETCH_BYTES
        ahead = not (self.limited or crowded or self.max_stalls == 1)
        extra = self.prefetch.extra(now, worker.round_trip) if ahead else 0
        self._low_water = extra // 2
        return max(0, min(free + extra, self.prefetch.per_call)), max(0, free)

    def next_turn(self, now: float) -> float:
        """When this feed needs an exchange."""
        if not (self.done or (self.rung and self.wants(now)[0])):
            return self.look_at if self.stop_by is None else math.inf
        if not self.done and now < self.hesitates_until:
            return min(self.look_at, self.hesitates_until)
        plenty = len(self.buffer) > self._low_water > 0
        return min(self.look_at, self.turned_at + GATHER) if plenty else 0

    def turn(self, now: float) -> Turn:
        done: dict[str, list[str]] = {}
        for _ in range(min(len(self.done), self.prefetch.per_call)):
            held = self.done.popleft()
            done.setdefault(held.claim.id, []).append(held.id)
        want, slots = self.wants(now)
        waits = self.worker.waits.pop(self.source.name, (0, 0.0))
        if self.rung or done:
            self.stirred_at = now
        # A ring from here on is news. A turn with no slot free learns nothing, so one is owed.
        self.rung, self.barred = not want, False
        self.turned_at = now
        return Turn(self.source.name, want, min(want, slots), self.lease, done, *waits)

    def accept(self, turn: Turn, grant: Grant, asked_at: float, clock: float) -> None:
        now = time.monotonic()
        self.limited = grant.limited
        self.barred = grant.look_in < math.inf
        if turn.want and self.rivalry.claimed(len(grant.tasks) + len(turn.done)):
            self.worker.keeper.count_rivals()
        if turn.want and grant.dry:
            self.backlog_since = math.inf
        elif turn.want:
            self.rung, self.backlog_since = True, min(self.backlog_since, now)
        if grant.paused or grant.limited:
            self.give_back_waiting(keep=0 if grant.paused else self._free_for_waiting())
        if not grant.tasks:
            return
        self.hesitates_until = 0
        claim = Claim(grant.claim, self, asked_at, now, clock)
        taken = [Held(claim, *row) for row in grant.tasks]
        claim.open = {held.id: held for held in taken}
        claim.size = sum(len(held.payload) for held in taken)
        self.claims[claim.id] = claim
        started, waited = self.worker.waits.get(turn.queue, (0, 0.0))
        self.worker.waits[turn.queue] = (started + len(taken), waited + max(0, grant.waited))
        last = self.max_stalls - 1
        self.incoming += [held for held in taken if held.details.stalls < last]
        for held in taken:
            if held.details.stalls >= last:
                self.worker.last_chances.add(held)

    def hand_over(self) -> None:
        if self.incoming:
            self.buffer.extend(self.incoming)
            self.incoming = []
            self.offer()

    def tend(self, now: float) -> float:
        """Do what time has made due, and return when to look again."""
        for claim in list(self.claims.values()):
            if not claim.open:
                self.claims.pop(claim.id, None)
        # While turns follow each other closely, a timer collects the acknowledgements.
        gathering = self.stop_by is None and now < self.turned_at + 2 * GATHER
        self._wake_below = self._low_water if gathering else math.inf
        if self.stop_by is not None:
            return self._wind_down(now, self.stop_by)
        try:
            arrived = self.buffer[0].claim.arrived
        except IndexError:
            return math.inf
        give_back_at = arrived + self.prefetch.patience(self.worker.round_trip)
        if now >= give_back_at:
            self.give_back_waiting(keep=self._free_for_waiting())
            give_back_at = math.inf
        return min(give_back_at, now + GATHER if gathering else math.inf)

    def _free_for_waiting(self) -> int:
        return max(0, self.capacity - self.count + len(self.buffer))

    def _wind_down(self, now: float, deadline: float) -> float:
        self.hand_over()
        self.give_back_waiting()
        if now < deadline:
            return deadline
        for held in self.holding():
            if held.overrun_reported:  # its retry must not start while its thread still runs
                held.claim.open.pop(held.id, None)
            else:
                self.give_up(held)
        return math.inf

    def is_spent(self) -> bool:
        """Whether it has stopped and holds nothing."""
        return self.stop_by is not None and not self.count and not self.done

    def finish(self, error: BaseException | None) -> None:
        """The worker has let go of this feed, for good."""
        if error:
            self.closed.set_exception(error)
        else:
            self.closed.set_result(None)
