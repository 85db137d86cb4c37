import threading

import pytest

from pbqueue import Connection, InvalidOption, LocalServer, LoginError, Queue, admin
from pbqueue.admin import accounts
from pbqueue.admin.rules import opens_to_accounts
from pbqueue.engine.install import access, schema
from pbqueue.engine.notifications import COMMAND_TOPIC, OUTCOME_TOPIC, PUSH_TOPICS
from pbqueue.wire.realtime import Stream
from support import Api, until

NAMES = list(schema.IDS)


@pytest.fixture(scope="module")
def host():
    """A server that has limited logins, which the shared one must not."""
    with LocalServer() as server, Api(server) as api:
        server.api, server.root = api, server.connection()
        own_rule = '@request.auth.email = "boss@example.com" // only the boss'
        api.ok("PATCH", "/collections/queue_tasks", {"listRule": own_rule})
        server.limited = log_in(server, accounts.create(server.root, "worker"))
        yield server


def log_in(server, login):
    return Connection(server.url, **vars(login))


def user_token(api, email):
    user = api.create("users", email=email, password="1234567890", passwordConfirm="1234567890")
    return api.ok("POST", f"/collections/users/impersonate/{user['id']}")["token"]


def assert_shut_out(server, api, token, names):
    """No row of any collection is read, made, changed or deleted."""
    queue = Queue("secrets", connection=server.connection())
    queue.push_many([1, 2], owner="someone")
    queue.push(3)
    queue.push(4, key="k")
    queue.reserve(30).fail("no")
    job = queue.reserve(30)
    job.emit("secret")
    with pytest.raises(TimeoutError):
        next(queue.get(job.id).stream(1, timeout=0))
    with Api(server, token) as stranger:
        for name in names:
            path = f"/collections/{name}/records"
            stored = api.records(name)
            assert stored or name in ("queue_checkpoints", "queue_limited_exchanges")
            one = f"{path}/{stored[0]['id'] if stored else 'none'}"
            listed = stranger.get(path)
            assert listed.status_code == 403 or listed.json()["items"] == [], name
            body = {"queue": "secrets", "task": 1, "op": "pause", "args": '{"x": "1"}'}
            tries = [stranger.get(one), stranger.post(path, json=body)]
            tries += [stranger.patch(one, json=body), stranger.delete(one)]
            assert {response.status_code for response in tries} <= {400, 403, 404}, name
    job.release()
    assert (queue.stats().ready, queue.stats().failed) == (3, 1)
    assert not any(info.paused for info in queue.connection.queues())
    queue.purge("ready"), queue.purge("failed")


def test_no_rule_is_open_by_default_and_strangers_can_do_nothing(own_server, own_api):
    for name in NAMES:
        live = own_api.ok("GET", f"/collections/{name}")
        assert {rule for key, rule in live.items() if key.endswith("Rule")} == {None}
    assert accounts.existing(own_server.connection()) == []
    assert own_api.get("/collections/queue_accounts").status_code == 404
    for token in ("", user_token(own_api, "a@example.com")):
        assert_shut_out(own_server, own_api, token, NAMES)


def test_strangers_can_do_nothing_once_limited_logins_exist(host):
    for token in ("", user_token(host.api, "a@example.com")):
        assert_shut_out(host, host.api, token, [*NAMES, "queue_accounts"])


def test_a_limited_login_does_all_queue_work(host):
    queue = Queue[int, float]("inverses", connection=host.limited)
    queue.handler()(lambda task: 1 / task)
    queue.configure(max_running=5)
    with queue.worker():
        assert queue.push(4, key="a", owner="someone").result(30) == 0.25
        queue.push(0)
        until(lambda: queue.stats().failed)
    until(
        lambda: not host.api.sql("SELECT 1 FROM _queue_status_updates")
    )  # it announced the status
    assert [cause.count for cause in admin.causes(host.limited, "inverses")] == [1]
    assert queue.retry() == 1
    assert [task.task for task in queue.tasks("ready")] == [0]
    assert "problem" not in {finding.level for finding in admin.doctor(host.limited)}


def test_a_limited_login_hears_every_wake_up(host):
    heard, connected = set(), threading.Event()

    class Ear:
        on_subscribed = staticmethod(connected.set)

        def on_event(self, collection, action, record):
            heard.add(collection)

    queue, ear = Queue("heard", connection=host.root), Ear()
    topics = PUSH_TOPICS | COMMAND_TOPIC | OUTCOME_TOPIC
    stream = log_in(host, accounts.create(host.root, "ear")).session.local(Stream)
    try:
        stream.listen(ear, topics)
        assert connected.wait(30)
        queue.push(1, owner="someone")
        queue.push(2)
        queue.push(2, key="k")
        host.api.create("queue_tasks", queue="heard", task=3)
        queue.reserve(30).fail("no")
        until(lambda: heard == set(topics))
    finally:
        stream.leave(ear)


def test_a_limited_login_cannot_touch_the_schema_or_make_logins(host):
    for act in (Connection.import_schema, Connection.uninstall, accounts.existing):
        with pytest.raises(LoginError, match="Use a superuser"):
            act(host.limited)
    with pytest.raises(LoginError):
        accounts.create(host.limited, "another")
    with Api(host, host.limited.session.login.token) as limited:
        refused = [
            limited.post("/sql", json={"query": "SELECT 1"}),
            limited.patch("/collections/queue_tasks", json={"listRule": ""}),
            limited.get("/settings"),
            limited.get("/collections/queue_accounts/records"),
            limited.post("/collections/queue_accounts/records", json={}),
        ]
        assert {response.status_code for response in refused} == {403}
        assert limited.get("/collections/users/records").json()["items"] == []


def test_the_rules_of_the_user_and_of_owners_stay_in_force_and_survive_an_import(host):
    def rules():
        return [host.api.ok("GET", f"/collections/{name}")["listRule"] for name in NAMES]

    before = rules()
    accounts.create(host.root, "second@example.com")
    assert host.root.import_schema() == []
    assert rules() == before
    assert access.OWNER_RULE in before[NAMES.index("queue_status")]
    Queue("for the boss", connection=host.root).push(1)
    with Api(host, user_token(host.api, "boss@example.com")) as boss:
        assert "for the boss" in {task["queue"] for task in boss.records("queue_tasks")}


def test_a_revoked_login_is_refused_clearly(host):
    login = accounts.create(host.root, "Brief")
    queue = Queue("brief", connection=log_in(host, login))
    queue.push(1)
    assert login.password not in repr(login)
    assert "brief@pbqueue.invalid" in [account.email for account in accounts.existing(host.root)]
    assert [accounts.revoke(host.root, "brief") for _ in range(2)] == [True, False]
    for act in (lambda: queue.push(2), queue.stats, lambda: queue.reserve(30)):
        with pytest.raises(LoginError, match="refused the login of brief@"):
            act()


def test_a_worker_whose_login_is_revoked_stops_with_the_reason(host):
    queue = Queue("revoked", connection=log_in(host, accounts.create(host.root, "running")))
    queue.push("running")
    queue.handler()(lambda name: accounts.revoke(host.root, name))
    with pytest.raises(LoginError, match="refused the login of running@"):
        queue.drain(timeout=60)


@pytest.mark.parametrize("name", ["worker", "two words", 'a"b', "", "a@b"])
def test_a_taken_or_unfit_name_is_refused(host, name):
    with pytest.raises(InvalidOption):
        accounts.create(host.root, name)


OPEN = [
    '@request.auth.id != ""',
    "'' != @request.auth.id // anyone && false",
    "@request.auth.id != null && (public = true || owner = @request.auth.id)",
    'public = false || @request.auth.id ?!= ""',
    '@request.auth.id != "" && @request.auth.role != "banned"',
]
SHUT = [
    None,
    "",
    "owner = @request.auth.id",
    '@request.auth.id != "" && owner = @request.auth.id',
    "public = true || owner = @request.auth.id",
    '@request.auth.id != "" && @request.auth.collectionName = "users"',
    "@request.auth.verified = true",
    'owner != "@request.auth.id"',
]


@pytest.mark.parametrize("rule", OPEN + SHUT)
def test_a_rule_is_read_as_pocketbase_applies_it(host, rule):
    fields = [{"name": "owner", "type": "text"}, {"name": "public", "type": "bool"}]
    notes = {"name": "notes", "type": "base", "fields": fields, "listRule": rule}
    host.api.ok("POST", "/collections", notes)
    try:
        host.api.create("notes", owner="someone", public=True)
        host.limited.queues()
        with Api(host, host.limited.session.login.token) as limited, Api(host, "") as guest:
            ours, theirs = (c.get("/collections/notes/records").json() for c in (limited, guest))
        gains = bool(ours.get("items")) and not theirs.get("items")
        assert opens_to_accounts(rule) == gains == (rule in OPEN)
        assert accounts.exposed(host.root) == ({"notes": ["list"]} if gains else {})
    finally:
        host.api.ok("DELETE", "/collections/notes")


def test_a_limited_login_runs_a_workflow(host):
    queue = Queue[int, int]("flows", connection=host.limited)

    @queue.handler()
    def flow(depth, job):
        job.step("say", job.emit, depth)
        if not depth:
            return 1
        return job.join([job.spawn("child", queue, 0)])[0] + job.receive("more", int)

    with queue.worker():
        ref = queue.push(1, owner="someone")
        ref.send("more", 2)
        assert (list(ref.stream()), ref.result(30)) == ([1], 3)
