import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from pbqueue import Queue, admin
from pbqueue.dashboard import create_app
from support import until


@pytest.fixture
def held(server):
    """A job of a worker that the server knows, with one more task ready."""
    connection = server.connection()
    queue = Queue("jobs", connection=connection)
    queue.push_many([1, 2])
    job = queue.reserve(30, lease=120)
    until(lambda: any("jobs" in worker.queues for worker in connection.workers()))
    yield job
    job.ack()


def test_an_empty_server_has_empty_views(site, server):
    overview = site.view("queues")
    assert (overview["queues"], overview["workers"], overview["server"]) == ([], 0, server.url)
    assert site.view("workers")["workers"] == []
    assert site.view("schedules")["schedules"] == []
    assert site.get("api/queue?name=new").json()["kind"] == "missing"


def test_the_overview_counts_each_queue_and_says_why_it_stands(site, connection, queue):
    queue.push_many([1, 2, 3])
    paused = Queue("paused", connection=connection)
    paused.push(1, delay=100)
    paused.pause()

    jobs, held_up = site.view("queues")["queues"]

    assert (jobs["queue"], jobs["ready"], jobs["tone"]) == ("jobs", 3, "bad")
    assert jobs["why"] == admin.why(connection, "jobs")
    assert (held_up["scheduled"], held_up["paused"], held_up["tone"]) == (1, True, "warn")
    assert "is paused" in held_up["why"]


@pytest.mark.parametrize("minutes", [60, 1440])
def test_a_chart_has_sixty_points_that_sum_to_what_was_done(site, queue, fail, minutes):
    fail(queue, "no")
    queue.push_many([1, 2])
    queue.handler()(lambda task: None)
    queue.drain(30)

    history = site.view("queue", name="jobs", minutes=minutes)["history"]

    assert [point["minutes"] for point in history] == [minutes // 60] * 60
    totals = [sum(point[name] for point in history) for name in ("succeeded", "failed", "started")]
    assert totals == [2, 1, queue.connection.totals()["jobs"].started]


def test_a_queue_opens_on_its_failures_grouped_by_cause(site, queue, fail):
    ids = fail(queue, "no user 1", "no user 2", "disk full")
    queue.push("next")

    view = site.view("queue", name="jobs")

    assert [(cause["pattern"], cause["count"]) for cause in view["causes"]] == [
        (cause.pattern, cause.count) for cause in admin.causes(queue.connection, "jobs")
    ]
    assert [cause["count"] for cause in view["causes"]] == [2, 1]
    assert {task["id"] for task in view["tasks"]} == set(ids)
    (ready,) = site.view("queue", name="jobs", state="ready")["tasks"]
    assert ready["preview"] == '"next"'


def test_a_list_stays_small_however_many_and_large_its_tasks(site, queue):
    refs = queue.push_many(["x" * 600_000] * 3 + [0] * 30)

    response = site.get("api/queue", params={"name": "jobs"})

    assert [task["id"] for task in response.json()["tasks"]] == [ref.id for ref in refs[:25]]
    assert len(response.content) < 30_000
    assert len(site.view("queue", name="jobs", limit=response.json()["more"])["tasks"]) == 33


def test_a_payload_and_a_result_travel_as_their_exact_text(site, connection):
    queue = Queue[dict, int]("sums", connection=connection)
    ref = queue.push({"n": 2**70 + 1, "f": 1.0})
    queue.handler()(lambda task: task["n"] + 2)
    queue.drain(30)

    view = site.view("task", id=ref.id)

    assert view["payload"] == f'{{"n":{2**70 + 1},"f":1.0}}'
    assert view["task"]["result_json"] == str(2**70 + 3)


def test_workers_are_shown_with_what_they_hold_and_schedules_with_their_timing(site, queue, held):
    queue.schedule("nightly", 1, cron="0 3 1 1 *")
    queue.save_schedules()

    (worker,) = (worker for worker in site.view("workers")["workers"] if worker["held"])
    (schedule,) = site.view("schedules")["schedules"]

    assert ([task["id"] for task in worker["held"]], worker["holds"]) == ([held.id], 1)
    assert schedule["name"] == "nightly" and "0 3 1 1 *" in schedule["timing"]


def test_retry_takes_one_task_one_cause_or_all(site, queue, fail):
    first, *_ = fail(queue, "no user 1", "no user 2", "no user 3", "disk full", "disk full again")
    commonest = site.view("queue", name="jobs")["causes"][0]["pattern"]

    assert site.act("retry", queue="jobs", id=first) == 1
    assert site.act("retry", queue="jobs", id=first) == 0
    assert site.act("retry", queue="jobs", cause=commonest) == 2
    assert [cause["count"] for cause in site.view("queue", name="jobs")["causes"]] == [1, 1]
    assert site.act("retry", queue="jobs") == 2
    assert queue.stats().ready == 5


def test_cancel_ends_a_task_once(site, queue):
    ref = queue.push(1)
    assert [site.act("cancel", queue="jobs", id=ref.id) for _ in range(2)] == [1, 0]
    assert ref.status().state == "cancelled"


def test_pausing_one_queue_or_all_shows_at_once(site, connection, clock):
    def paused():
        return [queue["paused"] for queue in site.view("queues")["queues"]]

    for name in "ab":
        Queue(name, connection=connection).push(1)
    assert paused() == [False, False]
    for action, queue, expected in [
        ("pause", "a", [True, False]),
        ("pause", None, [True, True]),
        ("resume", "b", [True, False]),
        ("resume", None, [False, False]),
    ]:
        site.act(action, queue=queue)
        assert paused() == expected


def test_bad_requests_are_named_and_change_nothing(site, queue, fail):
    (task,) = fail(queue, "no")
    for action, body, named in [
        ("pause", {}, "queue"),
        ("pause", {"queue": ""}, "name"),
        ("retry", {"queue": "jobs", "task": task}, "task"),
        ("retry", {"queue": "jobs", "id": ""}, "id"),
        ("retry", {"queue": "jobs", "id": task, "cause": "no"}, "not both"),
        ("cancel", [], "body"),
    ]:
        response = site.post(f"api/{action}", json=body)
        assert response.status_code == 400 and named in response.json()["error"]
    for path, status, named in [
        ("queue", 400, "name"),
        ("queue?name=jobs&state=done", 400, "state"),
        ("queue?name=jobs&limit=-1", 400, "limit"),
        ("queues?minutes=7", 400, "minutes"),
        ("queues?minutes=0", 400, "minutes"),
        ("task?id=nothing", 404, "nothing"),
        ("retry?queue=jobs", 404, "view"),
    ]:
        response = site.get(f"api/{path}")
        assert response.status_code == status and named in response.json()["error"]
    (info,) = queue.connection.queues()
    assert (info.failed, info.paused) == (1, False)


def test_many_pages_cost_the_server_what_one_does(serve, proxy, queue, clock):
    app = create_app(proxy.connection())
    site = serve(app).enter(app)
    site.view("queues", minutes=15)  # logs in, and does the upkeep that is due
    before = proxy.count()
    site.view("queues")
    one = proxy.count() - before

    clock.skip(3)
    with ThreadPoolExecutor(8) as pool:
        answers = {json.dumps(view) for view in pool.map(site.view, ["queues"] * 8)}

    assert (len(answers), proxy.count() - before) == (1, one + 1)


def test_an_outage_is_told_without_waiting_it_out_and_then_forgotten(serve, proxy, queue):
    queue.push(1)
    app = create_app(proxy.connection(retry_for=600))
    site = serve(app).enter(app)
    site.view("workers")

    proxy.rule = lambda line, body: "drop-request"
    pause = site.post("api/pause", json={"queue": "jobs"})
    for response in (site.get("api/queues"), site.get("metrics"), pause):
        assert (response.status_code, response.json()["kind"]) == (503, "unreachable")

    proxy.rule = lambda line, body: None
    until(lambda: site.get("api/queues").is_success)
    assert site.view("queues")["queues"][0]["paused"] is False


def test_a_queue_turns_amber_when_its_worker_leaves_tasks_waiting(site, held, clock, monkeypatch):
    monkeypatch.setattr("pbqueue.dashboard.views.LONG_WAIT", 1000)
    (moving,) = site.view("queues")["queues"]

    monkeypatch.setattr("pbqueue.dashboard.views.LONG_WAIT", -1)
    clock.skip(3)
    (slow,) = site.view("queues")["queues"]

    assert (moving["tone"], moving["why"]) == ("good", None)
    assert slow["tone"] == "warn" and slow["why"].startswith("jobs ")


def test_a_refresh_takes_one_request(serve, proxy, queue, clock, fail):
    fail(queue, "a", "b")
    queue.handler()(lambda task, job: job.step("a", int) or job.receive("go"))
    parked = queue.push(1, tenant="acme")
    queue.drain(30)
    queue.configure(limit="shared")
    app = create_app(proxy.connection())
    site = serve(app).enter(app)
    views = {"queues": {}, "workers": {}, "schedules": {}, "task": {"id": parked.id}}
    for view, query in (views | {"queue": {"name": "jobs", "state": "ready"}}).items():
        for _ in range(3):
            queue.push(2, tenant="acme")
            clock.skip(3)
            before = proxy.count()
            site.view(view, **query)
        assert proxy.count() - before == 1, view
