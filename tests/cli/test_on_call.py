"""Every answer is true, and every action does what it says."""

import json
import logging
import resource
import time

import pytest

from pbqueue import Entry, PBQueueError, Queue, Retry, admin
from support.engine import LONG_AGO, Engine


def verdicts(cli, name):
    """Whether health, doctor and the metrics call it healthy."""
    metrics = dict(line.rsplit(" ", 1) for line in cli("stats", "--prometheus").splitlines())
    is_healthy = metrics[f'pbqueue_healthy{{queue="{name}"}}'] == "1"
    assert is_healthy == (float(metrics[f'pbqueue_oldest_ready_seconds{{queue="{name}"}}']) < 300)
    return {cli.run("health", name).status == 0, cli.run("doctor").status == 0, is_healthy}


def test_a_lease_that_nobody_takes_over_is_unhealthy_everywhere(cli, connection, api):
    engine = Engine(connection)
    engine.register("dead", host="h", pid=1, queues={"jobs": 1})
    engine.push()
    engine.claim(worker="dead")
    assert verdicts(cli, "jobs") == {True}
    api.sql(f"UPDATE queue_locks SET expires = '{LONG_AGO}'")
    assert verdicts(cli, "jobs") == {False}
    assert "has had no worker since" in cli("why") and "lease of 1 task" in cli("why", "jobs")
    assert ", gone" in cli("workers")


def test_an_overdue_schedule_is_unhealthy_everywhere(cli, connection):
    Engine(connection).schedule("charge", time.time() - 600, {"every": 60})
    assert verdicts(cli, "jobs") == {False}
    assert "The schedule charge of jobs is 10m" in cli.error("health")
    assert cli("why", "jobs").startswith("jobs has no worker that answers. The schedule charge")


@pytest.mark.parametrize(
    "command",
    "stats health why errors tasks tenants pause resume configure retry purge".split(),  # noqa: SIM905
)
def test_a_misspelt_queue_is_an_error_that_suggests_the_name(cli, connection, command):
    Queue("video").push(1)
    assert "Did you mean video?" in cli.error(command, "vidoe")
    assert [info.queue for info in connection.queues()] == ["video"]


def test_a_queue_is_paused_before_its_first_task(cli, connection):
    assert "has never had a task" in cli.run("pause", "video").err
    assert "pass --new" in cli.error("pause", "videos")
    cli("pause", "videos", "--new")
    assert [info.paused for info in connection.queues()] == [True, True]
    assert "The queues are video, videos." in cli.error("health", "mail")


def test_a_pause_of_all_shows_after_each_queue_is_resumed(cli, queue):
    queue.push(1)
    cli("pause", "--all")
    cli("resume", "jobs")
    for command in ("stats", "why", "doctor"):
        assert "each new queue starts paused" in cli(command)


def test_a_full_disk_is_named_and_stats_still_counts(bare_cli, own_server, monkeypatch):
    for name, value in own_server.environment.items():
        monkeypatch.setenv(name, value)
    queue = Queue("jobs")
    queue.push_many(range(3))
    resource.prlimit(own_server.process.pid, resource.RLIMIT_FSIZE, (1, -1))
    with pytest.raises(PBQueueError, match="because its disk is full"):
        queue.push(1)
    assert queue.size() == json.loads(bare_cli("stats", "jobs", "--json"))[0]["ready"] == 3
    for command in (["stats"], ["why", "jobs"], ["health"], ["doctor"], ["purge", "jobs"]):
        ran = bare_cli.run(*command)
        assert "its disk is full" in ran.out + ran.err
        assert ran.status == (command[0] not in ("stats", "why"))
    resource.prlimit(own_server.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
    assert queue.push(1).created


@pytest.fixture
def pipeline(queue):
    """A failed task, with two that depend on it, one after the other."""
    first = queue.push(1, keep=True)
    second = Queue("second").push(2, after=[first], keep=True)
    third = Queue("third").push(3, after=[second], keep=True)
    queue.reserve(30).fail("no")
    return first, second, third


def test_a_purge_names_what_else_it_ends_and_that_can_be_started_again(cli, pipeline):
    _, second, third = pipeline
    also = "2 dependent tasks: 1 in second, 1 in third."
    assert (
        cli("purge", "jobs", "--dry-run")
        == f"Would delete 1 failed task of jobs. That also cancels {also}\n"
    )
    assert also in cli.error("purge", "jobs")
    assert also in cli("purge", "jobs", "--yes")
    assert third.retry()
    assert [ref.status().state for ref in (second, third)] == ["cancelled", "blocked"]
    retried, also = cli("retry", "second", "--state", "cancelled").splitlines()
    assert retried == "Retried 1 cancelled task of second." and "start again too" in also
    Queue("second").reserve(0).ack()
    assert Queue("third").reserve(0).task == 3


def test_starting_a_cancelled_task_again_starts_what_its_cancel_had_ended(cli, pipeline):
    first, second, third = pipeline
    assert "also cancels 1 dependent task: 1 in third" in cli("cancel", second.id, "--dry-run")
    assert "1 in third" in cli("cancel", second.id)
    assert (second.retry(), third.status().state) == (False, "cancelled")
    cli("retry", "second", "--id", second.id)
    assert [ref.status().state for ref in (second, third)] == ["blocked", "blocked"]
    first.retry()
    for name in ("jobs", "second", "third"):
        Queue(name).reserve(0).ack()
    assert third.status().state == "succeeded"


def test_a_wide_fan_out_is_counted_whole_and_a_spawner_is_named(cli, queue):
    parts = Queue("parts")
    queue.handler()(lambda task, job: job.join(job.spawn_many("all", parts, range(2100))))
    ref = queue.push(1)
    queue.drain(60)
    parts.reserve(30).fail("no")
    assert "2,099 in parts" in cli("cancel", ref.id, "--dry-run")
    assert "1 spawning task can then get no result" in cli("purge", "parts", "--dry-run")


def test_a_running_task_is_only_asked_to_stop(cli, queue):
    ref = queue.push(1)
    assert queue.reserve(30)
    assert cli("cancel", ref.id) == f"Told the handler of {ref.id} to stop.\n"
    assert "asked to stop" in cli("workers")


def test_retrying_tasks_show_in_errors_and_can_be_retried_now(cli, queue):
    @queue.handler(retry=Retry(delay=3600))
    def send(code):
        raise ConnectionError(f"HTTP {code} from https://api.example.com/{time.time()}")

    queue.push_many([503] * 260 + [404])
    queue.push(0, delay=600)
    queue.drain(60)
    rows = [line.split() for line in cli("errors").splitlines()]
    assert [row[:3] for row in rows] == [
        ["QUEUE", "TASKS", "RETRYING"],
        ["jobs", "260", "260"],
        ["jobs", "1", "1"],
    ]
    assert cli("retry", "jobs") == "Retried 0 failed tasks of jobs.\n"
    cause = "ConnectionError: HTTP 503 from *"
    assert (
        cli("retry", "jobs", "--now", "--cause", cause) == "Retried 260 retrying tasks of jobs.\n"
    )
    assert cli("retry", "jobs", "--now", "--text", "404") == "Retried 1 retrying task of jobs.\n"
    assert (queue.stats().ready, queue.stats().scheduled) == (261, 1)
    assert queue.reserve(0).attempt == 2


@pytest.mark.parametrize(
    "option",
    [
        ("--key", "k"),
        ("--group", "g"),
        ("--tenant", "t"),
        ("--owner", "ann"),
        ("--meta", 'a"b=1'),
        ("--text", 'O"NEIL%'),
    ],
)
def test_a_filter_picks_the_same_task_for_listing_cancel_and_purge(cli, queue, option):
    others = [Entry({"name": "O'Neil"}, key="kk", meta={'a"b': "11", "c": "1"}), *[{}] * 5100]
    queue.push_many(others)
    wanted = {
        "key": "k",
        "group": "g",
        "tenant": "t",
        "owner": "ann",
        "meta": {'a"b': "1", "c": "2"},
    }
    ref = queue.push({"name": 'o"neil%'}, **wanted)
    Queue("other").push({"name": 'o"neil%'}, **wanted)
    assert [task["id"] for task in json.loads(cli("tasks", "jobs", *option, "--json"))] == [ref.id]
    assert cli("cancel", "--queue", "jobs", *option, "-y") == "Cancelled 1 task of jobs.\n"
    assert cli("purge", "jobs", "--state", "all", *option, "-y") == "Deleted 1 task of jobs.\n"
    assert (queue.size(), Queue("other").size()) == (5101, 1)
    assert "must be" in cli.error("purge", "jobs", "--text", " ")


@pytest.mark.parametrize("keep", [False, True])
def test_running_times_are_kept_and_each_success_is_logged_on_request(cli, queue, caplog, keep):
    queue.handler(concurrency=10)(time.sleep)
    refs = queue.push_many([0.02] * 8 + [0.3] * 2, keep=keep)
    with caplog.at_level(logging.DEBUG, "pbqueue"):
        queue.drain(30)
    said = [record.task_id for record in caplog.records if "succeeded in" in record.message]
    assert sorted(said) == [ref.id for ref in refs]
    times = queue.connection.run_times()["jobs"]
    assert times.runs == 10 and 0.018 < times.median < 0.27 < times.p95
    assert "MEDIAN" in cli("stats")
    assert json.loads(cli("stats", "--json"))[0]["run_times"] == vars(times)
    assert 'pbqueue_run_seconds{queue="jobs",quantile="0.95"}' in cli("stats", "--prometheus")


@pytest.mark.parametrize(
    ("reason", "pattern"),
    [
        ("HTTPError: HTTP 503 for user 404", "HTTPError: HTTP 503 for user *"),
        (
            "HTTPError: 401 Unauthorized for url: http://a/404",
            "HTTPError: 401 Unauthorized for url: *",
        ),
        (
            "HTTPStatusError: Client error '404 Not Found' for url 'http://a'",
            "HTTPStatusError: Client error '404 Not Found' for url *",
        ),
        ("APIError: Error code: 429 - slow down 5", "APIError: Error code: 429 - slow down *"),
        ("OSError: [Errno 28] No space: '/tmp/1'", "OSError: [Errno 28] No space: *"),
        ("KeyError: 'customer_id'", "KeyError: 'customer_id'"),
        ("KeyError: 'user-17'", "KeyError: *"),
        ("ValueError: no order 503", "ValueError: no order *"),
        ("ValueError: bad 'status 404 here'", "ValueError: bad *"),
    ],
)
def test_a_cause_keeps_what_tells_it_apart(reason, pattern):
    assert admin.pattern_of(reason) == pattern


def test_a_purge_deletes_the_very_tasks_that_it_counted(cli, queue, monkeypatch):
    queue.push_many(["older", "counted"], tenant="a")
    older = queue.reserve(5)
    queue.reserve(5).fail("no")
    monkeypatch.setattr("typer.confirm", lambda *_, **__: older.fail("as the question is asked"))
    assert "Deleted 1 failed task" in cli("purge", "jobs", "--tenant", "a", terminal=True)
    assert [task.task for task in queue.tasks()] == ["older"]


def test_text_is_found_in_any_case_and_is_no_pattern(queue):
    queue.push_many(["Müller", "ÉCOLE", "Иван", "a*[b]?", "axbx"])
    for text, found in {
        "MÜLL": "Müller",
        "école": "ÉCOLE",
        "иван": "Иван",
        "A*[B]?": "a*[b]?",
    }.items():
        assert [task.task for task in queue.tasks(text=text)] == [found]
