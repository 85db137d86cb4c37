"""Other clients and PocketBase's dashboard, which write the queue's records as any others."""

import pytest
from pydantic import BaseModel

from pbqueue import Queue
from pbqueue.engine.claim import Details

TASKS = "/collections/queue_tasks/records"
LOCKS = "/collections/queue_locks/records"
COUNTS = "/collections/queue_counts/records"


def duplicate(api, path, record):
    return api.post(path, json={name: value for name, value in record.items() if name != "id"})


def test_a_plain_record_joins_the_back_of_the_line(engine, api):
    engine.push("before")
    api.create("queue_tasks", queue="jobs", task={"to": "ann"})
    engine.push("after")
    assert [job.payload for job in engine.claim()] == ["before", {"to": "ann"}, "after"]


def test_a_plain_record_may_have_a_priority_a_time_and_a_key(engine, api):
    engine.push("normal")
    api.create("queue_tasks", queue="jobs", task="urgent", priority=1, unique_key="k")
    api.create("queue_tasks", queue="jobs", task="later", due="2999-01-01 00:00:00Z")
    assert api.post(TASKS, json={"queue": "jobs", "unique_key": "k"}).status_code == 400
    assert [job.payload for job in engine.claim()] == ["urgent", "normal"]


def test_a_plain_record_cannot_set_the_engines_own_fields(engine, api):
    junk = {"state": "running", "group_name": "g", "parents": "[", "errors": "{", "owner": "ann"}
    api.create("queue_tasks", queue="jobs", task=1, attempts=7, **junk)
    (job,) = engine.claim()
    assert job.details == Details()
    assert engine.settle(job, "failed", summary="no")


def test_a_plain_record_needs_a_queue(engine, api):
    assert "queue" in api.post(TASKS, json={"task": 1}).json()["data"]


def test_a_plain_record_wakes_a_worker_and_fails_alone_if_it_does_not_fit(engine, api, connection):
    numbers = Queue[list[int], int]("jobs", connection=connection)
    numbers.process()(sum_of)
    wrong, empty, right = (
        api.create("queue_tasks", queue="jobs", task=task)["id"] for task in (["x"], None, [1, 2])
    )
    assert numbers.get(right).result(timeout=25) == 3  # sooner than an idle worker polls
    numbers.close()
    assert engine.states(wrong, empty) == ["failed", "failed"]
    record = api.ok("GET", f"{TASKS}/{wrong}")
    assert record["task"] == ["x"]
    assert "integer" in record["failed_reason"]


def sum_of(numbers):
    return sum(numbers)


def test_a_lock_made_by_hand_makes_its_task_run_until_it_is_deleted(engine, api):
    task, other = engine.push_all("ab")
    lock = api.create("queue_locks", task=task, worker_id="me", claim="mine", lease=5)
    assert engine.counts() == {"running": 1, "ready": 1}
    engine.ack(*engine.claim())
    assert engine.states(task, other) == ["running", None]
    api.ok("DELETE", f"{LOCKS}/{lock['id']}")
    assert engine.counts() == {"ready": 1}


def test_only_a_ready_task_can_be_locked(engine, api):
    engine.push()
    (running,) = engine.claim()
    for task in (running.id, engine.push(delay=600)):
        assert api.post(LOCKS, json={"task": task}).status_code == 400


def test_a_workers_lock_can_be_deleted_only_once_its_lease_has_run_out(engine, api):
    engine.push()
    (job,) = engine.claim()
    for path in (f"{LOCKS}/{job.id}", "/collections/queue_locks/truncate"):
        assert api.delete(path).status_code == 400
    api.ok("PATCH", f"{LOCKS}/{job.id}", {"expires": "2001-01-01"})
    api.ok("DELETE", f"{LOCKS}/{job.id}")
    assert not engine.settle(job, "failed")
    assert engine.counts() == {"ready": 1}


def test_deleting_a_running_task_frees_its_lock_key_group_and_children(engine, api):
    task = engine.push(key="k", group="g", keep=True)
    follower, child = engine.push(group="g"), engine.push(after=[task])
    (job,) = engine.claim()
    api.ok("DELETE", f"{TASKS}/{task}")
    engine.upkeep()
    assert not engine.settle(job, "succeeded")
    assert engine.states(follower, child) == ["ready", "cancelled"]
    assert engine.push(key="k") != task


def test_deleting_all_records_of_the_tasks_leaves_a_queue_that_works(engine, api):
    engine.push_all("abc", group="g")
    engine.claim()
    api.ok("DELETE", "/collections/queue_tasks/truncate")
    engine.push("new", group="g")
    engine.upkeep()
    assert [job.payload for job in engine.claim()] == ["new"]


def test_a_tasks_payload_priority_and_time_can_be_edited(engine, api):
    engine.push("first")
    task = engine.push("typo", delay=600)
    api.ok("PATCH", f"{TASKS}/{task}", {"task": "fixed", "priority": 1, "due": "2001-01-01"})
    engine.upkeep()
    assert [job.payload for job in engine.claim()] == ["fixed", "first"]


@pytest.mark.parametrize(
    ("path", "change"),
    [
        *((TASKS, {field: "failed"}) for field in ("state", "queue", "group_name", "errors")),
        *((LOCKS, change) for change in ({"claim": "x"}, {"fallback": "{"})),
    ],
)
def test_an_edit_of_the_engines_own_fields_is_refused(engine, api, path, change):
    task = engine.push()
    (job,) = engine.claim()
    assert api.patch(f"{path}/{task}", json=change).status_code == 400
    assert engine.settle(job, "failed", summary="no")


def test_a_stale_save_cannot_undo_a_claim(engine, api):
    task = engine.push()
    stale = api.ok("GET", f"{TASKS}/{task}")
    engine.claim()
    assert api.patch(f"{TASKS}/{task}", json=stale).status_code == 400
    assert engine.counts() == {"running": 1}


def test_the_library_patches_no_row_that_triggers_own(engine, proxy):
    queue = Queue[int, int]("jobs", connection=proxy.connection())

    @queue.process()
    def halve(number, job):
        job.progress(0.5)
        return 1 // number

    queue.push_many([0, 1])
    queue.push(2, delay=600).cancel()
    queue.drain()
    assert queue.retry() == 1
    assert proxy.count("PATCH") == 0


def test_a_patch_of_a_status_record_writes_nothing(engine, api):
    api.create("queue_tasks", queue="jobs")
    engine.command("allow_users", cap=1, collection="users")
    path = f"/collections/queue_status/records/{api.create('queue_status', queue='jobs')['id']}"
    api.ok("PATCH", path, {"state": "succeeded"})
    assert api.ok("GET", path)["state"] == "pending"


@pytest.mark.parametrize(
    ("end", "copy"),
    [(None, "ready"), ("succeeded", "ready"), ("cancelled", "ready"), ("failed", "failed")],
)
def test_a_duplicate_of_a_task_is_a_new_task(engine, api, end, copy):
    task = engine.push(group="g", keep=True)
    (job,) = engine.claim()
    if end:
        engine.settle(job, end, wait=600)
    made = duplicate(api, TASKS, api.ok("GET", f"{TASKS}/{task}")).json()
    assert engine.states(task, made["id"]) == [end or "running", copy]


def test_the_counts_cannot_be_falsified(engine, api):
    engine.push()
    (count,) = api.records("queue_counts")
    assert api.patch(f"{COUNTS}/{count['id']}", json={"tasks": 9}).status_code == 400
    assert api.delete(f"{COUNTS}/{count['id']}").status_code == 400
    assert api.delete("/collections/queue_counts/truncate").status_code == 400
    copy = duplicate(api, COUNTS, count).json()
    assert engine.counts() == {"ready": 1}
    api.ok("DELETE", f"{COUNTS}/{copy['id']}")


def test_the_count_of_an_empty_queue_can_be_deleted(engine, api):
    engine.push()
    engine.ack(*engine.claim())
    api.ok("DELETE", f"{COUNTS}/readyjobs")
    assert api.records("queue_stats") == []
    engine.push()
    assert engine.counts() == {"ready": 1}


def test_a_ready_task_whose_time_is_edited_waits_for_it(queue, api):
    ref = queue.push(1)
    api.ok("PATCH", f"/collections/queue_tasks/records/{ref.id}", {"due": "2099-01-01 00:00:00Z"})
    assert (queue.reserve(0), queue.stats().scheduled, queue.size()) == (None, 1, 1)


def test_saving_a_task_back_keeps_which_fields_were_set(api):
    class Patch(BaseModel):
        text: str = ""

    patches = Queue[Patch]("patches")
    path = f"/collections/queue_tasks/records/{patches.push(Patch()).id}"
    api.ok("PATCH", path, {"task": api.ok("GET", path)["task"], "priority": 3})
    assert patches.reserve(0).task.model_fields_set == set()
