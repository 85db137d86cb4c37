"""The back end of `django.tasks`. Each of Django's queue names is a queue of the same name."""

import os
from dataclasses import fields
from datetime import timedelta
from functools import partial
from typing import Any

from django.apps import apps
from django.core import checks
from django.db import transaction
from django.tasks import signals, task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.utils import timezone
from django.utils.json import normalize_json

from pbqueue.client.connection import Connection, default_connection
from pbqueue.client.queue import Queue
from pbqueue.contrib.django import declared, results, running
from pbqueue.contrib.django.results import Call
from pbqueue.engine import tasks
from pbqueue.engine.push import Chunk
from pbqueue.errors import InvalidOption, PayloadError, PBQueueError
from pbqueue.model import options
from pbqueue.model.codec import codec_for
from pbqueue.model.options import PushOptions
from pbqueue.model.retry import Retry
from pbqueue.wire.drivers import run
from pbqueue.wire.settings import UNDER_TEST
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
        own = getattr(task, "on_commit", None)
        on_commit = self.options.get("on_commit") if own is None else own
        with middleware.pushing(queue.name, given) as push:
            (chunk := Chunk(queue.name)).add(queue.codec.encode(call), queue.checked(given))
            result = results.new(task, call, chunk.planned_id(0), None)
            store = partial(self._store, chunk, result)
            transaction.on_commit(store) if on_commit else store()
            push.ids.append(result.id)
        return result

    def _store(self, chunk: Chunk, result: Any) -> None:
        (stored,) = run(chunk.store(self.connection.session))
        results.update(result, id=stored.id, enqueued_at=timezone.now())
        if stored.created:
            signals.task_enqueued.send(type(self), task_result=result)
        else:
            holder = self.get_result(stored.id)
            results.update(
                result, **{one.name: getattr(holder, one.name) for one in fields(holder)}
            )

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
        if not (given := self._server):
            return default_connection()
        made: Connection = _made.setdefault(self._key(""), Connection(**given))
        return made

    def queue(self, name: str) -> Queue[Call, Any]:
        """The pbqueue queue of this name, for `stats`, `pause`, `configure` and the rest."""
        if (key := self._key(name)) not in _made:
            own = self.connection if self._server else None
            _made.setdefault(key, Queue[Call, Any](name, connection=own, **self._options(_QUEUE)))
        queue: Queue[Call, Any] = _made[key]
        return queue

    def handled_queues(self) -> list[Queue[Call, Any]]:
        """All of its queues, with their handlers. With `QUEUES` empty, those of its tasks."""
        middleware.add_middleware(running.FINISHING)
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

    @property
    def _server(self) -> dict[str, Any]:
        """A test's throwaway server takes the place of the one in the settings."""
        return {} if os.getenv(UNDER_TEST) else self._options(_CONNECTION)

    def _key(self, name: str) -> tuple[str, str, str]:
        return self.alias, repr([self.options, self._server]), name

    def _options(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: self.options[name] for name in names if name in self.options}

    def _run(self, call: Call, job: Job[Call]) -> Any:
        return running.run(self, call, job)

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
        for other in task_backends.all():
            is_twin = isinstance(other, Backend) and other._server.get("url") == self._server.get(
                "url"
            )
            if is_twin and other.alias < self.alias and (shared := other.queues & self.queues):
                message = f"{where} and TASKS[{other.alias!r}] both have the queue {min(shared)!r}."
                return [checks.Error(message, hint="Give each its own QUEUES.", id="pbqueue.E003")]
        if apps.is_installed("pbqueue.contrib.django"):
            return []
        hint = 'Add "pbqueue.contrib.django" to INSTALLED_APPS.'
        return [checks.Warning("pbqueue_worker is missing.", hint=hint, id="pbqueue.W001")]
