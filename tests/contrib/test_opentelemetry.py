import threading

import pytest
from opentelemetry import baggage, context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from pbqueue import Snooze
from pbqueue.contrib.opentelemetry import instrument, uninstrument
from support import until


@pytest.fixture
def tracing():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    instrument(provider)
    instrument(provider)
    exporter.tracer = provider.get_tracer("app")
    exporter.named = lambda name: [s for s in exporter.get_finished_spans() if s.name == name]
    yield exporter
    uninstrument()


@pytest.mark.parametrize("is_async", [False, True])
def test_one_trace_leads_from_the_request_into_the_handler(queue, tracing, is_async):
    def work(n):
        with tracing.tracer.start_as_current_span("query"):
            return baggage.get_baggage("tenant")

    async def later(n):
        return work(n)

    token = context.attach(baggage.set_baggage("tenant", "acme"))
    with tracing.tracer.start_as_current_span("request"):
        ref = queue.push(1, keep=True)
    context.detach(token)
    queue.handler()(later if is_async else work)
    queue.drain()

    chain = [tracing.named(name) for name in ("request", "send jobs", "process jobs", "query")]
    (request,), (send,), (process,), (query,) = chain
    assert [span.parent.span_id for span in (send, process, query)] == [
        span.context.span_id for span in (request, send, process)
    ]
    assert (send.kind, process.kind) == (SpanKind.PRODUCER, SpanKind.CONSUMER)
    assert [link.context.span_id for link in process.links] == [send.context.span_id]
    for span, operation in ((send, "send"), (process, "process")):
        assert dict(span.attributes).items() >= {
            ("messaging.system", "pbqueue"),
            ("messaging.operation.type", operation),
            ("messaging.operation.name", operation),
            ("messaging.destination.name", "jobs"),
            ("messaging.message.id", ref.id),
        }
    assert ref.result() == "acme"


def test_a_failure_marks_its_span_and_a_snooze_does_not(queue, tracing):
    errors = [Snooze(0), KeyError("x")]

    @queue.handler()
    def work(n):
        raise errors.pop(0)

    queue.push(1)
    queue.drain()
    snoozed, failed = tracing.named("process jobs")
    assert (snoozed.status.status_code, snoozed.events) == (StatusCode.UNSET, ())
    assert (failed.status.status_code, failed.attributes["error.type"]) == (
        StatusCode.ERROR,
        "KeyError",
    )


def test_a_task_that_was_only_prefetched_has_no_span(queue, tracing):
    go = threading.Event()
    queue.push_many(range(5))
    queue.process(prefetch=10)(lambda n: go.wait())
    until(lambda: queue.stats().running == 5)
    queue.pause()
    go.set()
    queue.close()
    assert (len(tracing.named("process jobs")), queue.size()) == (1, 4)
    (send,) = tracing.named("send jobs")
    assert send.attributes["messaging.batch.message_count"] == 5


def test_a_task_from_another_client_starts_a_trace_of_its_own(queue, api, tracing):
    api.create("queue_tasks", queue="jobs", task=1)
    queue.handler()(lambda n: None)
    with tracing.tracer.start_as_current_span("the test"):
        queue.drain(inline=True)
    (process,) = tracing.named("process jobs")
    assert (process.parent, process.links) == (None, ())
