import asyncio
import threading
from datetime import UTC, datetime

import pytest

from pbqueue import (
    Fail,
    File,
    InvalidOption,
    Job,
    LeaseLost,
    PayloadError,
    Queue,
    RecordError,
    RecordEvent,
    Retry,
    Snooze,
    Transaction,
    Worker,
    task,
)
from support import until


@pytest.fixture
def record(uploads, api):
    return api.create("uploads")["id"]


@pytest.fixture
def read(api, record):
    return lambda: api.ok("GET", f"/collections/uploads/records/{record}")


def count_a_run(record, job):
    job.update_record("uploads", record, {"runs+": 1})


def test_creates_updates_and_deletes_are_saved_with_the_success(events, uploads, api):
    doomed = api.create("uploads", title="doomed")
    kept = api.create("uploads", title="kept")
    events.bind("uploads", on=["update"], changed=["title"])
    api.ok("PATCH", f"/collections/uploads/records/{kept['id']}", {"title": "new"})
    made = []

    @events.handler()
    def handle(event, job):
        job.update_record(event.collection, event.id, {"text": job.record()["title"].upper()})
        made.append(job.create_record("uploads", {"text": "made"}))
        job.delete_record("uploads", doomed["id"])
        assert job.record()["text"] == ""

    events.drain(30)
    assert {r["id"]: r["text"] for r in api.records("uploads")} == {
        kept["id"]: "NEW",
        made[0]: "made",
    }
    assert list(events.tasks()) == []


@pytest.mark.parametrize("style", ["sync", "async", "batch", "reserve", "consume", "aconsume"])
@pytest.mark.parametrize("fault", ["drop-response", "drop-request"])
def test_each_style_saves_once_through_a_lost_message(style, fault, proxy, record, read):
    queue = Queue("jobs", connection=proxy.connection())
    queue.push_many([record] * 3)
    lost = proxy.once("/api/batch", fault, times=2)

    async def handle(task, job):
        count_a_run(task, job)

    async def aconsume():
        async for job in queue.aconsume(timeout=0):
            count_a_run(job.task, job)

    match style:
        case "sync":
            queue.handler(concurrency=3)(count_a_run)
        case "async":
            queue.handler(concurrency=3)(handle)
        case "batch":
            queue.handler(batch=3)(lambda tasks, jobs: list(map(count_a_run, tasks, jobs)))
        case "reserve":
            while job := queue.reserve(0):
                count_a_run(job.task, job)
                job.ack()
        case "consume":
            for job in queue.consume(timeout=0):
                count_a_run(job.task, job)
        case "aconsume":
            asyncio.run(aconsume())
    if style in ("sync", "async", "batch"):
        queue.drain(30)
    assert (len(lost), read()["runs"], list(queue.tasks())) == (2, 3, [])


def test_a_handler_keeps_its_work_through_an_outage(proxy, record, read):
    queue, runs = Queue("jobs", connection=proxy.connection(retry_for=0)), []
    queue.push(record)
    proxy.once("/api/batch", 503)
    queue.handler()(lambda task, job: runs.append(count_a_run(task, job)))
    queue.drain(30)
    assert (len(runs), read()["runs"], list(queue.tasks())) == (1, 1, [])


def test_a_consumer_that_lost_its_lease_changes_nothing(queue, record, read, lose_lease):
    queue.push(record)
    zombie = queue.reserve(5)
    lose_lease()
    heir = queue.reserve(5)
    zombie.update_record("uploads", record, {"text": "zombie"})
    with pytest.raises(LeaseLost):
        zombie.ack()
    count_a_run(record, heir)
    heir.ack()
    assert (read()["text"], read()["runs"], queue.size()) == ("", 1, 0)


def test_a_handler_that_lost_its_lease_unawares_changes_nothing(queue, record, read, api):
    runs = []

    @queue.handler(lease=600)
    def handle(task, job):
        runs.append(job.attempt)
        job.update_record("uploads", record, {"runs+": 10 ** len(runs)})
        if len(runs) == 1:
            api.sql("UPDATE queue_locks SET expires = ''; DELETE FROM queue_locks")

    queue.push(record)
    queue.drain(30)
    assert (runs, read()["runs"], list(queue.tasks())) == ([1, 1], 100, [])


def test_a_cancelled_job_changes_nothing(queue, record, read):
    started = threading.Event()

    @queue.process()
    def handle(task, job):
        count_a_run(task, job)
        started.set()
        until(lambda: job.cancelled)

    ref = queue.push(record)
    assert started.wait(30)
    ref.cancel()
    until(lambda: ref.status().state == "cancelled")
    assert read()["runs"] == 0


def test_only_the_attempt_that_succeeds_changes_anything(queue, record, read):
    endings = [Snooze(0), ValueError(), None, Fail("no")]

    @queue.process(retry=Retry(3, delay=0.01))
    def handle(task, job):
        count_a_run(task, job)
        if error := endings.pop(0):
            raise error

    queue.push(record, keep=True).result(30)
    ref = queue.push(record)
    until(lambda: ref.status().state == "failed")
    assert read()["runs"] == 1


def test_a_failed_item_of_a_batch_loses_only_its_own_changes(queue, record, read):
    @queue.handler(batch=3)
    def handle(tasks, jobs):
        for n, job in zip(tasks, jobs, strict=True):
            job.update_record("uploads", record, {"runs+": n})
        return [Fail("no") if task == 10 else None for task in tasks]

    queue.push_many([1, 10, 100])
    queue.drain(30)
    assert (read()["runs"], queue.stats().failed) == (101, 1)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda job: job.create_record("uploads", {"text": "x" * 51}), "validation_max_text"),
        (lambda job: job.delete_record("uploads", "missing"), "uploads/records/missing failed"),
        (lambda job: job.create_record("nothing", {}), "nothing/records failed"),
        (lambda job: [job.create_record("uploads", {}) for _ in range(49)], "batch of 51 requests"),
    ],
)
def test_a_refused_change_fails_the_task_and_saves_nothing(spoil, reason, queue, record, api):
    @queue.handler()
    def handle(task, job):
        count_a_run(task, job)
        spoil(job)

    ref = queue.push(record)
    queue.drain(30)
    assert ref.status().failed_reason.startswith("RecordError")
    assert reason in ref.status().failed_reason
    assert [upload["runs"] for upload in api.records("uploads")] == [0]


def test_a_refused_change_does_not_end_a_consumer_s_loop(queue, record, read):
    queue.push_many(["x" * 51, "fits"])
    for job in queue.consume(timeout=0):
        job.update_record("uploads", record, {"text": job.task})
    assert (read()["text"], queue.stats().failed, queue.size()) == ("fits", 1, 0)


def test_a_result_that_was_saved_with_records_is_swept_on_time(record, api):
    queue = Queue[str, int]("jobs", result_ttl=0.2)
    ended = threading.Event()
    queue.on("succeeded", lambda event: ended.set())
    queue.process()(lambda task, job: count_a_run(task, job) or 7)
    queue.push(record)
    assert ended.wait(30)
    until(lambda: api.records("queue_tasks") == [])


def test_with_the_batch_api_off_the_failure_names_the_fix(queue, record, read, api, connection):
    queue.handler()(count_a_run)
    ref = queue.push(record)
    api.ok("PATCH", "/settings", {"batch": {"enabled": False}})
    try:
        queue.drain(30)
    finally:
        assert connection.import_schema(enable_batch=True) == ["enable the batch API"]
    assert "pbqueue import-schema --enable-batch" in ref.status().failed_reason
    assert read()["runs"] == 0


def test_hooks_and_realtime_fire(queue, record, api, listen):
    heard = listen(api, "uploads")
    queue.handler()(lambda task, job: job.update_record("uploads", task, {"text": "hook me"}))
    queue.push(record)
    queue.drain(30)
    assert [upload["text"] for upload in until(lambda: heard)] == ["hooked"]


def test_files_are_saved_and_protected_ones_downloaded(queue, record, read, api, uploads):
    def save(data):
        queue.push(None)
        job = queue.reserve(5)
        job.update_record("uploads", record, data)
        job.ack()

    binary = bytes(range(256))
    save({"files": [File("a.bin", binary), File("b é.txt", b"b")], "title": "two"})
    first = read()["files"][0]
    save({"files": [first, File("c.txt", b"c")]})
    save({"files+": File("d.txt", b"d")})
    assert api.get(f"/files/uploads/{record}/{first}").status_code == 404

    queue.push(None)
    job = queue.reserve(5)
    saved = job.record("uploads", record)
    assert saved["title"] == "two"
    assert [job.download("files", index=i, record=saved) for i in range(3)] == [binary, b"c", b"d"]
    assert asyncio.run(job.adownload("files", record=saved)) == binary
    with pytest.raises(RecordError, match="no file number 3"):
        job.download("files", index=3, record=saved)
    with pytest.raises(RecordError, match="deleted, or this login may not see it"):
        job.record("uploads", "missing")


def test_dates_json_and_unusual_ids_arrive_as_given(make_collection, api, connection):
    make_collection(
        "odd",
        {"name": "id", "type": "text", "primaryKey": True, "required": True, "pattern": "^.+$"},
        {"name": "at", "type": "date"},
        {"name": "data", "type": "json"},
    )
    data = {"list": [1, None, "é"]}
    with Transaction(connection) as tx:
        tx.create_record("odd", {"id": "a@b+é", "data": data})
        tx.update_record("odd", "a@b+é", {"at": datetime(2030, 1, 2, 3, tzinfo=UTC)})
        data["list"].clear()
    (saved,) = api.records("odd")
    assert (saved["at"], saved["data"]) == ("2030-01-02 03:00:00.000Z", {"list": [1, None, "é"]})


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda tx: tx.create_record("uploads", {"files": b"raw"}), PayloadError),
        (lambda tx: tx.create_record("uploads", {"runs": float("nan")}), PayloadError),
        (lambda tx: tx.create_record("uploads", {"text": object()}), PayloadError),
        (lambda tx: tx.create_record("uploads", {"text": "\ud800"}), PayloadError),
        (lambda tx: tx.create_record("uploads", {"at": datetime(2030, 1, 1)}), InvalidOption),
        (lambda tx: tx.create_record("uploads", {"files": File("a", "text")}), InvalidOption),
        (lambda tx: tx.create_record("uploads", ["text"]), InvalidOption),
        (lambda tx: tx.update_record("uploads", None, {}), InvalidOption),
        (lambda tx: tx.delete_record("uploads", "a/../b"), InvalidOption),
    ],
)
def test_a_change_that_cannot_be_sent_is_refused_where_it_is_made(change, error):
    with Transaction() as tx, pytest.raises(error):
        change(tx)


@pytest.mark.parametrize("changed", [None, ["text"]])
def test_a_job_that_updates_its_own_record_does_not_start_itself(events, uploads, api, changed):
    events.bind("uploads", on=["create", "update"], changed=changed)
    path, seen = f"/collections/uploads/records/{api.create('uploads')['id']}", []

    @events.handler()
    def handle(event, job):
        if not seen:  # someone else's change still counts
            api.ok("PATCH", path, {"text": "theirs"})
        seen.append(event.action)
        job.update_record(event.collection, event.id, {"text": f"run {len(seen)}"})

    events.drain(30)
    assert seen == ["create", "update"]


def test_two_queues_that_write_back_start_each_other_only_once(uploads, api):
    seen, queues = [], [Queue("first"), Queue("second")]
    for queue, on in zip(queues, (["create", "update"], ["update"]), strict=True):
        queue.bind("uploads", on=on)
        queue.handler()(lambda event, job: seen.append(job.queue) or count_a_run(event["id"], job))
    api.create("uploads")
    Worker(*queues).drain(30)
    assert seen == ["first", "second"]


def test_a_new_record_gets_an_id_of_its_collections_own_pattern(make_collection, queue, api):
    def orders(name, generated):
        id = {"name": "id", "type": "text", "primaryKey": True, "system": True, "required": True}
        make_collection(name, id | {"pattern": "^ord_\\d{20}$", "autogeneratePattern": generated})

    orders("orders", "ord_[0-9]{20}")
    orders("manual", "")
    with Transaction() as tx:
        first = tx.create_record("orders", {})
        with pytest.raises(InvalidOption, match="Give the record an id"):
            tx.create_record("manual", {})
    ref = queue.push(1, keep=True)
    queue.handler()(lambda task, job: job.create_record("orders", {}))
    queue.drain(30)
    assert {one["id"] for one in api.records("orders")} == {first, ref.result(0)}


@pytest.mark.parametrize("way", ["transaction", "queue", "function"])
def test_a_write_back_by_a_longer_way_does_not_start_the_job_again(events, uploads, api, way):
    events.bind("uploads", on=["create", "update"])
    saving, seen = Queue[RecordEvent]("saving"), []
    saving.handler()(lambda event, job: count_a_run(event.id, job))

    @task
    def save(job: Job, event: RecordEvent) -> None:
        count_a_run(event.id, job)

    @events.handler()
    def handle(event):
        seen.append(event.action)
        if way == "transaction":
            with Transaction() as tx:
                count_a_run(event.id, tx)
        else:
            (saving if way == "queue" else save).push(event)

    api.create("uploads")
    Worker(events, saving, save).drain(10)
    assert (seen, api.records("uploads")[0]["runs"]) == (["create"], 1)


def test_the_backlog_of_a_renamed_collection_still_finds_its_records(events, make_collection, api):
    make_collection("before", {"name": "text", "type": "text"})
    events.bind("before", on=["create", "update"])
    api.create("before", text="a")
    assert events.size() == len(list(events.tasks())) == 1
    api.ok("PATCH", "/collections/before", {"name": "after"})

    @events.handler()
    def handle(event, job):
        job.update_record(event.collection, event.id, {"text": job.record()["text"] + "b"})

    events.drain(10)
    texts = [record["text"] for record in api.records("after")]
    api.ok("PATCH", "/collections/after", {"name": "before"})
    assert texts == ["ab"]
