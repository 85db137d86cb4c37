import pytest

from pbqueue import Connection, File, LoginError, Queue, RecordEvent, Transaction, admin
from pbqueue.admin import accounts
from pbqueue.engine.install.access import ACCOUNT_RULE
from support import Api, until


@pytest.fixture
def owner(own_server, own_api):
    user = own_api.create("users", email="a@b.co", password="x" * 10, passwordConfirm="x" * 10)
    token = own_api.ok("POST", f"/collections/users/impersonate/{user['id']}")["token"]
    with Api(own_server, token) as client:
        client.id = user["id"]
        yield client


def test_a_limited_worker_is_woken_saves_under_a_rate_limit_and_tells_the_owner(
    own_server, own_api, owner, listen
):
    admin = own_server.connection()
    admin.import_schema(enable_batch=True)
    login = accounts.create(admin, "worker")
    limited = Connection(own_server.url, **vars(login))
    fields = [{"name": name, "type": "text"} for name in ("owner", "text")]
    fields.append({"name": "file", "type": "file", "protected": True})
    rules = dict.fromkeys(("listRule", "viewRule", "createRule", "updateRule"), ACCOUNT_RULE)
    own_api.ok("POST", "/collections", {"name": "notes", "fields": fields, **rules})
    limit = {"label": "notes:update", "maxRequests": 1, "duration": 1}
    own_api.ok("PATCH", "/settings", {"rateLimits": {"enabled": True, "rules": [limit]}})

    events = Queue[RecordEvent]("events", connection=limited)
    for needs_a_superuser in (lambda: events.bind("notes"), events.allow_users):
        with pytest.raises(LoginError, match="superuser"):
            needs_a_superuser()
    Queue("events", connection=admin).bind("notes", owner="owner")

    @events.handler()
    def handle(event, job):
        job.update_record("notes", event.id, {"text": job.download("file").decode()})

    heard = listen(owner, "queue_status")
    with events.worker():
        for text in "abc":
            with Transaction(limited) as tx:
                tx.create_record("notes", {"owner": owner.id, "file": File("f.txt", text.encode())})
        until(lambda: len({s["id"] for s in heard if s["state"] == "succeeded"}) == 3)
    assert [note["text"] for note in own_api.records("notes")] == ["a", "b", "c"]


def test_a_limited_worker_that_cannot_read_its_bound_collection_is_unhealthy(own_server, own_api):
    connection = own_server.connection()
    limited = Connection(own_server.url, **vars(accounts.create(connection, "unhealthy")))
    own_api.ok("POST", "/collections", {"name": "uploads"})
    Queue("events", connection=connection).bind("uploads")
    assert admin.problems(connection) == []
    (events := Queue("events", connection=limited)).handler()(print)
    with events.worker():
        (problem,) = until(lambda: admin.problems(connection))
        assert problem.message == "A limited login cannot read uploads, which is bound to events."
        assert problem.message in admin.why(connection, "events")
        rule = 'id = @request.auth.id || @request.auth.collectionName = "queue_accounts"'
        own_api.ok("PATCH", "/collections/uploads", {"listRule": rule, "viewRule": rule})
        assert admin.problems(connection) == []
