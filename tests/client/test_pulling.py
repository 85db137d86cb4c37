import asyncio
import contextlib
import itertools
import time

import pytest

import pbqueue
from pbqueue import (
    AlreadySettled,
    Connection,
    InvalidOption,
    LeaseLost,
    LoginError,
    PayloadError,
    Queue,
    ServerUnavailable,
    TaskCancelled,
    TaskFailed,
)
from support import until
from support.drivers import once
from support.worker import with_intervals


def states(queue):
    return {task.task: task.state for task in queue.tasks()}


@pytest.fixture
def lease_end(api):
    return lambda: api.records("queue_locks")[0]["expires"]


def test_reserve_takes_exactly_one_task(queue):
    first, _ = queue.push_many(["a", "b"])
    job = queue.reserve(0)
    assert (job.id, job.queue, job.task, job.attempt) == (first.id, "jobs", "a", 1)
    assert states(queue) == {"a": "running", "b": "ready"}
    job.ack()
    assert states(queue) == {"b": "ready"}


@pytest.mark.parametrize("timeout", [0, 0.05])
def test_reserve_returns_none_when_its_time_is_up(queue, timeout):
    queue.push(1, delay=3600)
    assert queue.reserve(timeout) is None


def test_reserve_waits_for_a_push(queue, background, elsewhere):
    waiting = background(Queue(queue.name, connection=elsewhere()).reserve, 30)
    until(queue.connection.workers)
    queue.push(1)
    assert waiting.result(30).task == 1


def test_reserve_with_no_time_to_wait_finds_a_task_that_has_come_due(queue):
    assert queue.reserve(0) is None
    ref = queue.push(1, delay=0.02)
    until(lambda: ref.status().state == "ready")
    assert queue.reserve(0).task == 1


def test_many_threads_reserve_each_task_once(queue, background):
    def work():
        seen = []
        while job := queue.reserve(0):
            seen.append(job.task)
            job.ack()
        return seen

    queue.push_many(range(24))
    threads = [background(work) for _ in range(6)]
    assert sorted(task for thread in threads for task in thread.result(60)) == list(range(24))


def test_touch_renews_a_lease(queue, lease_end):
    queue.push(1)
    job = queue.reserve(0, lease=60)
    before = lease_end()
    until(lambda: job.touch() or lease_end() > before)


def test_a_job_whose_lease_was_lost_can_settle_nothing(queue):
    ref = queue.push(1)
    lost = queue.reserve(0, lease=0.1)
    successor = queue.reserve(30)
    for late in (lost.touch, lost.ack, lost.release, lost.fail, lost.check):
        with pytest.raises(LeaseLost, match=ref.id):
            late()
    assert (successor.attempt, ref.status().state) == (1, "running")
    successor.ack()


@pytest.mark.parametrize("first", ["ack", "release", "fail"])
def test_a_job_is_settled_once(sums, first):
    sums.push(1)
    job = sums.reserve(0)
    job.ack(1) if first == "ack" else getattr(job, first)()
    for again in (job.touch, job.ack, job.release, job.fail):
        with pytest.raises(AlreadySettled, match=job.id):
            again()


def test_a_bad_argument_leaves_the_job_unsettled(sums):
    ref = sums.push(1)
    job = sums.reserve(0)
    with pytest.raises(PayloadError):
        job.ack("no number")
    with pytest.raises(InvalidOption):
        job.release(delay=-1)
    job.ack(5)
    assert ref.result(0) == 5


def test_release_sets_delay_and_priority_and_spends_no_attempt(queue):
    first, _ = queue.push_many(["a", "b"])
    queue.reserve(0).release(priority=-1)
    queue.reserve(0).release(delay=3600)
    job = queue.reserve(0)
    assert (job.task, job.attempt, first.status().priority) == ("a", 1, -1)
    assert states(queue) == {"a": "running", "b": "scheduled"}


def test_fail_buries_and_retry_kicks_the_oldest(queue):
    refs = queue.push_many(range(3))
    for reason in ("first", ValueError("second"), "third"):
        queue.reserve(0).fail(reason)
    reasons = [ref.status().failed_reason.splitlines()[0] for ref in refs]
    assert reasons == ["first", "ValueError: second", "third"]
    assert (queue.retry(limit=0), queue.retry(limit=2)) == (0, 2)
    assert states(queue) == {0: "ready", 1: "ready", 2: "failed"}


def test_touch_brings_the_news_of_a_cancel(queue):
    ref = queue.push(1)
    job = queue.reserve(0)
    ref.cancel()
    job.touch()
    with pytest.raises(TaskCancelled):
        job.check()
    job.release()
    assert ref.status().state == "cancelled"


def test_a_task_of_the_wrong_shape_fails_and_the_next_is_served(queue):
    queue.push_many(["text", 2])
    assert Queue[int](queue.name).reserve(0).task == 2
    until(lambda: states(queue) == {"text": "failed", 2: "running"})


def test_bad_arguments_are_refused_before_any_wait(queue):
    for pull in (queue.reserve, queue.consume):
        for given in ({"timeout": -1}, {"lease": 0}, {"max_stalls": 0}):
            with pytest.raises(InvalidOption):
                pull(**given)
    with pytest.raises(InvalidOption, match="a Queue"):
        pbqueue.consume([queue])


def test_a_wrong_login_is_not_read_as_no_work(server):
    queue = Queue("jobs", connection=Connection(server.url, token="wrong"))
    for pull in (queue.reserve, lambda: list(queue.consume())):
        with pytest.raises(LoginError):
            pull()


def test_an_outage_is_not_read_as_no_work(proxy):
    queue = Queue("jobs", connection=with_intervals(proxy.connection(), flush=0.1))
    queue.push(1)
    proxy.rule = lambda line, body: 503
    with pytest.raises(ServerUnavailable):
        queue.reserve(0)


@pytest.mark.parametrize("keep", [False, True])
def test_consume_acknowledges_each_job_as_the_next_is_asked_for(queue, keep):
    queue.push_many(range(300), keep=keep)
    assert [job.task for job in queue.consume(timeout=0)] == list(range(300))
    assert (queue.size(), queue.stats().succeeded) == (0, 300 * keep)


def test_consume_respects_what_the_loop_has_settled(sums):
    acked, failed, forgotten = sums.push_many(range(3))
    for job in sums.consume(timeout=0):
        [lambda job: job.ack(7), lambda job: job.fail("no"), lambda job: None][job.task](job)
    assert (acked.result(0), failed.status().failed_reason) == (7, "no")
    with pytest.raises(TaskFailed, match=r"job\.ack\(result\)"):
        forgotten.result(0)
    with pytest.raises(AlreadySettled):
        job.ack(1)


def test_consume_with_no_time_to_wait_sees_what_its_own_loop_pushed(queue):
    queue.push(0)
    for job in queue.consume(timeout=0):
        if job.task < 10:
            queue.push(job.task + 1)
    assert (job.task, queue.size()) == (10, 0)


def test_consume_with_no_time_to_wait_follows_groups_and_chains(queue):
    other = Queue("other", connection=queue.connection)
    queue.push_many(range(20), group="g")
    parent = queue.push(20, keep=True)
    for number in range(21, 40):
        parent = (queue, other)[number % 2].push(number, after=[parent], keep=True)
    assert sorted(job.task for job in pbqueue.consume(queue, other, timeout=0)) == list(range(40))


@pytest.mark.parametrize("by", ["break", "error"])
def test_leaving_early_gives_back_the_job_and_all_that_was_prefetched(queue, by):
    queue.push_many(range(50))
    with contextlib.suppress(KeyError):
        for job in queue.consume(prefetch=20):
            if job.task == 5:
                if by == "break":
                    break
                raise KeyError
    left = [(task.task, task.state, task.attempts, task.stalls) for task in queue.tasks()]
    assert left == [(number, "ready", 0, 0) for number in range(5, 50)]


def test_a_slow_consumer_has_its_acknowledgements_flushed_and_hoards_nothing(queue):
    queue.push_many(range(200))
    with queue.consume() as jobs:
        for _ in range(100):
            job = next(jobs)
        until(lambda: (queue.stats().running, queue.stats().ready) == (1, 100))
        assert queue.get(job.id).status().state == "running"


def test_the_lease_of_a_consumed_job_renews_itself(queue, lease_end):
    queue.push(1)
    with queue.consume(lease=1) as jobs:
        next(jobs)
        before = lease_end()
        until(lambda: lease_end() > before)


def test_a_consumed_job_that_was_cancelled_is_not_acknowledged(queue):
    ref = queue.push(1)
    for job in queue.consume(timeout=0):
        ref.cancel()
        until(lambda job=job: job.cancelled)
    assert ref.status().state == "cancelled"


def test_a_long_queue_does_not_starve_another(queue):
    other = Queue("other")
    queue.push_many(range(2000))
    with pbqueue.consume(queue, other) as jobs:
        for _ in range(100):
            next(jobs)
        other.push_many(range(5))
        served = 0
        while served < 5:
            served += next(jobs).queue == "other"
            time.sleep(0.004)  # a consumer that is slower than its supply
    assert queue.size() > 0


def test_queues_can_be_added_and_removed_inside_the_loop(queue):
    other, seen = Queue("other"), []
    queue.push_many(["a1", "a2"])
    other.push_many(["b1", "b2"])
    jobs = pbqueue.consume(queue, timeout=0, prefetch=5)
    for job in jobs:
        seen.append(job.task)
        jobs.remove(queue)
        jobs.add(other)
    assert (seen, states(queue), other.size()) == (["a1", "b1", "b2"], {"a2": "ready"}, 0)
    with pytest.raises(InvalidOption, match="has ended"):
        jobs.add(queue)


def test_another_thread_can_add_a_queue_and_close_the_loop(queue, background):
    jobs = pbqueue.consume()
    loop = background(lambda: [job.task for job in jobs])
    queue.push(1)
    jobs.add(queue)
    until(lambda: queue.size() == 0)
    jobs.close()
    assert (loop.result(30), list(jobs)) == ([1], [])


def test_no_task_is_lost_or_repeated_while_queues_come_and_go(connection, background):
    queues = [Queue(name) for name in "abc"]
    for queue in queues:
        queue.push_many(f"{queue.name}{number}" for number in range(100))
    jobs, seen = pbqueue.consume(*queues), []
    loop = background(lambda: [seen.append(job.task) for job in jobs])
    for queue in itertools.islice(itertools.cycle(queues), 12):
        jobs.remove(queue)
        queue.size()
        jobs.add(queue)
    until(lambda: not any(queue.size() for queue in queues))
    jobs.close()
    loop.result(30)
    assert len(seen) == len(set(seen)) == 300


@once
def test_a_wait_that_asyncio_cancels_loses_no_task(queue):
    async def main():
        async with queue.consume() as jobs:
            for wait in (anext(jobs), queue.areserve()):
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(wait, 0.05)
            await queue.apush(1)
            return (await anext(jobs)).task

    assert asyncio.run(main()) == 1
    assert states(queue) == {1: "ready"}


@once
def test_a_loop_that_never_awaits_lets_other_asyncio_tasks_run(queue):
    async def main():
        others = []
        async for _ in queue.consume(timeout=0, prefetch=20):
            assert all(other.done() for other in others)
            others.append(asyncio.create_task(nothing()))
        return len(others)

    async def nothing(): ...

    queue.push_many(range(20))
    assert asyncio.run(main()) == 20


@once
def test_a_program_that_ends_in_the_middle_settles_up(queue, programs):
    source = """
        import asyncio, pbqueue
        async def main():
            async for job in pbqueue.Queue("jobs").consume():
                if job.task == 2:
                    break
        asyncio.run(main())
        jobs = iter(pbqueue.Queue("jobs").consume(prefetch=0))
        next(jobs), next(jobs)
    """
    queue.push_many(range(5))
    program = programs.start(programs.write("pull.py", source))
    assert (program.wait(60), program.output()) == (0, "")
    assert states(queue) == {3: "ready", 4: "ready"}
