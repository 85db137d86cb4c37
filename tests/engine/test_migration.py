"""The engine as a JS migration. PocketBase applies those of `pb_migrations` as it starts."""

import subprocess

import pytest

from pbqueue import LocalServer, SettingsError
from pbqueue.engine.install.migration_file import write_engine
from pbqueue.local_server import find_binary
from support.host import Host, text
from support.releases import later_build


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "pb_migrations"


@pytest.fixture
def host(tmp_path):
    with LocalServer(tmp_path / "pb_data", import_schema=False) as server, Host(server) as host:
        yield host


def migrate(host, *arguments):
    """Returns what PocketBase printed."""
    host.server.stop()
    command = [find_binary(), "migrate", *arguments, "--dir", host.server.dir, "--dev=false"]
    done = subprocess.run(command, input="y\n", capture_output=True, text=True)
    return done.stdout + done.stderr


def write_later_release(folder):
    later = later_build()
    return write_engine(folder, engine=later), later


def test_a_file_is_written_only_for_a_change_and_sorts_last(folder):
    first = write_engine(folder)
    assert write_engine(folder) == first
    (own := folder / "2999999999_mine.js").write_text("")
    second, _ = write_later_release(folder)
    third = write_engine(folder)
    assert sorted(folder.iterdir()) == [first, own, second, third]


def test_a_folder_that_cannot_be_made_is_named(folder):
    folder.write_text("")
    with pytest.raises(SettingsError, match=r"Cannot write a migration into .*pb_migrations"):
        write_engine(folder)


def test_a_migration_installs_upgrades_and_reverts(host, folder):
    before = host.sqlite_schema()
    write_engine(folder, enable_batch=True)
    host.server.stop()
    host.server.start()
    assert host.connection.import_schema(dry_run=True, enable_batch=True) == []
    task = host.engine.push()
    (job,) = host.engine.claim()

    _, later = write_later_release(folder)
    assert "Applied" in migrate(host, "up")
    assert "Reverted" in migrate(host, "down", "1")
    assert "still holds tasks" in migrate(host, "down", "1")
    host.server.start()
    assert host.engine.query("ping")["build"] == later.id
    assert {name[-8:] for name, _ in host.sqlite_schema() if name.startswith("_pbqueue_")} == {
        later.id
    }
    assert host.engine.states(task) == ["running"]
    host.engine.ack(job)

    host.sql("INSERT INTO _queue_inbox (queue, collection, record, action) VALUES (1, 2, 3, 4)")
    assert "changes to bound records" in migrate(host, "down", "2")
    host.server.start()
    host.sql("DELETE FROM _queue_inbox")
    host.change("users", listRule="@collection.queue_status.owner ?= id")
    assert "users refers to queue_status in an API rule" in migrate(host, "down", "2")
    host.server.start()
    host.change("users", listRule=None)

    assert migrate(host, "down", "2").count("Reverted") == 2
    for path in folder.iterdir():
        path.unlink()
    host.server.start()
    assert host.sqlite_schema() == before


def test_a_migration_adopts_as_an_install_does_and_spares_a_newer_engine(host, folder):
    tasks = host.add_npm_queue("another_id")
    own_index = "CREATE INDEX mine ON queue_tasks (tenant)"
    host.add_fields("queue_tasks", text("tenant"))
    host.change("queue_tasks", indexes=[own_index], createRule="tenant = 'a'")
    write_engine(folder)
    host.server.stop()
    host.server.start()
    assert host.connection.import_schema(dry_run=True) == []
    live = host.collections()["queue_tasks"]
    assert (live["indexes"][0], live["createRule"]) == (own_index, "tenant = 'a'")
    assert not host.ok("GET", "/settings")["batch"]["enabled"]
    host.assert_adopted(*tasks)

    host.sql("UPDATE _queue_engine SET version = 3, build = 'newer'")
    write_later_release(folder)
    host.server.stop()
    host.server.start()
    assert host.sql("SELECT build FROM _queue_engine") == [["newer"]]


def test_a_migration_refuses_a_collection_of_the_apps(host, folder):
    host.add_collection("queue_status", text("mine"))
    before = host.sqlite_schema()
    path = write_engine(folder)
    assert "of its own named queue_status" in migrate(host, "up")
    path.unlink()
    host.server.start()
    assert host.sqlite_schema() == before
