"""What the control thread claims, sends and tidies, and when it keeps still."""

import time

import pytest

from pbqueue import Queue, TaskNotFound
from pbqueue.worker import keeper, loop
from pbqueue.worker.prefetch import MOST, Prefetch
from support import until


def settled(proxy):
    """Wait until requests have ceased, and forget them."""

    def is_quiet():
        proxy.requests.clear()
        time.sleep(0.3)
        return not proxy.requests

    until(lambda: proxy.count("POST /api/realtime"))
    until(is_quiet, timeout=10)


@pytest.fixture
def steps(monkeypatch):
    """The worker of each turn of a control thread's loop."""
    taken, step = [], loop.Worker._step
    monkeypatch.setattr(loop.Worker, "_step", lambda self: taken.append(self) or step(self))
    return taken


def assert_asleep(queue, steps):
    worker = queue.connection.session.local(loop.Worker)

    def slept():
        steps.clear()
        time.sleep(0.25)
        return worker not in steps

    until(slept, timeout=10)


@pytest.mark.parametrize("state", ["idle", "saturated", "prefetched", "overrun", "stopping"])
def test_a_worker_with_nothing_to_do_sleeps(queue, gate, steps, state):
    options = {"prefetched": {"prefetch": 2}, "overrun": {"timeout": 0.001}}.get(state, {})
    queue.process(**options)(gate.handler)
    if state != "idle":
        queue.push_many(range(5))
        gate.holds(1)
    if state == "stopping":
        queue.worker().feed.stop(600)
    assert_asleep(queue, steps)


def test_a_push_wakes_an_idle_worker_at_the_cost_of_two_exchanges(
    queue, far_queue, proxy, monkeypatch
):
    monkeypatch.setattr(loop, "POLL", 600)
    monkeypatch.setattr(loop, "BUSY_AFTER", 0.2)
    far_queue.process(concurrency=2)(lambda task: None)
    settled(proxy)
    queue.push(1)
    until(lambda: queue.size() == 0)
    assert proxy.count("queue_exchanges") == len(proxy.requests) == 2


@pytest.mark.parametrize("bar", ["pause", "rate"])
def test_pushes_to_a_barred_queue_cost_its_worker_no_requests(queue, far_queue, proxy, bar):
    seen = []
    if bar == "pause":
        queue.pause()
    else:
        queue.configure(rate="1/h")
    queue.push_many([0, 1])
    far_queue.process()(seen.append)
    settled(proxy)
    for task in range(2, 6):
        queue.push(task)
    time.sleep(0.2)
    assert proxy.requests == []
    queue.resume() if bar == "pause" else queue.configure(rate=None)
    until(lambda: seen == list(range(6)))


def test_a_token_that_comes_while_the_slots_are_full_is_not_forgotten(queue, monkeypatch):
    monkeypatch.setattr(loop, "POLL", 600)
    queue.configure(rate="10/s")
    refs = queue.push_many(range(3), keep=True)
    queue.process(lease=600)(lambda task: time.sleep(0.2))
    assert refs[-1].result(30) is None


def test_an_idle_process_makes_at_most_150_requests_an_hour(proxy, monkeypatch):
    """An hour has 80 polls, 6 sweeps, and 12 streams that the server closes as idle."""
    polls, sweeps, streams = 3600 / loop.POLL, 3600 / keeper.LONGEST_GAP, 3600 / 300
    monkeypatch.setattr(keeper, "STATS_GAP", 0.01)
    connection = proxy.connection()
    queues = [Queue(name, connection=connection) for name in "abc"]
    queues[0].on("stats", lambda stats: None)
    queues[0].push(1, delay=600)
    for queue in queues:
        queue.process()(print)
    settled(proxy)

    proxy.cut()
    until(lambda: proxy.count("queue_exchanges") and proxy.count("queue_stats"))
    time.sleep(0.2)
    per_stream = len(proxy.requests)
    settled(proxy)

    scale = 0.1 / loop.POLL
    for module, name in ((loop, "POLL"), (keeper, "LONGEST_GAP")):
        monkeypatch.setattr(module, name, getattr(module, name) * scale)
    worker, start = connection.session.local(loop.Worker), time.monotonic()
    worker.keeper.due, worker._look_at = True, 0
    worker.wake()
    until(lambda: proxy.count("queue_exchanges") >= 10)
    made, hours = len(proxy.requests), (time.monotonic() - start) / scale / 3600
    for queue in queues:
        queue.close()

    assert made <= (polls + sweeps) * hours + 3
    assert polls + sweeps + streams * per_stream <= 150


def test_failures_and_results_are_swept_after_their_ttls(connection):
    brief = Queue[int, float]("brief", connection=connection, failed_ttl=0.2, result_ttl=0.2)
    lasting = Queue[int, float]("lasting", connection=connection, failed_ttl=None)
    kept = lasting.push_many([0, 1])
    lasting.process()(lambda task: 1 / task)
    until(lambda: lasting.size() == 0)
    gone = brief.push_many([0, 1])
    brief.process()(lambda task: 1 / task)
    until(lambda: not list(brief.tasks()))
    with pytest.raises(TaskNotFound):
        gone[1].result(0)
    assert [ref.status().state for ref in kept] == ["failed", "succeeded"]


def test_a_stale_lock_is_reaped_unaided_and_spends_no_attempt(queue, server):
    ref = queue.push(1, keep=True)
    assert Queue("jobs", connection=server.connection()).reserve(5, lease=0.1)
    queue.process()(lambda task, job: job.attempt)
    assert (ref.result(30), ref.status().stalls) == (1, 1)


def test_a_worker_that_leaves_has_told_of_every_start(connection):
    queue = Queue("pulled", connection=connection)
    queue.push_many(range(3))
    for _ in range(3):
        queue.reserve(30).ack()
    loop.dismiss_idle()
    assert (connection.totals()["pulled"].started, connection.workers()) == (3, [])


@pytest.mark.parametrize(("prefetch", "held"), [("auto", 2), (0, 2), (5, 7)])
def test_a_new_worker_claims_its_slots_and_a_fixed_prefetch(queue, gate, steps, prefetch, held):
    queue.push_many(range(20))
    queue.process(concurrency=2, prefetch=prefetch)(gate.handler)
    gate.holds(2)
    assert_asleep(queue, steps)
    assert queue.stats().running == held


def test_fast_tasks_are_claimed_many_at_a_time(queue, far_queue, proxy, kind):
    queue.push_many(range(1000))
    far_queue.handler()(kind(lambda task: None))
    far_queue.drain(60)
    assert proxy.count("queue_exchanges") < 500


def test_what_was_prefetched_behind_a_slow_task_is_given_back(queue, gate):
    queue.push_many(range(200))
    queue.process(lease=600)(lambda task, job: task == 100 and gate.handler(task, job))
    gate.holds(1)
    until(lambda: (stats := queue.stats()).running == 1 and stats.ready == 99)
    assert {(task.attempts, task.stalls) for task in queue.tasks()} == {(0, 0)}


def test_a_success_is_stored_while_prefetched_tasks_wait(queue, gate):
    queue.push_many(range(10))

    @queue.process(prefetch=8, lease=600)
    def handle(task, job):
        return gate.handler(task, job) if task else time.sleep(0.2)

    until(lambda: queue.size() == 9, timeout=20)


@pytest.mark.parametrize(
    ("seconds", "ends", "extra"), [(0, 0, 0), (1, 100, 0), (0.01, 100, 10), (1e-6, 500, MOST)]
)
def test_auto_prefetch_is_what_would_start_within_the_horizon(seconds, ends, extra):
    prefetch = Prefetch("auto", concurrency=2)
    for _ in range(ends):
        prefetch.record(seconds, now=100)
    assert prefetch.extra(now=100, round_trip=0) == extra
    assert prefetch.extra(now=200, round_trip=0) == 0
