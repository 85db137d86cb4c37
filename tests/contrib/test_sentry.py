import asyncio

import pytest
import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.transport import Transport

from pbqueue import Queue, Retry, Snooze
from pbqueue.contrib.sentry import PBQueueIntegration
from support import until


class InMemory(Transport):
    def __init__(self):
        super().__init__()
        self.items = []

    def capture_envelope(self, envelope):
        self.items += envelope.items

    def of_type(self, kind):
        sentry_sdk.flush()
        return [item.payload.json for item in self.items if item.type == kind]


@pytest.fixture
def sentry():
    transport = InMemory()
    sentry_sdk.init(
        transport=transport,
        traces_sample_rate=1,
        default_integrations=False,
        integrations=[PBQueueIntegration(), LoggingIntegration()],
    )
    yield transport
    sentry_sdk.get_client().close()
    sentry_sdk.get_global_scope().set_client(None)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_failed_task_is_one_event_with_only_its_own_scope(queue, sentry, is_async):
    def work(name, job):
        if name != "anonymous":
            sentry_sdk.set_user({"id": name})
            sentry_sdk.set_tag("who", name)
            sentry_sdk.add_breadcrumb(message=name)
        if name == "snoozer":
            raise Snooze(60)
        if name != "fine":
            raise KeyError(name)

    async def later(name, job):
        await asyncio.sleep(0)
        work(name, job)

    refs = queue.push_many(["fine", "snoozer", "ada", "anonymous"])
    queue.handler(retry=Retry(max_attempts=2, delay=0))(later if is_async else work)
    queue.drain()

    ada, anonymous = sentry.of_type("event")
    assert (ada["user"], ada["tags"], ada["transaction"]) == ({"id": "ada"}, {"who": "ada"}, "jobs")
    assert ada["contexts"]["pbqueue"] == {"queue": "jobs", "id": refs[2].id, "attempt": 2}
    assert ada["exception"]["values"][0]["type"] == "KeyError"
    assert not anonymous.get("user") and not anonymous.get("tags")
    assert "ada" not in str(anonymous["breadcrumbs"])


def test_the_spans_are_those_that_the_queues_page_reads(queue, sentry):
    with sentry_sdk.start_span(name="request"):
        ref = queue.push(1)
    queue.handler()(lambda n: None)
    queue.drain()

    spans = [span for batch in sentry.of_type("span") for span in batch["items"]]
    values = [{key: one["value"] for key, one in span["attributes"].items()} for span in spans]
    by_op = {own.get("sentry.op"): (span, own) for span, own in zip(spans, values, strict=True)}
    (publish, sent), (process, got) = by_op["queue.publish"], by_op["queue.process"]
    assert (process["trace_id"], process["parent_span_id"]) == (
        publish["trace_id"],
        publish["span_id"],
    )
    for own in (sent, got):
        assert (own["messaging.destination.name"], own["messaging.message.id"]) == ("jobs", ref.id)
    assert got["messaging.message.retry.count"] == 0
    assert 0 < got["messaging.message.receive.latency"] < 60_000
    assert process["is_segment"] and process["status"] == "ok"


def test_a_failure_outside_the_handler_has_its_own_jobs_user_or_none(connection, api, sentry):
    numbers = Queue[int]("numbers")

    @numbers.handler(timeout=0.05)
    def work(n):
        sentry_sdk.set_user({"id": "the job's"})
        until(lambda: sentry.of_type("event"))

    numbers.push(1)
    api.create("queue_tasks", queue="numbers", task="text")
    with sentry_sdk.isolation_scope() as scope:
        scope.set_user({"id": "the starter's"})
        numbers.drain(30, inline=True)
    assert [event.get("user") or None for event in sentry.of_type("event")] == [
        {"id": "the job's"},
        None,
    ]
