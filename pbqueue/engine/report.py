"""What a worker says about the tasks that it holds: renewals, notes and outcomes."""

import json
from collections import defaultdict
from collections.abc import Iterable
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
SUCCESSES_PER_CALL = 2000


class Outcome(TypedDict, total=False):
    """How a job ended: the arguments of `settle` in report.sql, or a success for succeed.sql."""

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
    refused: set[tuple[str, str]]
    """The task and the claim of each outcome whose claim had lost its lock."""
    notifications: Notifications


def prepare(
    notes: Iterable[tuple[str, str, Note]],
    outcomes: Iterable[tuple[str, str, Outcome]],
    *,
    in_batch: bool = False,
    run_times: Rows | None = None,
) -> Call:
    """Each note and outcome comes with its task and its claim."""
    ended, others = list[str](), list[dict[str, Any]]()
    alike = defaultdict[tuple[Any, ...], dict[str, str]](dict)
    for task, claim, outcome in outcomes:
        if not (drop := outcome.get("drop")):
            ended.append(task)
        if outcome["state"] == "succeeded":
            kind = claim, outcome.get("wait"), outcome.get("attempts"), drop
            alike[kind][task] = outcome.get("result", "")
        else:
            others.append({"task": task, "claim": claim, **outcome})
    params = {
        "notes": [{"task": task, "claim": claim, **note} for task, claim, note in notes],
        "successes": [
            {"claim": claim, "wait": wait, "attempts": attempts, "drop": drop, "results": results}
            for (claim, wait, attempts, drop), results in alike.items()
        ],
        "outcomes": others,
        "in_batch": in_batch,
        "run_times": run_times or [],
    }
    # The realtime event has `ended`, which tells waiters which results to read.
    return calls.prepare("report", params=params, ended=" ".join(ended))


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
    return ReportReply({(task, claim) for task, claim in reply["refused"]}, Notifications.of(reply))


def renew(session: Session, claims: list[str]) -> Steps[dict[tuple[str, str], bool]]:
    """By claim and task, whether each lock that the claims still have is asked to stop."""
    reply = yield from calls.make(session, calls.prepare("renew", params={"claims": claims}))
    return {(claim, task): bool(cancel) for claim, task, cancel in json.loads(reply)}
