"""Hosts that ration requests."""

import bisect
import mmap
import time
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pbqueue import Connection, InvalidOption, Queue, RateLimited, Worker
from pbqueue.model.options import Rate
from pbqueue.wire import budget
from support import until


def busiest(times, period):
    return max(bisect.bisect_right(times, at + period) - n for n, at in enumerate(times))


@pytest.fixture
def timed(proxy):
    """When each request came."""
    times = []
    proxy.rule = lambda line, body: times.append(time.monotonic())
    return times


@given(st.lists(st.tuples(st.floats(0, 30), st.integers(1, 60), st.booleans()), max_size=12))
def test_no_period_holds_more_than_the_budget(bursts):
    one, now, times = budget.Budget(Rate.parse("100/m"), mmap.mmap(-1, 4096)), 1e6, [0]
    for gap, requests, is_paced in bursts:
        now += gap
        for _ in range(requests):
            room_at = one.paced_at(now, is_urgent=True) if is_paced else 0
            now = max(now, room_at, one.room_at(now, may_use_reserve=is_paced)) + 1e-6
            one.spend(now, is_paced=is_paced)
            times.append(now)
    assert busiest(times, 60) <= 100


def test_a_busy_hour_fits_and_loses_no_lease(proxy, timed, queue):
    """In an hour of 12 s: 300 lone tasks, a ten-minute one with progress, and 62 ticks."""
    connection, hour, ran = proxy.connection(budget="1000/12s"), 12, []
    lone, long, ticks = (Queue(name, connection=connection) for name in ("jobs", "long", "ticks"))
    lone.handler()(ran.append)
    ticks.handler()(ran.append)
    ticks.schedule("minute", "tick", every=1)

    @long.handler(lease=30 * hour / 3600)
    def work(task, job):
        for step in range(600):
            job.progress(step / 600)
            time.sleep(hour / 3600)
        ran.append("long")

    with Worker(lone, long, ticks):
        ref, began = long.push(0, owner="ann", keep=True), time.monotonic()
        for number in range(300):
            time.sleep(max(0, began + number * hour / 300 - time.monotonic()))
            lone.push(number)
            if number % 6 == 0:  # no schedule ticks more often than each second
                ticks.push("tick")
        until(lambda: "long" in ran and not queue.size())
    assert sorted(one for one in ran if isinstance(one, int)) == [*range(300)]
    assert (ran.count("long"), Queue("long").get(ref.id).status().stalls) == (1, 0)
    assert busiest(timed, hour) <= 1000


def test_a_backlog_is_gathered_into_few_requests(proxy, queue):
    queue.push_many(range(3000))
    rationed = Queue("jobs", connection=proxy.connection(budget="1000/h"))
    rationed.handler()(id)
    rationed.drain(60)
    assert proxy.count("exchanges") < 40


def test_a_pool_shares_one_budget(proxy, timed, programs, queue):
    source = """
        import time
        from pbqueue import Queue
        Queue("jobs").handler(prefetch=0)(lambda task: time.sleep(0.001))
    """
    programs.write("tasks.py", source)
    queue.push_many(range(3000))
    env = proxy.environment | {"POCKETBASE_BUDGET": "100/s", "TMPDIR": str(programs.folder)}
    pool = programs.start("-m", "pbqueue", "worker", "tasks", "--processes", "3", env=env)
    until(lambda: len(timed) > 150, 60)
    pool.terminate()
    assert pool.wait(60) == 0, pool.output()
    assert busiest(timed, 1) <= 100
    assert list(programs.folder.glob("pbqueue-*")) == []


def test_a_programs_own_calls_stop_short_of_the_reserve(proxy, queue):
    rationed = Queue("jobs", connection=proxy.connection(budget="100/h"))
    with pytest.raises(RateLimited, match="budget of 100/h") as raised:
        for number in range(100):
            rationed.push(number)
    assert (len(proxy.requests), queue.size()) == (90, 89)
    assert 3000 < raised.value.retry_after < 3700


@pytest.mark.parametrize("text", ["", "1000", "5/h", 1000])
def test_a_bad_budget_is_refused(text, monkeypatch, server):
    with pytest.raises(InvalidOption, match="budget must be"):
        Connection(budget=text)
    monkeypatch.setenv("POCKETBASE_BUDGET", "plenty")
    with pytest.raises(InvalidOption, match="budget must be"):
        Queue("jobs").push(1)


@pytest.mark.parametrize(("status", "as_date"), [(429, False), (503, False), (429, True)])
def test_a_lone_push_does_not_sit_out_a_long_retry_after(proxy, status, as_date):
    queue = Queue("jobs", connection=proxy.connection())
    queue.push(0)
    after = formatdate(time.time() + 25, usegmt=True) if as_date else 25
    proxy.once("queue_pushes", (f"{status} Wait\r\nRetry-After: {after}\r\nX:", ""))
    before = len(proxy.requests)
    for _ in range(2):
        with pytest.raises(RateLimited) as raised:
            queue.push(1)
        assert 15 < raised.value.retry_after <= 25
    assert len(proxy.requests) == before + 1


def test_a_worker_and_its_stream_are_silent_until_the_retry_after(proxy, queue):
    times, limited = [], []

    def rule(line, body):
        times.append(time.monotonic())
        if "exchanges" in line and not limited:
            limited.append(time.monotonic())
            return "429 Wait\r\nRetry-After: 2\r\nX:", ""
        return None

    proxy.rule = rule
    ref = queue.push(1, keep=True)
    Queue("jobs", connection=proxy.connection()).process()(id)
    until(lambda: limited)
    time.sleep(0.5)
    proxy.cut()
    ref.result(30)
    assert [at for at in times if limited[0] + 0.5 < at < limited[0] + 2] == []


def test_progress_is_sent_less_often_as_a_job_goes_on(proxy):
    queue = Queue("jobs", connection=proxy.connection())

    @queue.handler()
    def work(task, job):
        for step in range(300):
            job.progress(step / 300)
            time.sleep(0.01)

    queue.push(1)
    queue.drain(60)
    assert 3 < proxy.count("queue_reports") <= 24


def test_a_lone_push_does_not_sit_out_a_limit_that_names_no_time(proxy):
    queue = Queue("jobs", connection=proxy.connection())
    refused = proxy.once("queue_pushes", 429, times=100)
    with pytest.raises(RateLimited):
        queue.push(1)
    assert len(refused) <= 6
