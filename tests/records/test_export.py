"""From a development server to a fresh one, by `pb_migrations` alone."""

import json
import shutil

import pytest
from typer.testing import CliRunner

from pbqueue import LocalServer, Queue, SettingsError, Topic, admin
from pbqueue.admin import accounts
from pbqueue.cli import app
from pbqueue.engine import calls
from pbqueue.local_server import find_binary
from pbqueue.wire.drivers import run
from support.host import Host, text


@pytest.fixture
def dev(tmp_path, monkeypatch):
    """It has automigrate on, as `pocketbase serve` does."""
    wrapper = tmp_path / "pocketbase"
    wrapper.write_text(f'#!/bin/sh\nexec {find_binary()} "$@" --automigrate\n')
    wrapper.chmod(0o755)
    with LocalServer(tmp_path / "dev/pb_data", binary=wrapper) as server, Host(server) as host:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield host


def export(dev):
    folder = dev.server.dir.with_name("pb_migrations")
    result = CliRunner().invoke(app, ["export-setup", str(folder)], catch_exceptions=False)
    return result.stdout


def deploy(dev):
    folder = dev.server.dir.parents[1] / "production"
    shutil.copytree(
        dev.server.dir.with_name("pb_migrations"), folder / "pb_migrations", dirs_exist_ok=True
    )
    return LocalServer(folder / "pb_data", import_schema=False)


def setup_of(connection):
    return sorted(map(json.dumps, run(calls.query(connection.session, "setup"))))


def test_the_setup_reaches_production_and_later_files_hold_only_what_changed(dev):
    dev.add_collection("notes", text("title"), text("owner"))
    queue, other = Queue("it's {{odd}}"), Queue("other")
    queue.bind("notes", on=["create", "update"], changed=["title"], owner="owner")
    queue.configure(max_running=2, rate="10/m")
    other.configure(max_running=1)
    other.allow_users(cap=3)
    other.schedule("often", {"a": [[1]]}, every=0.1, priority=2)
    other.save_schedules()
    Topic("orders").subscribe(queue)
    assert export(dev).count("Wrote") == 2 and "Nothing was written" in export(dev)
    with deploy(dev) as production, Host(production) as host:
        assert setup_of(host.connection) == setup_of(dev.connection)
        assert {one.level for one in admin.doctor(host.connection) if one.check != "queues"} == {
            "ok"
        }
        host.create("notes")
        assert Queue(queue.name, connection=host.connection).size() == 1
        tuned = Queue("other", connection=host.connection)
        assert tuned.reserve(30).task == {"a": [[1]]}
        tuned.configure(max_running=9)

    other.configure(rate="1/s")
    export(dev)
    with deploy(dev) as production, Host(production) as host:
        tuned = next(one for one in host.connection.queues() if one.queue == "other")
        assert (tuned.max_running, tuned.rate) == (9, "1/s")

    other.configure(rate=None)
    queue.unbind("notes")
    queue.configure(max_running=None, rate=None)
    other.forbid_users()
    other.unschedule("often")
    Topic("orders").unsubscribe(queue)
    assert export(dev).count("Wrote") == 1
    with deploy(dev) as production, Host(production) as host:
        (left,) = map(json.loads, setup_of(host.connection))
        assert left == ["limit", "other", "max_running", [9]]
        assert host.collections()["queue_status"]["createRule"] is None


def test_automigrates_files_for_queue_collections_do_not_break_a_fresh_server(dev):
    accounts.create(dev.connection, "worker")
    for name in ("queue_tasks", "queue_accounts"):
        dev.add_fields(name, text("mine"))
    (finding,) = [one for one in admin.doctor(dev.connection) if one.check == "migrations"]
    assert finding.level == "warning"
    export(dev)
    with deploy(dev) as production, Host(production) as host:
        assert host.connection.import_schema(dry_run=True) == []
        assert "mine" in [field["name"] for field in host.collections()["queue_tasks"]["fields"]]


def test_a_binding_that_has_lost_a_field_is_not_exported(dev):
    dev.add_collection("notes", text("title"))
    Queue("jobs").bind("notes", on=["update"], changed=["title"])
    fields = [one for one in dev.collections()["notes"]["fields"] if one["name"] != "title"]
    dev.ok("PATCH", "/collections/notes", {"fields": fields})
    with pytest.raises(SettingsError, match="no field 'title' now"):
        export(dev)
