"""The worker's outbox: outcomes, progress and the renewal of leases."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pbqueue.engine import calls, working
from pbqueue.engine.calls import CALL_BYTES
from pbqueue.engine.working import TASKS_PER_CALL, Note, Outcome, Reported
from pbqueue.errors import LeaseLost, RequestTooLarge, TaskCancelled
from pbqueue.worker import outcomes
from pbqueue.worker.claim import Claim, Held, Settled

if TYPE_CHECKING:
    from pbqueue.worker.loop import Worker

PROGRESS_GAP = 0.1
SMALL_CALL = 8000  # bytes; a proxy that refuses so few is broken, which is an outage


def lease_lost(held: Held) -> LeaseLost:
    return LeaseLost(
        f"Task {held.id} is no longer held: its lease ran out, or it was deleted. "
        "Another worker may run it. Use a longer lease."
    )


def _size(settled: Settled) -> int:
    """About how many bytes it adds to a report."""
    return 200 + len(settled.outcome.get("result", "")) + len(settled.outcome.get("reason", ""))


def check_renewal(claims: list[Claim], reported: Reported, asked_at: float) -> None:
    """Stop the jobs whose locks are gone or have a request to cancel."""
    cancels = {(claim, task): cancel for claim, task, cancel in reported.held}
    for claim in claims:
        claim.renewed(asked_at)
        for held in list(claim.open.values()):
            if (cancel := cancels.get((claim.id, held.id))) is None:
                held.halt(lease_lost(held))
            elif cancel:
                held.halt(TaskCancelled(f"Task {held.id} was cancelled.", held.id))


class Reporter:
    def __init__(self, worker: "Worker") -> None:
        self._worker = worker
        self._lock = threading.Lock()
        self._settled: deque[Settled] = deque()
        self._notes: dict[Held, Note] = {}
        self._after_notes: list[Callable[[], object]] = []
        self._notes_at = 0.0
        self._call_bytes = CALL_BYTES
        self._reporting = False
        self.check_now = False
        """Set to renew every lease at once, which also reads the requests to cancel."""
        self.is_behind = False
        """Whether the last report had no room for all outcomes. No more is claimed meanwhile."""

    @property
    def is_empty(self) -> bool:
        with self._lock:
            return not self._settled

    def holds_any_of(self, feed: object) -> bool:
        with self._lock:
            return any(settled.held.claim.feed is feed for settled in self._settled)

    def settle(self, held: Held, outcome: Outcome, *told: Any) -> None:
        with self._lock:
            if held.claim.open.pop(held.id, None):
                self._settled.append(Settled(held, outcome, *told))
        self._worker.wake()

    def note(self, held: Held, note: Note, then: Callable[[], object] | None = None) -> None:
        """A newer note replaces one that has not gone yet."""
        with self._lock:
            first = not self._notes
            self._notes[held] = self._notes.get(held, Note()) | note
            if then:
                self._after_notes.append(then)
            if urgent := "fallback" in note:
                self._notes_at = 0
        if first or urgent:
            self._worker.wake()

    def next_report(self) -> float:
        if self._settled or self.check_now:
            return 0
        renewal = min((claim.renew_at for claim in self._renewable()), default=math.inf)
        return min(renewal, self._notes_at) if self._notes else renewal

    def _renewable(self) -> list[Claim]:
        feeds = (feed for feed in self._worker.feeds if feed.renews)
        return [claim for feed in feeds for claim in list(feed.claims.values()) if claim.open]

    def renew_if_due(self) -> None:
        """Goes before every other call, so that a run of slow ones costs no lease."""
        now = time.monotonic()
        if not self._reporting and any(claim.renew_at <= now for claim in self._renewable()):
            self.report()

    def report(self) -> None:
        self._reporting = True
        try:
            self._report()
        finally:
            self._reporting = False

    def _report(self) -> None:
        now = time.monotonic()
        check, self.check_now = self.check_now, False
        claims = self._renewable()
        with self._lock:
            notes, self._notes = self._notes, {}
            after_notes, self._after_notes = self._after_notes, []
            self._notes_at = now + PROGRESS_GAP
            batch = self._next_batch()
            self.is_behind = len(batch) < len(self._settled)
            if self.is_behind:  # an outcome that waits its turn still needs its lock
                claims = list({*claims, *(settled.held.claim for settled in self._settled)})
        if not (check or any(claim.renew_at <= now for claim in claims)):
            claims = []
        if not (claims or notes or batch):
            return
        call = working.report_call(
            [claim.id for claim in claims],
            [working.fenced(held.id, held.claim.id, note) for held, note in notes.items()],
            [working.fenced(one.held.id, one.held.claim.id, one.outcome) for one in batch],
        )
        shrinks = sum(map(_size, batch)) > SMALL_CALL
        try:
            reply = self._worker.link.persist(calls.make, call, shrinks=shrinks)
        except RequestTooLarge as error:
            self._shrink(batch, error)
            with self._lock:
                self._notes = {
                    h: notes.get(h, Note()) | n for h, n in (notes | self._notes).items()
                }
                self._after_notes += after_notes
            self.check_now |= check
            return
        reported = working.read_report(reply)
        check_renewal(claims, reported, now)
        self._confirm(batch, reported)
        for then in after_notes:
            then()

    def _next_batch(self) -> list[Settled]:
        batch, size = list[Settled](), 0
        for settled in self._settled:
            size += _size(settled)
            if batch and (size > self._call_bytes or len(batch) == TASKS_PER_CALL):
                break
            batch.append(settled)
        return batch

    def _confirm(self, batch: list[Settled], reported: Reported) -> None:
        refused = set(reported.refused)
        for place, settled in enumerate(batch):
            if place not in refused:
                settled.confirm()
                if settled.outcome["state"] in ("succeeded", "failed", "cancelled", "expired"):
                    self._worker.keeper.sweep_after(settled.outcome["wait"])
            elif settled.held.started < math.inf:
                settled.held.log(logging.WARNING, "its lease was lost, so its outcome was refused")
                settled.held.claim.feed.source.listeners.emit("error", lease_lost(settled.held))
            settled.held.claim.feed.stirred_at = time.monotonic()
        with self._lock:
            for _ in batch:
                self._settled.popleft()
        self._worker.keeper.run_errands(reported.errands)

    def _shrink(self, batch: list[Settled], error: RequestTooLarge) -> None:
        """A proxy refused the report: send less at a time, and fail a result that never fits."""
        if len(batch) > 1:
            self._call_bytes = sum(map(_size, batch)) // 2
            return
        held = batch[0].held
        with self._lock:
            self._settled[0] = Settled(held, outcomes.failed(held, error), None, error)
        held.log(logging.ERROR, f"failed, since its result cannot be stored: {error}")
        held.claim.feed.source.listeners.emit("error", error)
