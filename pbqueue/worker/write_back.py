"""Saving a job's record changes in one transaction with its report."""

import json

from pbqueue.engine import report
from pbqueue.engine.report import ReportReply
from pbqueue.wire import records
from pbqueue.wire.calls import Call, Refused
from pbqueue.wire.session import on_behalf_of
from pbqueue.wire.steps import Steps
from pbqueue.worker import heartbeat
from pbqueue.worker.claims import ClaimedTask


def commit(task: ClaimedTask, call: Call, writes: records.Writes | None) -> Steps[ReportReply]:
    """A handler's work is kept for as long as an outage lasts. Raises `LeaseLost`."""
    items = [*writes.items, *_skipping_own_changes(task, call, writes)] if writes else []
    token = on_behalf_of.set(None if task.claim.options.pulled else task)
    try:
        return (yield from report.commit(task.queue.session, call, items))
    except Refused:
        yield from heartbeat.touch(task)  # raises if the fence was the cause
        raise
    finally:
        on_behalf_of.reset(token)


def _skipping_own_changes(
    task: ClaimedTask, call: Call, writes: records.Writes
) -> list[records.Write]:
    """A job that updates the record of its own event would otherwise enqueue itself for ever."""
    match json.loads(task.payload) if '"action"' in task.payload else None:
        case {"collection": str(collection), "id": str(record)} if writes.updates(record):
            queues = list(
                dict.fromkeys([*json.loads(task.details.changed_by or "[]"), task.queue.name])
            )
            last = report.skip_own_changes(call, task.queue.name, collection, record, queues)
            return [records.as_write(last)]
    return []
