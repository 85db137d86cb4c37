"""Every stored format that was ever released still opens. The samples are never made anew."""

import json
from pathlib import Path

import pytest

from pbqueue import Queue, Topic
from pbqueue.engine.install.steps import packed
from support.engine import Claimed, faults


@pytest.mark.parametrize("version", [1])
def test_a_frozen_sample_is_whole_after_an_import_of_the_schema(host, version):
    sample = Path(__file__).with_name("formats") / f"{version}.jsonl"
    collections, *statements = map(json.loads, sample.read_text().splitlines())
    assert host.load(collections).is_success
    for request in packed(statements):
        host.sql(request)
    connection, engine = host.connection, host.engine

    connection.import_schema()

    assert connection.import_schema(dry_run=True) == []
    assert faults(host) == []
    ids = {record["task"]: record["id"] for record in host.records("queue_tasks")}
    found = {name: engine.status(task) for name, task in ids.items() if isinstance(name, str)}
    assert len(found) == 9
    assert all(status.state == name for name, status in found.items())
    assert Queue("jobs", connection=connection).get(ids["succeeded"]).result() == 2**64 + 1
    assert [(past.attempt, past.error) for past in found["failed"].errors] == [(1, "Why")]
    assert (found["running"].progress, found["running"].message) == (0.5, "half")
    assert [(row["owner"], row["state"]) for row in host.records("queue_status")] == [
        ("ann", "failed")
    ]

    limited = {info.queue: info for info in connection.queues()}["limited"]
    assert (limited.paused, limited.max_running, limited.rate) == (True, 2, "100/m")
    assert [(one.queue, one.name) for one in connection.schedules()] == [("limited", "nightly")]
    Topic("orders", connection=connection).publish(1)
    assert engine.counts("limited") == {"ready": 1}
    post = host.create("posts")
    engine.upkeep("posts", reap=True)
    engine.sweep()
    events = [job.payload["id"] for job in engine.claim(queue="posts")]
    assert events == ["thefirstpost123", post["id"]]

    assert engine.push(key="k") == ids["running"]
    assert [job.payload for job in engine.claim()] == [2**70, "ready"]
    (lock,) = (lock for lock in host.records("queue_locks") if lock["task"] == ids["running"])
    assert engine.settle(Claimed(lock["task"], lock["claim"], "jobs", "", None), "succeeded")
    engine.command("retry", delays={ids["failed"]: 0}, states=["failed"])
    follower, retried = engine.claim()
    assert engine.settle(retried, "succeeded")
    engine.upkeep()
    assert [job.payload for job in [follower, *engine.claim()]] == ["waiting", "blocked"]
