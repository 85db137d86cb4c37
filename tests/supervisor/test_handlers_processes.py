"""Handlers that fork, use pools or start programs, under the supervisor and in a script."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from support import until

RUNNERS = {"supervised": ("-m", "pbqueue", "worker", "tasks", "--burst"), "script": ("tasks.py",)}


@pytest.fixture(params=RUNNERS)
def finish(request, project):
    def finish(source):
        project.write(f"{source}\nif __name__ == '__main__': jobs.drain()")
        program = project.programs.start(*RUNNERS[request.param])
        assert program.wait(90) == 0, program.output()
        return program.output()

    return finish


SIGNALS = """
import multiprocessing, subprocess

@jobs.handler()
def handle(task):
    ends = []
    for number in [signal.SIGTERM] * 30:  # at once, before the child's first line
        (child := multiprocessing.get_context("fork").Process(target=time.sleep, args=[60])).start()
        os.kill(child.pid, number)
        child.join()
        ends.append(child.exitcode)
    for number in (signal.SIGTERM, signal.SIGINT):
        (program := subprocess.Popen(["sleep", "60"])).send_signal(number)
        ends.append(program.wait())
    return sorted(set(ends))
"""


def test_forks_and_programs_inherit_no_signal_settings(finish, queue):
    ref = queue.push(1, keep=True)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may ignore it
    finish(SIGNALS)
    signal.signal(signal.SIGINT, before)
    assert ref.result(0) == [-signal.SIGTERM, -signal.SIGINT]


POOLS = """
import multiprocessing, subprocess, sys, threading

def threads():
    return [one.name for one in threading.enumerate() if "pbqueue" in one.name]

@jobs.process()
def handle(way):
    if way == "program":
        code = "import tasks; sys = tasks.sys; sys.exit(len(tasks.threads()))"
        return ["a worker"] * subprocess.call([sys.executable, "-c", code])
    with multiprocessing.get_context(way).Pool(1) as pool:
        return pool.apply(threads)
"""


def test_a_child_that_imports_the_handlers_becomes_no_worker(finish, queue):
    refs = queue.push_many(["spawn", "forkserver", "program"], keep=True)
    finish(POOLS)
    assert [ref.result(0) for ref in refs] == [[], [], []]


FORKS = """
@jobs.handler(prefetch=5)
def handle(task):
    note("ran", task)
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if task:
        raise SystemExit(task)
"""


def test_a_fork_that_returns_or_exits_runs_no_other_task(finish, project, queue):
    refs = queue.push_many([0, 7, 0], keep=True)
    finish(FORKS)
    assert [ref.result(0) for ref in refs] == [0, 7, 0] and len(project.notes("ran")) == 3


def test_failures_are_logged_after_dictconfig(finish, queue):
    queue.push(0)
    source = "import logging.config; logging.config.dictConfig({'version': 1})"
    assert "ZeroDivisionError" in finish(f"{source}\njobs.handler()(lambda task: 1 / task)")


def test_gevent_works_with_sync_handlers_and_refuses_async_ones(project, queue):
    patch = "from gevent import monkey; monkey.patch_all(); import asyncio, pbqueue, time\n"
    refs = queue.push_many([0.01] * 10, keep=True)
    project.programs.write(
        "a.py", f"{patch}pbqueue.Queue('jobs').handler(concurrency=5)(time.sleep)"
    )
    project.programs.write("b.py", f"{patch}pbqueue.Queue('jobs').handler()(asyncio.sleep)")
    assert "gevent has patched threading" in project.finish("b", "--burst", status=1)
    project.finish("a", "--burst")
    assert {ref.status().state for ref in refs} == {"succeeded"}


PROGRAMS = """
import psutil, subprocess

@jobs.handler(lease=600)
def handle(task):
    earlier = Path("programs").read_text().split()[1::2] if Path("programs").exists() else []
    alive = [one for one in psutil.process_iter(["status"]) if str(one.pid) in earlier]
    note("overlapping", sum(one.info["status"] != "zombie" for one in alive))
    for own_session in (False, True):
        note("programs", subprocess.Popen(["sleep", "60"], start_new_session=own_session).pid)
    wait_for("never")
"""


def test_a_dead_workers_programs_end_before_its_tasks_start_again(project, queue):
    project.write(PROGRAMS)
    queue.push(1)
    supervisor = project.work("tasks")
    until(lambda: len(project.notes("programs")) == 2)
    os.kill(project.pids("programs")[0], signal.SIGKILL)
    until(lambda: len(project.notes("programs")) == 4)
    assert project.notes("overlapping") == ["0", "0"]
    supervisor.kill()
    *_, in_its_group, on_its_own = map(int, project.notes("programs"))
    os.kill(on_its_own, signal.SIGKILL)
    until(lambda: project.is_gone(in_its_group))


def test_as_the_first_process_of_a_container_the_supervisor_reaps(project, queue):
    box = ["unshare", "-Urpf", "--mount-proc", "--kill-child"]
    if not shutil.which(box[0]) or subprocess.run([*box, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no PID namespace")
    project.write("jobs.handler()(lambda task: os.system('true &') and None)")
    queue.push_many(range(5))
    command = [*box, sys.executable, "-m", "pbqueue", "worker", "tasks"]
    with subprocess.Popen(command, cwd=project.folder, stderr=subprocess.DEVNULL) as container:
        try:
            until(lambda: queue.size() == 0)
            (supervisor,) = psutil.Process(container.pid).children()
            until(lambda: len(supervisor.children()) == 1)
        finally:
            container.kill()


@pytest.mark.parametrize(
    ("limit", "sizes"), [("--max-tasks=3", [3, 3, 1]), ("--max-memory=1M", None)]
)
def test_a_process_is_replaced_at_its_limit_with_no_task_run_twice(project, queue, limit, sizes):
    project.write("jobs.handler()(lambda task: note('ran', task) or time.sleep(0.01))")
    queue.push_many(range(7))
    assert "makes way for a new one" in project.finish("tasks", "--burst", "--grace=0", limit)
    pids = project.pids("ran")
    assert project.notes("ran") == list("0123456")
    assert [pids.count(pid) for pid in dict.fromkeys(pids)] == (sizes or [1] * 7)


def test_a_replacement_logs_in_with_the_current_token(project, queue, proxy, api):
    given = api.headers["Authorization"]
    until(lambda: api.ok("POST", "/collections/_superusers/auth-refresh")["token"] != given)
    project.write("jobs.handler(max_stalls=1)(lambda task: task or os._exit(3))")
    env = proxy.environment | {"POCKETBASE_TOKEN": given, "POCKETBASE_PASSWORD": ""}
    project.work("tasks", env=env)
    queue.push(0)
    assert queue.push(1, keep=True).result(30) == 1
    assert sum(given.encode() in head for head in proxy.heads) == 1


def test_a_long_job_at_the_limit_holds_up_no_other_queue(project, queue):
    project.write("""
        parts = Queue[int, int]("parts")
        parts.handler()(lambda n: n)

        @jobs.handler()
        def gather(task):
            note("began", task)
            total = sum(ref.result() for ref in parts.push_many(range(5)))
            note("began", f"{task} ended with {total}")
        """)
    queue.push_many([1, 2])
    project.finish("tasks", "--burst", "--max-tasks=3")
    assert project.notes("began") == ["1", "1 ended with 10", "2", "2 ended with 10"]
