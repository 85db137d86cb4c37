import json

import pytest

from pbqueue import Connection, LocalServer, Queue
from support import Api


@pytest.fixture
def stock(monkeypatch):
    """A server without the queue, named by the environment."""
    with LocalServer(import_schema=False) as server, Api(server) as server.api:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


def test_from_a_stock_server_to_a_queue_and_back(bare_cli, stock):
    def tables():
        return stock.api.sql("SELECT name FROM sqlite_schema WHERE name NOT LIKE 'sqlite%'")

    before = tables()
    assert "pbqueue import-schema" in bare_cli.error("stats")
    assert "pbqueue import-schema" in bare_cli.error("health")
    assert "pbqueue import-schema" in bare_cli("why", "jobs")
    ran = bare_cli.run("doctor")
    assert (ran.status, "pbqueue import-schema" in ran.out) == (1, True)

    assert "Would create queue_tasks" in bare_cli("import-schema", "--dry-run")
    assert tables() == before
    assert "enable the batch API" in bare_cli("import-schema", "--enable-batch")
    assert stock.api.ok("GET", "/settings")["batch"]["enabled"]
    assert "up to date" in bare_cli("import-schema")
    bare_cli("push", "jobs", "1")

    stock.api.ok("PATCH", "/collections/users", {"listRule": "@collection.queue_status.id ?= id"})
    assert "users refers to queue_status in an API rule" in bare_cli.error("uninstall", "--yes")
    stock.api.ok("PATCH", "/collections/users", {"listRule": 'name = "queue_status"'})
    assert "Pass --yes" in bare_cli.error("uninstall")
    assert bare_cli.run("uninstall", stdin=b"n\n", terminal=True).status == 1
    assert len(stock.api.records("queue_tasks")) == 1
    assert "Removed" in bare_cli("uninstall", stdin=b"y\n", terminal=True)
    assert sorted(tables()) == sorted(before)
    assert "has no queue" in bare_cli("uninstall", "--yes")


def test_a_migration_needs_no_server_and_installs_the_queue(bare_cli, tmp_path, monkeypatch):
    assert "pb_migrations" in bare_cli("import-schema", "--migration", "pb_migrations")
    assert "no --dry-run" in bare_cli.error("import-schema", "--migration", "x", "--dry-run")
    with LocalServer(tmp_path / "pb_data", import_schema=False) as server:
        assert Queue("jobs", connection=server.connection()).push(1).created
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        assert "_pbqueue_engine.js, delete them" in bare_cli("uninstall", "--yes")
    assert "Nothing was written" in bare_cli("import-schema", "--migration", "pb_migrations")


def test_a_login_is_made_after_a_warning_and_works_until_it_is_revoked(bare_cli, stock):
    stock.connection().import_schema()
    rule = '@request.auth.id != ""'
    notes = {"name": "notes", "type": "base", "listRule": rule, "deleteRule": rule}
    stock.api.ok("POST", "/collections", notes)

    assert "notes (list, delete)" in bare_cli.error("account", "create", "box")
    assert bare_cli("account", "list") == "There is no limited login.\n"
    printed = bare_cli("account", "create", "box", "--yes")
    settings = dict(line.removeprefix("POCKETBASE_").split("=") for line in printed.splitlines())
    limited = Connection(**{name.lower(): value for name, value in settings.items()})
    assert Queue("jobs", connection=limited).push(1).created
    (listed,) = json.loads(bare_cli("account", "list", "--json"))
    assert listed["email"] == settings["EMAIL"]

    assert "Pass --yes" in bare_cli.error("account", "revoke", "box")
    assert bare_cli("account", "revoke", "box", "--yes") == "Revoked box.\n"
    assert "no login box" in bare_cli.error("account", "revoke", "box", "--yes")
