"""The user's own application is never harmed, whatever is done to the queue."""

import json
import re
import sys

import pytest

from pbqueue import LocalServer, Queue, SchemaError
from pbqueue.engine.install import build, schema
from pbqueue.local_server import find_binary
from support.engine import faults
from support.host import Host, text
from support.tour import tour

OURS = list(schema.IDS)
RULES = ("listRule", "viewRule", "createRule", "updateRule", "deleteRule")


def engine_sql():
    return " ".join(" ".join(trigger.statements) for trigger in build.current().triggers)


def edit_own_fields(host):
    """Each of these makes SQLite check every trigger in the database."""
    choice = {"name": "kind", "type": "select", "values": ["a", "b"], "maxSelect": 1}
    host.add_collection("notes", text("title"))
    *others, added = host.add_fields("notes", choice)["fields"]
    note = host.create("notes", title="mine", kind="a")
    host.change("notes", fields=[*others, added | {"name": "kinds", "maxSelect": 2}])
    assert host.ok("GET", f"/collections/notes/records/{note['id']}")["kinds"] == ["a"]
    host.change("notes", fields=others, name="memos")
    host.ok("DELETE", "/collections/memos")


def test_the_users_fields_can_be_edited_beside_a_working_queue(host):
    host.connection.import_schema()
    host.engine.push()
    edit_own_fields(host)
    host.engine.ack(*host.engine.claim())
    assert host.engine.counts() == {}


def test_no_order_of_deletion_leaves_a_trigger_that_names_a_missing_table(host):
    """PocketBase deletes a collection only if no other has a relation to it."""
    host.connection.import_schema()
    live = {name: host.collections()[name] for name in OURS}
    names = {collection["id"]: name for name, collection in live.items()}
    needs = {
        name: {names[f["collectionId"]] for f in live[name]["fields"] if f["type"] == "relation"}
        for name in OURS
    }
    named = {name: set() for name in OURS}
    for table, sql in host.sql("SELECT tbl_name, sql FROM sqlite_schema WHERE type = 'trigger'"):
        named[table] |= set(re.findall(r"\bqueue_\w+", sql))

    seen, unvisited = set(), [frozenset(OURS)]
    while unvisited:
        seen.add(left := unvisited.pop())
        assert all(named[name] <= left for name in left), left
        free = [name for name in left if not any(name in needs[other] for other in left - {name})]
        unvisited += {left - {name} for name in free} - seen
    assert frozenset() in seen


def test_deleting_the_collections_in_the_dashboard_never_breaks_the_app(host):
    host.connection.import_schema()
    host.add_collection("posts")
    Queue("jobs", connection=host.connection).bind("posts", on=["create"])
    left = list(OURS)
    while left:
        gone = next(name for name in left if host.delete(f"/collections/{name}").is_success)
        left.remove(gone)
        host.add_fields("posts", text(f"after_{gone}"))
    host.create("posts")


def test_an_import_that_deletes_what_it_lacks_removes_all_of_the_queue_or_nothing(host):
    own = [host.collections()["users"]]
    host.connection.import_schema()
    host.engine.push(group="g")
    live = host.collections()
    old_snapshot = [live[name] for name in ("queue_tasks", "queue_locks", "queue_stats")]
    assert host.load(own + old_snapshot, delete_missing=True).status_code == 400
    host.change("users")  # PocketBase's cache is wrong after any failed import
    assert host.engine.counts() == {"ready": 1}

    assert host.load(own, delete_missing=True).is_success
    edit_own_fields(host)
    with pytest.raises(SchemaError, match="pbqueue import-schema"):
        host.engine.push()
    host.connection.import_schema()
    task = host.engine.push(group="g")
    host.engine.upkeep()
    assert [job.id for job in host.engine.claim()] == [task]


def test_an_import_of_the_apps_own_snapshot_keeps_the_queue_working(host):
    host.connection.import_schema()
    task = host.engine.push()
    snapshot = list(host.collections().values())
    assert host.load(snapshot, delete_missing=True).is_success
    assert host.connection.import_schema(dry_run=True) == []
    assert [job.id for job in host.engine.claim()] == [task]


def test_the_dashboard_cannot_take_a_field_from_under_the_triggers(host):
    host.connection.import_schema()
    fields = host.collections()["queue_tasks"]["fields"]
    renamed = [field | {"name": "x"} if field["name"] == "owner" else field for field in fields]
    for changed in (renamed, [field for field in fields if field["name"] != "owner"]):
        assert host.patch("/collections/queue_tasks", json={"fields": changed}).status_code == 400


def test_no_field_that_the_user_adds_can_capture_a_name_in_the_engines_sql(host):
    words = set(re.findall(r"(?<![\w.'])[a-z][a-z_]*(?![\w.('])", engine_sql()))
    words -= {"id", "rowid", "true", "false", "null", "expand"}  # which no field may be called
    collections = json.loads(schema.as_json())
    for fields in (collection["fields"] for collection in collections if "fields" in collection):
        fields += map(text, sorted(words - {field["name"] for field in fields}))
    assert (loaded := host.load(collections)).is_success, loaded.text
    host.connection.import_schema()
    tour(host.connection, host)
    assert faults(host) == []


def test_install_opens_no_rule_and_changes_nothing_of_the_apps(host):
    settings, collections = host.ok("GET", "/settings"), host.collections()
    host.connection.import_schema()
    live = host.collections()
    assert {live[name][rule] for name in OURS for rule in RULES} == {None}
    assert not any(live[name]["system"] for name in OURS)
    assert {name: live[name] for name in collections} == collections
    assert host.ok("GET", "/settings") == settings


def test_triggers_read_no_view_and_name_no_index():
    assert not re.search("queue_stats|INDEXED BY", engine_sql())


def test_uninstall_leaves_the_database_as_it_was(host):
    host.add_collection("posts", text("title"))
    before, names = host.sqlite_schema(), host.collections().keys()
    host.connection.import_schema()
    Queue("jobs", connection=host.connection).bind("posts", on=["create"])
    host.create("posts", title="kept")
    host.engine.push_all("ab", group="g")
    host.engine.claim()
    assert sorted(host.connection.uninstall()) == sorted(OURS)
    assert (host.sqlite_schema(), host.collections().keys()) == (before, names)
    assert host.get("/collections/queue_tasks/records").status_code == 404
    assert [post["title"] for post in host.records("posts")] == ["kept"]
    assert host.connection.uninstall() == []


@pytest.mark.parametrize(
    "mine",
    [
        {"fields": [{"name": "job", "type": "relation", "collectionId": "qgf0f8rtdk0s6pq"}]},
        {"type": "view", "viewQuery": "SELECT id FROM Queue_Tasks"},
    ],
    ids=["relation", "view"],
)
def test_uninstall_refuses_while_the_app_refers_to_the_queue(host, mine):
    host.connection.import_schema()
    host.ok("POST", "/collections", {"name": "mine", **mine})
    with pytest.raises(SchemaError, match="mine refers to queue_tasks"):
        host.connection.uninstall()
    assert host.connection.import_schema(dry_run=True) == []


def test_uninstall_takes_a_renamed_collection_and_spares_a_namesake(host):
    host.connection.import_schema()
    host.change("queue_queries", name="renamed")
    host.add_collection("queue_queries", text("mine"))
    assert "renamed" in host.connection.uninstall()
    assert [name for name in host.collections() if "queue" in name] == ["queue_queries"]


@pytest.mark.skipif(sys.platform == "win32", reason="the wrapper is a shell script")
def test_automigrate_is_left_no_file_that_would_fail_on_a_fresh_server(tmp_path):
    wrapper = tmp_path / "pocketbase"
    wrapper.write_text(f'#!/bin/sh\nexec "{find_binary()}" "$@" --automigrate=true\n')
    wrapper.chmod(0o755)
    with LocalServer(tmp_path / "pb_data", binary=wrapper) as server, Host(server) as host:
        host.connection.uninstall()
        host.add_collection("posts")
    (written,) = (tmp_path / "pb_migrations").iterdir()
    assert written.name.endswith("_created_posts.js")
