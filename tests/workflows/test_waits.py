import asyncio
import contextlib
import time
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel

from pbqueue import InvalidOption, Queue, Retry, TaskNotFound
from support import until


def test_a_sleeper_holds_nothing_and_spends_nothing(runs, flow, api, calls):
    @runs.handler()
    @flow
    async def work(seconds, job):
        calls(seconds)
        await job.asleep("nap", timedelta(seconds=seconds))
        return job.attempt

    long, short = runs.push(3 * 86400), runs.push(0.3)
    began = time.monotonic()
    with runs.worker():
        assert short.result(30) == 1
    assert time.monotonic() - began > 0.3
    status = long.status()
    assert (status.state, status.attempts, api.records("queue_locks")) == ("scheduled", 0, [])
    ((kind, name, ends),) = [(wait.kind, wait.name, wait.until) for wait in status.waits_for]
    assert (kind, name, long.steps()) == ("sleep", "nap", [])
    assert abs(ends - datetime.now(UTC) - timedelta(days=3)) < timedelta(minutes=1)
    runs.drain(30, fast_forward=True)
    assert (long.result(0), long.status().waits_for, calls) == (1, (), {3 * 86400: 2, 0.3: 2})


def test_a_sleep_that_is_over_does_not_park(runs, flow, calls):
    @runs.handler()
    @flow
    async def work(task, job):
        calls("run")
        await job.asleep("none", 0)
        await job.asleep("past", datetime(2020, 1, 1, tzinfo=UTC))

    ref = runs.push(1)
    runs.drain(30)
    assert (calls["run"], [step.name for step in ref.steps()]) == (1, ["none", "past"])


class Verdict(BaseModel):
    ok: bool


@pytest.mark.parametrize("early", [True, False])
def test_a_signal_arrives_whether_it_comes_before_the_wait_or_after(runs, flow, early):
    @runs.handler()
    @flow
    async def work(task, job):
        verdict = await job.areceive("approval", Verdict)
        await job.asleep("after", 60)
        return verdict.ok

    ref = runs.push(1)
    if not early:
        runs.drain(30, fast_forward=True)
        assert ref.send("other", 1)
        assert (ref.status().state, ref.status().waits_for[0].name) == ("blocked", "approval")
    assert ref.send("approval", Verdict(ok=True))
    runs.drain(30, fast_forward=True)
    assert ref.result(0) is True
    assert not ref.send("approval", Verdict(ok=False))
    with pytest.raises(TaskNotFound):
        runs.get("nothing").send("approval")


def test_a_signal_between_looking_and_parking_is_not_missed(runs, flow):
    @runs.handler()
    @flow
    async def work(task, job):
        try:
            return await job.areceive("go")
        except BaseException:
            runs.get(job.id).send("go", "in time")
            raise

    ref = runs.push(1)
    runs.drain(30)
    assert ref.result(0) == "in time"


def test_a_name_can_be_received_again_and_again_in_the_order_of_sending(runs, flow):
    @runs.process()
    @flow
    async def chat(task, job):
        lines = []
        while (line := await job.areceive("say", str | None)) is not None:
            lines.append(line)
        return lines

    ref = runs.push(1)
    for line in ["a", "b", "a", "c"]:
        ref.send("say", line)
        if line > "a":
            until(lambda: ref.status().state == "blocked")
    ref.send("say")
    assert ref.result(30) == ["a", "b", "a", "c"]
    assert [step.name for step in ref.steps()] == ["say"] * 5


@pytest.mark.parametrize("timeout", [0, 86400])
def test_a_time_out_is_remembered_and_a_late_signal_is_kept(runs, flow, timeout):
    @runs.handler()
    @flow
    async def work(task, job):
        try:
            return await job.areceive("approval", bool, timeout=timeout)
        except TimeoutError:
            return ["late", await job.areceive("approval", bool)]

    ref = runs.push(1)
    runs.drain(30, fast_forward=True)
    ref.send("approval", True)
    runs.drain(30)
    assert ref.result(0) == ["late", True]


def test_a_signal_that_does_not_fit_is_set_aside_and_the_wait_goes_on(runs, flow, caplog):
    runs.handler()(flow(lambda task, job: job.areceive("approval", Verdict)))
    ref = runs.push(1)
    ref.send("approval", "yes")
    runs.drain(30)
    assert ref.status().state == "blocked"
    until(lambda: "set aside a signal 'approval'" in caplog.text)
    ref.send("approval", {"ok": True})
    runs.drain(30)
    assert ref.result(0) == {"ok": True}


def test_a_full_mailbox_refuses_the_sender(runs, api):
    ref = runs.push(1)
    api.sql(
        "INSERT INTO _queue_signals (task, name, sent, value) WITH n (i) AS (SELECT 1 UNION ALL "
        f"SELECT i + 1 FROM n LIMIT 9999) SELECT '{ref.id}', 'x', 1, i FROM n"
    )
    ref.send("x")
    with pytest.raises(InvalidOption, match="10,000 signals"):
        ref.send("x")


@pytest.mark.parametrize("caught", [Exception, BaseException])
def test_a_handler_cannot_swallow_its_parking(runs, flow, calls, caught):
    @runs.handler(retry=Retry(delay=0))
    @flow
    async def work(task, job):
        with contextlib.suppress(caught):
            await job.areceive("go")
        with contextlib.suppress(caught):
            await job.astep("after", calls, "after")
        return "done"

    ref = runs.push(1)
    runs.drain(30)
    assert (ref.status().state, ref.status().errors, calls) == ("blocked", (), {})
    ref.send("go")
    runs.drain(30)
    assert (ref.result(0), calls) == ("done", {"after": 1})


@pytest.mark.parametrize("way", ["gather", "return_exceptions", "group"])
def test_branches_run_on_until_all_of_them_wait(runs, calls, way):
    async def slow(name):
        await asyncio.sleep(0.35)
        return calls(name)

    @runs.handler()
    async def work(task, job):
        async def chain():
            await job.astep("first", slow, "first")
            return await job.astep("ask", slow, "ask")

        branches = [job.areceive("answer"), chain(), job.asleep("nap", 3600)]
        if way != "group":
            return await asyncio.gather(*branches, return_exceptions=way != "gather")
        async with asyncio.TaskGroup() as group:
            tasks = list(map(group.create_task, branches))
        return [task.result() for task in tasks]

    ref = runs.push(1)
    runs.drain(30)
    assert calls == {"first": 1, "ask": 1}
    assert {wait.name for wait in ref.status().waits_for} == {"answer", "nap"}
    ref.send("answer", 42)
    runs.drain(30, fast_forward=True)
    assert (ref.result(0), calls) == ([42, "ask", None], {"first": 1, "ask": 1})


def test_the_first_of_two_waits_wins(runs):
    @runs.handler()
    async def work(task, job):
        waits = [asyncio.create_task(job.areceive(name)) for name in ("approve", "reject")]
        (first,), (other,) = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        other.cancel()
        return first.result()

    ref = runs.push(1)
    runs.drain(30)
    ref.send("reject", "no")
    runs.drain(30)
    assert ref.result(0) == "no"


def test_a_wait_inside_a_step_parks_too(runs):
    runs.handler()(lambda task, job: job.step("outer", job.receive, "go"))
    ref = runs.push(1)
    runs.drain(30)
    ref.send("go", 1)
    runs.drain(30)
    assert ref.result(0) == 1


def test_a_parked_task_keeps_its_key_and_its_place_in_its_group_and_does_not_expire(runs, flow):
    runs.handler()(flow(lambda task, job: job.areceive("go")))
    first, second = runs.push(1, key="k", group="g", expires=3600), runs.push(2, group="g")
    runs.drain(30)
    assert (runs.push(3, key="k"), second.status().state) == (first, "waiting")
    assert first.status().expires is None
    assert first.cancel()
    assert (first.status().failed_reason, second.status().state) == (
        "It was cancelled as it waited.",
        "ready",
    )


def test_one_task_of_a_batch_parks_and_the_others_lose_no_attempt(runs):
    @runs.handler(batch=3, batch_wait=0)
    def work(tasks, jobs):
        return [job.receive("go") if job.task == 2 else job.attempt for job in jobs]

    refs = runs.push_many([1, 2, 3])
    runs.drain(30)
    refs[1].send("go", "woken")
    runs.drain(30)
    assert [ref.result(0) for ref in refs] == [1, "woken", 1]


def test_a_pulled_job_has_steps_and_cannot_park(queue):
    queue.push(1)
    job = queue.reserve(0)
    assert job.step("it", lambda: 1) == 1
    with pytest.raises(InvalidOption, match="pulled cannot sleep"):
        job.sleep("nap", 60)
    job.release()
    assert queue.reserve(0).step("it", lambda: 2) == 1


def test_signals_are_deleted_with_their_task(connection, leftovers):
    queue = Queue("jobs")
    queue.handler()(lambda task: None)
    queue.push(1).send("unread", 1)
    queue.drain(30)
    assert leftovers() == []


def test_receives_inside_steps_get_each_signal_once(runs):
    @runs.handler()
    def chat(task, job):
        def turn():
            return job.receive("say", str).upper()

        return [job.step(f"turn-{n}", turn) for n in range(3)] + [job.receive("say")]

    ref = runs.push(1)
    for text in "abcd":
        runs.drain(30)
        ref.send("say", text)
    runs.drain(30)
    assert ref.result(0) == ["A", "B", "C", "d"]


def test_a_step_that_is_tried_again_in_one_run_replays_what_it_had_begun(runs, calls):
    @runs.handler()
    def work(task, job):
        def outer():
            got = [job.step("inner", calls, "inner"), job.receive("say")]
            calls("outer")
            assert calls["outer"] > 1
            return got

        with contextlib.suppress(AssertionError):
            job.step("outer", outer)
        return job.step("outer", outer)

    ref = runs.push(1)
    ref.send("say", "a")
    runs.drain(30)
    assert (ref.result(0), calls) == (["inner", "a"], {"inner": 1, "outer": 2})
    assert ref.retry(from_step="outer")
    assert ref.steps() == []
