"""Keys that debounce, and keys that outlive a success."""

import time
from datetime import timedelta

import pytest

from pbqueue import Entry, InvalidOption, Queue
from support import until
from support.engine import LONG_AGO, faults

SOON = {"key": "k", "debounce": 0.001}
LATER = {"key": "k", "debounce": 600}


@pytest.fixture(autouse=True)
def sound(api):
    yield
    assert faults(api) == []


def test_the_last_payload_wins_and_each_push_moves_the_time(queue):
    first = queue.push("a", **SOON)
    until(lambda: queue.tasks("ready"))
    second = queue.push("b", meta={"n": "2"}, **LATER)
    assert (second, first.created, second.created) == (first, True, False)
    (task,) = queue.tasks()
    assert (task.task, task.state, task.meta) == ("b", "scheduled", {"n": "2"})
    assert task.due - task.updated == timedelta(seconds=600)
    queue.push_many([Entry("c", **LATER), Entry("d", **SOON)])
    assert queue.reserve(30).task == "d"


def test_max_wait_bounds_the_wait(queue, api):
    ref = queue.push("a", max_wait=600, **LATER)
    time.sleep(0.01)
    queue.push("b", max_wait=600, **LATER)
    assert ref.status().due - ref.status().created == timedelta(seconds=600)
    api.sql(f"UPDATE queue_tasks SET created = '{LONG_AGO}'")
    queue.push("c", max_wait=600, **LATER)
    assert queue.reserve(0).task == "c"


@pytest.mark.parametrize("end", ["ack", "fail", "cancel", "plain"])
def test_pushes_during_a_run_make_exactly_one_more_which_never_overlaps(queue, end):
    first = queue.push("a", **SOON)
    jobs = queue.consume(timeout=30)
    job = next(jobs)
    second, third = queue.push("b", **SOON), queue.push("c", **SOON)
    assert (second.created, third) == (True, second)
    assert queue.push("ignored", key="k") == second
    time.sleep(0.01)
    assert queue.reserve(0) is None
    assert (first.status().key, second.status().waits_for[0].kind) == ("k", "key")
    if end == "cancel":
        first.cancel()
        job.release()
    elif end != "plain":
        getattr(job, end)()
    assert next(jobs).task == "c"
    assert not queue.retry()
    jobs.close()


def test_a_retry_of_the_run_comes_before_the_next_run(queue):
    queue.push("a", **SOON)
    job = queue.reserve(30)
    dropped = queue.push("b", **SOON)
    job.release()
    dropped.cancel()
    assert not queue.push("ignored", key="k").created
    queue.push("c", **SOON)
    job = queue.reserve(30)
    assert (job.task, queue.reserve(0.05)) == ("a", None)
    job.ack()
    assert queue.reserve(30).task == "c"


def test_the_next_run_still_waits_for_its_own_time_and_its_group(queue):
    queue.push("a", **SOON)
    job = queue.reserve(30)
    queue.push("ahead", group="g", delay=600)
    later = queue.push("b", group="g", **LATER)
    job.ack()
    assert later.status().state == "waiting"
    queue.cancel("scheduled")
    assert later.status().state == "scheduled"


def test_a_workflow_that_has_begun_keeps_its_payload(queue):
    seen = []

    @queue.handler()
    def run(task, job):
        job.sleep("nap", 600)
        seen.append(task)

    queue.push("a", **SOON)
    until(lambda: queue.stats().ready)
    queue.drain()
    queue.push("b", **SOON)
    queue.drain(fast_forward=True)
    assert seen == ["a", "b"]


@pytest.mark.parametrize("keep", [False, True])
def test_unique_for_keeps_the_key_after_a_success_only(queue, api, connection, keep):
    once = {"key": "k", "unique_for": 600, "keep": keep}
    failed = queue.push(1, **once)
    queue.reserve(30).fail("no")
    ref = queue.push(2, **once)
    assert [job.task for job in queue.consume(timeout=0)] == [2]
    queue.purge("succeeded")
    again = queue.push(3, key="k")
    assert (again.id, again.created, failed.retry()) == (ref.id, False, False)
    assert Queue("other").push(3, **once).created

    api.sql("UPDATE _queue_keys SET until = until - 600")
    assert queue.push(4, key="k").created
    Queue("other").purge(None)
    queue.purge("failed")
    connection.maintain()
    assert api.sql("SELECT * FROM _queue_keys") == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"debounce": 5}, "debounce needs a key"),
        ({"unique_for": 5}, "unique_for needs a key"),
        ({"key": "k", "max_wait": 5}, "Give a debounce"),
        ({**LATER, "max_wait": 5}, "no longer than it"),
        ({**LATER, "delay": 5}, "debounce and delay"),
        ({**LATER, "unique_for": 5}, "debounce and unique_for"),
        ({**LATER, "expires": 5}, "expire before it is due"),
        ({"key": "k", "debounce": 0}, "debounce must be"),
        ({"cost": 0}, "cost must be"),
        ({"cost": float("nan")}, "cost must be"),
    ],
)
def test_options_that_cannot_work_are_refused(queue, options, message):
    with pytest.raises(InvalidOption, match=message):
        queue.push(1, **options)


def test_unique_for_outlives_a_cancelled_push_of_the_same_key(queue):
    first = queue.push(1, key="k", unique_for=100)
    queue.reserve(5).fail("no")
    queue.push(2, key="k", unique_for=100).cancel()
    assert first.retry()
    queue.reserve(5).ack()
    assert not queue.push(3, key="k").created


def test_entries_may_bring_the_keys_for_a_shared_debounce(queue):
    queue.push_many((Entry(n, key=str(n % 2)) for n in range(4)), debounce=60)
    assert sorted(task.task for task in queue.tasks()) == [2, 3]
    with pytest.raises(InvalidOption, match="needs a key"):
        queue.push_many([1], debounce=60)
