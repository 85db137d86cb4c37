from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from pbqueue import InvalidOption, PayloadError, Queue
from support import until
from support.drivers import once


@once
def test_declaring_a_schedule_does_no_io(proxy):
    Queue("jobs", connection=proxy.connection()).schedule("nightly", 1, cron="0 3 * * *")
    assert proxy.count() == 0


@once
def test_several_workers_make_one_task_for_each_tick(elsewhere):
    ticks, queues = [], [Queue("jobs", connection=elsewhere()) for _ in range(3)]

    def note(_, job):
        ticks.append(job.scheduled_for)

    for queue in queues:
        queue.schedule("often", "tick", every=0.1)
        queue.process()(note)
    until(lambda: len(ticks) >= 5)
    for queue in queues:
        queue.close()
    assert len(set(ticks)) == len(ticks)
    assert {tick.microsecond % 100_000 for tick in ticks} == {0}


def test_a_schedule_is_stored_with_its_next_tick_in_its_zone(connection, queue):
    queue.schedule("nightly", 1, cron="0 3 * * *", tz="Asia/Kathmandu")
    queue.save_schedules()
    (stored,) = connection.schedules()
    assert (stored.name, stored.timing) == ("nightly", "0 3 * * * (Asia/Kathmandu)")
    assert f"{stored.next_at.astimezone(ZoneInfo('Asia/Kathmandu')):%X}" == "03:00:00"


def test_missed_ticks_collapse_into_the_last(connection, queue, api):
    queue.schedule("yearly", {"a": 1}, cron="0 0 1 1 *", priority=3)
    queue.save_schedules()
    api.sql("UPDATE _queue_schedules SET next_at = unixepoch('2001-01-01')")
    queue.schedule("yearly", {"a": 2}, cron="0 0 1 1 *", priority=4)  # as after a restart
    job, year = queue.reserve(30), datetime.now(UTC).year
    assert (job.task, job.scheduled_for) == ({"a": 2}, datetime(year, 1, 1, tzinfo=UTC))
    assert (queue.get(job.id).status().priority, queue.reserve(0)) == (4, None)
    assert connection.schedules()[0].next_at == datetime(year + 1, 1, 1, tzinfo=UTC)


def test_a_running_worker_takes_up_new_and_changed_schedules(queue, elsewhere):
    queue.process()((seen := []).append)
    queue.schedule("own", "own", every=0.1)
    until(lambda: "own" in seen)
    assert queue.unschedule("own")
    other = Queue(queue.name, connection=elsewhere())
    for every in (timedelta(days=365), 0.1):
        other.schedule("other", "other", every=every)
        other.save_schedules()
    until(lambda: "other" in seen)


def test_unschedule_works_from_any_program(connection, queue):
    queue.schedule("stored", 1, every=60)
    queue.save_schedules()
    queue.schedule("declared", 1, every=60)
    assert (Queue(queue.name).unschedule("stored"), queue.unschedule("declared")) == (True, True)
    queue.save_schedules()
    assert (connection.schedules(), queue.unschedule("stored")) == ([], False)


def test_a_key_skips_the_ticks_that_would_overlap(connection, queue):
    queue.schedule("often", 1, every=0.1, key="often")
    with queue.consume() as jobs:
        tick = next(jobs).scheduled_for
        until(lambda: connection.schedules()[0].next_at > tick + timedelta(seconds=0.25))
        assert queue.size() == 1


def test_a_pushed_task_has_no_tick(queue):
    queue.push(1)
    assert queue.reserve(0).scheduled_for is None


@once
def test_a_bad_schedule_is_refused_when_it_is_declared():
    queue = Queue[int]("jobs")
    with pytest.raises(PayloadError):
        queue.schedule("bad", "text", every=1)
    for given in ({"cron": "daily"}, {"every": 1, "after": ["some"]}, {"every": 1, "owner": "a"}):
        with pytest.raises(InvalidOption):
            queue.schedule("bad", 1, **given)


def deploy(connection, name, seen):
    queue = Queue("jobs", connection=connection)
    queue.schedule(name, name, every=0.1)
    queue.process()(lambda task: seen.append(task))
    return queue


@once
@pytest.mark.parametrize("same_process", [True, False])
def test_a_schedule_stops_with_the_last_worker_that_declares_it(elsewhere, same_process):
    seen, first = [], elsewhere()
    saved = Queue("jobs", connection=first)
    saved.schedule("saved", "saved", every=0.1)
    saved.save_schedules()
    old = deploy(first, "old", seen)
    until(lambda: "old" in seen)
    old.close()
    old.purge("ready")
    deploy(first if same_process else elsewhere(), "new", seen := [])
    until(lambda: seen.count("new") > 2 and "saved" in seen)
    assert "old" not in seen
    assert [schedule.name for schedule in first.schedules()] == ["new", "saved"]


@once
def test_a_worker_that_returns_makes_the_tick_that_others_left(connection, elsewhere, api):
    declaring = Queue("jobs", connection=connection)
    declaring.schedule("yearly", "tick", cron="0 0 1 1 *")
    declaring.handler()((seen := []).append)
    with declaring.worker():
        until(connection.schedules)
    api.sql("UPDATE _queue_schedules SET next_at = 1")
    assert Queue("jobs", connection=elsewhere()).reserve(0.3) is None
    with declaring.worker():
        until(lambda: seen == ["tick"])


@once
@pytest.mark.parametrize(
    "damage", ["timing = json_set(timing, '$.tz', 'Mars/Base')", "options = 'no JSON'"]
)
def test_a_bad_schedule_harms_only_itself(queue, api, damage):
    queue.schedule("bad", "bad", cron="0 3 * * *")
    queue.schedule("good", "good", every=0.1)
    queue.save_schedules()
    api.sql(f"UPDATE _queue_schedules SET next_at = 1, {damage} WHERE name = 'bad'")
    worker, seen, errors = Queue("jobs"), [], []
    worker.on("error", errors.append)
    worker.process()(seen.append)
    until(lambda: len(seen) > 2 and errors)
    assert (set(seen), len(errors)) == ({"good"}, 1)


@once
@pytest.mark.parametrize(
    ("ending", "is_told"), [("", True), ("queue.size()", True), ("queue.save_schedules()", False)]
)
def test_a_schedule_that_is_never_stored_says_so(server, programs, ending, is_told):
    source = (
        f"import pbqueue; queue = pbqueue.Queue('a'); queue.schedule('x', 1, every=9); {ending}"
    )
    program = programs.start("-c", source)
    assert program.wait(30) == 0
    assert ("'x' of a was declared but not stored" in program.output()) == is_told


@once
def test_after_a_rollback_the_old_definition_is_back(connection, elsewhere):
    note = (seen := []).append
    old, canary = Queue("jobs", connection=elsewhere()), Queue("jobs", connection=elsewhere())
    old.schedule("report", "old", cron="@yearly")
    old.process()(note)
    (before,) = until(connection.schedules)
    canary.schedule("report", "new", every=0.1)
    canary.process()(note)
    until(lambda: seen)
    canary.close()
    until(lambda: connection.schedules() == [before])
    old.close()
    assert set(seen) == {"new"}


@once
def test_saving_one_customers_schedule_does_not_pin_those_in_the_code(connection, programs):
    programs.write(
        "app.py", "import pbqueue\njobs = pbqueue.Queue('jobs')\njobs.schedule('code', 1, every=60)"
    )
    for more, stored in [("jobs.schedule('data', 1, every=60)", ["data"]), ("", ["code", "data"])]:
        process = programs.start("-c", f"from app import jobs\n{more}\njobs.save_schedules()")
        assert process.wait(30) == 0
        assert [schedule.name for schedule in connection.schedules()] == stored


def test_a_drain_makes_the_tick_that_is_due(connection, queue, api):
    queue.schedule("yearly", "tick", cron="@yearly")
    queue.handler()((seen := []).append)
    queue.drain(30)
    api.sql("UPDATE _queue_schedules SET next_at = 1")
    queue.drain(30)
    assert seen == ["tick"]
