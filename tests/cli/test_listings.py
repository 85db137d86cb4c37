import json
import os
import signal

from pbqueue import Queue
from pbqueue.cli import listings, watch
from support import until


def rows(text):
    return [line.split() for line in text.splitlines()]


def test_stats_as_a_table_as_json_and_for_prometheus(cli, connection, queue, fail):
    assert (cli("stats"), cli("stats", "--json")) == ("No queue has had a task yet.\n", "[]\n")
    fail("no")
    queue.push_many([1, 2], delay=3600)
    other = Queue("other", connection=connection)
    other.push_many([1, 2], group="g")
    other.pause()

    heading, jobs, others = rows(cli("stats"))
    assert heading == [
        "QUEUE",
        "READY",
        "SCHEDULED",
        "WAITING",
        "RUNNING",
        "FAILED",
        "OLDEST",
        "MEDIAN",
        "P95",
        "LIMITS",
    ]
    assert jobs[:7] == ["jobs", "0", "2", "0", "0", "1", "-"]
    assert (others[:4], others[-1]) == (["other", "1", "0", "1"], "paused")
    (row,) = json.loads(cli("stats", "jobs", "--json"))
    expected = {"queue": "jobs", "ready": 0, "scheduled": 2, "running": 0, "failed": 1}
    assert expected.items() <= row.items()
    assert json.loads(cli("stats", "unheard of", "--json"))[0]["ready"] == 0
    assert 'pbqueue_tasks{queue="jobs",state="scheduled"} 2\n' in cli("stats", "--prometheus")
    assert "only one of" in cli.error("stats", "--json", "--watch")


def test_the_live_view_shows_rates_and_trends_and_fits_the_screen(connection, queue):
    view = watch.View(connection, None)
    queue.push_many(range(7))
    assert rows("\n".join(view.frame(10)))[1][:3] == ["jobs", "7", "█"]
    queue.handler()(lambda task: None)
    queue.drain()
    name, ready, trend, *_, done, failing, _ = view.frame(10)[1].split()
    assert (name, ready, trend, failing) == ("jobs", "0", "█▁", "0.0")
    assert float(done.replace(",", "")) > 0
    assert "█" in watch.View(connection, "jobs").frame(10)[1]  # the minutes come from the server

    for size in (1, 3, 2):
        Queue(f"q{size}", connection=connection).push_many(range(size))
    assert [line.split()[0] for line in view.frame(4)] == ["QUEUE", "q2", "q3", "and"]


def test_watch_rides_out_an_outage_and_ends_on_ctrl_c(programs, proxy, queue):
    queue.push(1)
    arguments = ["-m", "pbqueue", "stats", "--watch", "--interval", "0.1"]
    process = programs.start(*arguments, env=proxy.environment)
    until(lambda: "jobs" in process.output())
    proxy.rule = lambda line, body: 503
    until(lambda: "Not current" in process.output())
    proxy.rule = lambda line, body: None
    queue.push(2)
    until(lambda: ["jobs", "2"] in [row[:2] for row in rows(process.output())])
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 0


def test_health_fails_on_the_age_of_the_oldest_ready_task(cli, queue, api):
    queue.push(1)
    assert cli("health").startswith("Healthy")
    api.sql("UPDATE queue_tasks SET due = strftime('%Y-%m-%d %H:%M:%fZ', 'now', '-1 hour')")
    line = cli.error("health")
    assert line.startswith("A ready task has waited over 5m in jobs (1h")
    assert "jobs has no worker" in line
    cli("health", "--max-age", "2h")
    Queue("other").pause()
    cli("health", "other")


def test_tasks_are_listed_in_running_order_and_a_cut_is_told(cli, queue):
    assert cli("tasks", "jobs", "--state", "failed") == "jobs has no failed tasks.\n"
    queue.push_many(range(300))
    urgent = queue.push({"n": 2**70, "x": 1.0}, priority=1)
    ran = cli.run("tasks", "jobs")
    assert rows(ran.out)[1][:2] == [urgent.id, "ready"]
    assert (len(rows(ran.out)), "There are more" in ran.err) == (listings.TABLE_ROWS + 1, True)
    text = cli("tasks", "jobs", "--json")
    assert [task["task"] for task in json.loads(text)][1:] == list(range(300))
    assert f'{{"n": {2**70}, "x": 1.0}}' in text
    assert len(json.loads(cli("tasks", "jobs", "--json", "--limit", 2))) == 2
    assert "one of ready, " in cli.error("tasks", "jobs", "--state", "stuck")


def test_show_has_the_payload_the_traceback_and_the_history(cli, queue):
    ref = queue.push({"to": "å"})
    queue.handler()(lambda task: task["from"])
    queue.drain()
    text = cli("show", ref.id)
    for part in ("state     failed", '"to": "å"', "Traceback", "attempt 1  KeyError: 'from'"):
        assert part in text
    assert json.loads(cli("show", ref.id, "--json"))["errors"][0]["attempt"] == 1
    assert "No task has the id 'nope'" in cli.error("show", "nope")


def test_errors_are_grouped_by_cause(cli, fail):
    assert cli("errors", "jobs") == "jobs has no failed tasks, and none is retrying.\n"
    fail("disk full", "no user 1", "no user 22")
    assert [(row[0], row[-1]) for row in rows(cli("errors", "jobs"))[1:]] == [
        ("2", "*"),
        ("1", "full"),
    ]
    (cause,) = json.loads(cli("errors", "jobs", "--json", "--limit", 1))
    assert (cause["pattern"], cause["count"]) == ("no user *", 2)


def test_workers_and_schedules(cli, queue):
    assert (cli("workers"), cli("schedules")) == ("No worker runs.\n", "No schedule is stored.\n")
    queue.schedule("yearly", {}, cron="0 3 1 1 *", tz="Europe/Helsinki")
    queue.save_schedules()
    assert "0 3 1 1 * (Europe/Helsinki)" in cli("schedules")
    assert json.loads(cli("schedules", "--json"))[0]["name"] == "yearly"

    ref = queue.push(1)
    for job in queue.consume():
        (worker,) = until(lambda: json.loads(cli("workers", "--json")))
        assert (worker["pid"], worker["held"][0]["id"]) == (os.getpid(), ref.id)
        assert job.id in cli("workers")
        assert worker["id"] in cli("show", job.id)
        break


def test_why_and_doctor(cli, queue):
    queue.push(1)
    assert cli("why", "jobs").startswith("jobs has no worker")
    assert "Nobody consumes jobs" in cli("doctor")
    assert {finding["level"] for finding in json.loads(cli("doctor", "--json"))} == {
        "ok",
        "warning",
    }


def test_text_from_the_server_cannot_steer_the_terminal(cli, api, fail):
    loud = "a\x1b[2J\x9b\r\u202e\x07z"
    (ref,) = fail(loud)
    api.create("queue_tasks", queue=loud, task=1)
    commands = [["stats"], ["tasks", "jobs"], ["show", ref.id], ["errors", "jobs"], ["doctor"]]
    texts = [cli(*command, *form) for command in commands for form in ([], ["--json"])]
    for text in (*texts, cli("why", "other"), cli("stats", "--prometheus")):
        assert text.replace("\n", "").isprintable()
        assert "x1b" in text or "u001b" in text or "\ufffd" in text
