import asyncio
import queue as queues

import pytest

from pbqueue import InvalidOption, Queue, RecordError, TaskNotFound, Transaction


def test_records_and_tasks_of_several_queues_are_stored_together(queue, uploads, api, connection):
    sums = Queue[int, int]("sums", connection=connection)
    doomed = api.create("uploads")["id"]
    holder = queue.push("first", key="k")
    sums.process()(lambda number: number + 1)
    with Transaction(connection) as tx:
        made = tx.create_record("uploads", {"title": "made"})
        tx.update_record("uploads", made, {"runs": 2})
        tx.delete_record("uploads", doomed)
        late, repeat = tx.push(queue, made, delay=60), tx.push(queue, "second", key="k")
        total = tx.push(sums, 1)
        assert (queue.size(), sums.size()) == (1, 0)
    assert [(r["id"], r["runs"]) for r in api.records("uploads")] == [(made, 2)]
    assert (late.status().state, total.result(30)) == ("scheduled", 2)
    assert (repeat.id, repeat.created) == (holder.id, False)


def test_an_error_in_the_block_stores_nothing(queue, uploads, api):
    with pytest.raises(ZeroDivisionError), Transaction() as tx:
        tx.push(queue, tx.create_record("uploads", {}))
        raise ZeroDivisionError
    assert (queue.size(), api.records("uploads")) == (0, [])


def test_a_refused_record_takes_the_task_with_it(queue, uploads):
    with pytest.raises(RecordError, match="validation_max_text"), Transaction() as tx:
        tx.push(queue, 1)
        tx.create_record("uploads", {"text": "x" * 51})
    assert queue.size() == 0


def test_a_refused_task_takes_the_record_with_it(queue, uploads, api):
    with pytest.raises(TaskNotFound, match="after="), Transaction() as tx:
        tx.create_record("uploads", {})
        tx.push(queue, 1, after=["missing"])
    assert (queue.size(), api.records("uploads")) == (0, [])


@pytest.mark.parametrize("tasks", [0, 2])
@pytest.mark.parametrize("style", ["with", "async with"])
def test_a_lost_response_does_not_repeat_it(style, tasks, proxy, uploads, api):
    connection, record = proxy.connection(), api.create("uploads")["id"]
    queue = Queue("jobs", connection=connection)
    lost = proxy.once("/api/batch", "drop-response")

    def fill(tx):
        tx.update_record("uploads", record, {"runs+": 1})
        return [tx.push(queue, number, key=str(number)) for number in range(tasks)]

    async def commit():
        async with Transaction(connection) as tx:
            return fill(tx)

    if style == "with":
        with Transaction(connection) as tx:
            refs = fill(tx)
    else:
        refs = asyncio.run(commit())
    assert lost
    assert api.records("uploads")[0]["runs"] == 1
    assert [(ref.id, ref.created) for ref in refs] == [(task.id, True) for task in queue.tasks()]


def test_a_batch_that_times_out_is_sent_again(queue, uploads, api):
    record = api.create("uploads")["id"]
    api.ok("PATCH", "/settings", {"batch": {"timeout": 1}})
    try:
        with Transaction() as tx:
            tx.push(queue, record)
            tx.update_record("uploads", record, {"text": "slow at first", "runs+": 1})
    finally:
        api.ok("PATCH", "/settings", {"batch": {"timeout": 3}})
    assert (queue.size(), api.records("uploads")[0]["runs"]) == (1, 1)


def test_outside_its_block_it_refuses_work_that_it_would_lose(queue):
    tx = Transaction()
    with pytest.raises(InvalidOption, match="only inside"):
        tx.push(queue, 1)
    with tx:
        pass
    with pytest.raises(InvalidOption, match="only inside"):
        tx.push(queue, 1)
    with pytest.raises(InvalidOption, match="Make another"), tx:
        pass


def test_a_queue_of_another_server_is_refused(proxy):
    with Transaction() as tx, pytest.raises(InvalidOption, match="another server"):
        tx.push(Queue("jobs", connection=proxy.connection()), 1)


def test_the_js_hook_in_the_docs_is_atomic_and_wakes_a_worker(make_collection, api):
    make_collection("orders", {"name": "email", "type": "text"})
    seen = queues.SimpleQueue()
    Queue("receipts").process()(lambda task: seen.put(task))

    # Another hook refuses this order's task.
    assert api.post("/collections/orders/records", json={"email": "unwanted"}).status_code == 400
    assert api.records("orders") == []

    order = {"method": "POST", "url": "/api/collections/orders/records", "body": {"email": "lost"}}
    bad = order | {"body": {"id": "!"}}
    assert api.post("/batch", json={"requests": [order, bad]}).status_code == 400

    for email in ("a@example.com", "b@example.com"):
        made = api.create("orders", email=email)
        assert seen.get(timeout=30) == {"order": made["id"], "email": email}


def test_references_differ_before_the_commit_and_are_found_after_it(queue):
    with Transaction() as tx:
        by_ref = {tx.push(queue, task): task for task in "ab"}
        first, second = by_ref
        assert first != second and first == first
    assert by_ref[second] == by_ref[queue.get(second.id)] == "b"
