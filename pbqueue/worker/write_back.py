"""Saving a job's record changes in one transaction with its report."""

import json
from typing import NamedTuple

from pbqueue.engine import report
from pbqueue.engine.report import ReportReply
from pbqueue.wire import records
from pbqueue.wire.calls import Call, Refused
from pbqueue.wire.server import dump
from pbqueue.wire.session import Session, on_behalf_of
from pbqueue.wire.steps import Steps
from pbqueue.worker import heartbeat
from pbqueue.worker.claims import ClaimedTask


class BoundRecord(NamedTuple):
    """The record whose change has led to a task."""

    collection: str
    record: str
    queues: list[str]
    """Those whose jobs, one after the other, have changed it or handed it on."""


def bound_record(task: ClaimedTask) -> BoundRecord | None:
    """With the task's own queue as the last. An event that was pushed by hand counts too."""
    if task.details.bound_record:
        collection, record, queues = json.loads(task.details.bound_record)
        return BoundRecord(collection, record, list(dict.fromkeys([*queues, task.queue.name])))
    match json.loads(task.payload) if '"action"' in task.payload else None:
        case {"collection": str(collection), "id": str(record)}:
            return BoundRecord(collection, record, [task.queue.name])
    return None


def calling_job(session: Session) -> ClaimedTask | None:
    task = on_behalf_of.get()
    return task if isinstance(task, ClaimedTask) and task.waits_for(session) else None


def handed_on(task: ClaimedTask | None) -> dict[str, str]:
    """The push option with which another task carries on the work on this one's record."""
    return {"bound_record": dump(bound)} if task and (bound := bound_record(task)) else {}


def commit(task: ClaimedTask, call: Call, writes: records.Writes | None) -> Steps[ReportReply]:
    """A handler's work is kept for as long as an outage lasts. Raises `LeaseLost`."""
    items = [*writes.items, *skipping_own_changes(task, call, writes)] if writes else []
    try:
        return (yield from task.patiently(report.commit(task.queue.session, call, items)))
    except Refused:
        yield from task.patiently(heartbeat.touch(task))  # raises if the fence was the cause
        raise


def skipping_own_changes(
    task: ClaimedTask, first: Call, writes: records.Writes
) -> list[records.Write]:
    """A job that updates the record of its own event would otherwise enqueue itself for ever.

    This ends a batch that starts with the report `first`.
    """
    if (bound := bound_record(task)) and writes.updates(bound.record):
        return [records.as_write(report.skip_own_changes(first, task.queue.name, *bound))]
    return []
