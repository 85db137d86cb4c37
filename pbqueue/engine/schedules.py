"""Storing schedules, and making their ticks."""

from collections.abc import Collection
from dataclasses import asdict
from typing import Any, NamedTuple

from pbqueue.engine import calls, commands
from pbqueue.engine.calls import CALL_BYTES, wire_size
from pbqueue.engine.notifications import Notifications
from pbqueue.errors import InvalidOption
from pbqueue.model.cron import Timing
from pbqueue.model.values import ScheduleInfo, moment
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

PAGE = 250
RETRY_AFTER = 60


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
        checked.pop("bound_record", None)
        return cls(timing, payload, checked)


class Declared:
    """The schedules of one `Queue` object."""

    def __init__(self) -> None:
        self.by_name: dict[str, Schedule] = {}
        self.unsaved: dict[str, Schedule] = {}
        """Since the last `save`."""
        self._saved_in: Session | None = None
        self.never_stored: set[str] = set()
        self._in_code: set[str] = set()
        self._are_data = False

    def add(self, name: str, schedule: Schedule, *, on_import: bool) -> None:
        self._are_data |= not on_import
        self._in_code.add(name) if on_import else self._in_code.discard(name)
        self.by_name[name] = self.unsaved[name] = schedule
        self.never_stored.add(name)

    def remove(self, name: str) -> bool:
        """Returns whether it had yet to be stored."""
        was_unstored = name in self.never_stored
        self.never_stored.discard(name)
        self.by_name.pop(name, None)
        self.unsaved.pop(name, None)
        return was_unstored

    def save(self, session: Session, queue: str) -> Steps[None]:
        """For all workers of the queue.

        A program that makes schedules as it runs means those. The ones that its modules declare
        must still end when the code changes.
        """
        if self._saved_in is not session:
            self._saved_in, self.unsaved = session, dict(self.by_name)
        for name in self._in_code if self._are_data else ():
            self.unsaved.pop(name, None)
        while some := some_of(self.unsaved):
            told = yield from save(session, queue, some)
            for name in [name for name in some if self.unsaved.get(name) is some[name]]:
                del self.unsaved[name]
            self.never_stored -= some.keys()
            yield from told.send(session)


class StoredSchedule(NamedTuple):
    queue: str
    name: str
    timing: Timing
    next_at: float

    @classmethod
    def parse(cls, row: list[Any]) -> "StoredSchedule":
        queue, name, timing, next_at = row
        cron, tz, every = timing.get("cron"), timing.get("tz", "UTC"), timing.get("every")
        return cls(queue, name, Timing(cron, tz, every), next_at)

    def is_late(self, clock: float) -> bool:
        """Whether a wrong clock has left it waiting for too late a tick."""
        try:
            return self.timing.skips_ticks(self.next_at, clock)
        except Exception:  # which `advance` raises once it is due
            return False

    def postpone(self, clock: float) -> dict[str, Any]:
        """If `advance` has failed. The tick is made late, perhaps by another worker."""
        return {"name": self.name, "was": self.next_at, "next_at": clock + RETRY_AFTER}

    def advance(self, clock: float) -> dict[str, Any] | None:
        """Arguments for `advance_schedule`, if it is due, or its next tick is unset or too late."""
        if 0 <= self.next_at <= clock:
            tick = self.timing.latest(self.next_at, clock)
        elif self.next_at < 0 or self.is_late(clock):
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


def some_of(schedules: dict[str, Schedule], most: int = PAGE) -> dict[str, Schedule]:
    """As many as one call holds."""
    some, size = dict[str, Schedule](), 0
    for name, schedule in list(schedules.items())[:most]:
        if (size := size + wire_size(schedule.payload) + 1000) > CALL_BYTES and some:
            break
        some[name] = schedule
    return some


def save(
    session: Session,
    queue: str,
    schedules: dict[str, Schedule],
    worker: str = "",
    withdrawn: Collection[str] = (),
) -> Steps[Notifications]:
    clock = (yield from calls.ping(session))["clock"]
    rows = [
        {
            "name": name,
            "timing": asdict(timing),
            "next_at": timing.next_after(clock),
            "options": options,
            "payload": payload,
        }
        for name, (timing, payload, options) in schedules.items()
    ]
    params = {"schedules": rows, "worker": worker, "withdrawn": list(withdrawn)}
    return (yield from commands.send(session, "save_schedules", queue, params)).notifications


def advance(
    session: Session, queue: str, worker: str, rows: list[dict[str, Any]]
) -> Steps[tuple[Listed, Notifications]]:
    """Each row is from `StoredSchedule.advance`. Returns the queue's next schedules."""
    params = {"schedules": rows, "worker": worker}
    reply = yield from commands.send(session, "advance_schedules", queue, params)
    return Listed.parse(reply.value), reply.notifications


def page(session: Session, after: StoredSchedule | None) -> Steps[Listed]:
    params = {"queue": after.queue, "name": after.name} if after else {"queue": "", "name": ""}
    return Listed.parse((yield from calls.query(session, "schedules", params=params)))


def listed(session: Session) -> Steps[list[ScheduleInfo]]:
    found: list[StoredSchedule] = []
    while True:
        clock, some = yield from page(session, found[-1] if found else None)
        found += some
        if len(some) < PAGE:
            return [
                ScheduleInfo(q, name, str(t), moment(at if at >= 0 else t.next_after(clock)))
                for q, name, t, at in found
            ]
