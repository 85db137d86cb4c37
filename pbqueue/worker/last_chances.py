"""A task that has stalled before may be what kills its workers.

Its last chance runs alone in the process. Only once the server knows that it is starting does
another stall fail it, so that a task is never blamed for a neighbour.
"""

import math
import time
from typing import TYPE_CHECKING

from pbqueue.worker import outcomes
from pbqueue.worker.claim import Held

if TYPE_CHECKING:
    from pbqueue.worker.loop import Worker

LONGEST_WAIT = 30.0  # for the other jobs to end; one of them might be waiting for this worker


class LastChances:
    def __init__(self, worker: "Worker") -> None:
        self._worker = worker
        self._alone: Held | None = None
        self._waiting_since: float | None = None

    @property
    def busy(self) -> bool:
        """While it is, the worker claims nothing."""
        return self._alone is not None

    def add(self, held: Held) -> None:
        feed = held.claim.feed
        if not (feed.isolates and held.details.stalls):
            self._start(held)
        elif self._alone:
            feed.settle(held, outcomes.given_back())
        else:
            self._alone, self._waiting_since = held, time.monotonic()

    def tend(self, now: float) -> float:
        if not (held := self._alone):
            return math.inf
        if held.id not in held.claim.open:
            self._alone = None
            return now
        if self._waiting_since is None:
            return math.inf
        feeds = [feed for feed in self._worker.feeds if feed.isolates]
        for feed in feeds:
            feed.give_back_waiting()
        if held.claim.feed.stop_by is not None:
            held.claim.feed.settle(held, outcomes.given_back())
        elif now > self._waiting_since + LONGEST_WAIT:
            held.claim.feed.settle(held, {"state": "scheduled", "wait": LONGEST_WAIT})
        elif sum(f.count + len(f.done) for f in feeds) == 1 and self._worker.reporter.is_empty:
            self._waiting_since = None
            self._start(held)
        return now + 0.02

    def _start(self, held: Held) -> None:
        fallback = outcomes.stalled_for_good(held)
        feed = held.claim.feed
        self._worker.reporter.note(
            held, {"fallback": fallback}, then=lambda: feed.incoming.append(held)
        )
