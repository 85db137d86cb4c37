"""What a worker says about the tasks that it holds: renewals, notes and outcomes."""

import json
from typing import Any, NamedTuple, Required, TypedDict

from pbqueue.engine import calls
from pbqueue.engine.notifications import Notifications
from pbqueue.engine.run_times import Rows
from pbqueue.model.values import State
from pbqueue.wire import records
from pbqueue.wire.calls import Call
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

OUTCOMES_PER_CALL = 250


class Outcome(TypedDict, total=False):
    """How a job ended: the arguments of `settle` in report.sql."""

    state: Required[State]
    wait: float
    """Until the task runs again, or until an ended task is deleted."""
    started: bool
    unstarted: bool
    drop: bool
    attempts: int
    stalls: int
    priority: int
    reason: str
    summary: str
    error_type: str
    public: str
    result: str
    parked_on: str


class Note(TypedDict, total=False):
    """How a job is going: the arguments of `note` in report.sql."""

    progress: float
    message: str
    started: bool
    fallback: Outcome | str
    """The outcome if the worker is never heard from again. "" withdraws one."""


class ReportReply(NamedTuple):
    refused: list[int]
    """The numbers of the outcomes whose claims had lost their locks."""
    notifications: Notifications


def fenced(task_id: str, claim: str, what: Outcome | Note) -> dict[str, Any]:
    return {"task": task_id, "claim": claim, **what}


def prepare(
    notes: list[dict[str, Any]],
    outcomes: list[dict[str, Any]],
    *,
    in_batch: bool = False,
    run_times: Rows | None = None,
) -> Call:
    """`ended` is for the realtime event, which tells waiters which results to read."""
    ended = " ".join(
        outcome["task"]
        for outcome in outcomes
        if outcome["state"] != "succeeded" or not outcome.get("drop")
    )
    params = {
        "notes": notes,
        "outcomes": outcomes,
        "in_batch": in_batch,
        "run_times": run_times or [],
    }
    return calls.prepare("report", params=params, ended=ended)


def send(session: Session, call: Call) -> Steps[ReportReply]:
    return read((yield from calls.make(session, call)))


def commit(session: Session, call: Call, writes: list[records.Write]) -> Steps[ReportReply]:
    """Make a report in one transaction with record changes."""
    (receipt,) = yield from records.commit(session, [call], writes)
    return read(calls.reply_text(receipt))


def skip_own_changes(
    report: Call, queue: str, collection: str, record: str, queues: list[str]
) -> Call:
    """The last call of a batch that starts with `report`: see bindings.sql."""
    params = {"report": report.id, "collection": collection, "record": record, "queues": queues}
    return calls.prepare("skip_own_changes", queue, params)


def read(text: str) -> ReportReply:
    reply = json.loads(text)
    return ReportReply(reply["refused"], Notifications.of(reply))


def renew(session: Session, claims: list[str]) -> Steps[dict[tuple[str, str], bool]]:
    """By claim and task, whether each lock that the claims still have is asked to stop."""
    reply = yield from calls.make(session, calls.prepare("renew", params={"claims": claims}))
    return {(claim, task): bool(cancel) for claim, task, cancel in json.loads(reply)}
