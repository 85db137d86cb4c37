"""Leases here outlast the tests, unless said otherwise, so only the supervisor can free a task."""

import os
import re
import signal

import pytest

from pbqueue import Queue, TaskFailed
from support import until

WAITS = """
@jobs.on_startup
def hello():
    note("ready")

@jobs.handler(lease=600)
def handle(task):
    note("started", task)
    wait_for("go")
"""
IS_ALIVE = """
def is_alive(pid):
    import psutil
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie"
"""


def test_a_killed_child_of_three_is_replaced_and_its_task_starts_again(project, queue, connection):
    project.write(WAITS)
    ref = queue.push(1, keep=True)
    worker = project.work("tasks", "--processes", "3")
    until(lambda: project.pids("started") and len(connection.workers()) == 3)
    (victim,) = project.pids("started")
    os.kill(victim, signal.SIGKILL)

    until(lambda: len(project.pids("started")) == 2 and len(project.pids("ready")) == 4)
    survivors = set(project.pids("ready")) - {victim}
    until(lambda: {one.pid for one in connection.workers()} == survivors)
    assert (ref.status().stalls, ref.status().attempts) == (1, 0)
    project.touch("go")
    ref.result(30)
    worker.terminate()
    assert worker.wait(30) == 0
    assert f"Process {victim} died of signal 9" in worker.output()
    assert connection.workers() == []


def test_tasks_that_kill_their_process_fail_alone_and_the_pool_goes_on(project, queue):
    project.write("""
        @jobs.handler(concurrency=4, lease=600)
        def handle(task):
            note("started", task)
            if task == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if task == "exit":
                os._exit(0)
    """)
    queue.push_many([*range(5), "kill", *range(5, 10), "exit", *range(10, 20)])
    output = project.finish("tasks", "--burst")

    assert {task.task: task.state for task in queue.tasks()} == {"kill": "failed", "exit": "failed"}
    assert set(project.notes("started")) == {"kill", "exit", *map(str, range(20))}
    assert project.notes("started").count("kill") <= 3
    waits = [float(wait) for wait in re.findall(r"Replacing it in ([\d.]+) s", output)]
    assert 0 < min(waits) < max(waits) < 1


def test_a_lone_poison_task_gets_three_starts(project, queue):
    project.write("jobs.handler(lease=600)(lambda task: (note('started'), os._exit(3)))")
    ref = queue.push(1)
    assert "exited with status 3" in project.finish("tasks", "--burst", "--processes", "2")
    assert len(project.pids("started")) == 3
    assert "Stalled" in ref.status().failed_reason


def test_the_pool_gives_up_when_no_replacement_can_start(project, queue):
    project.write("""
        assert not os.path.exists("broken"), "a bad deploy"

        @jobs.handler(lease=600)
        def handle(task):
            note("broken")
            os._exit(0)
    """)
    queue.push(1)
    output = project.finish("tasks", status=1)
    assert re.search("Error: Gave up after 5 failed starts.*a bad deploy", output.splitlines()[-1])
    assert queue.stats().ready == 1


def test_a_replacement_waits_out_an_outage_and_the_locks_are_freed_after_it(project, queue, proxy):
    project.write(WAITS)
    queue.push(1)
    worker = project.work("tasks", env=proxy.environment)
    (victim,) = until(lambda: project.pids("started"))
    proxy.rule = lambda line, body: 503
    os.kill(victim, signal.SIGKILL)
    until(lambda: "A start failed" in worker.output())
    proxy.rule = lambda line, body: None
    until(lambda: len(project.pids("started")) == 2)


def test_locks_are_freed_on_a_connection_of_the_modules_own(project, server, queue):
    project.write(f"""
        own = Connection({server.url!r}, email={server.email!r}, password={server.password!r})

        @Queue("jobs", connection=own).handler(lease=600)
        def handle(task):
            note("started")
            if not os.path.exists("died"):
                note("died")
                os._exit(1)
    """)
    queue.push(1)
    project.finish("tasks", "--burst", env=dict.fromkeys(server.environment, ""))
    assert len(project.pids("started")) == 2
    assert queue.size() == 0


@pytest.mark.parametrize(
    ("freeze", "lease"),
    [("os.kill(os.getpid(), signal.SIGSTOP)", 600), ("ctypes.PyDLL(None).sleep(600)", 3)],
    ids=["stopped", "holding the GIL"],
)
def test_a_frozen_child_is_dead_before_its_task_starts_again(project, queue, freeze, lease):
    project.write(f"""
import ctypes
{IS_ALIVE}
@jobs.handler(lease={lease}, max_stalls=100)
def handle(task):
    if not os.path.exists("frozen"):
        note("frozen")
        {freeze}
    return is_alive(int(Path("frozen").read_text()))
""")
    ref = queue.push(1, keep=True)
    assert "was killed, since it was frozen" in project.finish("tasks", "--burst")
    assert ref.result(0) is False


def test_blocked_threads_lose_their_slots_and_never_overlap_the_retry(project, queue):
    project.write(f"""
import subprocess
{IS_ALIVE}
@jobs.on_shutdown
def bye():
    note("shutdown")

@jobs.handler(timeout=1, retry=Retry(max_attempts=2, delay=0), lease=600)
def handle(task, job):
    if job.attempt == 1:
        program = subprocess.Popen(["sleep", "600"])
        note("blocked", program.pid)
        program.wait()
    return [is_alive(int(pid)) for pid in Path("blocked").read_text().split()]
""")
    ref = queue.push(1, keep=True)
    output = project.finish("tasks", "--burst", "--grace", "0.2")

    assert ref.result(0) == [False, False]
    status = ref.status()
    assert (status.attempts, status.stalls) == (2, 0)
    assert "JobTimeout" in status.errors[0].error
    assert "far past its timeout" in output
    assert project.pids("blocked")[0] in project.pids("shutdown")


def test_the_neighbours_of_a_stuck_handler_get_the_grace(project, queue):
    project.write("""
        jobs.handler(timeout=0.1, lease=600)(lambda task: time.sleep(600))

        @Queue("slow").handler(lease=600)
        def slow(task):
            note("started")
            wait_for("go")
    """)
    neighbour = Queue("slow").push(1, keep=True)
    worker = project.work("tasks", "--grace", "600", "--burst")
    until(lambda: project.pids("started"))
    stuck = queue.push(1, keep=True)
    until(lambda: "far past its timeout" in worker.output())
    assert stuck.status().state == "running"
    project.touch("go")

    with pytest.raises(TaskFailed, match="JobTimeout"):
        stuck.result(30)
    assert neighbour.status().state == "succeeded"
    assert len(project.pids("started")) == 1
    assert worker.wait(30) == 0


def test_children_end_when_the_supervisor_is_killed_even_a_frozen_one(project, queue):
    project.write(WAITS)
    queue.push_many([1, 2])
    worker = project.work("tasks", "--processes", "2")
    until(lambda: len(project.pids("started")) == 2)
    children = project.pids("started")
    os.kill(children[0], signal.SIGSTOP)
    worker.kill()
    until(lambda: all(map(project.is_gone, children)))
