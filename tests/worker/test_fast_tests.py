"""What users' tests are given: `fast_forward`, `inline` and `testing.job`."""

import asyncio
import sqlite3
import threading

import pytest

from pbqueue import (
    InvalidOption,
    Queue,
    RecordError,
    RecordEvent,
    Retry,
    Snooze,
    TaskCancelled,
    Worker,
    testing,
)


@pytest.fixture(params=[False, True], ids=["threads", "inline"])
def inline(request):
    return request.param


def test_fast_forward_ends_delays_snoozes_and_backoffs_in_their_order(connection, kind, inline):
    ran = []
    first, second, untouched = Queue("first"), Queue("second"), Queue("untouched")

    @kind
    def work(name, job):
        ran.append(name)
        if name == "snoozer" and ran.count(name) == 1:
            raise Snooze(5000)
        assert name != "flaky" or job.attempt == 3

    for queue in (first, second):
        queue.handler(retry=Retry(delay=3600, max_delay=86400, jitter=0))(work)
    first.push("in a year", delay=365 * 86400)
    second.push("in a minute", delay=60)
    first.push("flaky", delay=10)
    second.push("snoozer", delay=20)
    second.push("just after", delay=365 * 86400 + 10)
    other = untouched.push(1, delay=30)
    due = other.status().due
    Worker(first, second).drain(30, fast_forward=True, inline=inline)
    assert ran == [
        "flaky",
        "snoozer",
        "in a minute",
        "flaky",
        "snoozer",
        "flaky",
        "in a year",
        "just after",
    ]
    assert other.status().due == due


def test_a_task_that_snoozes_for_ever_meets_the_timeout_and_a_paused_queue_ends_the_drain(queue):
    @queue.handler()
    def work(n):
        raise Snooze(60)

    queue.push(1)
    with pytest.raises(TimeoutError):
        queue.drain(0.5, fast_forward=True)
    queue.pause()
    queue.drain(10, fast_forward=True)
    assert queue.size() == 1


def test_async_tests_can_fast_forward_too(queue):
    loops = []

    @queue.handler()
    async def work(n):
        loops.append(asyncio.get_running_loop())

    async def main():
        await queue.apush(1, delay=3600)
        await queue.adrain(10, fast_forward=True, inline=True)
        assert loops == [asyncio.get_running_loop()]

    asyncio.run(main())


def test_inline_handlers_and_hooks_run_on_the_callers_thread(queue, kind):
    database = sqlite3.connect(":memory:")  # which refuses any other thread
    queue.on_startup(kind(lambda: database.execute("CREATE TABLE t (n)")))
    queue.on_shutdown(kind(lambda: database.execute("INSERT INTO t VALUES (-1)")))

    @queue.handler(concurrency=4)
    @kind
    def work(n):
        database.execute("INSERT INTO t VALUES (?)", [n])
        if n:
            queue.push(n - 1)

    queue.push(3)
    queue.drain(10, inline=True)
    assert database.execute("SELECT n FROM t").fetchall() == [(3,), (2,), (1,), (0,), (-1,)]
    database.close()


def test_a_handler_that_runs_in_the_background_is_taken_over_by_an_inline_drain(queue):
    threads = []
    queue.process()(lambda n: threads.append(threading.current_thread()))
    queue.push(1, delay=60)
    queue.drain(10, inline=True, fast_forward=True)
    assert threads == [threading.current_thread()]


def test_a_sync_handler_cannot_be_inline_on_an_event_loop(queue):
    queue.handler()(print)
    with pytest.raises(InvalidOption, match="only drain"):
        asyncio.run(queue.adrain(inline=True))


def test_an_offline_job_answers_a_handler_and_notes_what_it_does():
    event = RecordEvent(collection="docs", id="a", action="create")
    job = testing.job(
        event,
        attempt=3,
        meta={"k": "v"},
        records={"a": {"file": "a.txt"}},
        files={"a.txt": b"hi"},
        parent_results=[1],
    )
    assert (job.task, job.attempt, job.meta, job.cancelled) == (event, 3, {"k": "v"}, False)
    assert (job.download("file"), job.parent_results()) == (b"hi", [1])
    assert asyncio.run(job.arecord()) == {"id": "a", "file": "a.txt"}
    with pytest.raises(RecordError, match="records="):
        job.record("docs", "b")
    job.touch()
    job.progress(0.5, "half")
    job.update_record("docs", "a", {"size": 2})
    job.release(delay=5)
    assert (job.reported, job.outcome) == ([(0.5, "half")], "scheduled")
    assert [(write.method, write.body) for write in job.writes] == [("PATCH", {"size": 2})]
    with pytest.raises(TaskCancelled):
        testing.job(cancelled=True).check()


def test_an_offline_job_runs_a_workflow():
    squares = Queue[int, int]("squares")

    def publish(job, title):
        job.create_record("posts", {"title": title})
        return title

    def handler(job):
        pages = job.step("ocr", lambda: 1 / 0)
        results = job.join(job.spawn_many("square", squares, pages), return_exceptions=True)
        job.sleep("cool-off", 86400)
        job.emit({"results": len(results)})
        with pytest.raises(TimeoutError):
            job.receive("veto", timeout=60)
        return results[0], job.step("publish", publish, job, job.receive("title", str))

    given = {"steps": {"ocr": [2, 3]}, "child_results": {"square": [4, ValueError()]}}
    job = testing.job(**given, signals={"title": ["Hi"]})
    assert handler(job) == (4, "Hi")
    assert job.steps == ["ocr", "square", "cool-off", "veto", "title", "publish"]
    assert (job.spawned, job.output) == ({"square": [2, 3]}, [{"results": 2}])
    assert [write.body["title"] for write in job.writes] == ["Hi"]
    with pytest.raises(InvalidOption, match="Give it in signals="):
        handler(testing.job(**given))
    with pytest.raises(InvalidOption, match="child_results="):
        handler(testing.job(steps={"ocr": [2]}))
    with pytest.raises(InvalidOption, match="Give a list"):
        testing.job(signals={"title": "Hi"})
