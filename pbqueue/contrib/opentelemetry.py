"""OpenTelemetry spans for pushes and jobs, by the conventions for messaging."""

import contextlib
from collections.abc import Iterator
from typing import Any

from opentelemetry import context, propagate, trace
from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider

from pbqueue.errors import Parked, Snooze
from pbqueue.model.release import RELEASE
from pbqueue.worker.job import Job
from pbqueue.worker.middleware import Middleware, Push, add_middleware, remove_middleware

_instrumented: list["OpenTelemetryMiddleware"] = []


class OpenTelemetryMiddleware(Middleware):
    """A job's span continues the trace of its push, whose context travels in `meta`."""

    def __init__(self, tracer_provider: TracerProvider | None = None) -> None:
        self._tracer = trace.get_tracer("pbqueue", RELEASE, tracer_provider)

    @contextlib.contextmanager
    def around_push(self, push: Push) -> Iterator[None]:
        with self._span("send", push.queue, SpanKind.PRODUCER, {}) as span:
            propagate.inject(push.meta)
            yield
            if len(push.ids) == 1:
                span.set_attribute("messaging.message.id", push.ids[0])
            elif push.ids:
                span.set_attribute("messaging.batch.message_count", len(push.ids))

    @contextlib.contextmanager
    def around_job(self, job: Job[Any]) -> Iterator[None]:
        pushed = propagate.extract(job.meta, context.Context())
        sender = trace.get_current_span(pushed).get_span_context()
        links = [trace.Link(sender)] if sender.is_valid else []
        own = {"messaging.message.id": job.id, "messaging.pbqueue.attempt": job.attempt}
        token = context.attach(pushed)  # with its baggage
        try:
            with self._span("process", job.queue, SpanKind.CONSUMER, own, links):
                yield
        finally:
            context.detach(token)

    @contextlib.contextmanager
    def _span(
        self,
        operation: str,
        queue: str,
        kind: SpanKind,
        attributes: dict[str, Any],
        links: list[trace.Link] | None = None,
    ) -> Iterator[Span]:
        common = {
            "messaging.system": "pbqueue",
            "messaging.operation.name": operation,
            "messaging.operation.type": operation,
            "messaging.destination.name": queue,
        }
        with self._tracer.start_as_current_span(
            f"{operation} {queue}",
            kind=kind,
            attributes=common | attributes,
            links=links,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except (Snooze, Parked):
                raise
            except BaseException as error:
                span.record_exception(error)
                span.set_attribute("error.type", type(error).__qualname__)
                span.set_status(StatusCode.ERROR, type(error).__qualname__)
                raise


def instrument(tracer_provider: TracerProvider | None = None) -> None:
    """Trace this process's pushes and jobs, by default with the global provider."""
    uninstrument()
    _instrumented.append(OpenTelemetryMiddleware(tracer_provider))
    add_middleware(_instrumented[0])


def uninstrument() -> None:
    while _instrumented:
        remove_middleware(_instrumented.pop())
