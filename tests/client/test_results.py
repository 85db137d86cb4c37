import asyncio
import threading
import traceback

import pytest
from pydantic import BaseModel

from pbqueue import (
    Connection,
    Fail,
    InvalidOption,
    LoginError,
    PBQueueError,
    Queue,
    Retry,
    TaskCancelled,
    TaskFailed,
    TaskNotFound,
    TaskNotKept,
)
from pbqueue.client import watcher
from support import until
from support.drivers import once
from support.worker import stops_by


class Total(BaseModel):
    value: int
    digest: bytes


@pytest.fixture
def no_poll(monkeypatch):
    """Only an event can wake a waiter."""
    monkeypatch.setattr(watcher, "POLL", 3600)


@pytest.fixture
def awaited(proxy, background):
    """Start to wait for a task through the proxy. Returns once the stream is open and idle."""

    def start(ref):
        future = background(
            Queue[int, int]("sums", connection=proxy.connection()).get(ref.id).result, 30
        )
        until(lambda: proxy.count("POST /api/realtime") and proxy.count("queue_lookups") >= 2)
        return future

    return start


def test_a_result_comes_back_as_its_type_to_anyone_with_the_id(connection, elsewhere):
    queue = Queue[list[int], Total]("totals")
    queue.process()(lambda numbers: Total(value=sum(numbers), digest=b"\xff"))
    ref = queue.push([1, 2])
    assert ref.result(30) == Total(value=3, digest=b"\xff")
    again = Queue("totals", result_type=Total, connection=elsewhere()).get(ref.id)
    assert (again.result(0), again, again.status().state) == (ref.result(), ref, "succeeded")
    assert queue.size() == 0


def test_keep_keeps_the_result_of_one_task(queue):
    queue.process()(lambda task: task)
    assert [queue.push(task, keep=True).result(30) for task in (None, {"a": 1})] == [None, {"a": 1}]


def test_a_failure_raises_with_its_reason(sums):
    sums.process()(lambda number: 1 // number)
    ref = sums.push(0)
    with pytest.raises(TaskFailed, match="ZeroDivisionError") as caught:
        ref.result(30)
    assert (caught.value.id, "Traceback" in caught.value.reason) == (ref.id, True)


def test_a_waiter_sits_out_the_attempts_that_are_retried(sums):
    sums.process(retry=Retry(max_attempts=3, delay=0.01))(lambda _, job: 6 // (job.attempt // 3))
    ref = sums.push(0)
    assert ref.result(30) == 6
    assert [error.attempt for error in ref.status().errors] == [1, 2]


@pytest.mark.parametrize("timeout", [0, 0.05])
def test_a_wait_that_runs_out_leaves_the_task_alone(sums, timeout):
    ref = sums.push(1)
    with pytest.raises(TimeoutError, match="still ready") as caught:
        ref.result(timeout)
    assert isinstance(caught.value, PBQueueError)
    assert ref.status().state == "ready"
    with pytest.raises(InvalidOption):
        ref.result(-1)


def test_nothing_waits_for_a_task_that_is_not_kept(queue):
    pushed = queue.push(1, key="k")
    for ref in (pushed, queue.get(pushed.id), queue.push(1, key="k", keep=True)):
        with pytest.raises(TaskNotKept, match=r"result type.*keep=True"):
            ref.result()


def test_a_missing_row_reads_as_neither_success_nor_pending(queue, sums):
    done = queue.push(1)
    queue.reserve(0).ack()
    for ref in (queue.get(done.id), sums.get("unknown"), sums.get("' or 1 {:x}")):
        with pytest.raises(TaskNotFound):
            ref.status()
        with pytest.raises(TaskNotFound):
            ref.result()
        assert (ref.cancel(), ref.retry()) == (False, False)


def test_a_queue_cannot_reach_the_task_of_another(queue, sums):
    ref = sums.push(1)
    with pytest.raises(TaskNotFound):
        queue.get(ref.id).status()
    assert not queue.get(ref.id).cancel()
    sums.reserve(0).fail()
    assert not queue.get(ref.id).retry()
    assert ref.status().state == "failed"


def test_a_result_is_deleted_after_its_ttl(connection):
    queue = Queue[int, int]("sums", result_ttl=0.05)
    queue.process()(lambda number: number)
    ref = queue.push(1)
    until(lambda: connection.totals().get("sums") and not list(queue.tasks()))
    with pytest.raises(TaskNotFound):
        ref.result()


def test_with_no_ttl_an_ended_task_has_no_date_of_deletion(connection):
    queue = Queue[int, int]("sums", result_ttl=None, failed_ttl=None)
    refs = queue.push_many([1, 2])
    queue.reserve(0).ack(1)
    queue.reserve(0).fail()
    assert [ref.status().due for ref in refs] == [None, None]


@pytest.mark.parametrize(
    ("end", "error"),
    [
        (lambda queue, ref: queue.reserve(0).fail("no"), TaskFailed),
        (lambda queue, ref: ref.cancel(), TaskCancelled),
        (lambda queue, ref: queue.purge("ready"), TaskNotFound),
    ],
    ids=["fail", "cancel", "purge"],
)
def test_an_event_wakes_the_waiter(sums, no_poll, awaited, end, error):
    future = awaited(ref := sums.push(1))
    end(sums, ref)
    assert isinstance(future.exception(20), error)


@once
def test_a_thousand_waiters_share_one_stream(sums, proxy, no_poll):
    queue = Queue[int, int]("sums", connection=proxy.connection())

    async def main():
        refs = await queue.apush_many(range(1000))
        results = asyncio.gather(*(ref.aresult(60) for ref in refs))
        await asyncio.to_thread(until, lambda: proxy.count("POST /api/realtime"))
        sums.process(concurrency=4)(lambda number: -number)
        return await results

    assert asyncio.run(main()) == [-number for number in range(1000)]
    assert proxy.count("GET /api/realtime") == 1


@once
def test_waiters_whose_time_is_up_share_their_last_look(proxy):
    async def main():
        refs = await Queue[int, int]("sums", connection=proxy.connection()).apush_many(range(500))
        return await asyncio.gather(*(ref.aresult(0.05) for ref in refs), return_exceptions=True)

    assert all(isinstance(end, TimeoutError) for end in asyncio.run(main()))
    assert proxy.count("queue_lookups") < 250


@once
def test_a_waiter_and_a_worker_share_a_stream_in_peace(proxy, no_poll):
    queue = Queue[int, int]("sums", connection=proxy.connection())
    queue.process()(lambda number: number)
    for number in range(5):
        assert queue.push(number, key="k").result(30) == number
    queue.close()
    assert proxy.count("GET /api/realtime") == 1


def test_a_waiter_wakes_after_its_stream_was_cut(sums, proxy, no_poll, awaited):
    future = awaited(sums.push(1))
    proxy.mute_streams = True
    sums.reserve(0).ack(7)
    proxy.mute_streams = False
    proxy.cut()
    assert future.result(20) == 7


def test_a_waiter_wakes_when_its_stream_is_mute(sums, proxy, awaited, monkeypatch):
    monkeypatch.setattr(watcher, "POLL", 0.1)
    future = awaited(sums.push(1))
    proxy.mute_streams = True
    sums.reserve(0).ack(7)
    assert future.result(20) == 7


def test_a_waiter_sits_out_an_outage(sums, proxy, awaited, monkeypatch):
    monkeypatch.setattr(watcher, "POLL", 0.05)
    monkeypatch.setattr(watcher, "RETRY_GAP", 0.05)
    future = awaited(sums.push(1))
    refused = proxy.once("queue_lookups", 503, times=3)
    until(lambda: len(refused) == 3)
    sums.reserve(0).ack(7)
    assert future.result(20) == 7


def test_a_wait_that_runs_out_in_an_outage_is_a_timeout(proxy):
    ref = Queue[int, int]("sums", connection=proxy.connection()).push(1)
    proxy.rule = lambda line, body: 503
    with pytest.raises(TimeoutError, match=r"No news.*503"):
        ref.result(0.05)


def test_a_waiter_with_a_wrong_login_is_told(server):
    wrong = Connection(server.url, token="wrong")
    with pytest.raises(LoginError):
        Queue[int, int]("sums", connection=wrong).get("some").result()


def test_progress_is_coalesced_and_readable_from_anywhere(sums, proxy):
    queue, finish = Queue[int, int]("sums", connection=proxy.connection()), threading.Event()

    @queue.process()
    def work(steps, job):
        for step in range(steps + 1):
            job.progress(step / steps / 2, f"step {step}")
        finish.wait(30)
        return 0

    ref = sums.push(2000)
    until(lambda: ref.status().message == "step 2000")
    assert (ref.status().state, ref.status().progress) == ("running", 0.5)
    assert proxy.count("queue_reports") < 200
    finish.set()
    assert (ref.result(30), ref.status().progress) == (0, 1)
    queue.close()


def test_progress_neither_raises_nor_blocks(sums, proxy):
    ref = sums.push(1)
    job = Queue("sums", connection=proxy.connection()).reserve(0)
    proxy.rule = lambda line, body: 503
    for fraction in (float("nan"), "half", None, -1, 7):
        job.progress(fraction, "\0\ud800" + "x" * 10_000)
    proxy.rule = lambda line, body: None
    job.progress(7, "\0\ud800" + "x" * 10_000)
    until(lambda: ref.status().progress == 1)
    assert len(ref.status().message) == 500


def test_a_task_that_is_cancelled_with_no_worker_up_never_starts(sums):
    parent = sums.push(0, delay=3600)
    refs = [sums.push(1), sums.push(2, after=[parent]), *sums.push_many([3, 4], group="g"), parent]
    assert [ref.cancel() for ref in reversed(refs[:-1])] + [parent.cancel()] == [True] * 5
    assert sums.reserve(0) is None
    for ref in refs:
        with pytest.raises(TaskCancelled):
            ref.result(0)
        assert not ref.cancel()


def test_cancel_reaches_a_handler_in_another_process(sums, programs, driver):
    source = f"""
        import asyncio, time, pbqueue

        def sync_work(number, job):
            while not job.cancelled:
                time.sleep(0.01)
            job.check()

        async def async_work(number):
            await asyncio.sleep(3600)

        sums = pbqueue.Queue[int, int]("sums")
        sums.process(lease=3600, retry=pbqueue.Retry(max_attempts=9))({driver}_work)
        sums.wait()
    """
    programs.start(programs.write("work.py", source))
    ref = sums.push(1)
    until(lambda: ref.status().state == "running")
    assert ref.cancel()
    with pytest.raises(TaskCancelled):
        ref.result(30)


def test_cancel_reaches_a_handler_during_shutdown(sums, background, elsewhere):
    queue, started = Queue[int, int]("sums", connection=elsewhere()), threading.Event()
    queue.process(lease=3600)(lambda _, job: started.set() or until(lambda: job.cancelled))
    ref = sums.push(1)
    assert started.wait(30)
    closing = background(queue.close, 60)
    until(lambda: stops_by(queue))
    assert ref.cancel()
    closing.result(30)
    assert ref.status().state == "cancelled"


@once
def test_a_cancel_outlives_the_worker_that_never_heard_of_it(sums):
    ref = sums.push(1)
    sums.reserve(0, lease=0.1)
    assert ref.cancel()
    until(lambda: sums.connection.maintain() or ref.status().state != "running")
    assert (ref.status().state, sums.reserve(0)) == ("cancelled", None)


def test_retry_starts_a_failed_task_afresh(sums):
    ref = sums.push(1)
    assert not ref.retry()
    sums.reserve(0).fail("no")
    assert ref.retry()
    job = sums.reserve(0)
    job.ack(2)
    assert (job.attempt, ref.result(0), ref.retry()) == (1, 2, False)


def test_retry_yields_to_a_newer_task_with_the_same_key(queue):
    old = queue.push(1, key="k")
    queue.reserve(0).fail()
    queue.push(2, key="k")
    assert (old.retry(), queue.retry(), queue.size()) == (False, 0, 1)


def test_error_matches_the_type_and_the_message_and_no_source_line_or_cause(queue):
    @queue.handler()
    def send(kind):
        try:
            raise TimeoutError("smtp is slow") if kind else KeyError("user")
        except TimeoutError as error:
            raise error if kind == 1 else ValueError("x" * 400 + "\n  needle") from None

    queue.push_many([0, 1, 2])
    queue.drain(30)
    found = {text: queue.purge(error=text, dry_run=True) for text in ("SMTP", "keyerror", "needle")}
    assert found == {"SMTP": 1, "keyerror": 1, "needle": 1}
    assert queue.purge(error="test_results", dry_run=True) == 0


@once
def test_error_matches_each_exception_of_a_group_and_no_source_line_in_a_reason(queue):
    @queue.handler()
    def work(as_group):
        try:
            {}["missing"]  # needle
        except KeyError as error:
            if as_group:
                raise ExceptionGroup("both", [error, ConnectionError("bank down")]) from None
            raise Fail(traceback.format_exc()) from None

    queue.push_many([True, False])
    queue.drain()
    found = [queue.purge(error=text, dry_run=True) for text in ("KeyError", "bank down", "needle")]
    assert found == [2, 1, 0]
