"""From format 1, with the code that was really released: its database, workers and producers."""

import subprocess
import sys
import textwrap

import pytest

from pbqueue import LocalServer, Queue, RecordEvent, SchemaError, ServerError, ServerUnavailable
from pbqueue.engine.install import live
from pbqueue.engine.install.migration_file import write_engine
from pbqueue.wire.drivers import run
from support import Proxy, until
from support.engine import faults
from support.host import CutOff, Host, text
from support.releases import later_build

FILL = """
    import time
    from pbqueue import *
    c = Connection()
    c.import_schema(enable_batch=True)
    jobs = Queue[str, int]("jobs", failed_ttl=None, result_ttl=None)
    done = jobs.push("succeeded"); jobs.reserve(5).ack(2**64 + 1)
    failed = jobs.push("failed", owner="ann"); jobs.reserve(5).fail("Why")
    jobs.push("running", group="g", key="k"); jobs.reserve(5, lease=0.1).progress(0.5, "half")
    jobs.push("waiting", group="g")
    jobs.push("blocked", after=[done, failed])
    jobs.push("scheduled", delay=3600)
    jobs.push("expired", expires=0.001); time.sleep(0.01)
    jobs.push("cancelled").cancel()
    jobs.push_many(["first", "second"]); jobs.push("urgent", priority=1)
    limited = Queue("limited")
    limited.configure(max_running=2, rate="100/m"); limited.pause(); limited.allow_users(cap=3)
    limited.schedule("nightly", 1, cron="0 3 * * *", tz="Europe/Helsinki"); limited.save_schedules()
    Topic("orders").subscribe(limited)
    Queue("events").bind("posts", on=["create", "update"], changed=["title"])
    jobs.stats()
"""

LOAD = """
    import itertools, threading
    from pbqueue import *
    queue = Queue[int]("load")

    def note(name, what):
        with open(name, "a") as file:
            print(what, file=file)

    def until_refused(name, act):
        try:
            for number in itertools.count():
                act(number)
        except PBQueueError as error:
            note("errors", f"{name}: {error}")

    def push(number):
        queue.push(number, **({"group": "g"} if number % 3 == 0 else {}))
        note("pushed", number)

    def transact(number):
        with Transaction() as tx:
            tx.push(Queue("paired"), tx.create_record("pairs", {}))

    @queue.process(concurrency=4, lease=1)
    def handle(number, job):
        if number % 5 == 0:
            job.create_record("outputs", {"title": str(number)})
        note("ran", number)

    acts = {"push": push, "transaction": transact, "worker": lambda _: queue.wait()}
    threads = [threading.Thread(target=until_refused, args=act) for act in acts.items()]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
"""


@pytest.fixture
def host(tmp_path, released):
    """A server on which the release has stored some of everything."""
    with LocalServer(tmp_path / "pb_data", import_schema=False) as server, Host(server) as host:
        host.old = server.environment | {"PYTHONPATH": str(released)}
        for name in ("posts", "pairs", "outputs"):
            host.add_collection(name, text("title"))
        assert run_old(host, FILL) == ""
        host.add_fields("queue_tasks", text("tenant"), text("meta"))
        host.create("posts", id="thefirstpost123")
        yield host


def run_old(host, source):
    """Returns the last line that it printed, or else that of its error."""
    command = [sys.executable, "-c", textwrap.dedent(source)]
    done = subprocess.run(
        command, env=host.old, cwd=host.server.dir, capture_output=True, text=True, timeout=60
    )
    return "".join((done.stdout or done.stderr).splitlines()[-1:])


def assert_whole(host):
    connection = host.connection
    assert connection.import_schema(dry_run=True) == []
    assert faults(host) == []
    assert not host.sql(
        "SELECT name FROM sqlite_schema WHERE name GLOB '_queue_rings' OR name GLOB '*_ready'"
    )
    jobs = Queue[str, int]("jobs", connection=connection)
    tasks = {task.task: task for task in jobs.tasks()}
    assert {
        name: task.state for name, task in tasks.items() if name != task.state
    } == dict.fromkeys(("urgent", "first", "second"), "ready")
    assert len(tasks) == 11
    assert jobs.get(tasks["succeeded"].id).result(0) == 2**64 + 1
    assert (tasks["failed"].failed_reason, tasks["running"].message) == ("Why", "half")
    assert [(row["owner"], row["error"]) for row in host.records("queue_status")] == [
        ("ann", "Why")
    ]

    limited = {info.queue: info for info in connection.queues()}["limited"]
    assert (limited.paused, limited.max_running, limited.rate) == (True, 2, "100/m")
    assert [one.timing for one in connection.schedules()] == ["0 3 * * * (Europe/Helsinki)"]
    assert host.engine.query("subscribers", topic="orders") == [*host.engine.query("open_queues")]
    host.ok("PATCH", "/collections/posts/records/thefirstpost123", {"title": "new"})
    events = Queue[RecordEvent]("events", connection=connection).consume(timeout=0)
    assert [job.task.action for job in events] == ["create", "update"]

    assert jobs.push("again", key="k").id == tasks["running"].id
    jobs.push("new")
    assert jobs.retry() == 1
    connection.maintain()
    ran = []
    jobs.handler(prefetch=0)(lambda task: ran.append(task) or 0)
    jobs.drain(30)
    assert ran == ["urgent", "running", "first", "second", "new", "failed", "waiting", "blocked"]


def assert_editable(host):
    *fields, added = host.add_fields("users", text("nickname"))["fields"]
    host.change("users", fields=[*fields, added | {"name": "alias"}])
    host.change("users", fields=fields)


def test_a_live_upgrade_under_load_keeps_everything(host, programs):
    with pytest.raises(SchemaError, match=r"version 1 .* Run `pbqueue import-schema`"):
        Queue("load", connection=host.connection).push(-1)
    old = programs.start(programs.write("load.py", LOAD), env=host.old)
    until(lambda: len(programs.lines("ran")) > 30)

    host.connection.import_schema()

    assert old.wait(60) == 0
    errors = dict(line.split(": ", 1) for line in programs.lines("errors"))
    assert errors.keys() == {"push", "transaction", "worker"}
    assert "Upgrade pbqueue" in errors["worker"] and "Upgrade pbqueue" in errors["push"]
    assert host.sql("SELECT count(*) FROM pairs") == [
        [str(Queue("paired", connection=host.connection).size())]
    ]
    ran, load = set(programs.lines("ran")), Queue[int]("load", connection=host.connection)

    @load.handler(concurrency=4)
    def handle(number, job):
        if number % 5 == 0:
            job.create_record("outputs", {"title": str(number)})
        ran.add(str(number))

    load.drain(60)
    pushed = programs.lines("pushed")
    assert ran == set(pushed)
    assert sorted(row["title"] for row in host.records("outputs")) == sorted(pushed[::5])
    assert faults(host) == []
    assert_editable(host)


@pytest.mark.parametrize("way", ["live", "migration"])
def test_an_upgrade_keeps_every_state_and_refuses_the_old_release(host, tmp_path, way):
    if way == "live":
        host.connection.import_schema()
    else:
        write_engine(tmp_path / "pb_migrations")
        host.server.stop()
        host.server.start()
    before = host.sqlite_schema(), host.sql("SELECT * FROM queue_tasks")
    attempts = """
        from pbqueue import *
        jobs, said = Queue[str, int]("jobs"), []
        def transact():
            with Transaction() as tx:
                tx.push(jobs, tx.create_record("pairs", {}))
        for attempt in (
            lambda: jobs.push("a"), lambda: jobs.push("a", key="other"), lambda: jobs.reserve(5),
            jobs.stats, jobs.pause, jobs.purge, transact, jobs.connection.import_schema,
        ):
            try:
                attempt()
            except SchemaError as error:
                said.append("Upgrade pbqueue" in str(error))
        print(said)
    """
    assert run_old(host, attempts) == str([True] * 8)
    assert (host.sqlite_schema(), host.sql("SELECT * FROM queue_tasks")) == before
    assert host.records("pairs") == []
    assert_whole(host)


def test_an_upgrade_that_is_cut_off_anywhere_leaves_a_working_engine_and_app(host, programs):
    """Each try gets further than the last. Until the switch, the old release works."""
    source = """
        import sys
        from pbqueue import *
        queue = Queue[int, int]("alive")
        queue.process()(lambda number: number)
        for line in sys.stdin:
            print(queue.connection.import_schema(), queue.push(7, group="g").result(20), flush=True)
    """
    command = [sys.executable, "-c", textwrap.dedent(source)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    cut_off, checked = CutOff(), 0

    with (
        Proxy(host.server) as proxy,
        subprocess.Popen(command, env=host.old, cwd=programs.folder, text=True, **pipes) as old,
    ):
        proxy.rule, connection = cut_off, proxy.connection(retry_for=0)
        while True:
            try:
                connection.import_schema()
                break
            except ServerUnavailable:
                assert_editable(host)
            if host.sql("SELECT version FROM _queue_engine") == [["1"]]:
                print(file=old.stdin, flush=True)
                assert old.stdout.readline() == "[] 7\n"
                checked += 1
        old.kill()
    assert cut_off.cuts > checked > 5
    assert host.connection.import_schema(dry_run=True) == []
    assert faults(host) == []


BROKEN = {
    "a trigger that reads a missing column": {
        "more_sql": "CREATE QUERY notes () BEGIN $answer((SELECT note FROM _queue_minutes)); END;"
    },
    "a migration that breaks the old triggers": {
        "before_rename": "ALTER TABLE _queue_wakeups ADD COLUMN since INT; DROP TABLE _queue_lines;"
    },
    "a switch that fails": {"switch_bad": "INSERT INTO _queue_engine VALUES (2);"},
}


@pytest.mark.parametrize("fault", BROKEN)
def test_an_upgrade_that_fails_leaves_the_engine_working_and_the_app_editable(own_server, fault):
    with Host(own_server) as host:
        before = host.engine.push(group="g")
        with pytest.raises(ServerError, match="refused the queue's SQL"):
            run(live.install(host.connection.session, engine=later_build(**BROKEN[fault])))
        assert_editable(host)
        assert [job.id for job in host.engine.claim()] == [before]
        assert host.engine.push(group="g")


def test_an_older_release_of_the_same_format_leaves_a_newer_engine_alone(own_server):
    connection, later = own_server.connection(), later_build()
    run(live.install(connection.session, engine=later))
    assert connection.import_schema() == []
    with Host(own_server) as host:
        assert host.engine.query("ping")["build"] == later.id


def test_a_call_of_a_later_version_is_rolled_back(engine, api):
    for call in (engine.chunk(1).call(), engine.chunk(1, key="k").call()):
        assert api.post(call.path[4:], json=call.body | {"engine": 3}).status_code == 400
    assert engine.counts() == {}
