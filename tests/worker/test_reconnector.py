"""A worker on a bad link keeps working, and keeps its outcomes."""

import random
import time

import pytest

from pbqueue import Queue, TaskFailed
from support import until
from support.worker import executor_of, with_intervals

CALLS = ("queue_exchanges", "queue_reports", "queue_commands")


def cut_off(proxy, action="drop-request"):
    proxy.rule = lambda line, body: action


def restore(proxy):
    proxy.rule = lambda line, body: None


@pytest.mark.parametrize(
    "fault", ["drop-request", "drop-response", "hang", 200, 404, 413, 429, 502]
)
def test_a_lost_call_loses_no_outcome_and_repeats_no_task(queue, far_queue, proxy, gate, fault):
    queue.push("plain")
    kept = queue.push("kept", keep=True)
    far_queue.process(concurrency=2, lease=4)(gate.handler)
    gate.holds(2)
    waiting = {"queue_exchanges": b'tasks\\"', "queue_reports": b"results"}

    def rule(line, body):
        for name, mark in list(waiting.items()):
            if name in line and mark in body and waiting.pop(name, None):
                return fault
        return None

    proxy.rule = rule
    gate.open()
    assert kept.result(30) == "kept"
    until(lambda: queue.size() == 0)
    assert (len(gate.jobs), waiting) == (2, {})


def test_a_link_that_drops_a_third_of_all_calls_runs_each_task_once(queue, far_queue, proxy, kind):
    seen, dice = [], random.Random(7)
    faults = ["drop-request", "drop-response", 502] + [None] * 6
    proxy.rule = lambda line, body: dice.choice(faults) if any(c in line for c in CALLS) else None
    queue.push_many(range(200))
    far_queue.process(concurrency=8)(kind(lambda task: seen.append(task) or 1 / (task % 10)))
    until(lambda: queue.size() == 0, timeout=60)
    assert (sorted(seen), queue.stats().failed) == (list(range(200)), 20)


def test_results_pass_a_proxy_with_a_small_body_limit_or_fail_alone(queue, far_queue, proxy):
    proxy.rule = lambda line, body: 413 if len(body) > 50_000 else None
    refs = queue.push_many([20_000] * 10 + [60_000], keep=True)
    outages = []
    far_queue.on("disconnected", outages.append)
    far_queue.handler(batch=11)(lambda sizes: ["x" * size for size in sizes])
    far_queue.drain(30)
    assert [len(ref.result(0)) for ref in refs[:10]] == [20_000] * 10
    with pytest.raises(TaskFailed, match="body limit"):
        refs[10].result(0)
    assert outages == []


def test_claims_wait_while_outcomes_are_behind(queue, far_queue, proxy):
    """Only one of these results fits in a report, while an exchange could claim four tasks."""
    running = []

    def rule(line, body):
        if "queue_reports" in line:
            running.append(queue.stats().running)

    proxy.rule = rule
    queue.push_many(range(24), keep=True)
    far_queue.handler(batch=4, prefetch=0)(lambda tasks: ["x" * 400_000] * len(tasks))
    far_queue.drain(60)
    assert max(running) <= 12


@pytest.mark.parametrize("fault", [413, 502])
def test_a_worker_that_is_cut_off_backs_off(far_queue, queue, proxy, gate, fault):
    ref = queue.push(1, keep=True)
    far_queue.process()(gate.handler)
    gate.holds(1)
    tries = []
    proxy.rule = lambda line, body: (b"results" in body and tries.append(time.monotonic())) or fault
    gate.open()
    until(lambda: len(tries) >= 5)
    assert tries[4] - tries[0] > 0.25
    restore(proxy)
    assert ref.result(30) == 1


def test_after_an_outage_leases_are_renewed_before_any_is_reaped(queue, far_queue, proxy, gate):
    """The second worker is back first, and would reap if it did not hold back."""
    ref, outages = queue.push(1, keep=True), []
    far_queue.process(lease=0.4)(gate.handler)
    gate.holds(1)
    other = Queue("jobs", connection=with_intervals(proxy.connection(), calm=600))
    for one in (far_queue, other):
        one.on("disconnected", outages.append)
    other.process()(gate.handler)
    until(lambda: len(queue.connection.workers()) == 2)
    cut_off(proxy)
    until(lambda: len(outages) == 2)
    until(lambda: proxy.count("queue_reports") >= 6)
    proxy.rule = lambda line, body: 502 if "queue_reports" in line else None
    until(lambda: executor_of(other).control.is_up)
    time.sleep(1.2)  # past the lease, and the moment for which an overdue lock is spared
    restore(proxy)
    gate.open()
    assert (ref.result(30), ref.status().stalls, len(gate.jobs)) == (1, 0, 1)
    other.close()


def test_an_outage_seen_by_a_count_alone_is_seen_to_end(far_queue, proxy):
    heard = []
    far_queue.process()(print)
    far_queue.on("connected", heard.append)
    hit = proxy.once("queue_lookups", 502)
    far_queue.on("stats", lambda stats: None)
    until(lambda: hit and heard, timeout=20)


def test_leases_are_renewed_while_another_call_keeps_failing(queue, far_queue, proxy, gate):
    queue.push(1)
    far_queue.process(lease=0.4, concurrency=2)(gate.handler)
    gate.holds(1)
    hit = proxy.once("queue_exchanges", 502, times=10_000)
    until(lambda: hit)
    proxy.requests.clear()
    until(lambda: proxy.count("queue_reports") >= 3)


def test_drain_keeps_its_timeout_in_an_outage(far_queue, proxy):
    far_queue.process()(print)
    until(lambda: proxy.count("POST /api/realtime"))
    cut_off(proxy)
    with pytest.raises(TimeoutError):
        far_queue.drain(0.2)
    assert proxy.count("queue_counts") + proxy.count("queue_lookups") < 12


def test_a_subscription_that_hangs_holds_up_no_lease(queue, far_queue, proxy, gate):
    queue.push(1)
    far_queue.process(lease=1, concurrency=2)(gate.handler)
    gate.holds(1)
    until(lambda: proxy.count("POST /api/realtime"))
    hit = proxy.once("POST /api/realtime", "hang", times=100)
    proxy.cut()
    until(lambda: hit)
    proxy.requests.clear()
    until(lambda: proxy.count("queue_reports") >= 3)
    assert len(hit) == 1
    gate.open()
    restore(proxy)
    proxy.cut()


def test_close_sends_its_outcomes_if_the_server_returns_in_time(queue, far_queue, proxy, gate):
    ref = queue.push(1, keep=True)
    far_queue.process()(gate.handler)
    gate.holds(1)
    proxy.once("queue_reports", 502, times=4)
    gate.open()
    far_queue.close()
    assert ref.result(0) == 1


def test_close_gives_up_on_a_dead_server_and_says_so(queue, far_queue, proxy, gate):
    with_intervals(far_queue.connection, flush=0.1)
    ref, errors = queue.push(1), []
    far_queue.on("error", errors.append)
    far_queue.process()(gate.handler)
    gate.holds(1)
    cut_off(proxy)
    far_queue.close(0)
    until(lambda: any("stopped while PocketBase was not" in str(error) for error in errors))
    assert ref.status().state == "running"


def test_an_idle_queue_closes_during_an_outage_while_another_waits_on(far_queue, proxy):
    other, outages = Queue("other", connection=far_queue.connection), []
    other.on("disconnected", outages.append)
    other.process()(lambda task: task)
    far_queue.process()(print)
    cut_off(proxy)
    proxy.cut()
    executor_of(other).control.look("other")
    until(lambda: outages)
    far_queue.close(600)
    restore(proxy)
    assert other.push(1, keep=True).result(30) == 1
    other.close()
