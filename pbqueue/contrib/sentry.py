"""Sentry: a scope for each job, an event for each failed task, and spans for its Queues page."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

import sentry_sdk
from sentry_sdk.integrations import Integration
from sentry_sdk.scope import add_global_event_processor
from sentry_sdk.types import Event, Hint
from sentry_sdk.utils import event_from_exception

from pbqueue.errors import Parked, Snooze
from pbqueue.worker.claims import LOG_LINE
from pbqueue.worker.job import Job
from pbqueue.worker.middleware import Middleware, Push, add_middleware

_in_job = ContextVar("pbqueue_sentry", default=False)


class PBQueueIntegration(Integration):
    """Use it as in `sentry_sdk.init(integrations=[PBQueueIntegration()])`."""

    identifier = "pbqueue"

    @staticmethod
    def setup_once() -> None:
        add_middleware(_SentryMiddleware())
        add_global_event_processor(_without_log_of_failure)


def _is_on() -> bool:
    return sentry_sdk.get_client().get_integration(PBQueueIntegration) is not None


def _without_log_of_failure(event: Event, hint: Hint) -> Event | None:
    """The logging integration would make a second event of it."""
    record = (hint or {}).get("log_record")
    return None if record and record.msg == LOG_LINE and _is_on() else event


def _attributes(operation: str, queue: str) -> dict[str, Any]:
    return {
        "sentry.op": operation,
        "sentry.origin": "auto.queue.pbqueue",
        "messaging.system": "pbqueue",
        "messaging.destination.name": queue,
    }


class _SentryMiddleware(Middleware):
    @contextlib.contextmanager
    def around_push(self, push: Push) -> Iterator[None]:
        if not _is_on():
            yield
            return
        attributes = _attributes("queue.publish", push.queue)
        with sentry_sdk.start_span(name=push.queue, attributes=attributes) as span:
            push.meta.update(sentry_sdk.get_current_scope().iter_trace_propagation_headers())
            yield
            if push.ids:
                span.set_attribute("messaging.message.id", push.ids[0])
                span.set_attribute("messaging.batch.message_count", len(push.ids))

    @contextlib.contextmanager
    def around_job(self, job: Job[Any]) -> Iterator[None]:
        if not _is_on():
            yield
            return
        waited = (datetime.now(UTC) - job.due).total_seconds() if job.due else 0
        attributes = _attributes("queue.process", job.queue) | {
            "sentry.segment.name.source": "task",
            "messaging.message.id": job.id,
            "messaging.message.retry.count": job.attempt - 1,
            "messaging.message.receive.latency": max(0, waited * 1000),
        }
        not_an_error = None
        with sentry_sdk.isolation_scope() as scope:
            scope.clear_breadcrumbs()
            scope.set_user(None)
            _in_job.set(True)
            sentry_sdk.continue_trace(dict(job.meta))
            with sentry_sdk.start_span(name=job.queue, attributes=attributes, parent_span=None):
                try:
                    yield
                except (Snooze, Parked) as raised:
                    not_an_error = raised
        if not_an_error:
            raise not_an_error

    def on_failure(self, job: Job[Any], error: BaseException, retry_in: float | None) -> None:
        if retry_in is None and _is_on():
            mechanism = {"type": "pbqueue", "handled": False}
            event, hint = event_from_exception(error, mechanism=mechanism)
            event["transaction"] = job.queue
            event["contexts"] = {
                "pbqueue": {"queue": job.queue, "id": job.id, "attempt": job.attempt}
            }
            with sentry_sdk.isolation_scope() as scope:
                if not _in_job.get():  # it failed before its handler was called
                    scope.clear_breadcrumbs()
                    scope.set_user(None)
                sentry_sdk.capture_event(event, hint=hint)
