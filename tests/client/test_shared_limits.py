import threading
import time
from collections import Counter

import pytest

from pbqueue import InvalidOption, Limit, Queue, Worker
from support import until
from support.drivers import once


@pytest.fixture
def limit(connection):
    return Limit("provider")


@pytest.fixture
def queues(limit):
    made = Queue("a"), Queue("b")
    made[0].configure(limit=limit)
    made[1].configure(limit="provider")
    return made


def test_queues_share_its_slots_and_a_waiting_one_is_woken(limit, queues, background, elsewhere):
    a, b = queues
    limit.configure(max_running=2)
    a.push_many(range(3))
    b.push("b")
    jobs = [a.reserve(30), a.reserve(30)]
    assert a.reserve(0) is b.reserve(0) is None
    info = limit.info()
    assert (info.queues, info.running, info.max_running) == (("a", "b"), 2, 2)
    waiting = background(Queue("b", connection=elsewhere()).reserve, 30)
    jobs[0].fail("no")
    assert waiting.result().task == "b"
    a.configure(limit=None)
    assert a.reserve(0).task == 2
    assert [one.queues for one in a.connection.limits()] == [("b",)]


def test_a_pause_holds_all_of_its_queues(limit, queues, background):
    for queue in queues:
        queue.push(1)
    limit.pause()
    limit.pause(for_=0.001)
    assert [queue.reserve(0) for queue in queues] == [None, None]
    assert (limit.info().paused, limit.info().paused_until) == (True, None)
    queues[0].handler()(print)
    queues[0].drain(30)
    waiting = background(queues[1].reserve, 30)
    limit.resume()
    assert waiting.result()
    limit.pause(for_=0.2)
    assert queues[0].reserve(30)


def test_the_rate_counts_cost_and_spent_corrects_it(limit, queues):
    a, b = queues
    limit.configure(rate="1000/h")
    a.push("big", cost=900)
    b.push("small", cost=20)
    b.push("next", cost=2.5)
    job = a.reserve(30)
    assert (job.cost, limit.info().spent, b.reserve(0)) == (900, 900, None)
    job.spent(100)
    job.spent(10)
    small = b.reserve(30)
    assert (small.task, limit.info().spent) == ("small", 30)
    small.spent(50)
    until(lambda: limit.info().spent == 60)
    with pytest.raises(InvalidOption, match="spent must be"):
        small.spent(-1)


def test_a_task_that_never_starts_spends_nothing(limit, queues):
    limit.configure(rate="1000/h")
    queues[0].push_many([1, 2], cost=5)
    queues[0].handler(batch=3, batch_wait=600)(print)
    with queues[0].worker():
        until(lambda: limit.info().spent == 10)
    assert limit.info().spent == 0


def test_a_cost_that_can_never_fit_fails_and_holds_up_nothing(limit, queues):
    limit.configure(rate="1000/h")
    big = queues[0].push("big", cost=1001)
    queues[0].push("fits", cost=1000)
    assert queues[0].reserve(0).task == "fits"
    assert big.status().state == "failed"
    assert "cost of 1001 can never fit the rate 1000/h" in big.status().failed_reason


@once
def test_no_period_holds_more_than_the_rate_and_cheap_tasks_starve_no_costly_one(
    limit, queues, elsewhere
):
    limit.configure(rate="100/0.5s")
    starts, done = [], threading.Event()

    def run(cost, job):
        starts.append((job._claimed.claim.charged_at, cost))
        if [cost for _, cost in starts].count(60) == 4:
            done.set()

    for queue, cost in zip(queues, (1, 60), strict=True):
        queue.push_many([cost] * 1000, cost=cost)
    with Worker(*(handled(queue, run, elsewhere) for queue in queues)):
        assert done.wait(30)
    for first, _ in starts:
        assert sum(cost for at, cost in starts if first <= at <= first + 0.5) <= 100
    costly = sorted(at for at, cost in starts if cost == 60)
    cheap_between = sum(costly[0] < at < costly[3] for at, cost in starts if cost == 1)
    assert 60 <= cheap_between <= 300


def handled(queue, function, elsewhere, concurrency=8):
    own = Queue(queue.name, connection=elsewhere())
    own.handler(concurrency=concurrency)(function)
    return own


@once
def test_a_queue_of_long_tasks_leaves_the_other_its_part_of_the_slots(limit, queues, elsewhere):
    limit.configure(max_running=4)
    gates = {queue.name: threading.Semaphore(0) for queue in queues}
    running = Counter()

    def run(task, job):
        running[job.queue] += 1
        gates[job.queue].acquire(timeout=30)
        running[job.queue] -= 1

    queues[0].push_many(range(20))
    with Worker(*(handled(queue, run, elsewhere) for queue in queues)):
        until(lambda: running["a"] == 4)
        queues[1].push_many(range(20))
        for _ in range(6):
            gates["a"].release()
            time.sleep(0.05)
        until(lambda: running == {"a": 2, "b": 2})
        for gate in gates.values():
            gate.release(100)


@once
def test_a_queue_whose_worker_is_gone_holds_up_no_other(limit, queues):
    limit.configure(max_running=1)
    for queue in queues:
        queue.push_many([1, 2])
    job = queues[0].reserve(30)
    assert queues[1].reserve(0) is None
    job.ack()
    assert queues[0].reserve(30).task == 2


@once
@pytest.mark.parametrize("setting", [{"max_running": 1}, {"rate": "1/h"}])
def test_waiting_makes_no_requests(limit, queues, proxy, setting):
    limit.configure(**setting)
    for queue in queues:
        queue.push_many([1, 2])
    assert queues[0].reserve(30)
    connection = proxy.connection()
    for queue in queues:
        Queue(queue.name, connection=connection).process()(print)
    until(lambda: proxy.count("POST /api/realtime") and proxy.count("limited_exchanges"))
    time.sleep(1.5)
    assert proxy.count("exchanges") < 12


def test_bad_settings_are_refused(limit, queue):
    for given in ({}, {"limit": "x"}, {"rate": "fast"}, {"max_running": 0}):
        with pytest.raises(InvalidOption):
            limit.configure(**given)
    with pytest.raises(InvalidOption, match="limit must be"):
        queue.configure(limit="")
    assert limit.connection.limits() == []
