import pytest

from pbqueue import Queue
from pbqueue.cli import output


def ready(queue):
    return sorted(task.task for task in queue.tasks("ready"))


@pytest.mark.parametrize(
    ("options", "retried"),
    [
        ([], ["disk full", "no user 1", "no user 2", "no user 3 today"]),
        (["--error", "DISK"], ["disk full"]),
        (["--cause", "no user *"], ["no user 1", "no user 2"]),
        (["--limit", "1"], ["disk full"]),
        (["--older-than", "1h"], ["disk full"]),
        (["--newer-than", "1h", "--error", "l"], []),
    ],
)
def test_retry_takes_what_its_dry_run_counts(cli, queue, api, fail, options, retried):
    old, *_ = fail("disk full", "no user 1", "no user 2", "no user 3 today")
    api.sql(f"UPDATE queue_tasks SET failed = '2020-01-01 00:00:00.000Z' WHERE id = '{old.id}'")
    assert cli("retry", "jobs", *options, "--dry-run").startswith(f"Would retry {len(retried)} ")
    assert ready(queue) == []
    assert cli("retry", "jobs", *options).startswith(f"Retried {len(retried)} ")
    assert ready(queue) == retried


def test_retry_spreads_the_starts_and_shows_progress(cli, queue, fail, monkeypatch):
    monkeypatch.setattr(output, "PROGRESS_GAP", 0)
    fail(*"abcdefgh")
    assert cli.run("retry", "jobs", "--spread", "365d").err == "Tasks retried: 8\n"
    assert len({task.due for task in queue.tasks("scheduled")}) == 8


def test_retry_of_one_task_says_why_it_cannot(cli, queue, fail):
    (keyed,), (plain,) = fail("a", key="k"), fail("b")
    queue.push("c", key="k")
    assert "holds its key" in cli.error("retry", "jobs", "--id", keyed.id)
    assert "no other option" in cli.error("retry", "jobs", "--id", plain.id, "--dry-run")
    assert cli("retry", "jobs", "--id", plain.id) == f"Retried {plain.id}.\n"
    assert "is ready" in cli.error("retry", "jobs", "--id", plain.id)
    assert "only one of" in cli.error("retry", "jobs", "--error", "a", "--cause", "a")


def test_cancel(cli, queue):
    running, waiting = queue.push_many([1, 2])
    job = queue.reserve(30)
    assert "No task has the id" in cli.error("cancel", waiting.id, "typo")
    assert waiting.status().state == "ready"
    assert cli("cancel", running.id, waiting.id).splitlines() == [
        f"Told the handler of {running.id} to stop.",
        f"Cancelled {waiting.id}.",
    ]
    assert (running.status().cancel_requested, waiting.status().state) == (True, "cancelled")
    assert "ended already" in cli.error("cancel", waiting.id)
    job.release()


def test_purge_asks_first(cli, queue, fail):
    fail("a", "b", "c")
    queue.push_many([1, 2])
    assert cli("purge", "jobs", "--dry-run") == "Would delete 3 failed tasks of jobs.\n"
    assert cli.error("purge", "jobs").startswith("Delete 3 failed tasks of jobs? There is no term")
    assert cli.run("purge", "jobs", stdin=b"\n", terminal=True).status == 1
    assert cli("purge", "jobs", "--older-than", "1d") == "Deleted 0 failed tasks of jobs.\n"
    assert queue.stats().failed == 3
    assert "Deleted 1 failed" in cli("purge", "jobs", "--error", "b", stdin=b"y\n", terminal=True)
    assert cli("purge", "jobs", "--state", "ready", "--yes") == "Deleted 2 ready tasks of jobs.\n"
    assert [task.task for task in queue.tasks()] == ["a", "c"]
    assert "Cancel them" in cli.error("purge", "jobs", "--state", "running", "--yes")


def test_pause_and_resume(cli, connection, queue):
    def paused():
        return {info.queue: bool(info.paused_until) for info in connection.queues() if info.paused}

    Queue("other", connection=connection).push(1)
    cli("pause", "jobs")
    assert paused() == {"jobs": False}
    cli("resume", "jobs")
    assert paused() == {}
    cli("pause", "--all", "--for", "1h")
    assert paused() == {"jobs": True, "other": True}
    cli("resume", "--all")
    for wrong in ([], ["jobs", "--all"], [""]):
        assert "queue's name" in cli.error("pause", *wrong)
    assert paused() == {}


def test_configure_sets_shows_and_lifts_limits(cli, connection):
    assert cli("configure", "jobs") == "jobs: no limits\n"
    both = "jobs: max_running=3, rate=100/m\n"
    assert cli("configure", "jobs", "--max-running", 3, "--rate", "100/m") == both
    assert 'like "100/m"' in cli.error("configure", "jobs", "--rate", "fast")
    assert "whole number" in cli.error("configure", "jobs", "--max-running", "many")
    assert cli("configure", "jobs", "--rate", "none") == "jobs: max_running=3\n"
    assert [(info.max_running, info.rate) for info in connection.queues()] == [(3, None)]


def test_maintain_frees_stale_locks_and_deletes_what_has_expired(cli, queue, api, fail):
    fail("old")
    stranded = queue.push(1)
    past = "2020-01-01 00:00:00.000Z"
    api.sql(f"UPDATE queue_tasks SET due = '{past}' WHERE state = 'failed'")
    api.create("queue_locks", task=stranded.id, worker_id="gone")
    api.sql(f"UPDATE queue_locks SET expires = '{past}'")
    assert stranded.status().state == "running"
    cli("maintain")
    assert [(task.id, task.state) for task in queue.tasks()] == [(stranded.id, "ready")]


def test_unschedule(cli, queue):
    queue.schedule("nightly", 1, every=60)
    queue.save_schedules()
    assert cli("unschedule", "jobs", "nightly") == "Deleted the schedule nightly of jobs.\n"
    assert "has no schedule nightly" in cli.error("unschedule", "jobs", "nightly")


def test_a_live_change_of_the_setup_points_to_the_export(cli):
    assert "pbqueue export-setup" in cli.run("configure", "jobs", "--max-running", 1).err
