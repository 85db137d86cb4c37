"""Starting and stopping a handler."""

import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pbqueue import Connection, InvalidOption, LoginError, Queue, SchemaError
from support import until
from support.worker import executor_of, stops_by


def test_process_starts_at_once_and_returns_the_handler(queue, kind):
    seen = []
    handler = kind(lambda task: seen.append(task))
    assert queue.process()(handler) is handler
    queue.push_many(range(5))
    until(lambda: queue.size() == 0)
    assert seen == [0, 1, 2, 3, 4]


def test_handler_only_registers_and_drain_runs_it_each_time(queue, kind):
    seen = []
    queue.handler()(kind(lambda task: seen.append(task)))
    for task in (1, 2):
        queue.push(task)
        assert (queue.stats().ready, queue.connection.workers()) == (1, [])
        queue.drain(30)
        assert queue.size() == 0
    assert seen == [1, 2]


def test_a_backlog_runs_once_each(queue, kind):
    seen = []
    queue.push_many(range(1500))
    queue.handler(concurrency=8)(kind(lambda task: seen.append(task)))
    queue.drain(60)
    assert sorted(seen) == list(range(1500))
    assert queue.size() == 0


def test_drain_leaves_delayed_and_paused_tasks(queue):
    seen = []
    queue.handler()(seen.append)
    queue.push("later", delay=600)
    queue.drain(30)
    queue.pause()
    queue.push("paused")
    queue.drain(30)
    assert (seen, queue.size()) == ([], 2)


def test_drain_waits_for_what_another_worker_runs(queue, server, gate):
    queue.push(1)
    other = Queue("jobs", connection=server.connection())
    other.process()(gate.handler)
    gate.holds(1)
    queue.handler()(gate.handler)
    with pytest.raises(TimeoutError, match="ready or running"):
        queue.drain(0.2)
    gate.open()
    queue.drain(30)
    assert queue.size() == 0


@pytest.mark.parametrize("way", ["adrain", "async with"])
def test_an_async_handler_runs_on_the_callers_loop(queue, way):
    loops = []

    @queue.handler()
    async def handle(task):
        loops.append(asyncio.get_running_loop())

    async def main():
        ref = await queue.apush(1, keep=True)
        if way == "adrain":
            await queue.adrain(30)
        else:
            async with queue.worker():
                await ref.aresult(30)
        return asyncio.get_running_loop()

    assert loops == [asyncio.run(main())]
    assert queue.connection.workers() == []


def test_a_sync_handler_under_async_with_leaves_the_loop_free(queue, gate):
    queue.handler()(gate.handler)

    async def main():
        async with queue.worker():
            ref = await queue.apush(7, keep=True)
            await asyncio.to_thread(gate.holds, 1)
            gate.open()
            return await ref.aresult(30)

    assert asyncio.run(main()) == 7


def test_with_worker_claims_only_inside_the_block(queue, kind):
    queue.handler()(kind(lambda task: task))
    with queue.worker():
        assert queue.push(1, keep=True).result(30) == 1
    assert queue.push(2).status().state == "ready"
    assert queue.connection.workers() == []


def test_concurrency_is_reached_and_never_passed(queue, either_gate):
    queue.push_many(range(9))
    queue.process(concurrency=4)(either_gate.handler)
    either_gate.holds(4)
    assert (queue.stats().running, len(either_gate.jobs)) == (4, 4)
    either_gate.open()
    queue.drain(30)
    assert len(either_gate.jobs) == 9


def stopping(queue):
    return until(lambda: stops_by(queue))


def test_close_lets_running_tasks_end_and_gives_back_the_rest(queue, either_gate):
    queue.push_many(range(5))
    queue.process(prefetch=10)(either_gate.handler)
    either_gate.holds(1)
    with ThreadPoolExecutor() as pool:
        closing = pool.submit(queue.close)
        until(lambda: queue.stats().ready == 4)
        assert not closing.done()
        either_gate.open()
    assert [(t.state, t.attempts, t.stalls) for t in queue.tasks()] == [("ready", 0, 0)] * 4


def test_close_gives_back_what_outlasts_its_timeout(queue, either_gate):
    ref = queue.push(1)
    queue.process()(either_gate.handler)
    either_gate.holds(1)
    queue.close(0.05)
    status = ref.status()
    assert (status.state, status.attempts, status.stalls) == ("ready", 0, 0)
    assert either_gate.jobs[0].cancelled


def test_closing_one_queue_leaves_the_others_working(queue, connection):
    other = Queue("other", connection=connection)
    queue.process()(print)
    other.process()(lambda task: task)
    queue.close()
    assert other.push(1, keep=True).result(30) == 1


def test_wait_keeps_the_timeout_that_close_was_given(queue, gate):
    queue.push(1)
    queue.process()(gate.handler)
    gate.holds(1)
    buffer, ended = executor_of(queue).buffer, []
    queue.on_shutdown(lambda: ended.append(queue.size()))
    with ThreadPoolExecutor() as pool:
        pool.submit(queue.close, 600)
        deadline = stopping(queue)
        threading.Timer(0.3, gate.open).start()
        queue.wait()
        assert (buffer.stop_by, ended) == (deadline, [0])


def test_a_handler_may_close_its_own_queue(queue, kind):
    seen, ended = [], []
    queue.on_shutdown(lambda: ended.append(len(seen)))
    queue.push_many([1, 2, 3])

    @queue.process(prefetch=0)
    @kind
    def handle(task):
        seen.append(task)
        queue.close()

    until(lambda: ended == [1])
    queue.wait()
    assert queue.size() == 2
    queue.drain(30)
    assert (seen, ended, queue.size()) == ([1, 2], [1, 2], 1)


def test_a_loop_that_ends_under_a_handler_gives_its_task_back(queue, gate):
    ref = queue.push(1)
    queue.handler()(gate.async_handler)

    async def main():
        await queue.worker().__aenter__()
        await asyncio.to_thread(gate.holds, 1)

    asyncio.run(main())
    until(lambda: ref.status().state == "ready")
    assert (ref.status().attempts, ref.status().stalls) == (0, 0)


def test_hooks_run_before_the_first_claim_and_after_the_last_job(queue, kind):
    log = []
    queue.push("job")
    queue.on_startup(kind(lambda: log.append(("first", queue.stats().running))))
    queue.on_startup(kind(lambda: log.append("second")))
    queue.on_shutdown(kind(lambda: log.append(("undo first", queue.size()))))
    queue.on_shutdown(kind(lambda: log.append("undo second")))
    queue.handler()(log.append)
    queue.drain(30)
    assert log == [("first", 0), "second", "job", "undo second", ("undo first", 0)]


def test_a_close_during_the_startup_hooks_is_not_forgotten(queue):
    queue.push(1)
    queue.on_startup(queue.close)
    queue.handler()(print)
    queue.wait()
    assert queue.stats().ready == 1


def test_a_startup_hook_that_raises_stops_the_start(queue, kind):
    queue.push(1)
    queue.on_startup(kind(lambda: 1 / 0))
    with pytest.raises(ZeroDivisionError):
        queue.process()(print)
    assert (queue.stats().ready, queue.connection.workers()) == (1, [])


def test_a_shutdown_hook_that_raises_does_not_skip_the_others(queue):
    ran = []
    queue.on_shutdown(lambda: ran.append(queue.close()))
    queue.on_shutdown(lambda: 1 / 0)
    queue.process()(print)
    with pytest.raises(ZeroDivisionError):
        queue.close()
    assert ran == [None]


def test_a_queue_runs_one_handler_at_a_time(queue):
    with pytest.raises(InvalidOption, match="no handler"):
        queue.drain()
    queue.process()(print)
    with pytest.raises(InvalidOption, match=r"close\(\) it first"):
        queue.process()(print)
    queue.close()
    queue.process()(lambda task: "second")
    assert queue.push(1, keep=True).result(30) == "second"


def test_process_checks_the_login_before_it_returns(server):
    wrong = Connection(server.url, email=server.email, password="not the password")
    with pytest.raises(LoginError):
        Queue("jobs", connection=wrong).process()(print)


def test_wait_raises_the_error_that_ended_the_worker(own_server):
    stopped, queue = [], Queue("jobs", connection=own_server.connection())
    queue.on("stopped", stopped.append)
    queue.process()(lambda task: task and queue.connection.uninstall())
    queue.push(True)
    with pytest.raises(SchemaError, match="import-schema") as raised:
        queue.wait()
    assert stopped == [raised.value]
    queue.connection.import_schema()
    queue.push(False)
    queue.drain(30)
    assert queue.size() == 0


def test_only_wait_and_drain_touch_signal_handlers(queue):
    before, during = signal.getsignal(signal.SIGTERM), []
    queue.process()(print)
    assert signal.getsignal(signal.SIGTERM) is before
    queue.close()
    queue.handler()(lambda task: during.append(until(lambda: changed(before))))
    queue.push(1)
    queue.drain(30)
    assert during == [True]
    assert not changed(before)


def changed(handler):
    return signal.getsignal(signal.SIGTERM) is not handler


def test_a_script_that_ends_without_wait_stops_cleanly(queue, worker_program, programs):
    queue.push_many([1, 2])
    script = worker_program("""
        @queue.process(prefetch=5)
        def handle(task):
            note(task)
            while queue.stats().ready == 0:  # until the prefetched task is given back
                time.sleep(0.01)

        wait_for_file("notes")
    """)
    assert script.wait(60) == 0
    (line,) = script.output().splitlines()
    assert "wait()" in line
    assert [(task.task, task.state, task.stalls) for task in queue.tasks()] == [(2, "ready", 0)]


def test_a_module_that_multiprocessing_imports_again_only_registers(worker_program, programs):
    script = worker_program("""
        import multiprocessing

        queue.on_startup(lambda: note("started in", __name__))
        queue.process()(print)

        if __name__ == "__main__":
            child = multiprocessing.get_context("spawn").Process(target=note, args=["child"])
            child.start()
            child.join()
            queue.close()
    """)
    assert script.wait(60) == 0, script.output()
    assert programs.lines("notes") == ["started in __main__", "child"]


def test_a_forked_child_neither_shares_nor_stops_its_parents_worker(queue, worker_program):
    script = worker_program("""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)

        @queue.process()
        async def handle(task):
            note(task)
            while task == "parent" and not os.path.exists("child ended"):
                await asyncio.sleep(0.01)
            return os.getpid()

        held = queue.push("parent", keep=True)
        wait_for_file("notes")
        if not (child := os.fork()):
            with queue.worker():
                assert queue.push("child", keep=True).result(30) == os.getpid()
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        assert held.status().state == "running"
        pathlib.Path("child ended").touch()
        assert held.result(30) == os.getpid()
        queue.close()
    """)
    assert (script.wait(60), script.output()) == (0, "")
