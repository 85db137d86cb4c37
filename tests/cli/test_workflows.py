import json
import shlex

import pytest

from pbqueue import Queue


@pytest.fixture
def parts(connection):
    return Queue[int, int]("parts")


@pytest.fixture
def ingest(parts):
    queue = Queue[str, int]("ingest")
    queue.reads = []

    @queue.handler()
    def run(path, job):
        job.step("ocr", queue.reads.append, path)
        job.join(job.spawn_many("split", parts, range(3)))
        answer = job.receive("approval", int)
        job.sleep("cool-off", 3600)
        return answer

    return queue


def test_a_run_is_explained_answered_and_rewound_from_the_shell(cli, ingest, parts):
    ref = ingest.push("a.pdf")
    ingest.drain()
    parts.reserve(30).ack(1)
    shown = cli("show", ref.id)
    assert "waits for 3 tasks to end" in shown
    rows = [line.split()[:3] for line in shown.partition("Children:\n")[2].splitlines()]
    assert rows[1:] == [["parts", "ready", "2"], ["parts", "succeeded", "1"]]
    steps = [line.split() for line in shown.partition("Steps:\n")[2].splitlines()[1:3]]
    assert [(row[0], row[1], row[-1][-1]) for row in steps] == [
        ("ocr", "step", "s"),
        ("split", "spawn", "s"),
    ]
    assert f"child of  {ref.id}" in cli("show", ref.children()[0].id)
    assert cli("why", "ingest") == (
        f"ingest has 1 blocked task: {ref.id} waits for 3 tasks to end, "
        "and of its children has 2 ready in parts: ask `pbqueue why parts`.\n"
    )

    parts.handler()(lambda n: n)
    parts.drain()
    ingest.drain()
    assert "waits for the signal 'approval'" in cli("tasks", "ingest")
    assert "the task waits for approval" in cli.run("send", ref.id, "aproval").err
    assert cli("send", ref.id, "approval", '"yes"') == f"Sent approval to {ref.id}.\n"
    ingest.drain()
    assert "approval  set aside: " in cli("show", ref.id)
    why = cli("why", "ingest")
    assert "has set one aside" in why
    cli(*shlex.split(why.split("`")[-2].replace("JSON", "-1"))[1:])
    ingest.drain()
    assert f"{ref.id} waits for its sleep 'cool-off', which lasts until" in cli("why", "ingest")
    assert "Cancel it first" in cli.error("retry", "ingest", "--id", ref.id, "--from-step", "split")
    ingest.drain(fast_forward=True)
    assert ref.result(0) == -1
    assert "has succeeded" in cli.error("send", ref.id, "approval", "1")

    as_json = json.loads(cli("show", ref.id, "--json"))
    assert [step["name"] for step in as_json["steps"]][1:] == ["split", "approval", "cool-off"]
    assert [(one["state"], one["tasks"]) for one in as_json["children"]] == [("succeeded", 3)]

    assert "no step 'spilt'" in cli.error("retry", "ingest", "--id", ref.id, "--from-step", "spilt")
    cli("retry", "ingest", "--id", ref.id, "--from-step", "split")
    ingest.drain()
    assert (ingest.reads, parts.stats().ready) == (["a.pdf"], 3)


def test_bad_signals_are_refused(cli, ingest):
    ref = ingest.push("a.pdf")
    assert cli.error("send", ref.id, "approval", "yes").startswith("The signal is refused.")
    assert cli.error("send", "nosuchtask12345", "approval").startswith("No task has the id")
    assert "--id" in cli.error("retry", "ingest", "--from-step", "ocr")
    assert json.loads(cli("show", ref.id, "--json"))["signals"] == []
