"""From what the server knows of a task to Django's `TaskResult`."""

import json
from dataclasses import replace
from datetime import datetime
from typing import Any

from django.tasks import TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from pydantic import BaseModel

from pbqueue.contrib.django import declared
from pbqueue.model.values import ENDED, PastError, Status

_STATUSES = {"running": TaskResultStatus.RUNNING, "succeeded": TaskResultStatus.SUCCESSFUL}
_NO_RUN = {"cancelled": "pbqueue.errors.TaskCancelled", "expired": "pbqueue.errors.TaskExpired"}


class Call(BaseModel):
    """The payload."""

    path: str
    args: list[Any]
    kwargs: dict[str, Any]
    priority: int = 0
    run_after: datetime | None = None


def new(task: Any, call: Call, id: str, enqueued_at: datetime | None) -> Any:
    return TaskResult(
        task=task,
        id=id,
        status=TaskResultStatus.READY,
        enqueued_at=enqueued_at,
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=call.args,
        kwargs=call.kwargs,
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )


def task_of(call: Call, backend: str, queue: str) -> Any:
    where = {"backend": backend, "queue_name": queue}
    return replace(
        declared.find(call.path), priority=call.priority, run_after=call.run_after, **where
    )


def update(result: Any, **fields: object) -> Any:
    """It is frozen, and Django's own back ends change it this way too."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)
    return result


def of_status(task: Any, call: Call, status: Status) -> Any:
    """Only the last ten attempts are stored, and only the last has its traceback."""
    past = [error for error in status.errors if error.type]
    attempts = [(error.worker, error.started) for error in past]
    if status.state in ("running", "succeeded"):
        attempts.append((status.worker or "", status.started))
    count = status.attempts + (status.state == "running")
    errors = [_error(one, status if one is past[-1] else None) for one in past]
    has_failed = status.state in ENDED and status.state != "succeeded"
    if has_failed and (status.state in _NO_RUN or not errors):
        path = _NO_RUN.get(status.state, "pbqueue.errors.TaskFailed")
        errors.append(TaskError(exception_class_path=path, traceback=status.failed_reason))
    return update(
        new(task, call, status.id, status.created),
        status=TaskResultStatus.FAILED
        if has_failed
        else _STATUSES.get(status.state, TaskResultStatus.READY),
        started_at=attempts[0][1] if attempts else None,
        last_attempted_at=attempts[-1][1] if attempts else None,
        finished_at=status.ended,
        errors=errors,
        worker_ids=[""] * (count - len(attempts)) + [worker for worker, _ in attempts],
        _return_value=json.loads(status.result_json or "null"),
    )


def _error(past: PastError, latest: Status | None) -> Any:
    traceback = latest.failed_reason.partition("\n\n")[2] if latest else ""
    return TaskError(exception_class_path=past.type, traceback=traceback or past.error)
