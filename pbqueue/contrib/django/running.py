"""Running one of Django's tasks, and sending its signals."""

import time
import traceback
import weakref
from typing import Any

from asgiref.sync import async_to_sync
from django.tasks import TaskContext, TaskResultStatus, signals
from django.tasks.base import TaskError
from django.utils import timezone
from django.utils.json import normalize_json

from pbqueue.contrib.django import results
from pbqueue.contrib.django.results import Call
from pbqueue.model.text import class_path
from pbqueue.worker.claims import ClaimedTask
from pbqueue.worker.event_loop import awaited
from pbqueue.worker.job import Job
from pbqueue.worker.middleware import Middleware

_started = weakref.WeakKeyDictionary[ClaimedTask, tuple[type, Any]]()
"""The class of each job's back end, and its `TaskResult`."""


def run(backend: Any, call: Call, job: Job[Call]) -> Any:
    task, claimed = results.task_of(call, backend.alias, job.queue), job._claimed
    job.use_retry(getattr(task, "retry", None) or backend.options.get("retry"))
    result = backend.get_result(job.id) if job.attempt > 1 else _first_attempt(task, call, job)
    _started[claimed] = type(backend), result
    signals.task_started.send(type(backend), task_result=result)
    context = [TaskContext(task_result=result)] if task.takes_context else []
    value = task.func(*context, *call.args, **call.kwargs)
    if hasattr(value, "__await__"):  # so that a timeout or a cancel interrupts it
        left = claimed.started + claimed.claim.options.timeout - time.monotonic()
        value, error = async_to_sync(awaited)(value, [claimed], left)
        if error is not None:
            raise error
    return normalize_json(value)


def _first_attempt(task: Any, call: Call, job: Job[Call]) -> Any:
    now = timezone.now()
    return results.update(
        results.new(task, call, job.id, job.created),
        status=TaskResultStatus.RUNNING,
        started_at=now,
        last_attempted_at=now,
        worker_ids=[job.worker],
    )


class _Finishing(Middleware):
    """Only the worker knows how a job has ended. A receiver that raises changes nothing."""

    def on_success(self, job: Job[Any], result: Any) -> None:
        self._finish(job, status=TaskResultStatus.SUCCESSFUL, _return_value=result)

    def on_failure(self, job: Job[Any], error: BaseException, retry_in: float | None) -> None:
        if retry_in is None and (started := _started.get(job._claimed)):
            text = "".join(traceback.format_exception(error))
            started[1].errors.append(
                TaskError(exception_class_path=class_path(error), traceback=text)
            )
            self._finish(job, status=TaskResultStatus.FAILED)

    def _finish(self, job: Job[Any], **fields: object) -> None:
        if started := _started.pop(job._claimed, None):
            sender, result = started
            results.update(result, finished_at=timezone.now(), **fields)
            signals.task_finished.send(sender, task_result=result)


FINISHING = _Finishing()
