"""A worker's record of the tasks that it holds."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple

from pbqueue.engine.working import Details, Outcome
from pbqueue.wire.records import Writes
from pbqueue.worker.events import JobEvent

if TYPE_CHECKING:
    from pbqueue.worker.feed import Feed

NO_DETAILS = Details()
RENEWALS_PER_LEASE = 4
_OWN_CODE = f"{Path(__file__).parents[1]}{os.sep}"


def users_frames(error: BaseException) -> TracebackType | None:
    """An error's traceback from where pbqueue called the user's code."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_OWN_CODE):
        frames = frames.tb_next
    return frames


class Claim:
    """The tasks that one turn of an exchange took. Its id is their fence."""

    def __init__(
        self, id: str, feed: "Feed", asked_at: float, arrived: float, clock: float
    ) -> None:
        self.id = id
        self.feed = feed
        self.arrived = arrived
        self.clock_offset = clock - arrived
        """Added to `time.monotonic()`, it gives the server's time."""
        self.size = 0
        self.open: dict[str, Held] = {}
        """Those with no outcome yet. Whoever pops one from here settles it."""
        self.renewed(asked_at)

    def renewed(self, asked_at: float) -> None:
        """Counting from when we asked errs on the safe side of the server's clock."""
        self.good_until = asked_at + self.feed.lease
        self.renew_at = asked_at + self.feed.lease / RENEWALS_PER_LEASE


class Held:
    """One claimed task. The class attributes are defaults, which keeps making one cheap."""

    details = NO_DETAILS
    task: Any = None
    started = math.inf
    stop: Exception | None = None
    """Why its handler should give up."""
    interrupt: Callable[[], object] | None = None
    overrun_reported = False
    chosen: "Settled | None" = None
    """The outcome that its consumer has picked for it."""
    writes: Writes | None = None

    def __init__(self, claim: Claim, id: str, payload: str | None, *details: Any) -> None:
        self.claim = claim
        self.id = id
        self.payload = payload or "null"
        if details:
            self.details = Details(*details)

    @property
    def attempt(self) -> int:
        return self.details.attempts + 1

    def halt(self, why: Exception) -> None:
        if self.stop is None:
            self.stop = why
            if interrupt := self.interrupt:
                interrupt()

    def log(self, level: int, message: str, error: BaseException | None = None) -> None:
        source = self.claim.feed.source
        where = {"queue": source.name, "task_id": self.id, "attempt": self.attempt}
        line = "Task %s of %s, attempt %d: %s"
        trace = None if error is None else (type(error), error, users_frames(error))
        source.log.log(
            level, line, self.id, source.name, self.attempt, message, exc_info=trace, extra=where
        )


class Settled(NamedTuple):
    held: Held
    outcome: Outcome
    result: Any = None
    error: BaseException | None = None

    def confirm(self) -> None:
        """Tell the listeners, now that the server has stored it."""
        source, state = self.held.claim.feed.source, self.outcome["state"]
        if state == "succeeded" or state == "failed":
            held = self.held
            event = JobEvent(source.name, held.id, held.attempt, held.task, self.result, self.error)
            source.listeners.emit("succeeded" if state == "succeeded" else "failed", event)
