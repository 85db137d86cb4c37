from pbqueue import Connection, Queue, admin
from pbqueue.admin import accounts, checkup


def complaints(connection):
    found = [f for f in admin.doctor(connection) if f.level in ("warning", "problem")]
    assert all(finding.fix for finding in found)
    return {finding.check: finding for finding in found}


def test_a_sound_server_has_no_complaint(connection):
    assert {finding.level for finding in admin.doctor(connection)} == {"ok"}


def test_a_wrong_login_is_the_one_finding(server):
    (finding,) = admin.doctor(Connection(server.url, email=server.email, password="wrong"))
    assert (finding.check, finding.level) == ("server", "problem")
    assert "Check the email and the password" in finding.fix


def test_queues_that_cannot_move_are_named(connection, queue):
    queue.push(1)
    Queue("held", connection=connection).pause()
    nightly = Queue("nightly", connection=connection)
    nightly.schedule("report", {}, every=3600)
    nightly.save_schedules()
    assert [f.message for f in admin.doctor(connection) if f.level == "warning"] == [
        "held is paused.",
        "Nobody consumes jobs, which has 1 task.",
        "Nobody consumes nightly, which has a schedule.",
    ]


def test_each_fix_mends_its_fault(own_server, own_api):
    connection = own_server.connection()

    own_api.sql("DROP INDEX queue_tasks_line")
    finding = complaints(connection)["indexes"]
    assert finding.message == "Missing: queue_tasks_line."
    assert connection.import_schema() == ["restore the index queue_tasks_line"]
    assert complaints(connection) == {}

    for (name,) in own_api.sql("SELECT name FROM sqlite_schema WHERE type = 'trigger'"):
        own_api.sql(f"DROP TRIGGER {name}")
    assert complaints(connection)["engine"].fix == "Run `pbqueue import-schema`."
    assert admin.why(connection, "jobs").startswith("jobs cannot move: the queue's triggers are")
    connection.import_schema()
    assert complaints(connection) == {}

    own_api.ok("POST", "/collections", {"name": "uploads", "type": "base"})
    queue = Queue("jobs", connection=connection)
    queue.bind("uploads")
    ((name,),) = own_api.sql("SELECT name FROM sqlite_schema WHERE name GLOB '_queue_bound_*'")
    own_api.sql(f"DROP TRIGGER {name}")
    assert "`pbqueue bind jobs uploads`" in complaints(connection)["bindings"].fix
    queue.bind("uploads")
    assert complaints(connection) == {}
    tasks = own_api.ok("GET", "/collections/queue_tasks")["id"]
    job = {"name": "job", "type": "relation", "collectionId": tasks}
    own_api.ok("PATCH", "/collections/uploads", {"fields": [job]})
    assert "uploads.job" in complaints(connection)["relations"].message
    own_api.ok("DELETE", "/collections/uploads")
    assert complaints(connection)["bindings"].fix == "Run `pbqueue unbind jobs uploads`."
    queue.unbind("uploads")

    own_api.ok("PATCH", "/settings", {"rateLimits": {"enabled": True}})
    assert complaints(connection) == {}  # superusers are exempt
    accounts.create(connection, "worker")
    assert "*:create (20 in 5 s)" in complaints(connection)["rate limits"].message

    connection.uninstall()
    assert "collections are missing" in complaints(connection)["engine"].message


def test_the_request_log_is_judged_by_where_it_is_heading():
    assert checkup.log_growth([], days=5).level == "ok"
    assert checkup.log_growth([150] * 120, days=5).level == "ok"
    busy = checkup.log_growth([36_000], days=5)
    assert (busy.level, "3,024 MB" in busy.message) == ("warning", True)
