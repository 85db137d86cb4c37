"""Storing the schedules of a worker's queues, and making their ticks."""

import math
import time
from collections.abc import Callable

from pbqueue.engine import schedules
from pbqueue.engine.notifications import Notifications
from pbqueue.engine.schedules import StoredSchedule
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps
from pbqueue.worker.config import QueueConfig

CLOCK_JUMP = 2.0


class Scheduler:
    """It keeps the server's time, and each queue's next schedules as last listed."""

    def __init__(
        self,
        on_step: Callable[[Notifications, list[str]], None],
        on_clock_set_back: Callable[[], None],
    ) -> None:
        """`on_step` also gets the queue whose schedules have changed."""
        self._on_step = on_step
        self._on_clock_set_back = on_clock_set_back
        self._unsaved: dict[QueueConfig, None] = {}
        self._upcoming: dict[str, list[StoredSchedule]] = {}
        self._due_at: dict[str, float] = {}
        """By queue, on the server's clock."""
        self._clock_offset: float | None = None
        self._audited = False
        self._audit_after: StoredSchedule | None = None

    def save(self, queue: QueueConfig) -> None:
        if queue.unsaved_schedules:
            self._unsaved[queue] = None

    def forget(self, queue: str) -> None:
        self._upcoming.pop(queue, None)
        self._due_at.pop(queue, None)

    def set_clock(self, clock: float, now: float) -> None:
        """A clock that is set back may have left any schedule waiting for a far-off tick."""
        if self._clock_offset is not None and clock - now < self._clock_offset - CLOCK_JUMP:
            self._audited, self._audit_after = False, None
            self._on_clock_set_back()
        self._clock_offset = clock - now

    def set_next(self, queue: str, first: StoredSchedule | None, clock: float) -> None:
        if [first] != self._upcoming.get(queue, [None])[:1]:
            self._set_upcoming(queue, [first] if first else [], clock)

    def _set_upcoming(self, queue: str, upcoming: list[StoredSchedule], clock: float) -> None:
        self.forget(queue)
        if upcoming:
            first = upcoming[0]
            is_late = first.timing.skips_ticks(first.next_at, clock)
            self._upcoming[queue], self._due_at[queue] = upcoming, 0 if is_late else first.next_at

    def due_at(self, now: float) -> float:
        if self._unsaved or (self._due_at and not self._audited):
            return 0
        return min(self._due_at.values(), default=math.inf) - (self._clock_offset or 0) + 0.001

    def run(self, session: Session, now: float) -> Steps[None]:
        clock = now + (self._clock_offset or 0)
        if self._unsaved:
            yield from self._save(session, next(iter(self._unsaved)))
        elif min(self._due_at.values()) <= clock:
            yield from self._advance(
                session, min(self._due_at, key=self._due_at.__getitem__), clock
            )
        else:
            yield from self._audit(session)

    def _save(self, session: Session, queue: QueueConfig) -> Steps[None]:
        told = yield from schedules.save_some(session, queue.name, queue.unsaved_schedules)
        del self._unsaved[queue]
        self.save(queue)
        self._on_step(told, [queue.name])

    def _advance(self, session: Session, queue: str, clock: float) -> Steps[None]:
        listed, told = yield from schedules.advance(session, queue, self._upcoming[queue], clock)
        self.set_clock(listed.clock, time.monotonic())
        self._set_upcoming(queue, listed.schedules, listed.clock)
        self._on_step(told, [queue])

    def _audit(self, session: Session) -> Steps[None]:
        """Correct one page of all schedules, at the start and after a jump of the clock."""
        clock, page = yield from schedules.page(session, self._audit_after)
        late: dict[str, list[StoredSchedule]] = {}
        for schedule in page:
            if schedule.queue in self._upcoming and schedule.timing.skips_ticks(
                schedule.next_at, clock
            ):
                late.setdefault(schedule.queue, []).append(schedule)
        for queue, some in late.items():
            _, told = yield from schedules.advance(session, queue, some, clock)
            self._on_step(told, [queue])
        self._audited = len(page) < schedules.PAGE
        self._audit_after = None if self._audited else page[-1]
