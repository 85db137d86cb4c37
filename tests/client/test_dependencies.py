import pytest

from pbqueue import (
    Entry,
    InvalidOption,
    Queue,
    TaskCancelled,
    TaskNotFound,
    TaskNotKept,
)
from pbqueue.client import watcher
from support import until


def add_up(number, job):
    return number + sum(job.parent_results())


def test_a_chain_passes_its_results_along(sums):
    ref = sums.push(1)
    for _ in range(5):
        ref = sums.push(1, after=[ref])
    assert ref.status().state == "blocked"
    sums.process(concurrency=4)(add_up)
    assert ref.result(30) == 6


def test_tasks_fan_out_and_in_across_queues_and_workers(sums, elsewhere):
    parts = Queue[int, int]("parts", connection=elsewhere())
    root = sums.push(100)
    refs = parts.push_many(range(20), after=[root])
    total = sums.push(0, after=refs)
    parts.process(concurrency=4)(add_up)
    sums.process()(add_up)
    assert total.result(30) == 20 * 100 + sum(range(20))


def test_a_parent_releases_more_children_than_one_call_holds(sums, queue):
    queue.push_many(range(600), after=[sums.push(1)])
    sums.reserve(0).ack(1)
    assert (queue.stats().ready, queue.stats().blocked) == (600, 0)


def test_results_come_in_the_order_of_after_and_a_parent_counts_once(sums, queue):
    first, second = sums.push_many([1, 2])
    queue.push_many([Entry("a"), Entry("b")], after=iter([second, first.id, second]))
    sums.reserve(0).ack(10)
    assert queue.reserve(0) is None
    sums.reserve(0).ack(20)
    assert [queue.reserve(0).parent_results() for _ in "ab"] == [[20, 10]] * 2


def test_a_parent_that_has_already_succeeded_holds_nothing_up(sums, queue):
    parent = sums.push(1)
    sums.reserve(0).ack(5)
    queue.push("child", after=[parent])
    queue.push("orphan", after=[])
    assert [queue.reserve(0).parent_results() for _ in range(2)] == [[5], []]


def test_a_child_waits_for_its_own_time_too(sums):
    child = sums.push(2, after=[sums.push(1)], delay=3600)
    sums.reserve(0).ack(1)
    assert child.status().state == "scheduled"


def test_a_failed_parent_that_is_retried_releases_its_children(sums):
    parent = sums.push(1)
    early = sums.push(2, after=[parent])
    sums.reserve(0).fail()
    late = sums.push(3, after=[parent])
    assert [ref.status().state for ref in (early, late)] == ["blocked"] * 2
    parent.retry()
    sums.process()(add_up)
    assert (early.result(30), late.result(30)) == (3, 4)


@pytest.mark.parametrize("how", ["cancelled", "purged", "failed and purged", "deleted"])
def test_a_parent_that_will_never_succeed_ends_its_descendants_by_name(sums, api, how):
    parent, pending = sums.push(1), sums.push(0, delay=3600)
    child = sums.push(2, after=[pending, parent])
    grandchild = sums.push(3, after=[child])
    if how == "cancelled":
        parent.cancel()
    elif how == "deleted":
        api.ok("DELETE", f"/collections/queue_tasks/records/{parent.id}")
        sums.connection.maintain()
    elif how == "purged":
        sums.purge("ready")
    else:
        sums.reserve(0).fail()
        sums.purge("failed")
    for ref, cause in [(child, parent), (grandchild, child)]:
        with pytest.raises(TaskCancelled, match=f"parent {cause.id}"):
            ref.result(0)


def test_an_expired_parent_ends_its_child_even_with_no_worker_up(sums, monkeypatch, elsewhere):
    monkeypatch.setattr(watcher, "POLL", 0.05)
    parent = sums.push(1, expires=0.1)
    child = Queue[int, int]("sums", connection=elsewhere()).push(2, after=[parent])
    with pytest.raises(TaskCancelled, match=f"parent {parent.id} expired"):
        child.result(30)


def test_a_child_of_a_parent_that_was_cancelled_before_ends_at_once(sums):
    (parent := sums.push(1)).cancel()
    with pytest.raises(TaskCancelled, match=parent.id):
        sums.push(2, after=[parent]).result(0)


def test_a_parent_that_cannot_be_waited_for_is_refused(sums, queue):
    unkept = queue.push(1)
    for parent, error in [
        (unkept, TaskNotKept),
        (unkept.id, TaskNotKept),
        (sums.get("unknown"), TaskNotFound),
    ]:
        with pytest.raises(error, match="keep=True"):
            sums.push(1, after=[parent])
    with pytest.raises(InvalidOption, match="for ever"):
        sums.push(1, after=["some"], group="g")
    assert sums.size() == 0


def test_a_result_outlives_its_ttl_while_a_child_needs_it(connection, queue):
    brief = Queue[int, int]("brief", result_ttl=0.001)
    needed, _ = brief.push_many([1, 2])
    queue.push("child", after=[needed])
    for job in brief.consume(timeout=0):
        job.ack(job.task)
    until(lambda: connection.maintain() or brief.stats().succeeded < 2)
    assert queue.reserve(0).parent_results() == [1]


def test_a_result_that_was_purged_is_an_error_and_not_none(sums, queue):
    queue.push("child", after=[parent := sums.push(1)])
    sums.reserve(0).ack(1)
    sums.purge("succeeded")
    with pytest.raises(TaskNotFound, match=parent.id):
        queue.reserve(0).parent_results()


def test_a_child_that_is_added_as_its_parent_ends_is_released_once(sums, queue):
    sums.process(concurrency=2)(lambda number: number)
    queue.process(concurrency=2)((seen := []).append)
    for number in range(10):
        queue.push(number, after=[sums.push(number)])
    until(lambda: queue.size() == 0)
    assert sorted(seen) == list(range(10))
