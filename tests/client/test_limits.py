import contextlib
import threading
import time

import pytest

from pbqueue import Entry, InvalidOption, Queue, Retry, Snooze
from support import until
from support.drivers import once


class Overlap:
    """A handler that records its tasks, and the most that were under way at once."""

    def __init__(self):
        self.seen, self.most, self._running = [], 0, set()

    def __call__(self, task):
        self._running.add(task)
        self.most = max(self.most, len(self._running))
        time.sleep(0.002)  # room for another to start
        self._running.remove(task)
        self.seen.append(task)


@pytest.fixture
def fleet(elsewhere):
    """Runs a handler on the queue "jobs" in several workers."""
    with contextlib.ExitStack() as workers:

        def start(count, handler, **options):
            for _ in range(count):
                queue = Queue("jobs", connection=elsewhere())
                queue.handler(**options)(handler)
                workers.enter_context(queue.worker())

        yield start


def test_a_paused_queue_takes_pushes_and_starts_none_until_it_is_resumed(queue, sums, fleet):
    queue.pause()
    fleet(1, (seen := []).append)
    queue.push(1)
    sums.push(2)
    assert (queue.reserve(0), sums.reserve(0).task, seen) == (None, 2, [])
    queue.resume()
    assert until(lambda: seen) == [1]


def test_a_pause_of_all_queues_binds_new_ones_and_lets_one_be_resumed(connection, queue, sums):
    queue.configure(max_running=5)
    connection.pause()
    queue.push_many([1, 2])
    sums.push(3)
    assert (queue.reserve(0), sums.reserve(0)) == (None, None)
    queue.resume()
    assert (queue.reserve(0).task, sums.reserve(0)) == (1, None)
    queue.pause()
    connection.resume()
    assert (queue.reserve(0).task, sums.reserve(0).task) == (2, 3)


def test_a_consumer_with_no_time_to_wait_ends_when_its_queue_is_paused(queue):
    queue.push_many(range(3))
    for _ in queue.consume(timeout=0):
        queue.pause()
    assert queue.stats().ready == 2


def test_a_short_pause_does_not_end_a_long_one(connection, queue):
    queue.pause()
    queue.pause(for_=0.001)
    assert [(info.paused, info.paused_until) for info in connection.queues()] == [(True, None)]


def test_a_handler_can_pause_its_queue_for_a_while(queue):
    starts = []

    @queue.process(prefetch=5)
    def call_provider(task):
        starts.append(time.time())
        if len(starts) == 1:
            queue.pause(for_=0.2)
            raise Snooze(0)

    queue.push_many(range(3))
    until(lambda: len(starts) == 4)
    assert starts[1] - starts[0] >= 0.19


def test_a_pause_that_ends_while_every_slot_is_busy_is_not_missed(sums):
    @sums.process()
    def work(number):
        if number == 0:
            sums.pause(for_=0.05)
            time.sleep(0.15)
        return number

    assert sums.push_many(range(2))[1].result(20) == 1


def test_a_pause_takes_back_what_another_worker_has_prefetched(queue, fleet):
    finish = threading.Event()
    queue.push_many(range(10))
    fleet(1, lambda _: finish.wait(30), prefetch=9)
    until(lambda: queue.stats().running == 10)
    queue.pause()
    until(lambda: queue.stats().running == 1)
    finish.set()


def test_max_running_is_changed_and_lifted_live(queue, fleet):
    finish, started = threading.Event(), []
    queue.configure(max_running=2)
    queue.push_many(range(10))
    fleet(2, lambda task: started.append(task) or finish.wait(30), concurrency=3)
    for limit, running in [(2, 2), (4, 4), (None, 6)]:
        queue.configure(max_running=limit)
        until(lambda running=running: len(started) >= running)
        assert queue.stats().running == running
    finish.set()


def test_a_limit_that_is_left_out_stays(connection, queue):
    queue.configure(max_running=2, rate="100/m")
    queue.configure(max_running=None)
    for given in ({}, {"max_running": 0}, {"rate": "fast"}, {"max_running": 1, "limit": 1}):
        with pytest.raises(InvalidOption):
            queue.configure(**given)
    assert [(info.max_running, info.rate) for info in connection.queues()] == [(None, "100/m")]


@once
def test_eight_workers_never_exceed_max_running(queue, fleet):
    queue.configure(max_running=1)
    fleet(8, handler := Overlap(), concurrency=2)
    queue.push_many(range(40))
    until(lambda: len(handler.seen) == 40)
    assert (handler.most, handler.seen) == (1, list(range(40)))


def test_a_freed_slot_wakes_whoever_waits_for_it(queue, background, elsewhere):
    queue.configure(max_running=1)
    queue.push_many([1, 2])
    job, other = queue.reserve(0), Queue(queue.name, connection=elsewhere())
    assert other.reserve(0) is None
    waiting = background(other.reserve, 20)
    job.ack()
    assert waiting.result().task == 2


@pytest.mark.parametrize("limit", [{"max_running": 50}, {"rate": "100000/s"}])
def test_nothing_is_prefetched_under_a_limit(queue, fleet, limit):
    finish, started = threading.Event(), []
    queue.configure(**limit)
    queue.push_many(range(20))
    fleet(1, lambda task: started.append(task) or task < 5 or finish.wait(30), prefetch=10)
    until(lambda: 5 in started and queue.size() == 15)
    assert queue.stats().running == 1
    finish.set()


@once
def test_workers_share_one_rate(queue, fleet):
    starts = []
    queue.configure(rate="10/0.2s")
    fleet(3, lambda _: starts.append(time.time()), concurrency=4)
    began = time.time()
    queue.push_many(range(31))
    until(lambda: len(starts) == 31)
    # A start may lag behind its claim, so only the windows from the beginning are certain.
    assert all(sorted(starts)[10 * n] - began >= 0.2 * n for n in (1, 2, 3))


def test_a_token_that_comes_while_every_slot_is_busy_is_not_missed(sums):
    sums.configure(rate="20/s")
    sums.process()(lambda number: time.sleep(0.1) or number)
    assert sums.push_many(range(3))[2].result(20) == 2


@pytest.mark.parametrize("limit", [{"max_running": 1}, {"rate": "1/h"}])
@once
def test_a_worker_that_waits_under_a_limit_does_not_poll(queue, proxy, limit):
    def is_quiet():
        before = proxy.count()
        time.sleep(0.5)
        return proxy.count() == before

    queue.configure(**limit)
    queue.push_many([1, 2])
    assert queue.reserve(0).task == 1
    worker, seen = Queue(queue.name, connection=proxy.connection()), []
    worker.process()(seen.append)
    until(lambda: proxy.count("POST /api/realtime") and is_quiet())
    assert seen == []
    queue.configure(max_running=None, rate=None)
    assert until(lambda: seen) == [2]
    worker.close()


def test_a_group_runs_one_at_a_time_in_push_order_whatever_the_priority(queue, fleet):
    groups = {name: Overlap() for name in "ab"}
    fleet(2, lambda task: groups[task[0]](task[1]), concurrency=4)
    queue.push_many(Entry([name, n], group=name, priority=n) for n in range(8) for name in "ab")
    until(lambda: queue.size() == 0)
    assert [(one.most, one.seen) for one in groups.values()] == [(1, list(range(8)))] * 2


def test_a_head_that_is_retried_keeps_its_place_and_one_that_fails_gives_way(queue):
    seen = []

    @queue.process(concurrency=4, retry=Retry(max_attempts=3, delay=0.01))
    def work(number):
        seen.append(number)
        return 1 / number

    queue.push_many([0, 1], group="g")
    until(lambda: 1 in seen)
    assert seen == [0, 0, 0, 1]


@once
def test_a_head_whose_worker_crashed_keeps_its_place(queue):
    queue.push_many([1, 2], group="g")
    assert (queue.reserve(0, lease=0.1).task, queue.reserve(30).task) == (1, 1)
    assert queue.reserve(0) is None


def test_a_group_moves_on_however_a_task_leaves_it(queue, api):
    refs = queue.push_many([*range(5), Entry(5, expires=0.001), 6], group="g")
    refs[2].cancel()
    refs[0].cancel()
    assert [task.task for task in queue.tasks("ready")] == [1]
    for ref in (refs[3], refs[1]):
        api.ok("DELETE", f"/collections/queue_tasks/records/{ref.id}")
    assert [task.task for task in queue.tasks("ready")] == [4]
    queue.purge("ready")
    assert (queue.reserve(0).task, queue.size()) == (6, 1)


def test_a_failed_task_that_is_retried_joins_the_back_of_its_group(queue):
    first, _ = queue.push_many([1, 2], group="g")
    queue.reserve(0).fail()
    first.retry()
    assert [job.task for job in queue.consume(timeout=0)] == [2, 1]


def test_a_huge_group_starves_nobody(queue):
    queue.push_many(range(1000), group="big", priority=9)
    queue.push("small", group="small")
    queue.push("plain")
    assert [queue.reserve(0).task for _ in range(3)] == [0, "small", "plain"]
    assert (queue.reserve(0), queue.stats().waiting) == (None, 999)
