"""The back end of `django.tasks`. Each of Django's queue names is a queue of the same name."""

import random
import traceback
from datetime import timedelta
from typing import Any

from django.apps import apps
from django.core import checks
from django.db import transaction
from django.tasks import TaskContext, TaskResultStatus, signals
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import TaskError
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.utils import timezone
from django.utils.json import normalize_json

from pbqueue.client.connection import Connection, default_connection
from pbqueue.client.queue import Queue
from pbqueue.contrib.django import declared, results
from pbqueue.contrib.django.results import Call
from pbqueue.engine import tasks
from pbqueue.engine.push import Chunk
from pbqueue.errors import InvalidOption, Parked, PayloadError, PBQueueError, Snooze
from pbqueue.model import options
from pbqueue.model.codec import codec_for
from pbqueue.model.options import PushOptions
from pbqueue.model.retry import Retry
from pbqueue.model.text import class_path
from pbqueue.wire.drivers import run
from pbqueue.worker import middleware
from pbqueue.worker.handler import Handler, HandlerOptions
from pbqueue.worker.job import Job
from pbqueue.worker.worker import Worker

_CONNECTION = ("url", "email", "password", "token", "auth_collection", "retry_for")
_QUEUE = ("version", "failed_ttl", "result_ttl")
_OPTIONS = (*_CONNECTION, *_QUEUE, *HandlerOptions.__annotations__, "on_commit")

_made: dict[tuple[str, str, str], Any] = {}
"""Django makes a back end for each thread, and they share their connection and queues."""


class Backend(BaseTaskBackend):
    task_class = declared.Task
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def validate_task(self, task: Any) -> None:
        super().validate_task(task)
        if not isinstance(getattr(task, "retry", None), Retry | None):
            raise InvalidTask("retry must be like pbqueue.Retry(max_attempts=5).")
        declared.remember(task)

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        self.validate_task(task)
        run_at = task.run_after and task.run_after.astimezone()
        call = Call(
            path=task.module_path,
            args=normalize_json(args),
            kwargs=normalize_json(kwargs),
            priority=int(task.priority),
            run_after=task.run_after,
        )
        key = getattr(task, "key", None)
        key = key(*args, **kwargs) if callable(key) else key
        given = PushOptions(priority=call.priority, run_at=run_at, key=key and f"{call.path}:{key}")
        queue = self.queue(task.queue_name)
        with middleware.pushing(queue.name, given):
            (chunk := Chunk(queue.name)).add(queue.codec.encode(call), queue.checked(given))
        result = results.new(task, call, chunk.planned_id(0), None)

        def store() -> None:
            (stored,) = run(chunk.store(queue.connection.session))
            results.update(result, id=stored.id, enqueued_at=timezone.now())
            if stored.created:
                signals.task_enqueued.send(type(self), task_result=result)

        own = getattr(task, "on_commit", None)
        on_commit = self.options.get("on_commit") if own is None else own
        transaction.on_commit(store) if on_commit else store()
        return result

    def get_result(self, result_id: str) -> Any:
        try:
            ids = [options.name("A result's id", result_id)]
            (shown,) = run(tasks.show(self.connection.session, ids, payloads=True))
            if not shown:
                raise TaskResultDoesNotExist(result_id)
            call = codec_for(Call).decode(shown.payload)
            task = results.task_of(call, self.alias, shown.status.queue)
        except (InvalidOption, InvalidTask, PayloadError) as error:
            raise TaskResultDoesNotExist(result_id) from error
        return results.of_status(task, call, shown.status)

    @property
    def connection(self) -> Connection:
        if not (given := self._options(_CONNECTION)):
            return default_connection()
        made: Connection = _made.setdefault(
            (self.alias, repr(self.options), ""), Connection(**given)
        )
        return made

    def queue(self, name: str) -> Queue[Call, Any]:
        """The pbqueue queue of this name, for `stats`, `pause`, `configure` and the rest."""
        if (key := (self.alias, repr(self.options), name)) not in _made:
            own = self.connection if self._options(_CONNECTION) else None
            _made.setdefault(key, Queue[Call, Any](name, connection=own, **self._options(_QUEUE)))
        queue: Queue[Call, Any] = _made[key]
        return queue

    def handled_queues(self) -> list[Queue[Call, Any]]:
        """All of its queues, with their handlers. With `QUEUES` empty, those of its tasks."""
        own = (task.queue_name for task in declared.by_path.values() if task.backend == self.alias)
        queues = [self.queue(name) for name in sorted(self.queues or set(own))]
        for queue in (queue for queue in queues if not queue.registration.handler):
            queue.handler(**self._options(tuple(HandlerOptions.__annotations__)))(self._run)
        return queues

    def drain(
        self, timeout: float | timedelta | None = None, *, fast_forward: bool = False
    ) -> None:
        """For tests: run what has been enqueued, on this thread and so inside its transaction."""
        Worker(*self.handled_queues()).drain(timeout, fast_forward=fast_forward, inline=True)

    def _options(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: self.options[name] for name in names if name in self.options}

    def _run(self, call: Call, job: Job[Call]) -> Any:
        task = results.task_of(call, self.alias, job.queue)
        retry = getattr(task, "retry", None) or self.options.get("retry")
        job.use_retry(retry)
        result = self._started(task, call, job)
        signals.task_started.send(type(self), task_result=result)
        context = [TaskContext(task_result=result)] if task.takes_context else []
        try:
            value = normalize_json(task.call(*context, *call.args, **call.kwargs))
        except (Snooze, Parked):
            raise
        except BaseException as error:
            if not retry or retry.wait(job.attempt, error, random.random()) is None:
                text = "".join(traceback.format_exception(error))
                result.errors.append(
                    TaskError(exception_class_path=class_path(error), traceback=text)
                )
                self._finish(result, status=TaskResultStatus.FAILED)
            raise
        self._finish(result, status=TaskResultStatus.SUCCESSFUL, _return_value=value)
        return value

    def _started(self, task: Any, call: Call, job: Job[Call]) -> Any:
        if job.attempt > 1:
            return self.get_result(job.id)
        now = timezone.now()
        return results.update(
            results.new(task, call, job.id, job.created),
            status=TaskResultStatus.RUNNING,
            started_at=now,
            last_attempted_at=now,
            worker_ids=[job.worker],
        )

    def _finish(self, result: Any, **fields: object) -> None:
        results.update(result, finished_at=timezone.now(), **fields)
        signals.task_finished.send(type(self), task_result=result)

    def check(self, **kwargs: Any) -> list[Any]:
        where = f"TASKS[{self.alias!r}]"
        if unknown := sorted(self.options.keys() - set(_OPTIONS)):
            hint = f"The options are {', '.join(_OPTIONS)}."
            message = f"{where} has the unknown option {unknown[0]!r}."
            return [checks.Error(message, hint=hint, id="pbqueue.E001")]
        try:
            for name in self.queues or ["default"]:
                Queue(name, **self._options(_QUEUE))
            Handler(self._run, **self._options(tuple(HandlerOptions.__annotations__)))
            _ = self.connection
        except PBQueueError as error:
            return [checks.Error(f"{where}: {error}", id="pbqueue.E002")]
        if apps.is_installed("pbqueue.contrib.django"):
            return []
        hint = 'Add "pbqueue.contrib.django" to INSTALLED_APPS.'
        return [checks.Warning("pbqueue_worker is missing.", hint=hint, id="pbqueue.W001")]
