"""Storing the schedules of a worker's queues, and making their ticks."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Final

from pbqueue.engine import schedules
from pbqueue.engine.notifications import Notifications
from pbqueue.engine.schedules import Schedule, StoredSchedule
from pbqueue.errors import InvalidOption, RequestTooLarge
from pbqueue.wire.calls import Refused
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps
from pbqueue.worker.config import QueueConfig

CLOCK_JUMP = 2.0


class Scheduler:
    """It keeps the server's time, and each queue's next schedules as last listed."""

    urgency: Final = "routine"

    def __init__(
        self,
        worker_id: str,
        queues_named: Callable[[str], list[QueueConfig]],
        on_step: Callable[[Notifications, list[str]], None],
        on_clock_set_back: Callable[[], None],
    ) -> None:
        """`on_step` also gets the queue whose schedules have changed."""
        self._worker_id = worker_id
        self._queues_named = queues_named
        self._on_step = on_step
        self._on_clock_set_back = on_clock_set_back
        self._to_save: dict[str, None] = {}
        self._waiting: list[Future[None]] = []
        self._saved: dict[str, dict[str, Schedule | None]] = {}
        self._at_once = schedules.PAGE
        self._upcoming: dict[str, list[StoredSchedule]] = {}
        self._due_at: dict[str, float] = {}
        """By queue, on the server's clock."""
        self._clock_offset: float | None = None
        self._audited = False
        self._audit_after: StoredSchedule | None = None

    def save(self, queue: QueueConfig) -> None:
        if queue.schedules.by_name or self._saved.get(queue.name):
            self._to_save[queue.name] = None

    def when_saved(self, future: Future[None]) -> None:
        self._waiting.append(future)
        self._tell_waiting()

    def _tell_waiting(self) -> None:
        while self._waiting and not self._to_save:
            self._waiting.pop().set_result(None)

    def start_afresh(self) -> None:
        """The server may have forgotten what this worker declares."""
        self._to_save |= dict.fromkeys(filter(self._queues_named, self._saved))
        self._saved = {queue: dict.fromkeys(names) for queue, names in self._saved.items()}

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
            is_late = first.is_late(clock)
            self._upcoming[queue], self._due_at[queue] = upcoming, 0 if is_late else first.next_at

    def due_at(self, now: float) -> float:
        if self._to_save or (self._due_at and not self._audited):
            return 0
        return min(self._due_at.values(), default=math.inf) - (self._clock_offset or 0) + 0.001

    def run(self, session: Session, now: float) -> Steps[None]:
        clock = now + (self._clock_offset or 0)
        if self._to_save:
            yield from self._save(session, next(iter(self._to_save)))
        elif min(self._due_at.values()) <= clock:
            yield from self._advance(
                session, min(self._due_at, key=self._due_at.__getitem__), clock
            )
        else:
            yield from self._audit(session)

    def _save(self, session: Session, queue: str) -> Steps[None]:
        """Store some of the difference between what is declared and what this worker has stored."""
        configs, saved = self._queues_named(queue), self._saved.setdefault(queue, {})
        declared = {name: s for one in configs for name, s in one.schedules.by_name.copy().items()}
        changed = {name: one for name, one in declared.items() if saved.get(name) is not one}
        some, withdrawn = schedules.some_of(changed, self._at_once), saved.keys() - declared.keys()
        if not (configs and (some or withdrawn)):
            del self._to_save[queue]
            self._at_once = schedules.PAGE
            self._tell_waiting()
            return
        try:
            told = yield from schedules.save(session, queue, some, self._worker_id, withdrawn)
        except (RequestTooLarge, Refused) as error:
            yield from schedules.save(session, queue, {}, self._worker_id)  # else it is an outage
            if len(some) > 1:
                self._at_once = len(some) // 2
                return
            self._report(queue, *some, error=error, doing="stored")
        else:
            self.forget(queue)
            self._on_step(told, [queue])
        self._saved[queue] = {name: saved[name] for name in saved.keys() - withdrawn} | some
        for config in configs:
            config.schedules.never_stored -= some.keys()

    def _advance(self, session: Session, queue: str, clock: float) -> Steps[None]:
        """A schedule that this worker cannot read, or the server refuses, holds up no other."""
        due = {one: row for one in self._upcoming[queue] if (row := self._row(one, clock))}
        try:
            yield from self._send(session, queue, list(due.values()))
        except Refused:
            first = next(iter(due), self._upcoming[queue][0])
            try:
                yield from self._send(session, queue, [due[first]] if due else [])
            except Refused as error:
                yield from self._send(session, queue, [first.postpone(clock)])
                self._report(queue, first.name, error=error, doing="pushed")

    def _row(self, schedule: StoredSchedule, clock: float) -> dict[str, Any] | None:
        try:
            return schedule.advance(clock)
        except Exception as error:
            unknown = InvalidOption(f"This worker cannot read {schedule.timing}: {error!r}")
            self._report(schedule.queue, schedule.name, error=unknown, doing="pushed")
            return schedule.postpone(clock)

    def _send(self, session: Session, queue: str, rows: list[dict[str, Any]]) -> Steps[None]:
        listed, told = yield from schedules.advance(session, queue, self._worker_id, rows)
        self.set_clock(listed.clock, time.monotonic())
        self._set_upcoming(queue, listed.schedules, listed.clock)
        self._on_step(told, [queue])

    def _report(self, queue: str, name: str = "", *, error: Exception, doing: str) -> None:
        for config in self._queues_named(queue)[:1]:
            config.report(error, f"Schedule {name!r} cannot be {doing}")

    def _audit(self, session: Session) -> Steps[None]:
        """Correct one page of all schedules, at the start and after a jump of the clock."""
        clock, page = yield from schedules.page(session, self._audit_after)
        late: dict[str, list[dict[str, Any]]] = {}
        for one in (one for one in page if one.queue in self._upcoming and one.is_late(clock)):
            late.setdefault(one.queue, []).extend(filter(None, [self._row(one, clock)]))
        for queue, rows in late.items():
            yield from self._send(session, queue, rows)
        self._audited = len(page) < schedules.PAGE
        self._audit_after = None if self._audited else page[-1]
