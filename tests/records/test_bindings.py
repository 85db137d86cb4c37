import asyncio
import queue as queues

import pytest

from pbqueue import InvalidOption, LocalServer, Queue, RecordEvent, ServerUnavailable
from pbqueue.admin import why
from pbqueue.local_server import find_binary
from support import Api

ALL = ["create", "update", "delete"]
TRACES = "SELECT name FROM sqlite_schema WHERE name GLOB '_queue_bound*'"


def taken(queue):
    """The events that wait in a queue, in order."""
    tasks = [task.task for task in queue.tasks("ready")]
    queue.purge("ready")
    return [(event.action, event.id) for event in tasks]


def update(api, record, collection="uploads", **fields):
    api.ok("PATCH", f"/collections/{collection}/records/{record['id']}", fields)


def test_only_creates_are_bound_by_default(events, uploads, api):
    events.bind("uploads")
    record = api.create("uploads")
    update(api, record, title="new")
    api.ok("DELETE", f"/collections/uploads/records/{record['id']}")
    assert [task.task for task in events.tasks()] == [
        RecordEvent("uploads", record["id"], "create")
    ]


def test_changes_arrive_in_order_in_each_bound_queue(events, uploads, api, connection):
    other = Queue[RecordEvent]("it's {{odd}} [[é]] {:x} <id>", connection=connection)
    events.bind("uploads", on=ALL)
    asyncio.run(other.abind(uploads["id"], on=["delete"]))
    record = api.create("uploads")
    update(api, record, title="new")
    api.ok("DELETE", f"/collections/uploads/records/{record['id']}")
    assert taken(events) == [(action, record["id"]) for action in ALL]
    assert taken(other) == [("delete", record["id"])]


def test_an_update_counts_only_if_a_watched_field_got_a_new_value(events, uploads, api):
    record = api.create("uploads", title="old")
    events.bind("uploads", on=["update"], changed=["title", "runs"])
    update(api, record, text="unwatched")
    update(api, record, title="old")
    assert taken(events) == []
    update(api, record, title="new")
    update(api, record, runs=1)
    assert taken(events) == [("update", record["id"])] * 2


def test_a_write_that_is_rolled_back_leaves_no_task(events, uploads, api):
    events.bind("uploads")
    good = {"method": "POST", "url": "/api/collections/uploads/records", "body": {}}
    bad = good | {"body": {"text": "x" * 51}}
    assert api.post("/batch", json={"requests": [good, bad]}).status_code == 400
    assert events.size() == 0
    api.ok("POST", "/batch", {"requests": [good, good]})
    assert events.size() == 2


@pytest.mark.parametrize("bound", ["before", "after"])
def test_an_idle_worker_is_woken_without_its_poll(bound, events, uploads, api):
    seen = queues.SimpleQueue()
    if bound == "before":
        events.bind("uploads")
    events.process()(lambda event: seen.put(event.id))
    if bound == "after":
        events.bind("uploads")
    for _ in range(5):
        assert api.create("uploads")["id"] == seen.get(timeout=30)


def test_a_backfill_enqueues_each_record_once_though_a_response_is_lost(uploads, api, proxy, ada):
    api.sql(
        "INSERT INTO uploads (id, owner) WITH RECURSIVE n(i) AS "
        "(SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 300) "
        f"SELECT printf('%015d', i), iif(i = 7, '{ada.id}', '') FROM n"
    )
    lost = []

    def lose_once(line, body):
        if b"CREATE TRIGGER" in body and not lost:
            lost.append(line)
            return "drop-response"
        return None

    proxy.rule = lose_once
    events = Queue[RecordEvent]("events", connection=proxy.connection())
    assert events.bind("uploads", owner="owner", backfill=True) == 300
    assert lost
    assert [status["record"] for status in ada.records("queue_status")] == [f"{7:015}"]
    assert taken(events) == [("create", f"{number:015}") for number in range(1, 301)]


def test_binding_again_replaces_the_binding(events, uploads, api):
    events.bind("uploads", on=ALL)
    events.bind("uploads", on=["update"])
    events.bind("uploads", on=["update"])
    record = api.create("uploads")
    update(api, record, title="new")
    assert taken(events) == [("update", record["id"])]


def test_unbind_leaves_the_tasks_and_no_other_trace(events, uploads, api):
    events.bind("uploads", on=ALL, changed=["title"])
    first = api.create("uploads")
    assert (events.unbind("uploads"), events.unbind("uploads")) == (True, False)
    api.create("uploads")
    assert taken(events) == [("create", first["id"])]
    assert api.sql(TRACES) == api.sql("SELECT * FROM _queue_bindings") == []


def test_a_binding_follows_the_rename_of_its_collection(events, uploads, api, ada):
    events.bind("uploads", on=["update", "delete"], changed=["title"], owner="owner")
    record = api.create("uploads", owner=ada.id)
    api.ok("PATCH", "/collections/uploads", {"name": "files"})
    update(api, record, "files", text="unwatched")
    update(api, record, "files", title="new")
    api.ok("DELETE", f"/collections/files/records/{record['id']}")
    assert [task.task for task in events.tasks()] == [
        RecordEvent("files", record["id"], action) for action in ("update", "delete")
    ]
    assert len(ada.records("queue_status")) == 2
    assert events.unbind("files")
    assert api.sql(TRACES) == api.sql("SELECT * FROM _queue_watched") == []


def test_bound_fields_can_be_renamed_and_deleted_and_updates_are_held_until_the_next_bind(
    events, uploads, api, change_fields, ada, connection
):
    events.bind("uploads", on=ALL, changed=["title", "text"], owner="owner")
    assert change_fields("uploads", title={"name": "head"}, owner={"name": "user"}).is_success
    record = api.create("uploads", user=ada.id)
    update(api, record, head="new")
    assert change_fields("uploads", drop=["head", "user"]).is_success
    update(api, record, runs=1)
    assert events.size() == 1
    assert [action for action, _ in taken(events)] == ["create"]
    assert api.records("queue_status") == []
    said = why(connection, "events")
    assert "Updates of uploads are held from events: it has no field title now." in said
    assert "have no owner" in said
    events.bind("uploads", on=ALL, changed=["text"])
    assert taken(events) == [("update", record["id"])] * 2
    assert "held" not in why(connection, "events")


def test_a_backfill_goes_in_steps_and_one_that_is_cut_off_goes_on(events, uploads, api, proxy):
    api.sql(
        "INSERT INTO uploads (id) WITH RECURSIVE n(i) AS "
        "(SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 12000) SELECT i FROM n"
    )
    steps = []
    proxy.rule = lambda line, body: (
        (
            b'{"query":"INSERT INTO _queue_inbox' in body
            and (steps.append(1) or len(steps) > 1)
            and "drop-request"
        )
        or None
    )
    with pytest.raises(ServerUnavailable):
        Queue("events", connection=proxy.connection(retry_for=0)).bind("uploads", backfill=True)
    assert events.size() == 5000 and "has not finished" in why(events.connection, "events")
    api.sql("DELETE FROM uploads WHERE id = '12000'")
    api.create("uploads")  # which gets the deleted record's rowid
    assert (events.bind("uploads", backfill=True), events.size()) == (11_999, 12_000)


@pytest.mark.parametrize("changed", [["owner"], []])
def test_switching_a_bound_field_between_single_and_multiple_changes_no_record(
    changed, events, uploads, api, change_fields, ada, bob
):
    record = api.create("uploads", owner=ada.id)
    events.bind("uploads", on=ALL, changed=changed, owner="owner")
    assert change_fields("uploads", owner={"maxSelect": 5}).is_success
    assert change_fields("uploads", owner={"maxSelect": 1}).is_success
    assert taken(events) == []
    update(api, record, owner=bob.id)
    assert taken(events) == [("update", record["id"])]
    assert len(bob.records("queue_status")) == 1


def test_a_task_is_as_old_as_the_change_behind_it(events, uploads, api):
    events.bind("uploads")
    api.create("uploads")
    api.sql("UPDATE _queue_inbox SET created = strftime('%Y-%m-%d %H:%M:%fZ', created, '-1 hour')")
    assert 3600 <= events.stats().oldest_ready < 7200


def test_a_recreated_collection_is_named_as_unbound(events, uploads, api, connection):
    events.bind("uploads")
    api.ok("DELETE", "/collections/uploads")
    api.ok("POST", "/collections", {"id": uploads["id"], "name": "uploads"})
    assert "Changes to uploads do not reach events" in why(connection, "events")


def test_a_bound_collection_can_be_deleted_and_its_binding_removed(events, uploads, api):
    events.bind("uploads")
    record = api.create("uploads")
    api.ok("DELETE", "/collections/uploads")
    assert taken(events) == [("create", record["id"])]
    assert events.unbind("uploads")
    assert api.sql(TRACES) == api.sql("SELECT * FROM _queue_bindings") == []


def test_a_bad_binding_is_refused_and_leaves_the_old_one(events, uploads, api, make_collection):
    make_collection("titles", type="view", viewQuery="SELECT id, title FROM uploads")
    events.bind("uploads")
    for collection, given, complaint in [
        ("nothing", {}, "no collection named 'nothing'"),
        ("titles", {}, "is a view"),
        ("queue_tasks", {}, "the queue's own"),
        ("uploads", {"on": "create"}, "a list of strings"),
        ("uploads", {"on": []}, "on must be"),
        ("uploads", {"on": ["insert"]}, "on must be"),
        ("uploads", {"changed": ["title"]}, 'Add "update"'),
        ("uploads", {"on": ALL, "changed": ["titel"]}, "no field 'titel'. It has id, title"),
        ("uploads", {"on": ALL, "changed": ["a`b"]}, "letters, digits"),
        ("uploads", {"owner": "runs"}, "single relation"),
    ]:
        with pytest.raises(InvalidOption, match=complaint):
            events.bind(collection, **given)
    api.create("uploads")
    assert events.size() == 1


def test_the_app_outlives_the_queue_and_uninstall_leaves_no_trace(own_server, own_api):
    def app_works():
        record = own_api.create("notes", title="old")
        update(own_api, record, "notes", title="new")
        own_api.ok("DELETE", f"/collections/notes/records/{record['id']}")

    def queue_collections():
        listed = own_api.ok("GET", "/collections?perPage=100")["items"]
        return [one["name"] for one in listed if one["name"].startswith("queue_")]

    fields = [{"name": "title", "type": "text"}]
    own_api.ok("POST", "/collections", {"name": "notes", "fields": fields})
    connection = own_server.connection()
    Queue("events", connection=connection).bind("notes", on=ALL, changed=["title"], owner="title")
    while names := queue_collections():
        assert any(own_api.delete(f"/collections/{name}").is_success for name in names)
        app_works()
    own_api.ok("PATCH", "/collections/notes", {"name": "renamed"})
    own_api.ok("PATCH", "/collections/renamed", {"name": "notes"})

    connection.import_schema()
    assert Queue("events", connection=connection).size() > 0
    connection.uninstall()
    app_works()
    assert own_api.sql("SELECT name FROM sqlite_schema WHERE sql LIKE '%queue%'") == []


def test_opening_a_queue_to_browsers_writes_no_automatic_migration(tmp_path):
    binary = tmp_path / "automigrating"
    real = find_binary()
    binary.write_text(f'#!/bin/sh\nexec "{real}" "$@" --automigrate=true\n')
    binary.chmod(0o755)
    with LocalServer(tmp_path / "pb_data", binary=binary) as server, Api(server) as api:
        queue = Queue("events", connection=server.connection())
        queue.bind("users", owner="id")
        queue.allow_users()
        api.ok("POST", "/collections", {"name": "notes"})
    (written,) = (tmp_path / "pb_migrations").iterdir()
    assert written.name.endswith("_created_notes.js")


def test_a_binding_names_a_tenant_and_debounces_by_record(events, uploads, api):
    old = api.create("uploads", title="acme")["id"]
    options = {"tenant": "title", "debounce": 600, "max_wait": 900}
    events.bind("uploads", on=["create", "update"], backfill=True, **options)
    new = api.create("uploads", title="")["id"]
    for text in "abc":
        api.ok("PATCH", f"/collections/uploads/records/{old}", {"text": text})
    found = {(one.task.id, one.task.action, one.tenant, one.state) for one in events.tasks()}
    assert found == {(old, "update", "acme", "scheduled"), (new, "create", None, "scheduled")}
    with pytest.raises(InvalidOption, match="tenant must name a text field"):
        events.bind("uploads", tenant="runs")
    with pytest.raises(InvalidOption, match="Give a debounce"):
        events.bind("uploads", max_wait=5)
