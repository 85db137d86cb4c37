"""What becomes of a task when its handler returns, raises or overruns."""

import asyncio
import contextvars
import logging
import time
import traceback
from datetime import timedelta
from typing import Annotated

import pytest
from pydantic import AfterValidator

from pbqueue import Fail, JobTimeout, Queue, Retry, Snooze, TaskFailed
from support import until
from support.worker import executor_of


def ended(ref):
    return until(lambda: (status := ref.status()).state == "failed" and status)


def test_a_failure_is_stored_with_its_traceback_and_not_retried(queue, kind, api):
    @queue.handler()
    @kind
    def divide(task):
        return 1 / task

    queue.push_many([0, 1])
    queue.drain(30)
    (record,) = api.records("queue_tasks")
    assert record["failed"] and record["attempts"] == 1
    assert record["failed_reason"].startswith("ZeroDivisionError: division by zero\n\nTraceback")
    assert "return 1 / task" in record["failed_reason"]
    assert "executor.py" not in record["failed_reason"]
    assert api.records("queue_locks") == []


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError

    def __bool__(self):
        return False


def test_whatever_a_handler_raises_fails_only_its_task(queue, kind, caplog):
    caplog.set_level("CRITICAL", "pbqueue")  # pytest-xdist cannot pass on half a surrogate pair
    errors = [
        SystemExit(3),
        KeyboardInterrupt(),
        asyncio.CancelledError(),
        GeneratorExit(),
        StopIteration(),
        MemoryError(),
        BaseExceptionGroup("many", [ValueError(), SystemExit()]),
        Unprintable(),
        ValueError("nul \0 and half a pair \ud800"),
    ]

    @queue.handler()
    @kind
    def handle(place):
        if place < len(errors):
            raise errors[place]

    refs = queue.push_many(range(len(errors) + 1))
    queue.drain(30)
    assert (queue.stats().failed, queue.size()) == (len(errors), 0)
    for error, ref in zip(errors, refs, strict=False):
        assert type(error).__name__ in ref.status().failed_reason


def test_a_handler_that_cancels_its_own_asyncio_task_fails_only_its_task(queue):
    @queue.handler()
    async def handle(task):
        if task == "cancel":
            asyncio.current_task().cancel()
        await asyncio.sleep(0)

    ref, _ = queue.push_many(["cancel", "fine"])
    asyncio.run(queue.adrain(30))
    assert (ref.status().state, queue.size()) == ("failed", 0)


def test_a_context_variable_does_not_leak_into_the_next_job(queue, kind):
    user, seen = contextvars.ContextVar("user", default=None), []

    @queue.handler(prefetch=10)
    @kind
    def handle(task):
        seen.append(user.get())
        user.set(task)

    queue.push_many(range(5))
    queue.drain(30)
    assert seen == [None] * 5


def test_a_retried_task_counts_its_attempts_and_keeps_its_errors(queue, kind):
    @queue.process(retry=Retry(max_attempts=3, delay=0.01))
    @kind
    def handle(succeed_at, job):
        if job.attempt < succeed_at:
            raise ValueError(job.attempt)
        return job.attempt

    lucky, doomed = queue.push_many([3, 4], keep=True)
    assert lucky.result(30) == 3
    assert [(e.attempt, e.error) for e in lucky.status().errors] == [
        (1, "ValueError: 1"),
        (2, "ValueError: 2"),
    ]
    with pytest.raises(TaskFailed, match="ValueError: 3"):
        doomed.result(30)


def test_a_retry_waits_out_its_delay_as_a_scheduled_task(queue):
    queue.handler(retry=Retry(delay=600, jitter=0))(lambda task: 1 / 0)
    ref = queue.push(1)
    queue.drain(30)
    status = ref.status()
    assert (status.state, status.attempts) == ("scheduled", 1)
    assert status.due - status.updated == timedelta(seconds=600)


def test_only_the_last_ten_errors_are_kept(queue):
    queue.handler(retry=Retry(max_attempts=13, delay=0))(lambda task: 1 / 0)
    ref = queue.push(1)
    queue.drain(30)
    assert [error.attempt for error in ref.status().errors] == list(range(4, 14))


@pytest.mark.parametrize(
    ("error", "reason"),
    [(Fail("No such user."), "No such user."), (Fail(), "Fail"), (KeyError(7), "KeyError: 7")],
)
def test_fail_and_unlisted_errors_are_not_retried(queue, kind, error, reason):
    @queue.handler(retry=Retry(delay=0, on=(Fail, OSError)))
    @kind
    def handle(task):
        raise error

    ref = queue.push(1)
    queue.drain(30)
    status = ref.status()
    assert (status.state, status.attempts) == ("failed", 1)
    assert status.failed_reason.splitlines()[0] == reason


def test_snooze_runs_the_task_later_and_spends_no_attempt(queue, kind):
    starts = []

    @queue.process()
    @kind
    def handle(task, job):
        starts.append(time.monotonic())
        if len(starts) < 3:
            raise Snooze(timedelta(seconds=0.1))
        return job.attempt

    ref = queue.push(1, keep=True)
    assert (ref.result(30), ref.status().errors) == (1, ())
    assert starts[2] - starts[0] >= 0.195


def test_a_bad_snooze_fails_the_task_with_the_cause(queue):
    @queue.process()
    def handle(task):
        raise Snooze("soon")

    assert "delay" in ended(queue.push(1)).failed_reason


def test_an_async_handler_is_cancelled_at_its_timeout_and_retried(queue):
    @queue.process(timeout=0.5, retry=Retry(delay=0))
    async def handle(task, job):
        if job.attempt == 1:
            await asyncio.Event().wait()
        return job.attempt

    ref = queue.push(1, keep=True)
    assert ref.result(30) > 1
    assert ref.status().errors[0].error.startswith("JobTimeout")


def test_a_timeouts_reason_shows_where_the_handler_waited(queue):
    @queue.process(timeout=0.05)
    async def handle(task):
        await asyncio.sleep(600)

    reason = ended(queue.push(1)).failed_reason
    assert "timeout of 0.05 s" in reason and "asyncio.sleep(600)" in reason


@pytest.mark.parametrize("way", ["check", "cancelled", "never looks"])
def test_a_sync_handler_past_its_timeout_fails_however_it_ends(queue, way):
    @queue.process(timeout=0.05)
    def handle(task, job):
        if way == "never looks":
            time.sleep(0.06)
        else:
            until(job.check if way == "check" else lambda: job.cancelled)

    assert ended(queue.push(1)).failed_reason.startswith(JobTimeout.__name__)


def test_a_result_whose_validator_breaks_fails_only_its_task(connection, kind):
    queue = Queue[str, Annotated[str, AfterValidator({"good": "good"}.__getitem__)]](
        "jobs", connection=connection
    )
    queue.process(retry=Retry(delay=0))(kind(lambda task: task))
    bad, good = queue.push_many(["bad", "good"])
    assert good.result(30) == "good"
    assert (ended(bad).attempts, bad.status().errors[0].error) == (1, "KeyError: 'bad'")


def test_logs_name_the_queue_task_and_attempt_and_start_in_the_handler(connection, caplog):
    queue = Queue("jobs", connection=connection, logger=logging.getLogger("app"))

    @queue.handler(retry=Retry(max_attempts=2, delay=0))
    def send(task):
        raise ValueError("refused")

    ref = queue.push("a secret")
    queue.drain(30)
    logged = [record for record in caplog.records if record.name == "app"]
    assert [(r.levelname, r.queue, r.task_id, r.attempt) for r in logged] == [
        ("WARNING", "jobs", ref.id, 1),
        ("ERROR", "jobs", ref.id, 2),
    ]
    assert [frame.name for frame in traceback.extract_tb(logged[1].exc_info[2])] == ["send"]
    assert "a secret" not in caplog.text


def test_a_batch_has_an_outcome_for_each_item(queue, kind):
    calls = []

    @queue.handler(batch=4, batch_wait=0, retry=Retry(delay=600))
    @kind
    def handle(tasks, jobs):
        calls.append([job.task for job in jobs])
        return ["done", Fail("no"), ValueError("again"), Snooze(600)]

    refs = queue.push_many(range(4), keep=True)
    queue.drain(30)
    assert calls == [[0, 1, 2, 3]]
    assert refs[0].result(0) == "done"
    assert [(ref.status().state, ref.status().attempts) for ref in refs[1:]] == [
        ("failed", 1),
        ("scheduled", 1),
        ("scheduled", 0),
    ]


@pytest.mark.parametrize(
    ("function", "reason"),
    [(lambda tasks: 1 / 0, "ZeroDivisionError"), (lambda tasks: [None], "list with 3 outcomes")],
)
def test_a_batch_that_raises_or_miscounts_fails_every_item(queue, function, reason):
    refs = queue.push_many(range(3))
    queue.handler(batch=3)(function)
    queue.drain(30)
    assert all(reason in ref.status().failed_reason for ref in refs)


def test_a_batch_waits_to_fill(queue, kind):
    calls = []
    queue.process(batch=3, batch_wait=600)(kind(lambda tasks: calls.append(tasks)))
    for task in range(3):
        assert calls == []
        queue.push(task)
        until(lambda: queue.stats().ready == 0)
    assert until(lambda: calls) == [[0, 1, 2]]


def test_prefetched_tasks_that_fill_no_batch_hold_up_no_claim(queue):
    sizes = []
    queue.push_many(range(150), keep=True)
    queue.handler(batch=50, batch_wait=600, prefetch=10)(lambda tasks: sizes.append(len(tasks)))
    queue.drain(30)
    assert sizes == [50, 50, 50]


@pytest.mark.parametrize("count", [1, 50])
def test_a_part_batch_starts_after_batch_wait(queue, kind, count):
    calls = []
    queue.process(batch=100, batch_wait=0.3, lease=600)(kind(lambda tasks: calls.append(tasks)))
    queue.push(0, delay=600)
    until(lambda: executor_of(queue).buffer.empty_at > 0)
    queue.push_many(range(count))
    assert until(lambda: calls) == [list(range(count))]


def test_a_part_batch_does_not_wait_for_the_full_one_before_it(queue, either_gate):
    queue.push_many(range(5))
    queue.process(batch=3, batch_wait=0.3, concurrency=2, lease=600)(either_gate.handler)
    either_gate.holds(2)
    assert sorted(map(len, either_gate.jobs)) == [2, 3]


def test_a_batch_may_be_larger_than_one_claim(queue):
    sizes = []
    queue.push_many(range(1200))
    queue.handler(batch=600, batch_wait=600)(lambda tasks: sizes.append(len(tasks)))
    queue.drain(30)
    assert sizes == [600, 600]
