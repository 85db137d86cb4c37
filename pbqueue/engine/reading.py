"""Looking at tasks, queues and workers."""

import json
from dataclasses import fields
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from pbqueue.engine import calls, working
from pbqueue.engine.calls import FOR_EVER, STATS, Errands
from pbqueue.errors import SchemaError
from pbqueue.model import options
from pbqueue.model.cron import Timing
from pbqueue.model.values import (
    STATES,
    HeldTask,
    PastError,
    QueueInfo,
    ScheduleInfo,
    State,
    Stats,
    Status,
    Throughput,
    WorkerInfo,
)
from pbqueue.wire.session import Session, segment
from pbqueue.wire.steps import Steps

PAGE = 250
SILENT_FOR = 100  # seconds after which a worker, which polls more often, counts as gone
CATCH_UP_STEPS = 400
EXPIRED = "It did not start before it expired."


def catch_up(session: Session, errands: Errands | None = None, **how: Any) -> Steps[None]:
    """Do the upkeep that is due, so that what is read next is true even with no worker up."""
    errands = errands or Errands([], [], (yield from calls.query(session, "ping", **how))["behind"])
    yield from calls.announce(session, errands.news, **how)
    more, rung = errands.behind, set[str]()
    for _ in range(CATCH_UP_STEPS):
        if not more:
            break
        step = yield from working.upkeep(session, {}, **how)
        yield from calls.announce(session, step.errands.news, **how)
        rung.update(step.errands.ring)
        more = step.more
    yield from calls.ring(session, sorted(rung), **how)


def stats(session: Session, queue: str) -> Steps[Stats]:
    yield from catch_up(session)
    return (yield from counted(session, queue))


def counted(session: Session, queue: str, **how: Any) -> Steps[Stats]:
    """The counts as they stand, with no upkeep first."""
    path = f"/api/collections/{STATS}/records/{segment(queue)}"
    response = yield from session.send("GET", path, **how)
    if response.status == 200:
        return _stats(response.json())
    # The queue has no tasks, or a name that some proxy mangles in a path, or the view is gone.
    return (yield from _all_stats(session, **how)).get(queue, Stats(queue))


def all_stats(session: Session, **how: Any) -> Steps[dict[str, Stats]]:
    yield from catch_up(session, **how)
    return (yield from _all_stats(session, **how))


def _all_stats(session: Session, **how: Any) -> Steps[dict[str, Stats]]:
    found: dict[str, Stats] = {}
    while len(found) % 1000 == 0:
        query = f"perPage=1000&skipTotal=1&sort=id&page={len(found) // 1000 + 1}"
        response = yield from session.send(
            "GET", f"/api/collections/{STATS}/records?{query}", **how
        )
        if response.status != 200:
            raise SchemaError(
                f"Cannot read {STATS}: {response.explain()} Run `pbqueue import-schema`."
            )
        if not (rows := response.json()["items"]):
            break
        found |= {row["id"]: _stats(row) for row in rows}
    return found


def _stats(row: dict[str, Any]) -> Stats:
    return Stats(row["id"], **{field.name: row[field.name] for field in fields(Stats)[1:]})


def queues(session: Session, **how: Any) -> Steps[list[QueueInfo]]:
    counts = yield from all_stats(session, **how)
    catalog = yield from calls.query(session, "catalog", **how)
    settings, clock = catalog["settings"], catalog["clock"]
    default = settings.pop("", [0, None, None])
    found = []
    for name in sorted({*counts, *settings, *(row[0] for row in catalog["schedules"])}):
        until, max_running, rate, *_ = settings.get(name, default)
        found.append(
            QueueInfo(
                **vars(counts.get(name, Stats(name))),
                paused=until > clock,
                paused_until=_moment(until) if clock < until < FOR_EVER else None,
                max_running=max_running,
                rate=rate,
            )
        )
    return found


def any_work(session: Session, names: set[str], **how: Any) -> Steps[bool]:
    """Whether one of these queues has a task that is running, or ready and not paused."""
    found = (info for info in (yield from queues(session, **how)) if info.queue in names)
    return any(info.running or (info.ready and not info.paused) for info in found)


class Shown(NamedTuple):
    status: Status
    payload: str


def show(
    session: Session, ids: list[str], *, payloads: bool = False, **how: Any
) -> Steps[list[Shown | None]]:
    """None stands for each task that does not exist."""
    found: list[Shown | None] = []
    while rest := ids[len(found) : len(found) + PAGE]:
        found += yield from show_some(session, rest, payloads=payloads, **how)
    return found


def show_some(
    session: Session, ids: list[str], *, payloads: bool, **how: Any
) -> Steps[list[Shown | None]]:
    """The first of the tasks, as many as one call holds."""
    args = {"ids": ids, "payloads": payloads}
    clock, rows = yield from calls.query(session, "show", args=args, **how)
    return [row and Shown(_status(row, _moment(clock)), row["payload"]) for row in rows]


def _status(row: dict[str, Any], now: datetime) -> Status:
    worker, progress, message, cancel = json.loads(row["lock"] or '[null, 0, "", 0]')
    due, expires = _date(row["due"]), _date(row["expires"])
    state, reason = row["state"], row["failed_reason"]
    # The row follows the clock only at the next upkeep, and there may be no worker to do one.
    if expires and expires <= now and state != "running":
        state, reason = "expired", EXPIRED
    elif state == "scheduled" and due and due <= now:
        state = "ready"
    return Status(
        id=row["id"],
        queue=row["queue"],
        state=state,
        priority=int(row["priority"]),
        attempts=row["attempts"],
        stalls=row["stalls"],
        kept=bool(row["keep"]),
        key=row["key"] or None,
        group=row["group"] or None,
        after=tuple(json.loads(row["after"] or "[]")),
        owner=row["owner"] or None,
        created=_date(row["created"]) or now,
        updated=_date(row["updated"]) or now,
        due=due if due and due < now + timedelta(seconds=FOR_EVER / 2) else None,
        expires=expires,
        failed=_date(row["failed"]),
        failed_reason=reason,
        errors=tuple(
            PastError(_moment(at), attempt, error)
            for at, attempt, error in json.loads(row["errors"] or "[]")
        ),
        worker=worker,
        progress=1 if state == "succeeded" else progress,
        message=message,
        cancel_requested=bool(cancel),
        result_json=row["result"] or None,
    )


class Listed(NamedTuple):
    id: str
    age: float
    """Seconds since it entered its state."""
    reason: str


def checked_state(state: State) -> State:
    if state not in STATES:
        raise options.invalid("state", state, f"one of {', '.join(STATES)}")
    return state


class Pages:
    """The tasks of a queue in one state, or in each state in turn, a page at a time."""

    def __init__(
        self, session: Session, queue: str, state: State | None, *, reasons: bool = False
    ) -> None:
        self._session = session
        self._queue = queue
        self._states = [state] if state else list(STATES)
        self._reasons = reasons
        self._cursor: dict[str, Any] = {}

    def next(self) -> Steps[list[Listed]]:
        """Empty at the end."""
        while self._states:
            args = {"state": self._states[0], "reasons": self._reasons, **self._cursor}
            rows = yield from calls.query(self._session, "page", self._queue, args)
            if len(rows) == PAGE:
                self._cursor = {"a": rows[-1][1], "b": rows[-1][2]}
            else:
                self._states, self._cursor = self._states[1:], {}
            if rows:
                return [Listed(task_id, age or 0, reason) for task_id, _, _, age, reason in rows]
        return []


def workers(session: Session) -> Steps[list[WorkerInfo]]:
    reply = yield from calls.query(session, "workers")
    held: dict[str, list[HeldTask]] = {}
    for worker, task_id, queue, since, ends, progress, message in reply["locks"]:
        task = HeldTask(task_id, queue, _moment(since), _moment(ends), progress, message)
        held.setdefault(worker, []).append(task)
    return [
        WorkerInfo(
            id=worker,
            **info,
            started=_moment(started),
            last_seen=_moment(seen),
            alive=reply["clock"] - seen < SILENT_FOR,
            held=tuple(held.get(worker, ())),
        )
        for worker, started, seen, info in reply["workers"]
    ]


def schedules(session: Session) -> Steps[list[ScheduleInfo]]:
    rows = (yield from calls.query(session, "catalog"))["schedules"]
    return [
        ScheduleInfo(queue, name, str(Timing(**timing)), _moment(next_at))
        for queue, name, timing, next_at in rows
    ]


def history(session: Session, queue: str, minutes: int) -> Steps[dict[datetime, Throughput]]:
    now, rows = yield from calls.query(session, "history", queue, minutes)
    figures = {minute: Throughput(*counts) for minute, _, *counts in rows}
    span = range(now - minutes + 1, now + 1)
    return {_moment(minute * 60): figures.get(minute, Throughput()) for minute in span}


def totals(session: Session) -> Steps[dict[str, Throughput]]:
    _, rows = yield from calls.query(session, "history", "", 0)
    return {queue: Throughput(*counts) for _, queue, *counts in rows}


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _date(text: str) -> datetime | None:
    return datetime.fromisoformat(text) if text else None
