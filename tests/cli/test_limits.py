import json

from pbqueue import Limit
from support import until


def test_a_shared_limit_is_set_joined_explained_and_paused(cli, queue):
    assert "No limit is named openai" in cli.error("configure", "a", "--new", "--limit", "openai")
    cli("limit", "openai", "--rate", "1000/h", "--max-running", "8")
    assert cli("configure", "jobs", "--new", "--limit", "openai") == "jobs: limit=openai\n"
    for _ in range(2):
        cli("push", "jobs", "1", "--cost", "900")
    queue.process()(id)
    until(lambda: "behind the limit" in cli("why", "jobs"))
    assert "whose queues (jobs) have spent 900 of 1000/h" in cli("why", "jobs")
    assert cli("limit").splitlines()[1].endswith("900 of 1000/h  jobs")
    assert "Did you mean openai?" in cli.error("pause", "--limit", "opneai")
    assert cli("pause", "--limit", "openai") == "Paused the limit openai.\n"
    assert "`pbqueue resume --limit openai` ends the pause" in cli("why", "jobs")
    cli("resume", "--limit", "openai")
    assert not Limit("openai").info().paused


def test_tenants_are_listed_and_one_is_cancelled_or_purged(cli, queue):
    queue.push_many(range(3), tenant="acme")
    cli("push", "jobs", "1", "--tenant", "tiny")
    cli("configure", "jobs", "--tenant-max-running", "1")
    assert [line.split() for line in cli("tenants", "jobs").splitlines()[1:]] == [
        ["acme", "3", "0"],
        ["tiny", "1", "0"],
    ]
    assert "Pass --yes" in cli.error("cancel", "--queue", "jobs", "--tenant", "acme")
    assert (
        cli("cancel", "--queue", "jobs", "--tenant", "acme", "-y") == "Cancelled 3 tasks of jobs.\n"
    )
    assert (
        cli("purge", "jobs", "--state", "all", "--tenant", "acme", "-y")
        == "Deleted 3 tasks of jobs.\n"
    )
    assert [task["tenant"] for task in json.loads(cli("tasks", "jobs", "--json"))] == ["tiny"]
    assert "either" in cli.error("cancel", "--tenant", "acme")


def test_a_push_debounces(cli, queue):
    ids = {
        cli("push", "jobs", n, "--key", "k", "--debounce", "5m", "--max-wait", "1h") for n in "12"
    }
    assert (len(ids), [task.task for task in queue.tasks()]) == (1, [2])


def test_a_paused_limit_is_never_hidden(cli, queue):
    queue.configure(limit="api")
    assert "limits nothing" in cli("doctor")
    Limit("api").pause()
    assert "limit=api (paused)" in cli("stats")
    assert "The limit api is paused" in cli("doctor")
    assert "pbqueue resume --limit api" in cli("resume", "jobs")
    cli("resume", "--all")
    assert not Limit("api").info().paused
    assert "has never had a task" in cli.error("resume", "zzz")
