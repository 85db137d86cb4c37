import queue as queues
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel

from pbqueue import InvalidOption, Queue
from pbqueue.admin import doctor

STATUS = "/collections/queue_status/records"


class Report(BaseModel):
    month: int


def push(user, task=1, **fields):
    return user.post(STATUS, json={"queue": "jobs", "owner": user.id, "task": task} | fields)


def nested(depth):
    """As text, which PocketBase stores as the JSON that it spells."""
    return "[" * depth + "]" * depth


def test_a_push_wakes_a_worker_and_its_result_comes_back(queue, ada):
    ended = queues.SimpleQueue()
    queue.allow_users()
    queue.on("succeeded", ended.put)
    queue.process()(lambda task, job: [task, job.owner])
    for number in range(3):
        made = push(ada, {"n": number}).json()
        assert ended.get(timeout=30).id == made["id"]
        assert ada.ok("GET", f"{STATUS}/{made['id']}")["result"] == [{"n": number}, ada.id]


def test_only_members_push_only_as_themselves_and_only_to_open_queues(
    queue, ada, bob, guest, api, make_collection, sign_up
):
    make_collection("staff", type="auth")
    stranger = sign_up("stranger", "staff")
    assert push(ada).is_client_error
    queue.allow_users()
    Queue('for "staff" || 1=1').allow_users("staff")
    refused = [
        push(guest),
        push(guest, owner=ada.id),
        push(stranger),
        push(ada, owner=bob.id),
        push(ada, owner=""),
        push(ada, queue="other"),
        push(ada, queue="JOBS"),
        push(ada, queue=""),
        push(ada, queue='for "staff" || 1=1'),
        push(ada, id="chosen000000000"),
        push(ada, **{"id:autogenerate": "chosen"}),
    ]
    assert [response.status_code for response in refused] == [400] * len(refused)
    assert api.records("queue_tasks") == api.records("queue_status") == []
    assert push(ada).is_success
    assert push(stranger, queue='for "staff" || 1=1').is_success


def test_no_field_but_the_payload_reaches_the_task_or_the_status(queue, ada, api, change_fields):
    def stored(collection, id):
        record = api.ok("GET", f"/collections/{collection}/records/{id}")
        own = ("id", "created", "updated", "due", "line_place")
        return {k: v for k, v in record.items() if k not in own}

    queue.allow_users()
    later = {"priority": "number", "unique_key": "text", "group_name": "text", "keep": "bool"}
    added = [{"name": name, "type": kind} for name, kind in later.items()]
    assert change_fields("queue_status", add=added).is_success
    try:
        values = {"number": 9, "bool": True, "date": "2099-01-01 00:00:00.000Z", "autodate": ""}
        everything = {
            field["name"]: values.get(field["type"], "succeeded")
            for name in ("queue_tasks", "queue_status")
            for field in api.ok("GET", f"/collections/{name}")["fields"]
            if field["name"] not in ("id", "queue", "owner", "task")
        } | {"key": "k", "group": "g", "delay": 60}
        plain, greedy = push(ada).json()["id"], push(ada, **everything).json()["id"]
        for collection in ("queue_tasks", "queue_status"):
            assert stored(collection, greedy) == stored(collection, plain)
        assert [task.id for task in queue.tasks("ready")] == [plain, greedy]
    finally:
        assert change_fields("queue_status", drop=later).is_success


def test_a_user_cannot_change_a_status_or_reach_the_other_collections(queue, ada, api):
    queue.allow_users()
    made = push(ada).json()["id"]
    assert ada.patch(f"{STATUS}/{made}", json={"state": "succeeded"}).status_code == 403
    assert ada.delete(f"{STATUS}/{made}").status_code == 403
    upsert = {"method": "PUT", "url": f"/api{STATUS}", "body": {"id": made, "state": "succeeded"}}
    assert ada.post("/batch", json={"requests": [upsert]}).status_code == 400
    assert ada.records("queue_status")[0]["state"] == "pending"
    for collection in api.ok("GET", "/collections?perPage=100")["items"]:
        if collection["name"].startswith("queue_") and collection["name"] != "queue_status":
            path = f"/collections/{collection['name']}/records"
            is_owned = collection["name"] == "queue_output"
            assert ada.get(path).status_code == (200 if is_owned else 403)
            assert ada.post(path, json={"queue": "jobs", "task": 1}).is_client_error
    assert ada.get(f"{STATUS}?filter=queue_locks_via_needs_status.id!=''").is_client_error


def test_the_cap_holds_in_a_race_for_each_user_and_frees_as_tasks_end(queue, ada, bob):
    queue.allow_users(cap=3)
    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(lambda _: push(ada).is_success, range(12))) == 3
    assert push(bob).is_success
    job = queue.reserve(5)
    assert push(ada).status_code == 400
    job.fail("no")
    assert [push(ada).status_code for _ in range(2)] == [200, 400]
    queue.purge("ready")
    assert push(ada).is_success


def test_the_cap_holds_within_a_batch(queue, ada):
    queue.allow_users(cap=2)
    one = {"method": "POST", "url": f"/api{STATUS}", "body": {"queue": "jobs", "owner": ada.id}}
    assert ada.post("/batch", json={"requests": [one] * 3}).status_code == 400
    assert queue.size() == 0


def test_forbidding_closes_one_queue_and_at_last_the_rule(queue, ada, api):
    other = Queue("other")
    with ThreadPoolExecutor() as pool:
        list(pool.map(Queue.allow_users, (queue, other)))
    assert push(ada).is_success and push(ada, queue="other").is_success
    queue.forbid_users()
    assert [push(ada).status_code, push(ada, queue="other").status_code] == [400, 200]
    other.forbid_users()
    assert api.ok("GET", "/collections/queue_status")["createRule"] is None
    assert queue.size() == 1


def test_a_rule_that_came_without_the_engine_admits_nobody(queue, ada, api, connection):
    def verdict():
        return next(one.level for one in doctor(connection) if one.check == "user pushes")

    queue.allow_users()
    assert (verdict(), api.records("queue_stats")) == ("ok", [])
    ((name,),) = api.sql("SELECT name FROM sqlite_schema WHERE name GLOB '*_user_push_*'")
    api.sql(f"DROP TRIGGER {name}; DELETE FROM _queue_settings; DELETE FROM queue_counts")
    refused = push(ada, state="succeeded")
    connection.import_schema()
    assert (refused.status_code, api.records("queue_status"), verdict()) == (400, [], "warning")
    queue.allow_users()
    assert push(ada).is_success


def test_a_bad_payload_fails_alone_and_breaks_no_list(ada, api, connection):
    reports = Queue[Report, int]("jobs", connection=connection)
    reports.allow_users(cap=20)
    too_much = [nested(201), nested(9999), "x" * 100_001]
    assert [push(ada, task).status_code for task in too_much] == [400] * 3
    misfits = [nested(200), None, "", 1e308, {"month": "\0\u2028"}, "{", ["month"]]
    ids = [push(ada, task).json()["id"] for task in [*misfits, {"month": 7}]]
    assert [task.id for task in reports.tasks()] == ids
    reports.handler()(lambda report: report.month)
    reports.drain(30)
    statuses = {status["id"]: status for status in ada.records("queue_status")}
    assert [statuses[id]["error"] for id in ids[:-1]] == ["The task failed."] * len(misfits)
    assert statuses[ids[-1]]["result"] == 7
    assert len(list(reports.tasks())) == len(api.records("queue_tasks")) == len(ids)


def test_a_bad_grant_is_refused(queue, uploads):
    for given, complaint in [
        ({"collection": "uploads"}, "no auth collection"),
        ({"collection": "nothing"}, "no collection named"),
        ({"collection": None}, "must be a string"),
        ({"cap": 0}, "cap must be"),
    ]:
        with pytest.raises(InvalidOption, match=complaint):
            queue.allow_users(**given)


def test_any_number_of_queues_can_be_open(connection, ada):
    for number in range(110):
        Queue(f"open{number}").allow_users()
    assert ada.create("queue_status", queue="open109", owner=ada.id)["id"]


def test_a_user_cannot_forge_the_event_of_a_bound_queue(events, uploads, ada):
    events.bind("uploads")
    events.allow_users()
    forged = {"collection": "users", "id": "someone", "action": "delete"}
    body = {"queue": "events", "owner": ada.id, "task": forged}
    assert ada.post("/collections/queue_status/records", json=body).status_code == 400
