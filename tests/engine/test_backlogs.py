"""Work that upkeep has yet to do is counted by every read, and shared between the queues."""

import pytest

from pbqueue import Entry, Queue, RecordEvent, TaskCancelled
from pbqueue.engine import commands
from pbqueue.wire.drivers import run
from support.engine import LONG_AGO


def numbers(count):
    rows = f"SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count}"
    return f"(WITH RECURSIVE n(i) AS ({rows}) SELECT i FROM n)"


@pytest.fixture
def changes(api):
    """Notes changes to bound records, as a binding's trigger does."""
    into = "INSERT INTO _queue_inbox (queue, collection, record, action)"
    return lambda queue, count: api.sql(
        f"{into} SELECT '{queue}', 'c', i, 'create' FROM {numbers(count)}"
    )


def test_a_backfill_does_not_delay_the_changes_of_other_queues(engine, changes):
    changes("backfilled", 5000)
    changes("jobs", 1)
    run(commands.upkeep(engine.session, []))
    assert engine.counts() == {"ready": 1} and engine.counts("backfilled")["ready"] <= 250


def test_reads_and_actions_count_changes_that_are_not_tasks_yet(connection, changes):
    queue = Queue[RecordEvent]("jobs", connection=connection)
    changes("jobs", 3000)
    assert [(info.queue, info.ready) for info in connection.queues()] == [("jobs", 3000)]
    assert (queue.size(), queue.purge("ready", dry_run=True)) == (3000, 3000)
    changes("jobs", 1000)
    assert (queue.purge("ready"), queue.size(), queue.reserve(0)) == (4000, 0, None)


def test_delays_that_have_passed_count_as_ready_at_any_number(queue, api):
    queue.push_many(range(2000), delay=600)
    api.sql(f"UPDATE queue_tasks SET due = '{LONG_AGO}'")
    stats = queue.stats()
    assert (stats.ready, stats.scheduled) == (2000, 0) and stats.oldest_ready > 600
    assert sum(1 for _ in queue.tasks("ready", payloads=False)) == 2000


def test_an_end_reaches_down_a_chain_of_any_depth(engine, queue, api):
    chain = [engine.push(keep=True, expires=600)]
    for _ in range(450):
        chain.append(engine.push(keep=True, after=chain[-1:]))
    api.sql(f"UPDATE queue_tasks SET expires = '{LONG_AGO}' WHERE expires != ''")
    with pytest.raises(TaskCancelled):
        queue.get(chain[-1]).result(0)
    assert engine.counts() == {"expired": 1, "cancelled": 450}


def test_a_parent_with_many_children_does_not_delay_another(engine):
    wide, narrow = engine.push_all("ab", keep=True)
    for _ in range(8):
        engine.push_all(range(250), after=[wide], queue="many")
    engine.push(after=[narrow], queue="one")
    engine.report(outcomes=[(job, {"state": "succeeded"}) for job in engine.claim()])
    assert run(commands.upkeep(engine.session, [])).cascading
    assert engine.counts("one") == {"ready": 1}


def test_reading_one_queue_takes_one_step_however_many_others_are_behind(engine, api, proxy):
    api.sql(
        "INSERT INTO queue_tasks (id, queue, state, expires) "
        f"SELECT i, 'q' || i, 'ready', '{LONG_AGO}' FROM {numbers(1000)};"
        "INSERT INTO queue_counts (id, queue, state, tasks) "
        "SELECT state || queue, queue, state, 1 FROM queue_tasks"
    )
    connection = proxy.connection()
    assert Queue("other", connection=connection).size() == 0
    assert proxy.count("queue_commands") == 1
    assert [info.expired for info in connection.queues()] == [1] * 1000
    assert proxy.count("queue_commands") < 20
    api.sql(f"UPDATE queue_tasks SET due = '{LONG_AGO}'")
    connection.maintain()
    assert api.sql("SELECT count(*) FROM queue_tasks") == [["0"]]


def test_a_listing_leaves_no_copy_of_its_payloads(queue, api):
    queue.push_many(["secret" * 2000] * 300)
    for _ in queue.tasks("ready"):
        pass
    for calls in ("queue_queries", "queue_lookups"):
        assert api.sql(f"SELECT id FROM {calls} WHERE reply GLOB '*secret*'") == []


def test_a_listing_follows_the_line_through_its_pages(queue, api):
    for priority in (0, 1, 0):
        queue.push_many(range(200), priority=priority)
    api.sql("UPDATE queue_tasks SET line_place = 0 WHERE priority = 0")  # as from format 1
    listed = [task.id for task in queue.tasks("ready", payloads=False)]
    assert listed == [job.id for job in queue.consume(timeout=0)] and len(listed) == 600


def test_a_purge_leaves_the_tasks_that_it_makes_ready_itself(queue):
    queue.push_many(Entry(n, group=f"g{n // 2}", priority=1) for n in range(600))
    queue.push_many(["plain"] * 300)
    assert queue.purge("ready") == 600
    assert [task.task for task in queue.tasks()] == list(range(1, 600, 2))


def test_a_purge_of_a_blocked_chain_deletes_all_that_it_counted(queue):
    last = queue.push(0, keep=True)
    for _ in range(260):
        last = queue.push(0, keep=True, after=[last])
    assert (queue.purge("blocked"), queue.stats().cancelled) == (260, 0)


def test_expired_tasks_of_another_queue_hold_up_no_read(queue, proxy):
    Queue("other").push_many(range(3000), expires=0.001)
    mine = Queue("jobs", connection=proxy.connection())
    mine.push_many([1, 2], group="g")
    proxy.requests.clear()
    assert mine.size() == 2 and proxy.count() <= 3
