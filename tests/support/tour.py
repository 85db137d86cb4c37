"""Every verb of the engine once, with what it must do. It needs no `/api/sql`."""

import time

from support.engine import Engine
from support.waiting import until


def tour(connection, api):
    for stop in (_plain, _outcomes, _time, _limits, _groups, _parents, _topics, _ticks, _looks):
        stop(Engine(connection, stop.__name__))
    _records(Engine(connection, "_records"), api)


def _plain(engine):
    payloads = [2**70, 1.0, "12", {"b": [None], "a": "é\0"}]
    engine.push_all(payloads)
    engine.push("first", priority=1)
    jobs = engine.claim()
    assert repr([job.payload for job in jobs]) == repr(["first", *payloads])
    assert engine.counts() == {"running": 5}
    engine.ack(*jobs)
    assert engine.counts() == {}


def _outcomes(engine):
    task = engine.push(key="k", keep=True)
    assert engine.push(key="k") == task
    (job,) = engine.claim()
    engine.report(notes=[(job, {"progress": 0.5, "message": "half"})])
    assert (engine.renew(job), engine.status(task).message) == ({(job.claim, task): False}, "half")
    assert engine.settle(job, "failed", reason="why", summary="why", attempts=1)
    assert not engine.settle(job, "succeeded")
    assert [error.error for error in engine.status(task).errors] == ["why"]
    assert engine.command("retry", delays={task: 0}, states=["failed"]) == 1
    assert engine.settle(engine.claim()[0], "succeeded", result="18446744073709551617", wait=600)
    assert engine.status(task).result_json == "18446744073709551617"
    assert engine.command("purge", ids=[task], state="succeeded") == 1

    running, ready = engine.push_all([1, 2])
    engine.claim(1)
    assert engine.command("cancel", ids=[running, ready]) == 2
    engine.bury()
    assert engine.counts() == {"cancelled": 2}


def _time(engine):
    stalled = engine.push()
    engine.claim(lease=0.001)
    tasks = [stalled, engine.push(delay=0.001), engine.push(expires=0.001), engine.push(priority=1)]
    engine.settle(engine.claim(1)[0], "failed", wait=0)

    def settled():
        engine.upkeep(reap=True)
        engine.sweep()
        return engine.counts() == {"ready": 2, "expired": 1}

    until(settled)
    assert engine.states(*tasks) == ["ready", "ready", "expired", None]
    assert engine.status(stalled).stalls == 1


def _limits(engine):
    engine.push_all(range(6))
    engine.command("pause", seconds=600)
    assert engine.claim() == []
    engine.command("resume")
    engine.command("configure", max_running=2)
    assert len(engine.claim()) == 2
    engine.command("configure", max_running=None, rate="3/d", refill=1e-5, burst=3)
    assert [len(engine.claim()), len(engine.claim())] == [3, 0]


def _groups(engine):
    tasks = engine.push_all("abc", group="g")
    (head,) = engine.claim()
    engine.command("purge", ids=[tasks[1]], state="waiting")
    engine.settle(head, "succeeded", drop=True)
    engine.upkeep()
    assert [job.payload for job in engine.claim()] == ["c"]


def _parents(engine):
    good, bad = engine.push_all("ab", keep=True)
    children = [engine.push(after=[good]), engine.push(after=[good, bad])]
    assert engine.counts() == {"ready": 2, "blocked": 2}
    first, second = engine.claim()
    engine.settle(first, "succeeded", wait=0)
    engine.settle(second, "cancelled")
    engine.upkeep()
    engine.sweep()
    assert engine.states(good, *children) == ["succeeded", "ready", "cancelled"]


def _topics(engine):
    for queue in ("_left", "_right", "_gone"):
        engine.command("subscribe", topic="news", keep=False, queue=queue)
    assert engine.command("unsubscribe", topic="news", queue="_gone") == 1
    copies = engine.command("publish", topic="news", payload="7", keep=False, options={})
    claimed = {queue: engine.claim(queue=queue) for queue in ("_left", "_right")}
    assert {queue: job.id for queue, (job,) in claimed.items()} == copies


def _ticks(engine):
    due = round(time.time()) - 10
    engine.schedule("s", due, {"every": 3600}, '"tick"', priority=2)
    for _ in range(2):
        engine.tick()
    (job,) = engine.claim()
    assert (job.payload, job.details.scheduled_for) == ("tick", due)
    assert engine.command("unschedule", name="s") == 1


def _looks(engine):
    running, ready = engine.push_all([1, 2])
    scheduled = engine.push(delay=600)
    engine.register("looker", pid=1)
    (job,) = engine.claim(1, worker="looker")
    pages = [engine.query(verb) for verb in ("running_page", "ready_page")]
    pages.append(engine.query("parked_page", state="scheduled", reasons=True))
    assert [task for _, ((task, *_),) in pages] == [running, ready, scheduled]
    assert engine.queue in engine.query("known_queues", after="")
    (counted,) = engine.query("queues", names=[engine.queue])["queues"]
    assert (counted["counts"]["ready"], counted["counts"]["scheduled"]) == (1, 1)
    assert engine.query("holdups")["throttled"] is None
    assert engine.query("overdue")["leases"] == engine.query("bindings")["bindings"] == []
    workers = engine.query("workers")
    assert "looker" in [row[0] for row in workers["workers"]]
    assert ["looker", running] in [row[:2] for row in workers["locks"]]
    assert engine.query("subscribers", topic="news") == ["_left", "_right"]
    engine.ack(job)
    assert [row[2] for row in engine.query("history", minutes=5)[1]] == [1]


def _records(engine, api):
    api.create("queue_tasks", queue=engine.queue, task={"from": "a record"})
    engine.command("allow_users", cap=1, collection="_pb_users_auth_")
    assert engine.query("open_queues") == {engine.queue: "_pb_users_auth_"}
    status = api.create("queue_status", queue=engine.queue, owner="ann", task={"from": "a user"})
    plain, owned = engine.claim()
    assert [plain.payload, owned.payload] == [{"from": "a record"}, {"from": "a user"}]
    engine.settle(owned, "succeeded", result="5", drop=True)
    seen = api.ok("GET", f"/collections/queue_status/records/{status['id']}")
    assert (seen["state"], seen["result"]) == ("succeeded", 5)
