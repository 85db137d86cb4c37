import os
import signal

import pytest

from support import until

WAITS = """
import atexit, subprocess
atexit.register(note, "atexit")
jobs.on_shutdown(lambda: note("shutdown"))

@jobs.handler(lease=600)
def handle(task):
    program = subprocess.Popen(["sh", "-c", "until [ -e go ]; do sleep 0.02; done"])
    note("started", program.pid)
    return program.wait()
"""


def ctrl_c(worker):
    os.killpg(worker.pid, signal.SIGINT)


def busy(project, *arguments):
    project.write(WAITS)
    worker = project.work("tasks", *arguments)
    until(lambda: project.pids("started"))
    return worker


def test_ctrl_c_lets_a_running_task_and_its_program_finish_and_claims_no_more(project, queue):
    first, second = queue.push_many([1, 2], keep=True)
    worker = busy(project)
    ctrl_c(worker)
    until(lambda: "stopping" in worker.output())
    project.touch("go")

    assert worker.wait(30) == 0
    assert first.result(0) == 0
    assert second.status().state == "ready"
    assert project.pids("shutdown") == project.pids("atexit") == project.pids("started")
    assert "Traceback" not in worker.output()


def test_a_second_signal_gives_the_task_back_with_nothing_spent(project, queue):
    ref = queue.push(1)
    worker = busy(project, "--grace", "600")
    ctrl_c(worker)
    until(lambda: "stopping" in worker.output())
    assert ref.status().state == "running"
    worker.terminate()

    assert worker.wait(30) == 0
    status = ref.status()
    assert (status.state, status.attempts, status.stalls) == ("ready", 0, 0)
    assert project.pids("shutdown")
    until(lambda: project.is_gone(int(project.notes("started")[0])))


def test_a_task_that_outlasts_the_grace_is_given_back(project, queue):
    ref = queue.push(1)
    worker = busy(project, "--grace", "0.2")
    worker.terminate()
    assert worker.wait(30) == 0
    status = ref.status()
    assert (status.state, status.attempts, status.stalls) == ("ready", 0, 0)


def test_sigterm_to_the_whole_group_counts_as_one_signal(project, queue):
    project.write("jobs.handler()(lambda task: (note('started'), wait_for('go')))")
    ref = queue.push(1, keep=True)
    worker = project.work("tasks")
    until(lambda: project.pids("started"))
    os.killpg(worker.pid, signal.SIGTERM)
    until(lambda: "stopping" in worker.output())
    project.touch("go")
    assert worker.wait(30) == 0
    assert ref.status().state == "succeeded"
    assert len(project.pids("started")) == 1


def test_a_signal_interrupts_a_slow_start(project, queue):
    project.write("""
        jobs.handler()(print)
        jobs.on_startup(lambda: (note("loading"), time.sleep(600)))
    """)
    queue.push(1)
    worker = project.work("tasks", "--grace", "600")
    until(lambda: project.pids("loading"))
    ctrl_c(worker)
    assert worker.wait(30) == 0
    assert queue.stats().ready == 1


def test_hooks_run_once_per_process_around_the_work_of_every_queue(project, queue):
    project.write("""
        other = Queue("other")
        other.handler()(print)
        jobs.process()(lambda task: note("log", "task"))

        @jobs.on_startup
        @other.on_startup
        def shared():
            note("log", "shared")

        @other.on_startup
        async def load():
            note("log", "load")

        @jobs.on_shutdown
        @other.on_shutdown
        def bye():
            note("log", "bye")

        jobs.wait()
    """)
    queue.push_many(range(6))
    project.finish("tasks", "--burst", "--processes", "2")

    lives = {}
    for pid, event in zip(project.pids("log"), project.notes("log"), strict=True):
        lives.setdefault(pid, []).append(event)
    assert len(lives) == 2
    for life in lives.values():
        assert life == ["shared", "load", *["task"] * (len(life) - 3), "bye"]
    assert project.notes("log").count("task") == 6


def test_a_burst_leaves_delayed_tasks_and_a_failed_task_is_no_error(project, queue):
    project.write("jobs.handler()(lambda task: 1 / task)")
    queue.push_many([0, 1])
    queue.push(2, delay=600)
    project.finish("tasks", "--burst")
    assert {task.task: task.state for task in queue.tasks()} == {0: "failed", 2: "scheduled"}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_handler_may_use_processes_of_its_own(project, queue, method):
    project.write(f"""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        multiprocessing.set_start_method({method!r})
        pool = ProcessPoolExecutor(1)

        @jobs.handler()
        def handle(task):
            with multiprocessing.Pool(1) as terminated_at_the_end:
                return terminated_at_the_end.apply(abs, [task]) + pool.submit(abs, task).result()
    """)
    ref = queue.push(-2, keep=True)
    project.finish("tasks", "--burst")
    assert ref.result(0) == 4
