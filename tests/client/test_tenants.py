import itertools
import time
from collections import Counter

import pytest

from pbqueue import Entry, InvalidOption, Queue, Retry
from support import until
from support.drivers import once
from support.engine import faults


@pytest.fixture(autouse=True)
def sound(api):
    yield
    assert faults(api) == []


def order(queue):
    return "".join(job.task for job in queue.consume(timeout=0, prefetch=0))


def take(queue, count):
    return [queue.reserve(30) for _ in range(count)]


def test_tenants_take_turns_and_tasks_with_none_count_as_one(queue):
    queue.push_many(list("xxxx"))
    queue.push_many(list("aaaaa"), tenant="a")
    queue.push_many(list("bb"), tenant="b")
    queue.push("y")
    queue.push("!", tenant="a", priority=1)
    expected = "!xabxabxaxaya"
    assert "".join(task.task for task in queue.tasks("ready")) == expected
    assert order(queue) == expected


def test_a_newcomer_joins_the_end_of_the_round_however_far_the_others_have_come(queue):
    for tenant in "ab":
        queue.push_many([tenant] * 300, tenant=tenant)
    for job in take(queue, 5):
        job.ack()
    queue.push_many(list("cc"), tenant="c")
    assert "".join(job.task for job in take(queue, 7)) == "bacbacb"
    assert len({task.id for task in queue.tasks("ready", payloads=False)}) == 590


def test_a_tenant_that_pushes_one_at_a_time_gets_one_turn_in_each_round(queue):
    queue.push_many(["a"] * 6, tenant="a")
    queue.push("b", tenant="b")
    seen = ""
    for job in itertools.islice(queue.consume(prefetch=0), 8):
        seen += job.task
        if job.task == "b":
            queue.push("b", tenant="b")
    assert seen == "abababab"


def test_a_purged_backlog_and_a_stalled_task_leave_no_debt_and_no_credit(queue, api, connection):
    queue.push_many(["a"] * 20, tenant="a")
    queue.push_many(["b"] * 20, tenant="b")
    assert queue.purge("ready", tenant="b") == 20
    (stalled,) = take(queue, 1)
    for job in take(queue, 10):
        job.ack()
    api.sql("UPDATE queue_locks SET expires = '2000-01-01 00:00:00.000Z', overdue = true")
    connection.maintain()
    queue.push_many(["b"] * 5, tenant="b")
    ready = list(queue.tasks("ready"))
    assert ready[0].id == stalled.id
    assert "".join(task.task for task in ready).startswith("aababab")


def test_every_way_of_becoming_ready_takes_a_turn(connection, api):
    queue = Queue[str, None]("jobs")
    queue.push_many(["a"] * 30, tenant="a")
    parent = Queue("parents").push(0, keep=True)
    queue.push("p", tenant="p", after=[parent])
    queue.push("d", tenant="d", delay=0.001)
    queue.push_many(["g", "g"], tenant="g", group="g")
    queue.push("r", tenant="r")
    api.create("queue_tasks", queue="jobs", task="n")
    Queue("parents").reserve(30).ack()
    seen = []

    @queue.handler(retry=Retry(delay=0), prefetch=0)
    def run(task, job):
        seen.append(task)
        time.sleep(0.02)  # for upkeep, which gives the turns
        assert task != "r" or job.attempt == 2

    queue.drain(60)
    assert Counter(seen[:-10]) == {"a": 20, "p": 1, "d": 1, "g": 2, "r": 2, "n": 1}


def test_a_cap_holds_for_each_tenant_and_for_those_with_none(queue):
    queue.configure(tenant_max_running=2)
    queue.push_many([f"a{n}" for n in range(5)], tenant="a")
    queue.push_many([f"x{n}" for n in range(3)])
    queue.push("b0", tenant="b")
    jobs = {job.task: job for job in take(queue, 5)}
    assert jobs.keys() == {"a0", "a1", "x0", "x1", "b0"}
    assert queue.reserve(0) is None
    assert (queue.stats().ready, queue.stats().waiting) == (0, 4)
    (waiting, *_) = queue.tasks("waiting", tenant="a")
    assert (waiting.tenant, waiting.waits_for[0].kind) == ("a", "tenant")
    assert (jobs["a0"].tenant, jobs["x0"].tenant) == ("a", None)

    jobs["a0"].ack()
    assert queue.reserve(0).task == "a2"
    jobs["x0"].fail("no")
    assert queue.reserve(0).task == "x2"
    jobs["a1"].release(delay=600)
    assert queue.get(next(iter(queue.tasks("ready"))).id).cancel()
    assert queue.reserve(0).task == "a4"
    assert queue.reserve(0) is None


def test_under_a_cap_a_higher_priority_still_goes_first(queue):
    queue.configure(tenant_max_running=1)
    queue.push_many(list("abc"), tenant="t")
    assert queue.stats().ready == 1
    queue.push("!", tenant="t", priority=1)
    assert queue.stats().ready == 1
    assert order(queue) == "!abc"


def test_a_new_cap_reaches_the_backlog_and_keeps_its_order(queue):
    queue.push_many(range(1200))
    queue.push_many(range(2000, 2300), tenant="a")
    for cap, ready in ((1, 2), (3, 6), (2, 4), (None, 1500)):
        queue.configure(tenant_max_running=cap)
        assert (queue.stats().ready, queue.size()) == (ready, 1500)
    numbers = [task.task for task in queue.tasks("ready")]
    assert sorted(numbers, key=lambda n: n >= 2000) == sorted(numbers)


@once
def test_workers_keep_a_cap_full_and_never_exceed_it(queue, elsewhere):
    queue.configure(tenant_max_running=2)
    queue.push_many(Entry(n % 3, tenant=str(n % 3)) for n in range(45))
    running, most = [], Counter()

    def run(tenant):
        running.append(tenant)
        most[tenant] = max(most[tenant], running.count(tenant))
        time.sleep(0.03)
        running.remove(tenant)

    for _ in range(2):
        Queue("jobs", connection=elsewhere()).process(concurrency=5)(run)
    until(lambda: not queue.size())
    assert most == {0: 2, 1: 2, 2: 2}


def test_children_have_their_parents_tenant_and_a_parked_parent_holds_no_slot(connection):
    queue = Queue[int, list]("jobs")
    queue.configure(tenant_max_running=1)

    @queue.handler()
    def run(depth, job):
        tasks = [0, Entry(0, tenant="other")] if depth else []
        return [job.tenant, *job.join(job.spawn_many("children", queue, tasks))]

    ref = queue.push(1, tenant="acme")
    queue.drain(30)
    assert ref.result(0) == ["acme", ["acme"], ["other"]]


def test_the_largest_tenants_are_listed_and_one_is_cancelled_or_purged(queue, api, connection):
    queue.configure(tenant_max_running=2)
    for tenant, count in (("a", 3), ("b", 300), ("c", 1)):
        queue.push_many([tenant] * count, tenant=tenant)
    queue.push(0)
    jobs = {job.task: job for job in take(queue, 3)}
    assert [tuple(vars(one).values()) for one in queue.tenants(2)] == [("b", 300, 1), ("a", 3, 1)]
    assert queue.cancel(tenant="b", dry_run=True) == queue.cancel(tenant="b") == 300
    jobs["b"].release()
    assert queue.purge(None, tenant="a") == 2
    jobs["a"].ack()
    jobs["c"].fail("no")
    assert queue.tenants() == []
    assert queue.retry(tenant="c") == 1
    connection.maintain()
    assert api.sql("SELECT tenant, tasks FROM _queue_tenants") == [["c", "1"]]


@pytest.mark.parametrize("tenant", ["", 5, "a\\b", "x" * 201])
def test_a_bad_tenant_is_refused(queue, tenant):
    with pytest.raises(InvalidOption, match="tenant must be"):
        queue.push(1, tenant=tenant)
    with pytest.raises(InvalidOption, match="tenant must be"):
        queue.cancel(tenant=None if isinstance(tenant, str) else tenant)
    with pytest.raises(InvalidOption, match="tenant_max_running must be"):
        queue.configure(tenant_max_running=tenant and 0)


def test_a_newcomer_of_another_version_does_not_wait_for_the_backlog(queue):
    queue.push_many(range(100), tenant="large")
    newer = Queue(queue.name, version=2)
    newer.push("newcomer", tenant="small")
    assert any(newer.reserve(5).task == "newcomer" for _ in range(40))
