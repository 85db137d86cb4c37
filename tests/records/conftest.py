"""A small application around the queue: an `uploads` collection, two users and some hooks."""

import contextlib
import json
import re
import socket
import threading
from pathlib import Path

import pytest

from pbqueue import LocalServer, Queue, RecordEvent
from support import Api, until

DOCS = Path(__file__).parents[2] / "docs"
HOOKS = """
onRecordUpdate((e) => {
  if (e.record.get("text") === "hook me") e.record.set("text", "hooked");
  if (e.record.get("text") === "slow at first" && !$app.store().has("slept")) {
    $app.store().set("slept", true);
    sleep(1200);
  }
  e.next();
}, "uploads");

onRecordCreate((e) => {
  if (e.record.getString("task").includes("unwanted")) throw new Error("no such task");
  e.next();
}, "queue_tasks");
"""


@pytest.fixture(scope="session")
def pbqueue_server(tmp_path_factory):
    """These tests change rules and settings, so they share a server of their own."""
    folder = tmp_path_factory.mktemp("app")
    (recipe,) = re.findall(r"```js\n(.*?)```", (DOCS / "records.md").read_text(), re.S)
    (folder / "pb_hooks").mkdir()
    (folder / "pb_hooks" / "main.pb.js").write_text(recipe + HOOKS)
    with LocalServer(folder / "pb_data") as server:
        server.connection().import_schema(enable_batch=True)
        yield server


@pytest.fixture(scope="session")
def admin(pbqueue_server):
    with Api(pbqueue_server) as client:
        yield client


@pytest.fixture
def api(admin, server):
    return admin


@pytest.fixture(scope="session")
def sign_up(pbqueue_server, admin):
    with contextlib.ExitStack() as stack:

        def sign_up(name, collection="users"):
            login = {"password": "1234567890", "passwordConfirm": "1234567890"}
            made = admin.create(collection, email=f"{name}@example.com", **login)
            path = f"/collections/{collection}/impersonate/{made['id']}"
            user = stack.enter_context(Api(pbqueue_server, admin.ok("POST", path)["token"]))
            user.id = made["id"]
            return user

        yield sign_up


@pytest.fixture(scope="session")
def ada(sign_up):
    return sign_up("ada")


@pytest.fixture(scope="session")
def bob(sign_up):
    return sign_up("bob")


@pytest.fixture(scope="session")
def guest(pbqueue_server):
    with Api(pbqueue_server, token="") as client:
        client.id = ""
        yield client


@pytest.fixture
def make_collection(api):
    made = []

    def make(name, *fields, **more):
        body = {"name": name, "type": "base", "fields": fields, **more}
        made.append(api.ok("POST", "/collections", body))
        return made[-1]

    yield make
    for collection in reversed(made):
        assert api.delete(f"/collections/{collection['id']}").status_code in (204, 404)


@pytest.fixture
def uploads(make_collection):
    return make_collection(
        "uploads",
        {"name": "title", "type": "text"},
        {"name": "text", "type": "text", "max": 50},
        {"name": "runs", "type": "number"},
        {"name": "owner", "type": "relation", "collectionId": "_pb_users_auth_", "maxSelect": 1},
        {"name": "files", "type": "file", "maxSelect": 5, "protected": True},
    )


@pytest.fixture
def change_fields(api):
    """Save a collection with other fields, as the dashboard does. Returns the response."""

    def change(collection, *, drop=(), add=(), **edits):
        live = api.ok("GET", f"/collections/{collection}")["fields"]
        fields = [f | edits.get(f["name"], {}) for f in live if f["name"] not in drop]
        return api.patch(f"/collections/{collection}", json={"fields": [*fields, *add]})

    return change


@pytest.fixture
def events(connection):
    return Queue[RecordEvent]("events", connection=connection)


@pytest.fixture
def listen():
    """Subscribe as a browser does. Returns a list that fills with the records of the events."""
    with contextlib.ExitStack() as stack:

        def listen(client, collection):
            response = stack.enter_context(client.stream("GET", "/realtime"))
            lines = (json.loads(x[5:]) for x in response.iter_lines() if x.startswith("data:"))
            wanted = {"clientId": next(lines)["clientId"], "subscriptions": [f"{collection}/*"]}
            client.ok("POST", "/realtime", wanted)
            heard = []

            def read():
                with contextlib.suppress(Exception):  # the end of the test cuts the stream
                    for event in lines:
                        heard.append(event["record"])

            (reader := threading.Thread(target=read, daemon=True)).start()
            stack.callback(reader.join)
            raw = response.extensions["network_stream"].get_extra_info("socket")
            stack.callback(raw.shutdown, socket.SHUT_RDWR)
            return heard

        yield listen


@pytest.fixture
def lose_lease(api, connection):
    """Let the running tasks' leases run out, and reap them."""

    def lose():
        def reaped():
            api.sql("UPDATE queue_locks SET expires = '2000-01-01 00:00:00.000Z', overdue = true")
            connection.maintain()
            return not held & {lock["claim"] for lock in api.records("queue_locks")}

        held = {lock["claim"] for lock in api.records("queue_locks")}
        until(reaped)

    return lose
