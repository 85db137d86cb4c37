import subprocess

import pytest
from typer.testing import CliRunner

from pbqueue import LocalServer, Queue, RecordEvent, SettingsError
from pbqueue.cli import app
from pbqueue.local_server import find_binary
from support import Api

NOTES = """
migrate((app) => {
  const fields = ["title", "text", "owner"].map((name) => ({ name, type: "text" }));
  app.save(new Collection({ id: "only_here", name: "notes", type: "base", fields }));
  const early = new Record(app.findCollectionByNameOrId("notes"));
  early.set("id", "early0000000000");
  app.save(early);
});
"""


def pbqueue(line, *more):
    result = CliRunner().invoke(app, [*line.split(), *map(str, more)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def migrations(tmp_path):
    (folder := tmp_path / "pb_migrations").mkdir()
    (folder / "1000000000_notes.js").write_text(NOTES)
    return folder


def test_bind_and_unbind(events, uploads, api, ada):
    record = api.create("uploads", owner=ada.id)
    line = "bind events uploads --on create,delete --on update --changed title --owner owner"
    assert pbqueue(f"{line} --backfill").splitlines() == [
        "Bound uploads to events, on create, delete, update.",
        "Existing records enqueued: 1.",
    ]
    for change in ({"text": "unwatched"}, {"title": "new"}):
        api.ok("PATCH", f"/collections/uploads/records/{record['id']}", change)
    assert [task.task.action for task in events.tasks()] == ["create", "update"]
    assert len(ada.records("queue_status")) == 2
    assert pbqueue("unbind events uploads") == "Unbound uploads from events.\n"
    assert pbqueue("unbind events uploads") == "uploads was not bound to events.\n"


def test_allow_users_and_forbid_users(server, ada):
    def push(queue):
        body = {"queue": queue, "owner": ada.id}
        return ada.post("/collections/queue_status/records", json=body).is_success

    pbqueue("allow-users capped --cap 1 --url", server.url)
    pbqueue("allow-users closed")
    pbqueue("forbid-users closed")
    assert [push("capped"), push("capped"), push("closed")] == [True, False, False]


@pytest.mark.parametrize("command", ["bind", "unbind", "allow-users", "forbid-users"])
def test_the_help_has_an_example(command):
    assert f"Example:\n    pbqueue {command} " in pbqueue(f"{command} --help")


def test_a_migration_binds_on_a_fresh_server_and_can_be_undone(migrations):
    def triggers():
        return api.sql("SELECT name FROM sqlite_schema WHERE name GLOB '_queue_bound*'")

    pbqueue("import-schema --migration", migrations)
    line = "bind events notes --on create,update --changed title --owner owner --backfill"
    assert pbqueue(f"{line} --migration", migrations).startswith("Wrote")
    assert pbqueue(f"{line} --migration", migrations).startswith("Nothing was written")
    pbqueue("bind gone notes --migration", migrations)
    pbqueue("unbind gone notes --migration", migrations)

    data = migrations.parent / "pb_data"
    with LocalServer(data, import_schema=False) as server, Api(server) as api:
        events = Queue[RecordEvent]("events", connection=server.connection())
        late = api.create("notes", owner="someone")["id"]
        for change in ({"text": "unwatched"}, {"title": "new"}):
            api.ok("PATCH", f"/collections/notes/records/{late}", change)
        assert [task.task for task in events.tasks()] == [
            RecordEvent("notes", "early0000000000", "create"),
            RecordEvent("notes", late, "create"),
            RecordEvent("notes", late, "update"),
        ]
        assert len(api.records("queue_tasks")) == 3
        assert "owner = " in api.ok("GET", "/collections/queue_status")["listRule"]

        migrated = triggers()
        events.bind("notes", on=["create", "update"], changed=["text"])
        assert triggers() == migrated

        down = [find_binary(), "migrate", "down", "3", "--dir", data]
        subprocess.run(down, input=b"y\n", check=True, capture_output=True)
        assert triggers() == []


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        (["bind events notes"], "import-schema --migration` must come first"),
        (["import-schema", "bind events notes --owner author"], "notes has no field 'author'"),
    ],
)
def test_a_migration_that_does_not_fit_says_why(lines, complaint, migrations):
    for line in lines:
        pbqueue(f"{line} --migration", migrations)
    with pytest.raises(SettingsError, match=complaint):
        LocalServer(migrations.parent / "pb_data", import_schema=False).start()
