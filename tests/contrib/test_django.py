"""Each test runs a small Django project, since a process can have only one."""

import json
import os
import signal
import textwrap

import pytest

from pbqueue import Queue

pytest.importorskip("django.tasks", reason="Django 6 needs Python 3.12")

SETTINGS = """
SECRET_KEY = "test"
INSTALLED_APPS = ["pbqueue.contrib.django", "shop"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"}}
TASKS = {
    "default": {"BACKEND": "pbqueue.contrib.django.Backend", "QUEUES": ["default", "mail"]},
    "immediate": {
        "BACKEND": "django.tasks.backends.immediate.ImmediateBackend", "QUEUES": ["default", "mail"]
    },
}
"""
TASKS = """
import asyncio, os
from asgiref.sync import sync_to_async
from django.db import connection
from django.tasks import task
import pbqueue

@task
def add(a, b=1):
    return (a + b,)

@task(priority=5, queue_name="mail")
async def later(text):
    return text.upper()

@task
def broken():
    raise KeyError("gone")

@task
def unfit():
    return object()

@task(takes_context=True)
def curious(context):
    return [context.attempt, context.task_result.status, len(context.task_result.errors)]

@task(takes_context=True, retry=pbqueue.Retry(delay=60), key=lambda name: name)
def flaky(context, name):
    assert context.attempt == 3
    return len(context.task_result.errors)

@task
def query():
    was_closed = connection.connection is None
    connection.cursor().execute("SELECT 1")
    return [was_closed, os.getpid()]

@pbqueue.task
def native(n: int) -> int:
    return n + 1

@task(retry=pbqueue.Retry(delay=0))
def ends(how):
    open("calls", "a").write(how + "\\n")
    if how == "fail":
        raise pbqueue.Fail("no")
    return float(how)

@task
async def hangs():
    await asyncio.sleep(60)

@pbqueue.task
async def sees_the_transaction() -> bool:
    return await sync_to_async(lambda: connection.in_atomic_block)()

def undeclared():
    open("ran", "w").close()
"""
PRELUDE = """
import django, json, logging
django.setup()
logging.disable()
from django.db import transaction
from django.tasks import default_task_backend as backend, signals
from shop.tasks import *

def show(value):
    print(json.dumps(value, default=str))
"""


class Site:
    def __init__(self, programs):
        self._programs = programs
        (programs.folder / "shop").mkdir()
        programs.write("shop/__init__.py", "")
        programs.write("shop/tasks.py", TASKS)
        self.configure("")

    def configure(self, more):
        self._programs.write("settings.py", SETTINGS + more)

    def start(self, *arguments):
        return self._programs.start(*arguments, env={"DJANGO_SETTINGS_MODULE": "settings"})

    def manage(self, *arguments, status=0):
        process = self.start("-m", "django", *arguments)
        assert process.wait(60) == status, process.output()
        return process.output()

    def run(self, source):
        """Returns what it has shown."""
        process = self.start(self._programs.write("run.py", PRELUDE + textwrap.dedent(source)))
        assert process.wait(60) == 0, process.output()
        return [json.loads(line) for line in process.output().splitlines()]


@pytest.fixture
def site(programs, server):
    return Site(programs)


def test_results_and_signals_are_those_of_djangos_own_immediate_backend(site):
    ours, theirs = site.run("""
        def facts(result):
            times = [result.enqueued_at, result.started_at, result.finished_at]
            known = [time for time in times if time]
            return {
                "task": [result.task.module_path, result.task.priority, result.task.queue_name],
                "call": [result.args, result.kwargs, result.status, result.attempts],
                "times": [[bool(time) for time in times], known == sorted(known)],
                "errors": [
                    [error.exception_class_path, error.traceback.strip().splitlines()[-1]]
                    for error in result.errors
                ],
                "value": result.return_value if result.status == "SUCCESSFUL" else None,
            }

        for name in ("task_enqueued", "task_started", "task_finished"):
            def note(task_result, name=name, **_):
                heard.append([name, facts(task_result)])
            getattr(signals, name).connect(note, weak=False)

        for alias in ("default", "immediate"):
            heard = []
            for function, *args in [[add, 1, 2], [later, "a"], [broken], [unfit], [curious]]:
                result = function.using(backend=alias).enqueue(*args)
                if alias == "default":
                    backend.drain()
                    result.refresh()
                heard.append(facts(result))
            show(heard)
        """)
    assert ours == theirs
    assert len(ours) == 20


def test_priority_deferring_retries_keys_and_unknown_results(site):
    assert site.run("""
        import asyncio
        from datetime import timedelta
        from django.tasks.exceptions import TaskResultDoesNotExist
        from django.utils import timezone

        order = []
        note = lambda task_result, **_: order.append(task_result.args)
        signals.task_started.connect(note)
        deferred = add.using(run_after=timezone.now() + timedelta(hours=1)).enqueue(1)
        add.enqueue(2)
        asyncio.run(add.using(priority=9).aenqueue(3))
        first, again = flaky.enqueue("k"), flaky.enqueue(name="k")
        backend.drain()
        first.refresh(), deferred.refresh()
        is_same = (first.id, first.args) == (again.id, again.args)
        show([order, is_same, first.status, first.attempts, deferred.status])
        backend.drain(fast_forward=True)
        first = flaky.get_result(first.id)
        show([first.return_value, first.attempts, add.get_result(deferred.id).return_value])
        for wrong in ("nothing", "", "a\\\\b"):
            try:
                backend.get_result(wrong)
            except TaskResultDoesNotExist:
                show("missing")
        """) == [[[[3], [2], ["k"]], True, "READY", 1, "READY"], [2, 3, [2]], *["missing"] * 3]


def test_a_push_on_commit_waits_for_it_and_a_rollback_pushes_nothing(site):
    assert site.run("""
        from pbqueue.contrib.django import push_on_commit

        sizes = lambda: [backend.queue("default").size(), native.queue.size()]
        for rollback in (True, False):
            with transaction.atomic():
                result = add.using(on_commit=True).enqueue(1)
                planned = result.id
                push_on_commit(native, 1)
                show(sizes())
                transaction.set_rollback(rollback)
            show(sizes())
        show(add.get_result(planned).status)
        """) == [[0, 0], [0, 0], [0, 0], [1, 1], "READY"]


def test_the_worker_command_runs_both_kinds_with_fresh_database_connections(site):
    (ids,) = site.run("show([query.enqueue().id, query.enqueue().id, native.push(1).id])")
    site.manage("pbqueue_worker", "--burst")
    assert [Queue("default").get(id).result(0)[0] for id in ids[:2]] == [True, True]
    assert Queue("native").get(ids[2]).result(0) == 2


def test_the_worker_command_is_supervised(site):
    worker = site.start("-m", "django", "pbqueue_worker", "--queue", "default")
    call = {"path": "shop.tasks.query", "args": [], "kwargs": {}}
    _, pid = Queue("default").push(call, keep=True).result(30)
    os.kill(pid, signal.SIGKILL)
    assert Queue("default").push(call, keep=True).result(30)[1] != pid
    worker.terminate()
    assert worker.wait(30) == 0


def test_a_payload_can_name_only_a_declared_task(site, programs):
    programs.write("effects.py", "open('ran', 'w').close()\ndef f(): ...")
    paths = ["shop.tasks.undeclared", "os.abort", "effects.f", "shop.tasks.native", "", "..", "a."]
    refs = Queue("default").push_many([{"path": p, "args": [], "kwargs": {}} for p in paths])
    site.manage("pbqueue_worker", "--burst")
    assert all("is not declared as a task" in ref.status().failed_reason for ref in refs)
    assert not (programs.folder / "ran").exists()


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ('TASKS["default"]["OPTIONS"] = {"concurency": 2}', "pbqueue.E001"),
        ('TASKS["default"]["OPTIONS"] = {"concurrency": 0}', "pbqueue.E002"),
        ("INSTALLED_APPS.pop(0); import django.tasks", "pbqueue.W001"),
        ('TASKS["twin"] = TASKS["default"]', "pbqueue.E003"),
        ("", "no issues"),
    ],
)
def test_system_checks(site, change, complaint):
    site.configure(change)
    assert complaint in site.manage("check", status=int(".E" in complaint))


def test_the_projects_own_log_handlers_still_hear_of_failures(site, programs):
    site.configure("""
LOGGING = {
    "version": 1,
    "handlers": {"file": {"class": "logging.FileHandler", "filename": "site.log"}},
    "root": {"handlers": ["file"], "level": "ERROR"},
}""")
    site.run("broken.enqueue()")
    site.manage("pbqueue_worker", "--burst")
    assert any("failed: KeyError" in line for line in programs.lines("site.log"))


def test_task_finished_tells_what_is_stored_and_a_receiver_cannot_change_it(site, programs):
    site.configure('TASKS["default"]["OPTIONS"] = {"timeout": 1}')
    (statuses,) = site.run("""
        def hear(task_result, **_):
            heard[task_result.id] = task_result.status
            raise KeyError

        heard = {}
        signals.task_finished.connect(hear)
        results = [*map(ends.enqueue, ["1", "nan", "fail"]), hangs.enqueue()]
        backend.drain(30)
        show([[heard[one.id], backend.get_result(one.id).status] for one in results])
        """)
    assert statuses == [["SUCCESSFUL"] * 2, *[["FAILED"] * 2] * 3]
    assert programs.lines("calls") == ["1", "nan", "fail"]


def test_a_test_uses_its_throwaway_server_and_its_own_transaction(site, server):
    site.configure(f'TASKS["default"]["OPTIONS"] = {{"url": "{server.url}"}}')
    assert site.run("""
        import pbqueue.testing

        add.enqueue(1)
        with pbqueue.testing.connection(), transaction.atomic():
            ref = sees_the_transaction.push()
            sees_the_transaction.queue.drain(30, inline=True)
            backend.drain(30)
            show(ref.result(0))
        """) == [True]
    assert Queue("default").stats().ready == 1


def test_the_worker_command_takes_more_modules(site, programs):
    site.configure('TASKS["default"]["QUEUES"] = []')
    source = "from django.tasks import task as later\n@later(queue_name='own')\ndef f(): return 1"
    programs.write("shop/more.py", source)
    ref = Queue("own").push({"path": "shop.more.f", "args": [], "kwargs": {}}, keep=True)
    site.manage("pbqueue_worker", "shop.more", "--burst")
    assert ref.result(0) == 1
