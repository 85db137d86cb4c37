"""`Worker`: several queues, started and stopped together, perhaps with shared slots."""

import asyncio
import threading
import time

import pytest

from pbqueue import InvalidOption, Queue, Worker
from support import until


@pytest.fixture
def queues(connection):
    return [Queue(f"queue{number}", connection=connection) for number in range(5)]


def test_shared_slots_are_all_used_and_never_exceeded(queues):
    lock, running, peaks = threading.Lock(), [], []

    def enter():
        with lock:
            running.append(None)
            peaks.append(len(running))

    def blocking(task):
        enter()
        time.sleep(task / 1000)
        running.pop()

    async def waiting(task):
        enter()
        await asyncio.sleep(task / 1000)
        running.pop()

    for number, queue in enumerate(queues):
        queue.handler()(blocking if number % 2 else waiting)
        queue.push_many([0] * 100 + [20] * 8)
    Worker(*queues, concurrency=4).drain(60)
    assert (max(peaks), len(peaks)) == (4, 540)


def test_a_pool_claims_only_for_its_free_slots(queues, gate):
    for queue in queues:
        queue.handler()(gate.handler)
        queue.push_many(range(5))
    with Worker(*queues, concurrency=3):
        gate.holds(3)
        assert sum(queue.stats().running for queue in queues) == 3
        gate.open()


@pytest.mark.parametrize("seconds", [0, 0.06], ids=["fast", "slow"])
def test_a_busy_queue_starves_no_other(queues, seconds):
    busy, quiet, *_ = queues
    busy.handler()(lambda task: time.sleep(seconds) or busy.push(task))
    quiet.handler()(lambda task: task)
    busy.push_many(range(200))
    with Worker(busy, quiet, concurrency=2):
        until(lambda: busy.stats().running)
        assert [ref.result(20) for ref in quiet.push_many(range(3), keep=True)] == [0, 1, 2]


def test_a_handlers_own_concurrency_still_caps_it(queues, gate):
    narrow, wide, *_ = queues
    narrow.handler(concurrency=1)(gate.handler)
    wide.handler()(gate.handler)
    narrow.push_many(range(5))
    with Worker(narrow, wide, concurrency=4):
        gate.holds(1)
        wide.push_many(range(5))
        gate.holds(4)
        assert (narrow.stats().running, wide.stats().running) == (1, 3)
        gate.open()


def test_a_shared_hook_runs_once_and_outlasts_a_queue_that_closes(queues):
    log = []

    def connect():
        log.append("connect")

    def disconnect():
        log.append("disconnect")

    for queue in queues[:2]:
        queue.on_startup(connect)
        queue.on_shutdown(disconnect)
        queue.handler()(print)
    queues[0].on_shutdown(lambda: log.append("own"))
    with Worker(*queues[:2]):
        queues[0].close()
        assert log == ["connect", "own"]
    assert log == ["connect", "own", "disconnect"]


def test_with_no_queue_named_it_runs_all_that_have_a_handler(queue, worker_program, programs):
    queue.push(1)
    script = worker_program("""
        Queue("other").handler()(note)
        Queue("other").push(2)
        queue.handler()(note)
        import gc; gc.collect()
        Worker(concurrency=1).drain(30)
    """)
    assert (script.wait(60), sorted(programs.lines("notes"))) == (0, ["1", "2"])


def test_what_cannot_work_is_refused(queue):
    with pytest.raises(InvalidOption, match="a Queue"):
        Worker("jobs")
    with pytest.raises(InvalidOption, match="concurrency"):
        Worker(queue, concurrency=0)
    queue.process()(print)
    with pytest.raises(InvalidOption, match="running already"):
        Worker(queue, concurrency=2).drain()


def test_more_batch_queues_than_slots_all_get_their_turn(connection):
    seen, queues = [], [Queue(name) for name in "abc"]
    for queue in queues:
        queue.push_many(range(3))
        queue.handler(batch=10, batch_wait=0.5)(seen.extend)
    Worker(*queues, concurrency=1).drain(30)
    assert len(seen) == sum(one.started for one in connection.totals().values()) == 9


def test_a_busy_batch_queue_starves_no_other(connection):
    busy, other = Queue("busy"), Queue("other")
    busy.push_many(range(5000))
    busy.handler(batch=100)(lambda tasks: time.sleep(0.4))
    other.handler()(lambda task: busy.stats().ready)
    with Worker(busy, other, concurrency=1):
        until(lambda: busy.size() < 5000)
        assert other.push(1, keep=True).result(30) > 4000


def test_a_drain_follows_tasks_that_pass_between_connections(server):
    seen, (ping, pong) = [], (Queue(name, connection=server.connection()) for name in "ab")
    for one, other in ((ping, pong), (pong, ping)):
        one.handler()(
            lambda left, other=other: seen.append(left) or (left and other.push(left - 1))
        )
    ping.push(60)
    Worker(ping, pong).drain(60)
    assert len(seen) == 61
