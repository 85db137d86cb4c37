"""Looking at tasks: by id, and a page at a time."""

import json
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from pbqueue.engine import calls, commands
from pbqueue.engine.calls import FOR_EVER
from pbqueue.model import options
from pbqueue.model.values import STATES, PastError, State, Status, Wait, moment
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

PAGE = 250
Picked = State | Literal["retrying"]
"""A state, or those of the scheduled tasks that wait for their next attempt."""
EXPIRED = "It did not start before it expired."


class Shown(NamedTuple):
    status: Status
    payload: str
    is_durable: bool
    """Whether it has steps, signals, children or output."""


def show(session: Session, ids: list[str], *, payloads: bool = False) -> Steps[list[Shown | None]]:
    """None stands for each task that does not exist."""
    found: list[Shown | None] = []
    while rest := ids[len(found) : len(found) + PAGE]:
        found += yield from show_some(session, rest, payloads=payloads)
    return found


def show_some(session: Session, ids: list[str], *, payloads: bool) -> Steps[list[Shown | None]]:
    """The first of the tasks, as many as one call holds."""
    return _shown(session, "show", "", {"ids": ids, "payloads": payloads})


def show_first(
    session: Session, queue: str, state: State, most: int, *, payloads: bool = False
) -> Steps[list[Shown]]:
    """Up to a page of the first tasks in a state, as many as one call holds."""
    verb, page = _page_query(state, reasons=False)
    params = {"verb": verb, "params": page, "most": most, "payloads": payloads}
    return [one for one in (yield from _shown(session, "show_first", queue, params)) if one]


def _page_query(state: Picked, *, reasons: bool) -> tuple[str, dict[str, Any]]:
    if state in ("ready", "running", "retrying"):
        return f"{state}_page", {}
    return "parked_page", {"state": state, "reasons": reasons}


def _shown(
    session: Session, verb: str, queue: str, params: dict[str, Any]
) -> Steps[list[Shown | None]]:
    reply = yield from calls.query(session, verb, queue, params)
    waiting = {
        row["queue"] for row in reply["tasks"] if row and row["state"] in ("blocked", "waiting")
    }
    if waiting and reply["cascading"]:  # what they wait for may have ended
        yield from commands.catch_up(session, sorted(waiting), counts_only=True)
        reply = yield from calls.query(session, verb, queue, params)
    now = moment(reply["clock"])
    return [
        row and Shown(_status(row, now), row["payload"], bool(row["durable"]))
        for row in reply["tasks"]
    ]


def _status(row: dict[str, Any], now: datetime) -> Status:
    last_run: list[Any] = [row["run_by"] or None, row["run_started"], 0, "", False]
    worker, started, progress, message, cancel = (
        json.loads(row["lock"]) if row["lock"] else last_run
    )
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
        errors=tuple(_past_error(*error) for error in json.loads(row["errors"] or "[]")),
        worker=worker,
        progress=1 if state == "succeeded" else progress,
        message=message,
        cancel_requested=bool(cancel),
        result_json=row["result"] or None,
        meta=json.loads(row["meta"] or "{}"),
        version=int(row["version"]),
        started=_date(started),
        ended=_date(row["run_ended"]),
        tenant=row["tenant"] or None,
        cost=row["cost"],
        spawned_by=row["spawned_by"] or None,
        waits_for=tuple(
            Wait(kind, name, until and moment(until))
            for kind, name, until in json.loads(row["parked_on"] or "[]")
        ),
    )


def _past_error(
    at: float, attempt: int, line: str, type: str = "", worker: str = "", started: str = ""
) -> PastError:
    return PastError(moment(at), attempt, line, type, worker, _date(started))


def _date(text: str) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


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
        self, session: Session, queue: str, state: Picked | None, *, reasons: bool = False
    ) -> None:
        self._session = session
        self._queue = queue
        self._states: list[Picked] = [state] if state else list(STATES)
        self._reasons = reasons
        self._cursor: dict[str, Any] = {}
        self.clock = 0.0
        """The server's time at the latest page."""

    def next(self) -> Steps[list[Listed]]:
        """Empty at the end."""
        while self._states:
            verb, params = _page_query(self._states[0], reasons=self._reasons)
            params |= self._cursor
            self.clock, rows = yield from calls.query(self._session, verb, self._queue, params)
            if len(rows) == PAGE:
                self._cursor = rows[-1][-1]
            else:
                self._states, self._cursor = self._states[1:], {}
            if rows:
                return [Listed(task_id, age or 0, reason) for task_id, age, reason, _ in rows]
        return []
