"""Storing schedules, and making their ticks."""

from dataclasses import asdict
from typing import Any, NamedTuple

from pbqueue.engine import calls, commands
from pbqueue.engine.calls import CALL_BYTES
from pbqueue.engine.notifications import Notifications
from pbqueue.errors import InvalidOption
from pbqueue.model.cron import Timing
from pbqueue.model.values import ScheduleInfo, moment
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

PAGE = 250


class Schedule(NamedTuple):
    """As a program declares it."""

    timing: Timing
    payload: str
    options: dict[str, Any]

    @classmethod
    def of(cls, timing: Timing, payload: str, checked: dict[str, Any]) -> "Schedule":
        if checked.keys() & {"run_at", "expires_at", "after", "owner"}:
            raise InvalidOption(
                "A schedule takes no run_at, after or owner, and expires in seconds."
            )
        return cls(timing, payload, checked)


class StoredSchedule(NamedTuple):
    queue: str
    name: str
    timing: Timing
    next_at: float

    @classmethod
    def parse(cls, row: list[Any]) -> "StoredSchedule":
        queue, name, timing, next_at = row
        return cls(queue, name, Timing(**timing), next_at)

    def advance(self, clock: float) -> dict[str, Any] | None:
        """The arguments of `advance_schedule`, if it is due or was left ahead by a wrong clock."""
        if self.next_at <= clock:
            tick = self.timing.latest(self.next_at, clock)
        elif self.timing.skips_ticks(self.next_at, clock):
            tick = None
        else:
            return None
        next_at = self.timing.next_after(clock)
        return {"name": self.name, "was": self.next_at, "tick": tick, "next_at": next_at}


class Listed(NamedTuple):
    clock: float
    schedules: list[StoredSchedule]

    @classmethod
    def parse(cls, reply: list[Any]) -> "Listed":
        return cls(reply[0], list(map(StoredSchedule.parse, reply[1])))


def save_some(session: Session, queue: str, unsaved: dict[str, Schedule]) -> Steps[Notifications]:
    """Store as many as one call holds. Each leaves `unsaved` once it is stored."""
    clock = (yield from calls.ping(session))["clock"]
    some, size = dict[str, Schedule](), 0
    for name, schedule in list(unsaved.items())[:PAGE]:
        if (size := size + len(schedule.payload)) > CALL_BYTES and some:
            break
        some[name] = schedule
    rows = [
        {
            "name": name,
            "timing": asdict(timing),
            "next_at": timing.next_after(clock),
            "options": options,
            "payload": payload,
        }
        for name, (timing, payload, options) in some.items()
    ]
    reply = yield from commands.send(session, "save_schedules", queue, {"schedules": rows})
    for name, schedule in some.items():
        if unsaved.get(name) is schedule:
            del unsaved[name]
    return reply.notifications


def save(session: Session, queue: str, unsaved: dict[str, Schedule]) -> Steps[None]:
    while unsaved:
        yield from (yield from save_some(session, queue, unsaved)).send(session)


def advance(
    session: Session, queue: str, schedules: list[StoredSchedule], clock: float
) -> Steps[tuple[Listed, Notifications]]:
    """Make the ticks that are due among these. Returns the queue's next schedules."""
    rows = list(filter(None, (schedule.advance(clock) for schedule in schedules)))
    reply = yield from commands.send(session, "advance_schedules", queue, {"schedules": rows})
    return Listed.parse(reply.value), reply.notifications


def page(session: Session, after: StoredSchedule | None) -> Steps[Listed]:
    params = {"queue": after.queue, "name": after.name} if after else {"queue": "", "name": ""}
    return Listed.parse((yield from calls.query(session, "schedules", params=params)))


def listed(session: Session) -> Steps[list[ScheduleInfo]]:
    found: list[StoredSchedule] = []
    while True:
        _, some = yield from page(session, found[-1] if found else None)
        found += some
        if len(some) < PAGE:
            return [ScheduleInfo(q, name, str(timing), moment(at)) for q, name, timing, at in found]
