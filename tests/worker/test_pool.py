"""`Worker(concurrency=)`: one pool of slots for many queues."""

import asyncio
import threading
import time

import pytest

from pbqueue import Queue, Worker, task
from support import until
from support.worker import with_intervals


class Gauge:
    def __init__(self):
        self.now = self.most = self.calls = 0
        self._lock = threading.Lock()

    def __enter__(self):
        with self._lock:
            self.now, self.calls = self.now + 1, self.calls + 1
            self.most = max(self.most, self.now)

    def __exit__(self, *_):
        with self._lock:
            self.now -= 1


def functions(count, gauge, go, **options):
    """Sync and async by turns. Each waits for `go`."""

    def sync() -> None:
        with gauge:
            go.wait()
            time.sleep(0.002)

    async def later() -> None:
        with gauge:
            while not go.is_set():
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.002)

    return [task(later if n % 2 else sync, name=f"f{n}", **options) for n in range(count)]


@pytest.mark.parametrize("busy", [50, 1])
def test_fifty_functions_use_all_ten_slots_and_no_more(connection, busy):
    gauge, go = Gauge(), threading.Event()
    fifty = functions(50, gauge, go)
    for function in fifty[:busy]:
        function.push_many([{}] * (500 // busy))
    with Worker(*fifty, concurrency=10) as worker:
        until(lambda: gauge.now == 10)
        go.set()
        worker.drain(60)
    assert (gauge.most, gauge.calls) == (10, 500)


def test_a_functions_own_concurrency_holds_within_the_pool(connection):
    gauge, go = Gauge(), threading.Event()
    go.set()
    (capped,) = functions(1, gauge, go, concurrency=2)
    capped.push_many([{}] * 60)
    Worker(capped, concurrency=10).drain(60)
    assert (gauge.most, gauge.calls) == (2, 60)


@pytest.mark.parametrize("seconds", [0, 0.02])
def test_a_busy_queue_starves_no_other(connection, kind, seconds):
    order = []
    busy, rare = Queue("busy"), Queue("rare")

    @kind
    def work(n, job):
        order.append(job.queue)
        time.sleep(seconds or 0.0002)

    busy.handler()(work)
    rare.handler()(work)
    busy.push_many(range(count := 300 if seconds else 20_000))
    with Worker(busy, rare, concurrency=2):
        until(lambda: len(order) > 5)
        rare.push_many(range(5))
        until(lambda: order.count("rare") == 5)
        assert len(order) < count


def test_an_idle_pool_asks_as_often_as_one_queue_does(proxy):
    def requests_per_poll(count):
        connection = with_intervals(proxy.connection(), poll=0.1)
        idle = functions(count, None, None, connection=connection)
        with Worker(*idle, concurrency=10):
            polls = proxy.count("exchanges")
            until(lambda: proxy.count("exchanges") > polls + 5)
            began, before = time.monotonic(), len(proxy.requests)
            until(lambda: len(proxy.requests) >= before + 10)
            took, asked = time.monotonic() - began, proxy.requests[before:]
        assert took > 0.1 * (len(asked) - 2)
        return {line.split("?")[0] for line in asked}

    assert requests_per_poll(50) == requests_per_poll(1)
