import sys

import pytest

from pbqueue import InvalidOption, LocalServer, Queue
from pbqueue.worker.supervisor.loading import Target, load
from pbqueue.worker.supervisor.plan import Plan, WorkerError
from support import until

HANDLER = "jobs.handler()(print)\n"
TWO_QUEUES = f"""
{HANDLER}
mail = Queue("out:going")
mail.handler()(print)
idle = Queue("idle")
"""


@pytest.fixture
def loaded(project, monkeypatch):
    """Loads in this process, and returns the names of the queues."""
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield lambda *targets: [one.name for one in load(list(map(Target.parse, targets)))[0]]
    for name in [name for name in sys.modules if name.split(".")[0] in ("tasks", "shop", "bare")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("targets", "queues"),
    [
        (["tasks"], ["jobs", "out:going"]),
        (["tasks.py"], ["jobs", "out:going"]),
        (["tasks:mail"], ["out:going"]),
        (["./tasks.py:out:going"], ["out:going"]),
        (["tasks:mail", "tasks:jobs", "tasks:jobs"], ["out:going", "jobs"]),
        (["shop.orders"], ["jobs"]),
        (["shop/orders.py"], ["jobs"]),
        (["tasks:mail", "shop.orders"], ["jobs", "out:going"]),
        (["shop.orders", "shop/queues.py"], ["jobs"]),
    ],
)
def test_a_target_is_a_module_or_a_file_with_a_name_or_a_variable(project, loaded, targets, queues):
    project.write(TWO_QUEUES)
    project.write("", "shop/__init__.py")
    project.write("", "shop/queues.py")
    project.write(f"from .queues import jobs\n{HANDLER}", "shop/orders.py")
    assert loaded(*targets) == queues


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        (["nowhere"], "No module named 'nowhere'"),
        (["nowhere.py"], "There is no Python file"),
        (["tasks:nothing"], "It has these: jobs, out:going"),
        (["tasks:idle"], "Queue 'idle' has no handler"),
        (["tasks", "bare"], "bare has no handler"),
        (["tasks:"], "must look like"),
        (["email"], "has the name of another module"),
    ],
)
def test_a_wrong_target_is_explained(project, loaded, targets, message):
    project.write(TWO_QUEUES)
    project.write("", "bare.py")
    project.write(HANDLER, "email.py")
    with pytest.raises(WorkerError, match=message):
        loaded(*targets)


@pytest.mark.parametrize(
    ("source", "env", "words"),
    [
        ("import not_installed", {}, ["Cannot import tasks", "not_installed", "tasks.py, line"]),
        (f"{HANDLER}jobs.on_startup(lambda: 1 / 0)", {}, ["start-up hook", "ZeroDivisionError"]),
        (HANDLER, {"POCKETBASE_PASSWORD": "not the password"}, ["refused the login"]),
    ],
    ids=["import", "hook", "login"],
)
def test_a_pool_that_cannot_start_says_why_in_one_line(project, queue, source, env, words):
    project.write(source)
    queue.push(1)
    (line,) = project.finish("tasks", "--processes", "3", status=1, env=env).splitlines()
    assert [word for word in words if word not in line] == []
    assert "not the password" not in line
    assert queue.stats().ready == 1


def test_the_url_option_wins_and_a_missing_schema_names_the_fix(project):
    project.write(HANDLER)
    with LocalServer(import_schema=False) as bare:
        env = {"POCKETBASE_PASSWORD": bare.password}
        (line,) = project.finish("tasks", "--url", bare.url, status=1, env=env).splitlines()
    assert "pbqueue import-schema" in line


def test_a_process_that_always_dies_as_it_starts_is_given_up(project):
    project.write("os._exit(0)")
    assert "Gave up after 5 failed starts" in project.finish("tasks", "--burst", status=1)


def plan(**changes):
    usual = {"processes": 1, "grace": 30, "burst": False, "reload": False, "url": None}
    return Plan(["tasks"], **usual | changes, log_format="text", log_level="info")


@pytest.mark.parametrize(
    "wrong",
    [{"processes": 0}, {"grace": -1}, {"grace": float("nan")}, {"burst": True, "reload": True}],
)
def test_a_wrong_option_is_refused_by_name(wrong):
    with pytest.raises(InvalidOption, match=f"--{next(iter(wrong))}"):
        plan(**wrong)


def test_reload_without_watchfiles_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "watchfiles", None)
    with pytest.raises(WorkerError, match=r"pbqueue\[reload\]"):
        plan(reload=True)


def test_reload_runs_the_new_code_and_survives_a_syntax_error(project):
    def runs(version):
        return until(lambda: Queue("jobs").push(0, keep=True).result(30) == version)

    project.write("jobs.handler()(lambda task: 1)")
    worker = project.work("tasks", "--reload")
    assert runs(1)
    project.write("jobs.handler()(lambda task: 2)")
    assert runs(2)
    project.write("def oops(:")
    until(lambda: "SyntaxError" in worker.output())
    project.write("jobs.handler()(lambda task: 3)")
    assert runs(3)
    worker.terminate()
    assert worker.wait(30) == 0


def test_a_package_stands_for_the_tasks_in_its_modules(project):
    declare = "@task\ndef {0}() -> None:\n    note('ran', '{0}')\n"
    project.write("", "app/__init__.py")
    project.write(declare.format("mail"), "app/mail.py")
    project.write(declare.format("scan"), "app/deep/er/scan.py")
    project.write("note('ran', 'script')  # no task(s)", "app/script.py")
    project.write("background = task(retry=Retry())", "app/common.py")
    aliased = "from .common import background\n" + declare.replace("@task", "@background")
    project.write(aliased.format("bill"), "app/setup.py")
    project.write(declare.format("in_a_test"), "app/tests/test_mail.py")
    for name in ("mail", "scan", "bill", "in_a_test"):
        Queue(name).push({})
    project.finish("app", "--burst", "--concurrency", "1")
    assert sorted(project.notes("ran")) == ["bill", "mail", "scan"]
