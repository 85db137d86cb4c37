import json
import threading

import pytest

from pbqueue import Fail, Queue, Retry
from support import until


def last(heard):
    return max(heard, key=lambda status: status["version"], default={})


def reaches(heard, state):
    until(lambda: last(heard).get("state") == state)
    return last(heard)


@pytest.fixture
def heard(listen, ada, server):
    return listen(ada, "queue_status")


def test_the_owner_follows_a_task_to_its_result_which_outlives_it(queue, ada, heard, api):
    @queue.process()
    def handle(task, job):
        job.progress(0.5, "half way")
        until(lambda: last(heard).get("message") == "half way")
        return {"for": job.owner}

    ref = queue.push("secret payload", owner=ada.id)
    end = reaches(heard, "succeeded")
    assert (end["id"], end["progress"], end["result"]) == (ref.id, 1, {"for": ada.id})
    assert ("running", 0.5) in [(status["state"], status["progress"]) for status in heard]
    assert api.records("queue_tasks") == []
    assert ada.records("queue_status")[0]["result"] == {"for": ada.id}
    assert "secret" not in json.dumps(heard)


@pytest.mark.parametrize("result", [0, 1.5, "12", "", False, [], None])
def test_any_json_result_reaches_the_owner(result, queue, ada, heard):
    queue.push(1, owner=ada.id)
    queue.reserve(5).ack(result)
    assert json.dumps(reaches(heard, "succeeded")["result"]) == json.dumps(result)


def test_nobody_else_sees_a_status(queue, ada, bob, guest, heard, listen):
    others = [listen(bob, "queue_status"), listen(guest, "queue_status")]
    refs = [queue.push(1, owner=user.id) for user in (ada, bob)]
    queue.reserve(5).ack()
    reaches(heard, "succeeded")
    queue.reserve(5).ack()
    reaches(others[0], "succeeded")
    assert [{status["id"] for status in one} for one in others] == [{refs[1].id}, set()]
    assert [status["id"] for status in bob.records("queue_status")] == [refs[1].id]
    assert guest.records("queue_status") == []
    for client in (bob, guest):
        assert client.get(f"/collections/queue_status/records/{refs[0].id}").status_code == 404


def test_a_bound_record_is_named_and_one_without_an_owner_has_no_status(
    events, uploads, ada, heard, api
):
    events.bind("uploads", owner="owner")
    api.create("uploads")
    record = api.create("uploads", owner=ada.id)
    events.handler()(lambda event, job: job.update_record("uploads", event.id, {"runs": 1}))
    events.drain(30)
    assert reaches(heard, "succeeded")["record"] == record["id"]
    assert len(api.records("queue_status")) == 1


@pytest.mark.parametrize(
    ("error", "shown"),
    [(ValueError("secret"), "The task failed."), (Fail("Not a PDF."), "Not a PDF.")],
)
def test_only_the_text_of_a_fail_is_public(error, shown, queue, ada, heard):
    @queue.process(retry=Retry(2, delay=0.01))
    def handle(task):
        raise error from KeyError("secret")

    queue.push(1, owner=ada.id)
    assert reaches(heard, "failed")["error"] == shown
    everything = json.dumps([heard, ada.records("queue_status")])
    assert not any(word in everything for word in ("secret", "Traceback", "Error", ".py"))


def test_a_failed_task_that_is_retried_is_followed_again(queue, ada, heard):
    queue.push(1, owner=ada.id)
    queue.reserve(5).fail("no")
    reaches(heard, "failed")
    queue.retry()
    again = reaches(heard, "pending")
    assert (again["error"], again["expires"]) == ("", "")


def test_stalls_are_sent_up_to_the_last(queue, ada, heard, lose_lease):
    queue.push(1, owner=ada.id)
    for state in ("pending", "failed"):
        assert queue.reserve(10, max_stalls=2)
        reaches(heard, "running")
        lose_lease()
        reaches(heard, state)
    assert last(heard)["error"] == "The task failed."


def test_a_cancel_is_sent_with_no_worker_up(queue, ada, heard):
    queue.push(1, owner=ada.id).cancel()
    reaches(heard, "cancelled")


def test_a_cancel_of_a_running_task_is_sent(queue, ada, heard):
    queue.process()(lambda task, job: until(lambda: job.cancelled))
    ref = queue.push(1, owner=ada.id)
    reaches(heard, "running")
    ref.cancel()
    reaches(heard, "cancelled")


def test_a_task_deleted_in_the_dashboard_reads_as_cancelled(queue, ada, heard, api):
    queue.process()(lambda task: None)
    ref = queue.push(1, owner=ada.id, delay=600)
    api.ok("DELETE", f"/collections/queue_tasks/records/{ref.id}")
    reaches(heard, "cancelled")


def test_an_expiry_is_sent(queue, ada, heard):
    queue.process()(lambda task: None)
    queue.pause()
    queue.push(1, owner=ada.id, expires=0.05)
    reaches(heard, "expired")


def test_every_end_is_sent_when_a_worker_drains_many_and_stops(queue, ada, heard):
    refs = queue.push_many(range(130), owner=ada.id)
    queue.handler(batch=130)(lambda tasks: None)
    queue.drain(60)
    until(lambda: {s["id"] for s in heard if s["state"] == "succeeded"} == {r.id for r in refs})


def test_every_end_is_sent_after_a_purge_with_no_worker_up(queue, ada, heard):
    refs = queue.push_many(range(130), owner=ada.id)
    queue.purge("ready")
    until(lambda: {s["id"] for s in heard if s["state"] == "cancelled"} == {r.id for r in refs})


def test_an_end_whose_sending_failed_is_sent_later(proxy, ada, heard, api, connection):
    queue = Queue("jobs", connection=proxy.connection())
    refused = threading.Event()
    proxy.rule = lambda line, body: refused.set() or 503 if line.startswith("PATCH") else None
    Queue("jobs", connection=connection).push(1, owner=ada.id)
    queue.process()(lambda task: None)
    until(lambda: api.records("queue_status")[0]["state"] == "succeeded" and refused.is_set())
    proxy.rule = lambda line, body: None
    reaches(heard, "succeeded")


def test_a_status_is_swept_a_week_after_its_end_and_not_before(queue, ada, api, connection):
    old, recent, waiting = queue.push_many(range(3), owner=ada.id)
    old.cancel()
    recent.cancel()
    for ref, days in ((old, 7.01), (recent, 6.99)):
        earlier = f"strftime('%Y-%m-%d %H:%M:%fZ', expires, '-{days} days')"
        api.sql(f"UPDATE queue_status SET expires = {earlier} WHERE id = '{ref.id}'")
    connection.maintain()
    assert {status["id"] for status in ada.records("queue_status")} == {recent.id, waiting.id}


def test_a_rule_of_the_user_s_own_is_left_alone(queue, api):
    def rules():
        status = api.ok("GET", "/collections/queue_status")
        return {rule: status[rule] for rule in ("listRule", "viewRule")}

    api.ok("PATCH", "/collections/queue_status", {"listRule": "id = 'x'", "viewRule": None})
    try:
        queue.allow_users()
        assert rules()["listRule"] == "id = 'x'"
    finally:
        api.ok("PATCH", "/collections/queue_status", {"listRule": rules()["viewRule"]})
    assert "owner = @request.auth.id" in rules()["viewRule"]
