import os
from datetime import UTC, datetime

import pytest

from pbqueue import Entry, InvalidOption, Queue, Retry, Stats
from pbqueue.model.values import STATES
from support import until


@pytest.fixture
def one_in_each_state(connection):
    """Each task's payload is the name of its state."""
    queue = Queue[str, None]("jobs")
    queue.push_many(["succeeded", "failed"])
    queue.reserve(0).ack()
    queue.reserve(0).fail()
    running = queue.push("running", group="g")
    queue.reserve(0)
    queue.push("waiting", group="g")
    queue.push("blocked", after=[running])
    queue.push("scheduled", delay=3600)
    queue.push("cancelled").cancel()
    queue.push("expired", expires=datetime(2000, 1, 1, tzinfo=UTC))
    queue.push("ready")
    return queue


def fail_all(queue, reasons):
    queue.push_many(reasons)
    queue.handler(batch=250)(lambda texts: [ValueError(text) for text in texts])
    queue.drain(30)


def test_stats_and_tasks_agree_on_every_state(one_in_each_state):
    queue = one_in_each_state
    stats = queue.stats()
    for state in STATES:
        assert getattr(stats, state) == 1, state
        assert [task.task for task in queue.tasks(state)] == [state]
    assert (queue.size(), stats.pending_tasks, stats.failed_tasks) == (5, 5, 1)
    assert [(task.state, task.task) for task in queue.tasks()] == [(s, s) for s in STATES]


def test_a_queue_that_was_never_used_is_empty(queue):
    assert (queue.stats(), queue.size(), list(queue.tasks())) == (Stats("jobs"), 0, [])


def test_ready_tasks_are_listed_in_the_order_in_which_they_will_run(queue):
    priorities = [0] * 300 + [(number * 37) % 101 - 50 for number in range(300)]
    queue.push_many(Entry(number, priority=p) for number, p in enumerate(priorities))
    expected = sorted(range(600), key=lambda number: -priorities[number])
    assert [task.task for task in queue.tasks(state="ready")] == expected


def test_paging_misses_no_task_among_those_due_at_the_same_moment(queue):
    refs = queue.push_many(range(500), delay=3600)
    listed = list(queue.tasks("scheduled", payloads=False))
    assert [(task.id, task.task) for task in listed] == [(ref.id, None) for ref in refs]


def test_tasks_are_fetched_lazily_and_large_ones_a_few_at_a_time(queue, proxy):
    queue.push_many(payloads := [letter * 600_000 for letter in "abcde"])
    listing = Queue(queue.name, connection=proxy.connection()).tasks("ready")
    assert proxy.count() == 0
    tasks = iter(listing)
    first, requests = next(tasks), proxy.count()
    assert [task.task for task in (first, *tasks)] == payloads
    assert proxy.count() >= requests + 2


def test_a_task_that_does_not_fit_the_type_is_listed_as_plain_json(queue):
    queue.push_many([[1], {"a": 1}])
    assert [task.task for task in Queue[tuple[int]](queue.name).tasks()] == [(1,), {"a": 1}]


def test_an_unknown_state_is_refused(queue):
    for call in (queue.tasks, queue.purge):
        with pytest.raises(InvalidOption, match="one of ready, scheduled"):
            call(state="pending")


def test_purge_deletes_one_state_and_never_what_runs(one_in_each_state):
    queue = one_in_each_state
    with pytest.raises(InvalidOption, match="Cancel them"):
        queue.purge("running")
    assert [queue.purge(state) for state in STATES if state != "running"] == [1] * 8
    assert [task.task for task in queue.tasks()] == ["running"]


def test_retry_and_purge_go_through_many_pages_with_their_filters(queue, caplog):
    caplog.set_level("CRITICAL", "pbqueue")
    fail_all(queue, ["Timed out", "100% wrong"] * 260)
    counts = []
    assert queue.retry(error="timed OUT", dry_run=True) == 260
    assert queue.retry(older_than=3600) == queue.purge(error="0%x") == 0
    assert queue.retry(error="timed", limit=255, newer_than=3600, progress=counts.append) == 255
    assert (counts[-1], len(counts) > 1) == (255, True)
    assert queue.purge(error="100%") == 260
    assert (queue.stats().ready, queue.stats().failed) == (255, 5)


def test_retry_can_spread_the_starts(queue):
    fail_all(queue, ["no"] * 10)
    assert queue.retry(spread=10**6) == 10
    assert len({task.due for task in queue.tasks("scheduled")}) > 5


def test_one_maintain_frees_a_stale_lock_and_leaves_a_live_one(connection, queue, api):
    stale, live = queue.push_many([1, 2])
    assert [queue.reserve(0).id for _ in range(2)] == [stale.id, live.id]
    api.sql(f"UPDATE queue_locks SET expires = created WHERE task = '{stale.id}'")
    connection.maintain()
    assert (stale.status().state, live.status().state) == ("ready", "running")


def test_queues_are_listed_with_their_counts_and_settings(connection):
    Queue("b").push(1)
    Queue("a").configure(max_running=2, rate="5/s")
    Queue("c").pause(for_=3600)
    a, b, c = connection.queues()
    assert (a.name, a.max_running, a.rate, a.paused) == ("a", 2, "5/s", False)
    assert (b.name, b.ready, b.rate) == ("b", 1, None)
    assert (c.paused, c.paused_until > datetime.now(UTC)) == (True, True)


def test_workers_are_listed_with_what_they_hold(connection, elsewhere):
    queue = Queue("jobs", connection=elsewhere())
    ref = queue.push(1)
    with queue.consume() as jobs:
        next(jobs).progress(0.5, "half")
        until(lambda: ref.status().progress)
        (worker,) = connection.workers()
        assert (worker.pid, worker.alive, worker.queues) == (os.getpid(), True, {"jobs": 1})
        assert [(held.id, held.message) for held in worker.held] == [(ref.id, "half")]
        assert ref.status().worker == worker.id
    assert connection.workers() == []


def test_history_and_totals_count_what_each_queue_did(connection, queue):
    queue.push_many([1, 1, 1, 0])
    queue.handler(retry=Retry(max_attempts=2, delay=0))(lambda number: 1 / number)
    queue.drain(30)
    Queue("other").push(1)
    Queue("other").reserve(0).ack()
    totals = connection.totals()["jobs"]
    assert (totals.succeeded, totals.failed, totals.retried) == (3, 1, 1)
    for name, succeeded in [("jobs", 3), (None, 4), ("unknown", 0)]:
        minutes = connection.history(name, minutes=5)
        assert (len(minutes), sum(one.succeeded for one in minutes.values())) == (5, succeeded)
