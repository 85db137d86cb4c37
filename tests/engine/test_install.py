"""Installing and upgrading over HTTP."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pbqueue import SchemaError, ServerUnavailable
from pbqueue.engine.install import live, schema
from pbqueue.wire.drivers import run
from support import Proxy, until
from support.engine import Engine, faults
from support.host import CutOff, text
from support.releases import later_build

COLLECTIONS = Path(__file__).parents[2] / "schema" / "collections.json"
NEW_TABLE = (
    "CREATE TABLE _queue_notes (note TEXT); ALTER TABLE _queue_minutes ADD COLUMN noted INT;"
)


def upgrade(connection, build):
    return run(live.install(connection.session, engine=build))


def test_a_dry_run_tells_the_changes_and_a_second_install_has_none(host):
    before = host.sqlite_schema()
    planned = host.connection.import_schema(dry_run=True)
    assert host.sqlite_schema() == before
    assert {"create queue_tasks", "install the engine's triggers"} < set(planned)
    assert host.connection.import_schema() == planned

    task, installed = host.engine.push(), (host.sqlite_schema(), host.collections())
    assert host.connection.import_schema() == []
    assert (host.sqlite_schema(), host.collections()) == installed
    assert host.engine.states(task) == ["ready"]


def test_processes_that_install_at_the_same_time_all_succeed(host):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: host.server.connection().import_schema(), range(3)))
    assert host.connection.import_schema(dry_run=True) == []


def test_with_only_the_collections_every_call_names_the_fix_and_no_record_is_lost(host):
    assert host.load(json.loads(COLLECTIONS.read_text())).is_success
    engine = host.engine
    calls = [engine.push, engine.claim, engine.report, engine.upkeep, lambda: engine.query("ping")]
    for call in calls * 2:
        with pytest.raises(SchemaError, match=r"triggers are missing.*pbqueue import-schema"):
            call()
    early = host.create("queue_tasks", queue="jobs", task="early", state="new")

    assert host.connection.import_schema() == ["install the engine's triggers"]
    assert [job.id for job in engine.claim()] == [early["id"]]
    assert faults(host) == []


def test_a_repair_keeps_the_users_fields_indexes_and_rules(host):
    host.connection.import_schema()
    own_index = "CREATE INDEX mine ON queue_tasks (tenant)"
    indexes = host.add_fields("queue_tasks", text("tenant"))["indexes"]
    host.change("queue_tasks", indexes=[*indexes[1:], own_index], createRule="tenant = 'a'")
    host.change("queue_stats", listRule="", viewQuery="SELECT id FROM queue_counts")
    task = host.create("queue_tasks", queue="jobs", tenant="a")

    assert host.connection.import_schema() == ["update queue_tasks", "update queue_stats"]
    after = host.collections()
    assert sorted(after["queue_tasks"]["indexes"]) == sorted([*indexes, own_index])
    assert (after["queue_tasks"]["createRule"], after["queue_stats"]["listRule"]) == (
        "tenant = 'a'",
        "",
    )
    assert [(row["id"], row["tenant"]) for row in host.records("queue_tasks")] == [
        (task["id"], "a")
    ]
    assert host.engine.counts() == {"ready": 1}


def test_deleted_collections_and_triggers_are_put_back(host):
    host.connection.import_schema()
    tasks = host.engine.push_all("abc")
    host.engine.claim(1)
    ((trigger,),) = host.sql("SELECT name FROM sqlite_schema WHERE name GLOB '*_task_deleted_*'")
    host.sql(f"DROP TRIGGER {trigger}; DELETE FROM queue_tasks WHERE task = '\"c\"'")
    for name in reversed(list(schema.IDS)[list(schema.IDS).index("queue_locks") :]):
        host.ok("DELETE", f"/collections/{name}")
    host.connection.import_schema()
    assert host.engine.counts() == {"ready": 2}
    assert [job.id for job in host.engine.claim()] == tasks[:2]


@pytest.mark.parametrize("name", ["queue_tasks", "Queue_Status", "queue_stats"])
def test_a_collection_of_the_apps_with_one_of_our_names_is_refused_and_spared(host, name):
    host.add_collection(name, text("queue"))
    before = host.sqlite_schema()
    with pytest.raises(SchemaError, match=f"of its own named {name}"):
        host.connection.import_schema()
    assert host.connection.uninstall() == []
    assert host.sqlite_schema() == before


def test_a_renamed_collection_is_refused(host):
    host.connection.import_schema()
    host.change("queue_pushes", name="pushes")
    with pytest.raises(SchemaError, match="queue_pushes was renamed to pushes"):
        host.connection.import_schema()


def test_an_import_that_fails_leaves_the_server_working(host):
    host.add_npm_queue()
    host.add_collection("posts", indexes=["CREATE INDEX queue_queries_me ON posts (id)"])
    with pytest.raises(SchemaError, match="Nothing was changed"):
        host.connection.import_schema()
    assert "state" not in host.create("queue_tasks", queue="jobs")


def test_a_newer_engine_is_never_replaced(host):
    host.connection.import_schema()
    host.sql("UPDATE _queue_engine SET version = 3, build = 'later'")
    with pytest.raises(SchemaError, match=r"newer engine.*Upgrade pbqueue"):
        host.connection.import_schema()
    assert host.sql("SELECT build FROM _queue_engine") == [["later"]]


def test_an_install_that_is_cut_off_at_any_point_can_be_run_again(host):
    """Each try gets further than the last, and never hears the answer to it."""
    tasks = host.add_npm_queue()
    with Proxy(host.server) as proxy:
        proxy.rule = cut_off = CutOff()
        connection = proxy.connection(retry_for=0)
        for tries in itertools.count():  # noqa: B007
            try:
                connection.import_schema()
                break
            except ServerUnavailable:
                pass
    assert tries == cut_off.cuts > 5
    assert host.connection.import_schema(dry_run=True) == []
    host.assert_adopted(*tasks)


def test_the_engine_upgrades_under_load_with_no_task_lost_or_repeated(host):
    host.connection.import_schema()
    pushed, ran, stop = [], [], threading.Event()

    def work(name):
        engine = Engine(host.connection)
        while not stop.is_set():
            pushed.extend([*engine.push_all("ab"), engine.push(group=name)])
            pushed.append(host.create("queue_tasks", queue="jobs")["id"])
            for job in engine.claim(worker=name):
                ran.append(job.id)
                assert engine.settle(job, "succeeded", drop=True)

    with ThreadPoolExecutor(2) as pool:
        workers = [pool.submit(work, name) for name in ("one", "two")]
        try:
            for build in (later_build(release="8.0.0"), later_build(before_notes=NEW_TABLE)):
                until(lambda seen=len(ran): len(ran) > seen)  # noqa: B008
                assert upgrade(host.connection, build) == ["install the engine's triggers"]
                assert host.engine.query("ping")["build"] == build.id
        finally:
            stop.set()
    assert [worker.result() for worker in workers] == [None, None]
    while jobs := host.engine.claim():
        ran += [job.id for job in jobs]
        host.engine.report(outcomes=[(job, {"state": "succeeded", "drop": True}) for job in jobs])
    assert sorted(ran) == sorted(pushed)
    assert faults(host) == []
    assert sorted(host.sql("SELECT name FROM sqlite_schema WHERE type = 'trigger'")) == sorted(
        [build.name_of(trigger)] for trigger in build.triggers
    )


def test_a_database_of_the_npm_package_is_adopted_whole(host):
    tasks = host.add_npm_queue("another_id")
    assert "update queue_tasks" in host.connection.import_schema()
    assert host.connection.import_schema() == []
    host.assert_adopted(*tasks)


def test_adoption_never_takes_over_a_field_of_the_users(host):
    host.add_npm_queue()
    host.add_fields("queue_tasks", text("result"))
    with pytest.raises(SchemaError, match=r"of its own named queue_tasks\.result"):
        host.connection.import_schema()
