import asyncio
import http.server
import json
import socket
import threading
import traceback

import pytest
from pocketbase import PocketBase

import pbqueue
from pbqueue import (
    Connection,
    File,
    LocalServer,
    LoginError,
    PBQueueError,
    Queue,
    RequestTooLarge,
    SchemaError,
    ServerUnavailable,
    SettingsError,
    Transaction,
    UnsupportedServer,
)
from support import until


def size(connection=None):
    return Queue("jobs", connection=connection).size()


def test_every_exported_error_descends_from_one_root():
    exported = [getattr(pbqueue, name) for name in pbqueue.__all__]
    errors = {kind for kind in exported if isinstance(kind, type) and issubclass(kind, Exception)}
    outside = {kind for kind in errors if not issubclass(kind, PBQueueError)}
    assert outside == {pbqueue.Fail, pbqueue.Snooze}


def test_with_no_settings_the_error_names_both_ways(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    queue = Queue("jobs", connection=Connection())
    with pytest.raises(SettingsError, match=r"POCKETBASE_URL.*pbqueue serve"):
        queue.push(1)


def test_it_finds_the_server_that_serves_this_folder(server, tmp_path, monkeypatch):
    for name in server.environment:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".pbqueue").mkdir()
    saved = {"url": server.url, "email": server.email, "password": server.password}
    (tmp_path / ".pbqueue" / "server.json").write_text(json.dumps(saved))
    assert size() == 0
    with pytest.raises(SettingsError, match="No login"):  # its login goes to no other server
        size(Connection("http://127.0.0.1:1"))


def test_each_way_of_logging_in_reaches_the_same_queue(server, queue, api, monkeypatch):
    queue.push(1)
    token = api.headers["Authorization"]
    client = PocketBase(server.url)
    client.collection("_superusers").auth_with_password(server.email, server.password)
    ways = [Connection(), Connection(f"{server.url}/_/"), Connection(server.url, token=token)]
    monkeypatch.setenv("POCKETBASE_PASSWORD", "")
    monkeypatch.setenv("POCKETBASE_TOKEN", token)
    assert [size(way) for way in (*ways, Connection(), Connection.from_client(client))] == [1] * 5


def test_an_sdk_client_must_be_logged_in(server):
    with pytest.raises(LoginError, match="not logged in"):
        Connection.from_client(PocketBase(server.url))


@pytest.mark.parametrize(
    "url",
    [
        "localhost:8090",
        "ftp://127.0.0.1",
        "http://",
        "http://me:hunter2@127.0.0.1",
        "http://[",
        "http://127.0.0.1:99999",
    ],
)
def test_a_malformed_url_is_refused_and_not_repeated(url):
    with pytest.raises(SettingsError, match="must look like") as raised:
        size(Connection(url, token="x"))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("login", [{"password": "hunter2"}, {"token": "hunter2"}])
def test_a_wrong_login_is_named_and_stays_secret(server, login):
    connection = Connection(server.url, email=server.email, **login)
    with pytest.raises(LoginError, match="refused the") as raised:
        size(connection)
    told = "".join(traceback.format_exception(raised.value)) + repr(connection.session.settings)
    assert "hunter2" not in told


def test_nothing_listening_is_one_error_from_both_drivers():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        queue = Queue("jobs", connection=Connection(url, token="x", retry_for=0.1))
        with pytest.raises(ServerUnavailable, match="Cannot reach PocketBase"):
            queue.push(1)
        with pytest.raises(ServerUnavailable, match="Cannot reach PocketBase"):
            asyncio.run(queue.apush(1))


@pytest.mark.parametrize("status", [200, 302, 404, 501])
def test_some_other_web_server_is_told_from_a_pocketbase(status):
    class Page(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"<html>")

        do_POST = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Page) as other:
        threading.Thread(target=other.serve_forever, args=(0.01,), daemon=True).start()
        connection = Connection(
            f"http://127.0.0.1:{other.server_port}", email="a@b.c", password="x"
        )
        with pytest.raises(SettingsError, match="does not answer like a PocketBase"):
            size(connection)
        other.shutdown()


def test_a_missing_schema_names_the_command():
    with LocalServer(import_schema=False) as server:
        queue = Queue("jobs", connection=server.connection())
        for action in (lambda: queue.push(1), queue.size, lambda: queue.process()(print)):
            with pytest.raises(SchemaError, match="pbqueue import-schema"):
                action()


@pytest.mark.parametrize(
    "trouble",
    [
        200,
        302,
        403,
        404,
        429,
        502,
        "drop-request",
        (200, '{"status":"maintenance"}'),
        (404, '{"message":"no route","data":null}'),
    ],
)
def test_a_call_waits_out_passing_trouble(proxy, trouble):
    queue = Queue("jobs", connection=proxy.connection())
    queue.size()
    hit = proxy.once("queue_pushes", trouble)
    queue.push(1)
    assert len(hit) == 1 and queue.size() == 1


def test_a_proxys_body_limit_is_named(proxy):
    proxy.once("queue_pushes", 413, times=9)
    with pytest.raises(RequestTooLarge, match="body limit"):
        Queue("jobs", connection=proxy.connection()).push(1)


def test_a_push_waits_for_a_restart(own_server):
    queue = Queue("jobs", connection=own_server.connection())
    queue.push(1)
    own_server.stop()
    pusher = threading.Thread(target=queue.push, args=(2,))
    pusher.start()
    own_server.start()
    pusher.join()
    assert [task.task for task in queue.tasks()] == [1, 2]


def test_a_revoked_token_costs_many_threads_one_login(server, proxy, api):
    body = {"email": "other@example.com", "password": "1234567890", "passwordConfirm": "1234567890"}
    user = api.create("_superusers", **body)
    connection = Connection(proxy.url, email=body["email"], password=body["password"])
    size(connection)
    api.ok("PATCH", f"/collections/_superusers/records/{user['id']}", body)
    sizes = []
    for _ in range(8):
        threading.Thread(target=lambda: sizes.append(size(connection))).start()
    until(lambda: len(sizes) == 8)
    api.ok("DELETE", f"/collections/_superusers/records/{user['id']}")
    assert proxy.count("auth-with-password") == 2


def test_one_connection_serves_threads_loops_and_a_blocking_call_inside_a_loop(queue):
    async def mixed(name):
        pending = [asyncio.ensure_future(queue.apush(f"{name}-{n}")) for n in range(10)]
        await asyncio.sleep(0)
        queue.push(f"{name}-blocking")
        await asyncio.gather(*pending)

    threads = [threading.Thread(target=asyncio.run, args=(mixed(n),)) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    asyncio.run(mixed("again"))
    assert len({task.task for task in queue.tasks()}) == queue.size() == 55


def test_forked_children_get_their_own_replies_and_ids(queue, programs):
    script = programs.write(
        "fork.py",
        """
        import os
        from pbqueue import Queue

        queue = Queue("jobs")
        queue.push("parent")
        children = []
        for child in range(4):
            if pid := os.fork():
                children.append(pid)
                continue
            for n in range(25):
                ref = queue.push(f"{child}-{n}", priority=child)
                assert ref.status().priority == child
            os._exit(0)
        assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * 4
        """,
    )
    process = programs.start(script)
    assert process.wait(60) == 0, process.output()
    assert len({task.task for task in queue.tasks()}) == queue.size() == 101


def test_owners_are_admitted_again_after_a_reinstall(own_server, own_api):
    connection = own_server.connection()
    queue = Queue("jobs", connection=connection)
    queue.push(1, owner="someone")
    connection.uninstall()
    connection.import_schema()
    queue.push(1, owner="someone")
    assert "owner" in own_api.ok("GET", "/collections/queue_status")["viewRule"]


def test_a_token_that_dies_before_its_first_use_is_replaced_too(proxy, api):
    body = {"email": "brief@example.com", "password": "1234567890", "passwordConfirm": "1234567890"}
    path = f"/collections/_superusers/records/{api.create('_superusers', **body)['id']}"
    connection = Connection(proxy.url, email=body["email"], password=body["password"])

    def revoke_twice(line, _):
        if "queue_pushes" in line and proxy.count("queue_pushes") <= 2:
            api.ok("PATCH", path, body)

    proxy.rule = revoke_twice
    Queue("jobs", connection=connection).push(1)
    assert (proxy.count("auth-with-password"), size(connection)) == (3, 1)
    api.ok("DELETE", path)


def test_the_list_of_superuser_addresses_is_named(own_server, own_api):
    connection = own_server.connection()
    size(connection)
    own_api.ok("PATCH", "/settings", {"superuserIPs": ["192.0.2.1"]})
    for one in (connection, own_server.connection()):
        with pytest.raises(LoginError, match="superusers only from listed addresses"):
            size(one)


def test_pocketbases_own_limit_on_a_batch_is_named(own_server, own_api):
    limits = {"enabled": True, "maxRequests": 50, "timeout": 3, "maxBodySize": 1000}
    own_api.ok("PATCH", "/settings", {"batch": limits})
    with (
        pytest.raises(RequestTooLarge, match="128 MiB"),
        Transaction(own_server.connection()) as tx,
    ):
        tx.create_record("users", {"avatar": File("a.png", b"x" * 2000)})


def test_a_host_that_blocks_sql_is_told_from_an_outage(proxy):
    proxy.rule = lambda line, body: 403 if "/api/sql" in line else None
    with pytest.raises(UnsupportedServer, match="--migration"):
        proxy.connection().import_schema()


def test_the_sdk_client_borrows_a_login_that_stays_fresh(own_server, own_api):
    own_api.ok("PATCH", "/collections/_superusers", {"authToken": {"duration": 10}})
    connection = own_server.connection()
    client = connection.client()
    assert client.collection("queue_tasks").get_list().total_items == 0
    first = client.auth_store.token
    until(lambda: client.auth_store.token != first)
    assert client.collection("queue_tasks").get_list().total_items == 0
    assert connection.session.login.token == client.auth_store.token
