"""What the control thread claims, sends and tidies, and when it keeps still."""

import threading
import time

import pytest

from pbqueue import Queue, TaskNotFound, Worker
from pbqueue.worker import control
from pbqueue.worker.config import Intervals
from support import until
from support.worker import executor_of, with_intervals


def settled(proxy):
    """Wait until requests have ceased, and forget them."""

    def is_quiet():
        proxy.requests.clear()
        time.sleep(0.3)
        return not proxy.requests

    until(lambda: proxy.count("POST /api/realtime"))
    until(is_quiet, timeout=10)


def assert_asleep():
    """The control thread uses no processor time for a while."""

    def spent():
        ours = [one for one in threading.enumerate() if one.name == "pbqueue-control"]
        return [time.clock_gettime_ns(time.pthread_getcpuclockid(one.ident)) for one in ours]

    def slept():
        before = spent()
        time.sleep(0.25)
        return before and spent() == before

    until(slept, timeout=10)


@pytest.mark.parametrize("state", ["idle", "saturated", "prefetched", "overrun", "stopping"])
def test_a_worker_with_nothing_to_do_sleeps(queue, gate, state):
    options = {"prefetched": {"prefetch": 2}, "overrun": {"timeout": 0.001}}.get(state, {})
    queue.process(**options)(gate.handler)
    if state != "idle":
        queue.push_many(range(5))
        gate.holds(1)
    if state == "stopping":
        executor_of(queue).buffer.stop(600)
    assert_asleep()


def test_a_push_wakes_an_idle_worker_at_the_cost_of_two_exchanges(queue, far_queue, proxy):
    with_intervals(far_queue.connection, busy_after=0.2)
    far_queue.process(concurrency=2)(lambda task: None)
    settled(proxy)
    queue.push(1)
    until(lambda: queue.size() == 0)
    assert proxy.count("queue_exchanges") == len(proxy.requests) == 2


@pytest.mark.parametrize("bar", ["pause", "rate"])
def test_pushes_to_a_throttled_queue_cost_its_worker_no_requests(queue, far_queue, proxy, bar):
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


def test_a_token_that_comes_while_the_slots_are_full_is_not_forgotten(queue):
    queue.configure(rate="10/s")
    refs = queue.push_many(range(3), keep=True)
    queue.process(lease=600)(lambda task: time.sleep(0.2))
    assert refs[-1].result(30) is None


def test_an_idle_process_makes_at_most_150_requests_an_hour(proxy):
    """An hour has its polls, its sweeps with a registration each, and 12 idle streams that end."""
    usual, scale = Intervals(), 0.002
    timed = 3600 / usual.poll + 2 * 3600 / usual.sweep

    def idle_queues(**intervals):
        connection = with_intervals(proxy.connection(), stats=0.01, **intervals)
        queues = [Queue(name, connection=connection) for name in "abc"]
        queues[0].on("stats", lambda stats: None)
        queues[0].push(1, delay=600)
        for queue in queues:
            queue.handler()(print)
        return Worker(*queues)

    with idle_queues():
        settled(proxy)
        proxy.cut()
        until(lambda: proxy.count("queue_exchanges"))
        time.sleep(0.2)
        per_stream = len(proxy.requests)

    proxy.requests.clear()
    with idle_queues(poll=usual.poll * scale, sweep=usual.sweep * scale):
        until(lambda: proxy.count("queue_exchanges") >= 5)
        proxy.requests.clear()
        start = time.monotonic()
        until(lambda: proxy.count("queue_exchanges") >= 15)
        made, hours = len(proxy.requests), (time.monotonic() - start) / scale / 3600

    assert made <= timed * hours + 3
    assert timed + 12 * per_stream <= 150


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
    control.dismiss_idle()
    assert (connection.totals()["pulled"].started, connection.workers()) == (3, [])


@pytest.mark.parametrize(("prefetch", "held"), [("auto", 2), (0, 2), (5, 7)])
def test_a_new_worker_claims_its_slots_and_a_fixed_prefetch(queue, gate, prefetch, held):
    queue.push_many(range(20))
    queue.process(concurrency=2, prefetch=prefetch)(gate.handler)
    gate.holds(2)
    assert_asleep()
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
