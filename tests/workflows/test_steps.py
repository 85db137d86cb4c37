import asyncio
import contextlib
import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel

from pbqueue import InvalidOption, LeaseLost, Queue, Retry, TaskFailed, TaskNotFound
from pbqueue.worker.workflow import run
from support import until

AGAIN = Retry(max_attempts=2, delay=0)


def test_a_stored_step_does_not_run_again(runs, flow, calls):
    @runs.handler(retry=AGAIN)
    @flow
    async def work(task, job):
        first = await job.astep("ocr", calls, "text")
        assert job.attempt > 1
        return first, await job.astep("publish", calls, name="done")

    ref = runs.push(1)
    runs.drain(30)
    assert (ref.result(0), calls) == (["text", "done"], {"text": 1, "done": 1})
    assert [(step.name, step.kind) for step in ref.steps()] == [
        ("ocr", "step"),
        ("publish", "step"),
    ]
    assert ref.steps()[0].started <= ref.steps()[0].ended <= ref.steps()[1].started


def test_a_checkpoint_is_stored_before_the_step_returns(runs, flow):
    @runs.handler()
    @flow
    async def work(task, job):
        await job.astep("one", int)
        return [step.name for step in runs.get(job.id).steps()]

    ref = runs.push(1)
    runs.drain(30)
    assert ref.result(0) == ["one"]


class Invoice(BaseModel):
    total: Decimal
    due: date


def typed() -> list[Invoice]:
    return [Invoice(total=Decimal("1.10"), due=date(2027, 1, 2))]


class Tool:
    def method(self) -> tuple[int, bytes]:
        return 1, b"\xff"

    def __call__(self) -> set[int]:
        return {1}


@pytest.mark.parametrize(
    ("function", "value"),
    [
        (typed, typed()),
        (functools.partial(typed), typed()),
        (Tool().method, (1, b"\xff")),
        (Tool(), {1}),
        (lambda: {1: (date(2027, 1, 2), 2**70)}, {"1": ["2027-01-02", 2**70]}),
        (lambda: None, None),
        (time.time, None),
    ],
)
def test_every_run_gets_the_same_value_of_the_same_type(runs, flow, function, value):
    got = []

    @runs.handler(retry=AGAIN)
    @flow
    async def work(task, job):
        got.append(await job.astep("it", function))
        assert job.attempt > 1

    runs.push(1)
    runs.drain(30)
    assert repr(got[0]) == repr(got[1])
    assert function is time.time or got[0] == value


def lies() -> int:
    return "text"


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lies, "does not fit int"),
        (lambda: object(), "not JSON"),
        (lambda: "x" * 3_000_000, "limit"),
    ],
)
def test_a_result_that_cannot_be_stored_is_not_paid_for_twice(runs, flow, function, cause):
    runs.handler(retry=AGAIN)(flow(lambda task, job: job.astep("it", function)))
    ref = runs.push(1)
    runs.drain(30)
    with pytest.raises(TaskFailed, match=f"step 'it'.*{cause}"):
        ref.result(0)
    assert len(ref.status().errors) == 1


def test_only_successes_are_stored_and_each_new_one_resets_the_attempts(runs, flow, calls):
    def flaky(name):
        assert calls[calls(name)] > 1

    @runs.handler(retry=AGAIN)
    @flow
    async def work(task, job):
        for name in "abcd":
            await job.astep(name, flaky, name)
        raise KeyError

    ref = runs.push(1)
    runs.drain(30)
    assert calls == dict.fromkeys("abcd", 2)
    assert (ref.status().state, ref.status().attempts, len(ref.status().errors)) == ("failed", 2, 6)


def test_a_name_is_used_once_unless_its_step_raised(runs, flow, calls):
    @runs.handler(retry=AGAIN)
    @flow
    async def work(task, job):
        with contextlib.suppress(ZeroDivisionError):
            await job.astep("page", lambda: 1 / 0)
        for _ in range(2):
            await job.astep("page", calls, "page")

    ref = runs.push(1)
    runs.drain(30)
    assert "'page' is used twice in one run" in ref.status().failed_reason
    assert (calls, len(ref.status().errors)) == ({"page": 1}, 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("", int), "name"),
        ((5, int), "name"),
        (("a", 5), "a function"),
        (("a", asyncio.sleep, 0), "astep"),
    ],
)
def test_a_mistaken_step_says_what_to_do(queue, arguments, cause):
    queue.push(1)
    with pytest.raises(InvalidOption, match=cause):
        queue.reserve(0).step(*arguments)


def test_a_deploy_adds_removes_and_reorders_steps_under_sleeping_runs(connection, flow, calls):
    def deploy(before, after):
        queue = Queue[int, list[str]]("runs")

        @queue.handler()
        @flow
        async def work(task, job):
            got = [await job.astep(name, calls, f"{name}{task}") for name in before]
            await job.asleep("cool-off", 86400)
            return got + [await job.astep(name, calls, f"{name}{task}") for name in after]

        return queue

    refs = (old := deploy(["a", "gone", "b", "moved"], ["z"])).push_many([1, 2])
    old.drain(30)
    deploy(["b", "new", "a"], ["moved", "z"]).drain(30, fast_forward=True)
    assert [ref.result(0) for ref in refs] == [
        [f"{name}{n}" for name in ("b", "new", "a", "moved", "z")] for n in (1, 2)
    ]
    assert set(calls.values()) == {1}


def test_gathered_steps_replay_in_any_order_and_those_that_run_on_are_stored(runs, calls):
    async def slow(name, seconds):
        await asyncio.sleep(seconds)
        assert name != "bad" or calls[calls("tries")] > 1
        return calls(name)

    @runs.handler(retry=AGAIN)
    async def work(task, job):
        names = {"slow": 0.3, "quick": 0, "bad": 0.02}
        order = list(names)[:: 1 if job.attempt == 1 else -1]
        got = await asyncio.gather(*(job.astep(name, slow, name, names[name]) for name in order))
        return got == order

    ref = runs.push(1)
    runs.drain(30, inline=True)
    assert (ref.result(0), calls) == (True, {"slow": 1, "quick": 1, "bad": 1, "tries": 2})
    assert [step.name for step in ref.steps()] == ["quick", "slow", "bad"]


def test_a_result_is_stored_although_its_coroutine_is_cancelled_meanwhile(runs, calls):
    async def then_cancelled():
        asyncio.current_task().cancel()
        return calls("paid")

    @runs.handler(retry=AGAIN)
    async def work(task, job):
        return await asyncio.create_task(job.astep("it", then_cancelled))

    ref = runs.push(1)
    runs.drain(30)
    assert (ref.result(0), calls) == ("paid", {"paid": 1})


def test_steps_run_on_a_handlers_own_threads_and_inside_each_other(runs, calls):
    @runs.handler(retry=AGAIN)
    def work(task, job):
        def outer(n):
            job.step(f"inner{n}", calls, f"inner{n}")
            assert job.attempt > 1

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda n: job.step(f"outer{n}", outer, n), range(8)))

    ref = runs.push(1)
    runs.drain(30)
    assert (len(ref.steps()), list(calls.values())) == (16, [1] * 8)


def test_a_job_that_has_lost_its_lease_stores_nothing_and_spoils_no_others_call(runs, api):
    refs = runs.push_many(range(8))
    jobs = [runs.reserve(0) for _ in refs]
    api.sql(f"UPDATE queue_locks SET claim = 'other' WHERE task = '{refs[3].id}'")
    together = threading.Barrier(8)
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(job.step, "it", together.wait) for job in jobs]
    assert [type(future.exception()) for future in futures].index(LeaseLost) == 3
    assert [len(ref.steps()) for ref in refs] == [1, 1, 1, 0, 1, 1, 1, 1]


@pytest.mark.parametrize("fault", ["drop-request", "drop-response"])
def test_a_lost_message_repeats_no_step(proxy, runs, flow, calls, fault):
    far = Queue("runs", connection=proxy.connection(retry_for=0))
    far.handler()(flow(lambda task, job: job.astep("it", calls, "it")))
    ref, hit = runs.push(1), proxy.once("queue_checkpoints", fault, times=2)
    far.drain(30)
    assert (ref.result(0), calls, len(hit), len(ref.steps())) == ("it", {"it": 1}, 2, 1)


def test_jobs_share_their_calls_and_a_task_with_no_steps_makes_none(proxy, queue):
    far = Queue("jobs", connection=proxy.connection())

    @far.handler(concurrency=50)
    async def work(count, job):
        for n in range(count):
            await job.astep(str(n), int)

    queue.push_many([0] * 50)
    far.drain(30)
    assert proxy.count("checkpoints") == 0
    queue.push_many([4] * 50)
    far.drain(30)
    assert 4 <= proxy.count("checkpoints") < 50


@pytest.mark.parametrize(("count", "size"), [(3, 1), (3, 700_000), (3000, 1)])
def test_steps_load_in_pages_and_are_deleted_with_their_task(queue, leftovers, calls, count, size):
    @queue.handler(retry=AGAIN)
    async def work(task, job):
        steps = (job.astep(f"s{n}", lambda: calls("x") * size) for n in range(count))
        assert await asyncio.gather(*steps) == ["x" * size] * count
        assert job.attempt > 1

    ref = queue.push(1)
    queue.drain(60)
    assert (calls["x"], leftovers()) == (count, [])
    with pytest.raises(TaskNotFound):
        ref.steps()


def test_the_limit_on_steps_is_named(runs, api):
    ref = runs.push(1)
    api.sql(
        "INSERT INTO _queue_steps (task, name, kind, started, ended, value) "
        f"WITH n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {run.MAX_STEPS}) "
        f"SELECT '{ref.id}', i, 'step', 1, 1, i FROM n; UPDATE queue_tasks SET durable = 2"
    )
    job = runs.reserve(0)
    assert job.step("49999", int) == 49999
    with pytest.raises(InvalidOption, match="at most 50,000 steps"):
        job.step("one more", int)


def test_from_step_drops_that_step_and_the_later_ones(runs, flow, calls):
    @runs.handler()
    @flow
    async def work(task, job):
        for name in "cab":
            await job.astep(name, calls, name)
        assert calls[calls("runs")] > 2

    ref = runs.push(1)
    assert not ref.retry(from_step="a")
    runs.drain(30)
    assert ref.retry()
    runs.drain(30)
    with pytest.raises(InvalidOption, match="no step 'd'"):
        ref.retry(from_step="d")
    assert ref.retry(from_step="a")
    runs.drain(30)
    assert (ref.status().state, calls) == ("succeeded", {"c": 1, "a": 2, "b": 2, "runs": 3})
    assert not ref.retry() and ref.retry(from_step="b")
    runs.drain(30)
    assert (calls["a"], calls["b"]) == (2, 3)


def test_a_cancel_stops_the_run_at_its_next_step(runs, flow, calls):
    @runs.handler()
    @flow
    async def work(task, job):
        await job.astep("first", lambda: runs.get(job.id).cancel() and until(lambda: job.cancelled))
        await job.astep("second", calls, "second")

    ref = runs.push(1)
    runs.drain(30)
    assert (ref.status().state, calls) == ("cancelled", {})
    assert [step.name for step in ref.steps()] == ["first"]


def test_a_run_that_gets_further_each_time_outlives_its_stalls(runs, programs):
    script = """
        import os, sys
        from pbqueue import task, Job

        @task(name="runs", max_stalls=2)
        def crashing(job: Job) -> int:
            new = []
            for n in range(5):
                job.step(str(n), new.append, n)
                if new:
                    os._exit(1)
            return job.attempt
        """
    ref = runs.push({})
    worker = programs.start(
        "-m", "pbqueue", "worker", programs.write("crash.py", script), "--burst"
    )
    assert (worker.wait(60), ref.result(0)) == (0, 1)


def test_a_stopping_worker_begins_no_step_that_its_grace_would_cut_off(runs, calls):
    stopping = threading.Event()

    def slow(name):
        calls(name)
        stopping.wait(30)
        time.sleep(1.2)

    runs.process()(lambda task, job: [job.step(name, slow, name) for name in "ab"])
    ref = runs.push(1)
    until(lambda: calls)
    stopping.set()
    runs.close(timeout=2.9)
    assert (calls, ref.status().state) == ({"a": 1}, "ready")
    assert [step.name for step in ref.steps()] == ["a"]
