"""Inside a job, calls wait out an outage or a rate limit for as long as the worker does."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from pbqueue import Connection, File, Queue, Transaction
from pbqueue.admin import accounts
from pbqueue.engine.install.access import ACCOUNT_RULE
from support import until


@pytest.mark.parametrize("fault", [200, 502])
@pytest.mark.parametrize(
    "path", ["GET /api/collections/up", "/api/files/p", "queue_pushes", "/batch"]
)
def test_a_job_outwaits_retry_for(uploads, proxy, queue, api, path, fault):
    with Transaction() as tx:
        record = tx.create_record("uploads", {"files": File("a.txt", b"content")})
    ref, far = (
        queue.push(record, keep=True),
        Queue("jobs", connection=proxy.connection(retry_for=0)),
    )
    hit = proxy.once(path, fault, times=3)

    @far.process()
    def handle(record, job):
        content = job.download("files", record=job.record("uploads", record)).decode()
        Queue("next", connection=far.connection).push(content)
        job.update_record("uploads", record, {"text": content})

    ref.result(30)
    assert (len(hit), api.records("uploads")[0]["text"], Queue("next").size()) == (3, "content", 1)


def test_a_job_that_must_stop_waits_no_longer(uploads, proxy, queue):
    ref, far = queue.push(1, keep=True), Queue("jobs", connection=proxy.connection(retry_for=0))
    hit = proxy.once("/collections/uploads", 502, times=1000)
    far.process()(lambda task, job: job.record("uploads", "any"))
    until(lambda: len(hit) > 2)
    ref.cancel()
    until(lambda: ref.status().state == "cancelled")


def test_jobs_take_turns_under_a_rate_limit_and_none_fails(own_server, own_api):
    connection = own_server.connection()
    connection.import_schema(enable_batch=True)
    login = accounts.create(connection, "worker")
    own_api.ok("POST", "/collections", {"name": "outs", "createRule": ACCOUNT_RULE})
    rule = {"label": "outs:create", "maxRequests": 7, "duration": 1}
    own_api.ok("PATCH", "/settings", {"rateLimits": {"enabled": True, "rules": [rule]}})
    queue = Queue("jobs", connection=Connection(own_server.url, **vars(login), retry_for=0))
    queue.push_many(range(6))
    queue.handler(concurrency=6)(lambda _, job: [job.create_record("outs", {}) for _ in range(3)])
    queue.drain(60)
    assert (queue.stats().failed, len(own_api.records("outs"))) == (0, 18)


def test_a_job_outwaits_retry_for_on_a_thread_of_its_own_too(uploads, proxy, queue, api):
    ref = queue.push(api.create("uploads", text="found")["id"], keep=True)
    hit = proxy.once("GET /api/collections/up", 502, times=3)

    @Queue("jobs", connection=proxy.connection(retry_for=0)).process()
    def handle(record, job):
        with ThreadPoolExecutor() as pool:
            return pool.submit(job.record, "uploads", record).result()["text"]

    assert (ref.result(30), len(hit)) == ("found", 3)


def test_a_new_records_id_fits_its_collection_during_an_outage(make_collection, proxy, queue):
    id = {"name": "id", "type": "text", "primaryKey": True, "system": True, "required": True}
    make_collection("bills", id | {"pattern": "^b\\d+$", "autogeneratePattern": "b[0-9]{20}"})
    ref = queue.push(1, keep=True)

    @Queue("jobs", connection=proxy.connection()).process()
    async def handle(_, job):
        proxy.once("queue_lookups", 502)
        return job.create_record("bills", {})

    assert ref.result(30).startswith("b")
