"""Claims: their order, their fences, their leases and their limits."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from support.engine import LONG_AGO, Engine


@pytest.fixture
def run_out(api):
    return lambda: api.sql(f"UPDATE queue_locks SET expires = '{LONG_AGO}'")


@pytest.fixture
def reap(engine, run_out):
    def reap():
        for _ in ("mark", "take"):
            run_out()
            engine.upkeep(reap=True)

    return reap


def test_order_is_priority_and_then_arrival(engine):
    for name, priority in zip("abcde", [0, 5, -1, 5, 0], strict=True):
        engine.push(name, priority=priority)
    assert [job.payload for job in engine.claim(2) + engine.claim()] == list("bdaec")


def test_what_cannot_run_yet_is_not_ready(engine):
    parent = engine.push(keep=True, group="g")
    engine.push(delay=600, priority=9)
    engine.push(group="g", priority=9)
    engine.push(after=[parent], priority=9)
    assert engine.counts() == {"ready": 1, "scheduled": 1, "waiting": 1, "blocked": 1}
    assert [job.id for job in engine.claim()] == [parent]


def test_workers_that_claim_together_never_share_a_task(engine):
    tasks = engine.push_all(range(100))
    with ThreadPoolExecutor(8) as pool:
        claims = pool.map(lambda number: engine.claim(7, worker=f"w{number}"), range(16))
    assert sorted(job.id for claim in claims for job in claim) == tasks


def test_an_earlier_claim_of_the_same_worker_can_do_nothing(engine, reap):
    task = engine.push()
    (old,) = engine.claim()
    reap()
    (new,) = engine.claim()
    reported = engine.report(
        notes=[(old, {"message": "old"})], outcomes=[(old, {"state": "failed"})]
    )
    engine.ack(old)
    assert (reported.refused, engine.renew(old)) == ({(old.id, old.claim)}, {})
    assert (engine.status(task).state, engine.status(task).message) == ("running", "")
    engine.ack(new)
    assert engine.states(task) == [None]


def test_a_late_outcome_counts_while_nobody_has_taken_the_lock(engine, run_out):
    tasks = engine.push_all("ab")
    plain, failing = engine.claim()
    run_out()
    engine.upkeep(reap=True)
    engine.ack(plain)
    assert engine.settle(failing, "failed")
    assert engine.states(*tasks) == [None, "failed"]


def test_a_heartbeat_renews_only_the_claims_that_it_names(engine, api, run_out):
    engine.push_all("ab")
    (named,), (forgotten,) = engine.claim(1), engine.claim(1)
    run_out()
    assert engine.renew(named) == {(named.claim, named.id): False}
    assert api.sql(f"SELECT task FROM queue_locks WHERE expires = '{LONG_AGO}'") == [[forgotten.id]]


def test_after_an_outage_leases_can_be_renewed_before_any_is_reaped(engine, api, run_out):
    tasks = engine.push_all("ab")
    (alive,), _ = engine.claim(1), engine.claim(1)
    run_out()
    engine.upkeep(reap=True)
    assert engine.states(*tasks) == ["running", "running"]
    engine.renew(alive)
    api.sql(f"UPDATE queue_locks SET expires = '{LONG_AGO}' WHERE overdue")
    engine.upkeep(reap=True)
    assert engine.states(*tasks) == ["running", "ready"]


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_delays_and_leases_follow_the_servers_clock(engine, server, api, monkeypatch, skew):
    true_time, true_ns, start = time.time, time.time_ns, datetime.now(UTC)
    monkeypatch.setattr(time, "time", lambda: true_time() + skew)
    monkeypatch.setattr(time, "time_ns", lambda: true_ns() + skew * 10**9)
    skewed = Engine(server.connection())
    delayed, _ = skewed.push(delay=600), skewed.push()
    skewed.claim(lease=600)
    skewed.upkeep(reap=True)
    assert engine.counts() == {"scheduled": 1, "running": 1}
    lease_end = datetime.fromisoformat(api.records("queue_locks")[0]["expires"])
    for moment in (lease_end, engine.status(delayed).due):
        assert (
            start <= moment - timedelta(seconds=599.99) <= datetime.now(UTC) + timedelta(seconds=1)
        )


def test_a_lost_lease_is_a_stall_and_a_give_back_is_nothing(engine, reap):
    task = engine.push()
    engine.push("later")
    engine.claim(1)
    reap()
    engine.settle(engine.claim(1)[0], "ready")
    engine.claim(1)
    engine.bury()
    (job,) = engine.claim(1)
    assert (job.id, job.details.attempts, job.details.stalls) == (task, 0, 2)


def test_a_task_on_its_last_chance_fails_without_its_neighbours(engine, reap):
    tasks = engine.push_all("ab")
    poison, _ = engine.claim()
    engine.report(notes=[(poison, {"fallback": {"state": "failed", "reason": "It kills."}})])
    reap()
    assert engine.states(*tasks) == ["failed", "ready"]
    assert engine.status(poison.id).failed_reason == "It kills."


def test_the_history_of_errors_is_bounded(engine):
    task = engine.push()
    for number in range(12):
        engine.settle(engine.claim()[0], "ready", summary=f"error {number}")
    errors = [past.error for past in engine.status(task).errors]
    assert errors == [f"error {number}" for number in range(2, 12)]


def test_max_running_holds_against_workers_that_claim_together(engine):
    engine.push_all(range(20))
    engine.command("configure", max_running=3)
    with ThreadPoolExecutor(8) as pool:
        claims = pool.map(lambda number: engine.claim(2, worker=f"w{number}"), range(8))
    held = [job for claim in claims for job in claim]
    assert len(held) == 3
    assert len(engine.exchange(engine.request(9), done=held[:1])) == 1
    engine.command("configure", max_running=1)
    assert engine.claim() == []


def test_a_limited_queue_gives_no_more_than_can_start_at_once(engine):
    engine.push_all(range(20))
    assert len(engine.claim(5, slots=2)) == 5
    engine.command("configure", max_running=100)
    assert len(engine.claim(5, slots=2)) == 2


def test_a_rate_gives_whole_tokens_and_saves_up_no_more_than_its_burst(engine, api):
    def claimed_after(seconds):
        api.sql(f"UPDATE _queue_settings SET empty_at = empty_at - {seconds}")
        return len(engine.claim())

    engine.push_all(range(20))
    engine.command("configure", rate="4/d", refill=1 / 10_000, burst=4)
    assert [claimed_after(s) for s in (0, 9000, 16_000, 5000, 10**6)] == [4, 0, 2, 1, 4]


def test_a_paused_queue_gives_nothing_but_takes_outcomes(engine):
    engine.push_all("ab")
    held = engine.claim(1)
    engine.command("pause", seconds=600, queue="")
    engine.command("pause", seconds=0.001)
    assert engine.exchange(engine.request(9), done=held) == []
    assert engine.counts() == {"ready": 1}
    engine.command("resume")
    assert len(engine.claim()) == 1


def test_a_retrying_head_keeps_its_place_in_its_group(engine, api):
    tasks = [engine.push(group="g"), engine.push(group="g", priority=9)]
    engine.settle(engine.claim()[0], "scheduled", wait=600)
    assert engine.states(*tasks) == ["scheduled", "waiting"]
    api.sql(f"UPDATE queue_tasks SET due = '{LONG_AGO}'")
    engine.upkeep()
    assert [job.id for job in engine.claim()] == tasks[:1]


def test_a_group_moves_on_when_several_of_its_tasks_go_between_two_upkeeps(engine, api):
    tasks = engine.push_all("abcde", group="g")
    for task in (tasks[2], tasks[0]):
        api.ok("DELETE", f"/collections/queue_tasks/records/{task}")
    engine.command("cancel", ids=[tasks[1]])
    engine.upkeep()
    assert engine.states(*tasks) == [None, "cancelled", None, "ready", "waiting"]


def test_a_child_is_released_even_if_its_parent_is_purged_before_upkeep(engine):
    parent = engine.push(keep=True)
    child = engine.push(after=[parent])
    engine.settle(engine.claim()[0], "succeeded")
    engine.command("purge", ids=[parent], state="succeeded")
    engine.upkeep()
    assert engine.states(child) == ["ready"]


def test_a_task_whose_time_is_up_does_not_hold_its_key(engine, api):
    failed = engine.push(key="k")
    engine.settle(engine.claim()[0], "failed")
    time_is_up = f"UPDATE queue_tasks SET expires = '{LONG_AGO}' WHERE expires != ''"
    first = engine.push(key="k", expires=600)
    api.sql(time_is_up)
    second = engine.push(key="k", expires=600)
    api.sql(time_is_up)
    assert engine.command("retry", delays={failed: 0}, states=["failed"]) == 1
    assert engine.states(failed, first, second) == ["ready", "expired", "expired"]


def test_of_all_who_try_a_tick_one_makes_the_task(engine):
    engine.schedule("s", 60.1, {"every": 60})
    tick = {"name": "s", "was": 60.1, "tick": 60.1, "next_at": 120.1}
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: engine.command("advance_schedules", schedules=[tick]), range(6)))
    assert engine.counts() == {"ready": 1}


def test_retention_is_on_the_row_so_that_anyone_may_sweep(engine):
    tasks = engine.push_all("abcd", keep=True)
    ends = [("failed", 0), ("failed", 600), ("succeeded", 0), ("succeeded", 600)]
    for job, (state, wait) in zip(engine.claim(), ends, strict=True):
        engine.settle(job, state, wait=wait)
    engine.sweep()
    assert engine.states(*tasks) == [None, "failed", None, "succeeded"]


def test_a_task_that_never_started_returns_its_token_unless_the_bucket_would_have_overflowed(
    engine, api
):
    def give_back(job, unstarted=True):
        engine.settle(job, "ready", unstarted=unstarted)
        return engine.claim()

    engine.push_all(range(5))
    engine.command("configure", rate="1/d", refill=1 / 10_000, burst=1)
    (first,) = give_back(*engine.claim())
    api.sql("UPDATE _queue_settings SET empty_at = empty_at - 10000")
    api.sql(f"UPDATE queue_locks SET created = '{LONG_AGO}'")
    (second,) = engine.claim()
    assert give_back(first) == give_back(second, unstarted=False) == []


def test_shared_slots_are_filled_once_by_all_queues_together(engine):
    for queue in "abc":
        engine.push_all(range(2), queue=queue)
    jobs = engine.exchange(*(engine.request(3, queue=queue, shared=True) for queue in "abc"))
    assert [job.queue for job in jobs] == ["a", "a", "b"]


def test_a_lease_from_a_clock_that_was_ahead_is_cut_to_its_length(engine, api):
    engine.push()
    engine.claim(lease=30)
    api.sql("UPDATE queue_locks SET expires = '2999-01-01 00:00:00.000Z'")
    engine.sweep()
    lease_ends = datetime.fromisoformat(api.records("queue_locks")[0]["expires"])
    assert lease_ends <= datetime.now(UTC) + timedelta(seconds=30)
