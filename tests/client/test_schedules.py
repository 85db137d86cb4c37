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
    for queue in queues:
        queue.schedule("often", "tick", every=0.1)
        queue.process()(lambda _, job: ticks.append(job.scheduled_for))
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
