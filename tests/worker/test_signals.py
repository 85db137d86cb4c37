"""Signals, the program's end, and the ways in which people misuse a worker."""

import asyncio
import pickle
import signal
import sys
import threading

import pytest

from pbqueue import InvalidOption, Queue, TaskCancelled, WaitTimeout
from support import until
from support.worker import with_intervals

SLOW_LOOKUP = """
import asyncio, pathlib, time
from pbqueue import Queue

idle, busy = Queue("idle"), Queue("jobs")
idle.process()(print)

@busy.process()
async def handle(task):
    pathlib.Path("started").write_text("yes")
    await asyncio.sleep(0.5)
    await asyncio.to_thread(pathlib.Path("ended").write_text, "yes")
"""


def test_a_signal_stops_every_queue_gracefully(queue, programs):
    process = programs.start(programs.write("app.py", SLOW_LOOKUP + "idle.wait(); busy.wait()"))
    until(lambda: len(queue.connection.workers()) == 1)
    queue.push(1)
    until(lambda: programs.lines("started"))
    process.send_signal(signal.SIGTERM)
    assert (process.wait(30), process.output()) == (0, "")
    assert programs.lines("ended") and not queue.tasks()


def test_a_job_keeps_its_thread_pool_while_the_program_ends(queue, programs):
    queue.push(1)
    ending = "while not pathlib.Path('started').exists(): time.sleep(0.01)"
    process = programs.start(programs.write("app.py", SLOW_LOOKUP + ending))
    assert process.wait(30) == 0
    if (3, 12) <= sys.version_info < (3, 12, 3):  # which start no thread once the main one ends
        assert [(task.state, task.attempts) for task in queue.tasks()] == [("ready", 0)]
    else:
        assert programs.lines("ended") and not queue.tasks()


def test_a_handlers_own_child_process_still_dies_of_sigterm(queue, programs):
    queue.push(1)
    source = """
        import multiprocessing, time
        from pbqueue import Queue

        queue, fork = Queue("jobs"), multiprocessing.get_context("fork")

        @queue.handler()
        def handle(task):
            up = fork.Event()
            child = fork.Process(target=lambda: (up.set(), time.sleep(60)))
            child.start()
            up.wait()
            child.terminate()
            child.join()
            print("exit code", child.exitcode)

        queue.drain(30)
    """
    process = programs.start(programs.write("app.py", source))
    assert process.wait(60) == 0 and "exit code -15" in process.output()


def test_a_script_that_closes_its_queue_works_under_the_worker_command(queue, programs):
    queue.push(1)
    source = (
        "from pbqueue import Queue\nq = Queue('jobs')\nq.process()(print)\nq.drain()\nq.close()"
    )
    programs.write("app.py", source)
    programs.start("-m", "pbqueue", "worker", "app")
    until(lambda: queue.size() == 0)


def test_blocking_calls_on_the_handlers_loop_lose_nothing(queue):
    runs = []

    @queue.handler()
    async def handle(task):
        runs.append(task)
        await asyncio.sleep(0.2)

    async def main():
        async with queue.worker():
            ref = await queue.apush(1, keep=True)
            await asyncio.to_thread(until, lambda: runs)
            with pytest.raises(WaitTimeout, match="aresult"):
                ref.result(0.01)
            queue.close()
        return ref

    assert asyncio.run(main()).status().state == "succeeded" and runs == [1]


def test_a_decorator_without_brackets_or_with_a_wrong_option_is_explained(queue):
    with pytest.raises(InvalidOption, match="brackets"):
        queue.process(print)
    with pytest.raises(InvalidOption, match="one of concurrency"):
        queue.handler(concurency=2)


def test_an_exception_class_from_a_batch_handler_fails_its_task(queue):
    queue.push_many([1, 2])
    queue.handler(batch=2, batch_wait=30)(lambda tasks: [None, ValueError])
    queue.drain(30)
    assert [(task.task, task.failed_reason) for task in queue.tasks()] == [(2, "ValueError")]


def test_a_consumer_that_was_left_says_so(queue):
    queue.push(1)
    consumer = queue.consume()
    for _ in consumer:
        break
    with pytest.raises(InvalidOption, match="has ended"):
        list(consumer)


def test_reserving_with_no_wait_finds_a_lease_that_has_run_out(queue):
    queue.push(1)
    ref = queue.push(2, keep=True)
    first, _ = queue.reserve(5, lease=0.1), queue.reserve(5, lease=0.1)
    ref.cancel()
    threading.Event().wait(0.2)
    assert queue.reserve(0).id == first.id
    with pytest.raises(TaskCancelled, match="cancelled as it ran"):
        ref.result(30)


def test_a_connection_can_be_sent_to_another_process(queue):
    queue.push(1)
    assert Queue("jobs", connection=pickle.loads(pickle.dumps(queue.connection))).size() == 1


def test_a_process_is_listed_for_as_long_as_it_holds_a_reserved_job(server):
    queue = Queue("jobs", connection=with_intervals(server.connection(), linger=0.02))
    queue.push(1)
    job = queue.reserve(30, lease=120)
    threading.Event().wait(0.3)
    (worker,) = queue.connection.workers()
    assert [held.id for held in worker.held] == [job.id]
    job.ack()
    until(lambda: not queue.connection.workers())
