import threading

import pytest

from pbqueue import (
    Connection,
    Entry,
    InvalidOption,
    Job,
    Queue,
    Retry,
    TaskCancelled,
    TaskFailed,
    TaskNotFound,
    TaskNotKept,
    Worker,
    admin,
    task,
)
from support import until


def fan_out(runs, parts, flow, **options):
    @runs.handler()
    @flow
    async def work(count, job):
        kids = await job.aspawn_many("parts", parts, range(count))
        results = await job.ajoin(kids, **options)
        return [one if isinstance(one, int) else type(one).__name__ for one in results]


def states(ref):
    return [child.state for child in ref.children()]


@pytest.mark.parametrize("count", [0, 3, 2600])
def test_one_slot_is_enough_for_a_parent_and_its_children(runs, parts, flow, count):
    fan_out(runs, parts, flow)
    ref = runs.push(count)
    Worker(runs, parts, concurrency=1).drain(60)
    assert ref.result(0) == [2 * n for n in range(count)]
    assert sorted(parts.ran) == list(range(count))
    assert [step.name for step in ref.steps()] == ["parts"]
    children = ref.children()
    assert [child.result(0) for child in children[:3]] == [0, 2, 4][:count]
    assert len(children) == count
    assert {child.status().spawned_by for child in children[:3]} <= {ref.id}


def test_a_parent_is_woken_once(runs, parts, calls):
    @runs.process()
    def work(count, job):
        calls("run")
        return sum(job.join(job.spawn_many("parts", parts, range(count))))

    ref = runs.push(1500)
    until(lambda: ref.status().state == "blocked")
    assert [(wait.kind, wait.name) for wait in ref.status().waits_for] == [("join", "1500")]
    with parts.worker():
        assert (ref.result(60), calls["run"]) == (1500 * 1499, 2)


def test_functions_spawn_with_options_and_grandchildren_join(connection):
    @task
    def fibonacci(job: Job, n: int) -> int:
        if n < 2:
            return n
        first = job.spawn("first", fibonacci.using(priority=2), fibonacci.args(n - 1))
        (second,) = job.spawn_many("second", fibonacci, [Entry(fibonacci.args(n - 2), priority=1)])
        assert [kid.status().priority for kid in (first, second)] == [2, 1]
        return sum(job.join([first, second]))

    ref = fibonacci.push(6)
    fibonacci.queue.drain(60)
    assert ref.result(0) == 8


@pytest.mark.parametrize("fault", ["drop-response", "crash"])
def test_a_spawn_that_is_cut_off_makes_each_child_once(proxy, runs, parts, fault):
    far = Queue("runs", connection=proxy.connection())
    far_parts = Queue[int, int]("parts", connection=far.connection)

    @far.handler(retry=Retry(delay=0))
    def work(count, job):
        def numbers():
            for n in range(count):
                assert (fault, job.attempt, n) != ("crash", 1, 1700)
                yield n

        if fault != "crash" and not parts.size():
            proxy.once("queue_admissions", fault, times=2)
        return len({kid.id for kid in job.spawn_many("parts", far_parts, numbers())})

    ref = runs.push(2500)
    far.drain(60)
    assert ref.result(0) == 2500
    assert sorted(one.task for one in parts.tasks()) == list(range(2500))


def test_a_failed_child_fails_the_join_and_a_retry_starts_only_that_one(runs, parts, flow):
    fan_out(runs, parts, flow)
    parts.broken = {1, 3}
    ref = runs.push(5)
    Worker(runs, parts).drain(30)
    assert "1 is broken" in ref.status().failed_reason
    assert states(ref) == ["succeeded", "failed", "succeeded", "failed", "succeeded"]
    parts.broken, parts.ran[:] = set(), []
    assert ref.retry()
    Worker(runs, parts).drain(30)
    assert (ref.result(0), sorted(parts.ran)) == ([0, 2, 4, 6, 8], [1, 3])


def test_a_retry_reaches_the_failure_at_any_depth(runs, parts):
    @runs.handler()
    def work(depth, job):
        return job.join([job.spawn("down", runs if depth else parts, depth - 1)])[0]

    parts.broken = {-1}
    ref = runs.push(3)
    Worker(runs, parts).drain(30)
    parts.broken = set()
    assert (runs.stats().failed, ref.retry()) == (4, True)
    Worker(runs, parts).drain(30)
    assert ref.result(0) == -2


def test_return_exceptions_gives_each_way_to_end(runs, parts, flow, api):
    fan_out(runs, parts, flow, return_exceptions=True)
    parts.broken = {1}
    ref = runs.push(4)
    runs.drain(30)
    _, _, cancelled, deleted = ref.children()
    cancelled.cancel()
    api.ok("DELETE", f"/collections/queue_tasks/records/{deleted.id}")
    Worker(runs, parts).drain(30)
    kinds = (TaskFailed, TaskCancelled, TaskNotFound)
    assert ref.result(0) == [0, *(kind.__name__ for kind in kinds)]


def test_how_a_join_ended_is_remembered(runs, parts):
    @runs.handler()
    def work(task, job):
        try:
            got = job.join([job.spawn("part", parts, 1)])
        except TaskFailed:
            got = "made up for"
        job.receive("go")
        return got

    parts.broken = {1}
    ref = runs.push(1)
    Worker(runs, parts).drain(30)
    parts.broken = set()
    parts.retry()
    Worker(runs, parts).drain(30)
    ref.send("go")
    runs.drain(30)
    assert ref.result(0) == "made up for"


@pytest.mark.parametrize("end", ["purge", "time"])
def test_results_outlast_their_childrens_own_ends(runs, end):
    texts = Queue[int, str]("texts", result_ttl=0)
    texts.handler()(lambda n: str(n) * 30_000)

    @runs.handler()
    def work(task, job):
        kids = job.spawn_many("texts", texts, [1, 2])
        job.receive("go")
        return [text[:2] for text in job.join(kids)]

    ref = runs.push(1)
    Worker(runs, texts).drain(30)
    texts.purge("succeeded") if end == "purge" else texts.connection.maintain()
    assert len(ref.children()) == (0 if end == "purge" else 2)
    ref.send("go")
    runs.drain(30)
    assert ref.result(0) == ["11", "22"]


def test_any_kept_task_can_be_joined_also_one_that_holds_a_childs_key(runs, parts, queue):
    holder, pushed, plain = parts.push(5, key="k"), parts.push(7), queue.push(1)

    @runs.handler()
    def work(task, job):
        kid = job.spawn("part", parts, 6, key="k")
        with pytest.raises(TaskNotKept):
            job.join([plain])
        with pytest.raises(TaskNotKept):
            job.join([queue.get(plain.id)])
        return [kid.id == holder.id, kid.created, *job.join([kid, pushed, kid])]

    ref = runs.push(1)
    runs.drain(30)
    Worker(runs, parts).drain(30)
    assert (ref.result(0), ref.children()) == ([True, False, 10, 14, 10], [])


@pytest.mark.parametrize("option", ["group", "key"])
@pytest.mark.parametrize("depth", [0, 2])
def test_a_child_that_would_wait_for_its_ancestor_is_refused(runs, option, depth):
    @runs.handler()
    def work(depth, job):
        job.join([job.spawn("down", runs, depth - 1, **({} if depth else {option: "same"}))])

    ref = runs.push(depth, **{option: "same"})
    runs.drain(30)
    assert "would wait for this one" in ref.status().failed_reason


@pytest.mark.parametrize("how", ["cancel", "purge"])
def test_a_cancel_reaches_the_unfinished_children_at_any_depth(runs, queue, how):
    began, told = threading.Event(), threading.Event()

    @queue.process(lease=600)
    def leaf(n, job):
        began.set()
        until(lambda: job.cancelled)
        told.set()

    @runs.handler()
    def work(depth, job):
        job.join(
            job.spawn_many("down", runs if depth else queue, [depth - 1] * (2 if depth else 300))
        )

    ref = runs.push(1)
    runs.drain(30)
    assert began.wait(30)
    ref.cancel() if how == "cancel" else runs.purge("blocked")
    assert told.wait(30)
    until(lambda: runs.size() + queue.size() == 0)
    assert queue.stats().succeeded == queue.stats().failed == 0


def test_a_cancel_reaches_the_children_while_the_parent_still_runs(runs, parts):
    ref = runs.push(1)
    job = runs.reserve(0)
    job.spawn_many("first", parts, [1, 2])
    ref.cancel()
    assert states(ref) == ["cancelled"] * 2
    with pytest.raises(TaskCancelled):
        job.spawn("second", parts, 3)


def test_from_step_drops_the_children_of_the_dropped_steps(runs, parts):
    @runs.handler()
    def work(task, job):
        kept = job.spawn("kept", parts, 1)
        job.spawn("later", parts, 9, delay=3600)
        return job.join([kept, *job.spawn_many("again", parts, [2, 3])])

    ref = runs.push(1)
    Worker(runs, parts).drain(30)
    before = ref.children()
    assert ref.retry(from_step="later")
    Worker(runs, parts).drain(30)
    assert (ref.result(0), sorted(parts.ran)) == ([2, 4, 6], [1, 2, 2, 3, 3])
    assert set(ref.children()) & set(before) == {before[0]}
    assert (parts.stats().succeeded, parts.size()) == (3, 1)


def test_children_are_deleted_with_a_parent_that_succeeds_and_unfinished_ones_go_on(
    queue, parts, leftovers
):
    @queue.handler()
    def work(forget, job):
        kids = job.spawn_many("parts", parts, range(300))
        return forget or job.join(kids)

    queue.push(False)
    Worker(queue, parts).drain(30)
    assert leftovers() == []
    queue.push(True)
    queue.drain(30)
    assert (leftovers(), parts.stats().ready) == (["queue_tasks"], 300)


def test_mistaken_spawns_and_joins_say_what_is_wrong(queue, parts):
    queue.push(1)
    job = queue.reserve(0)
    elsewhere = Queue("far", connection=Connection("http://127.0.0.1:1", token="t"))
    for call, cause in [
        (lambda: job.spawn("a", "parts", 1), "a Queue or a @task"),
        (lambda: job.spawn_many("b", parts, "text"), "a list or an iterator"),
        (lambda: job.spawn("c", elsewhere, 1), "another server"),
        (lambda: job.spawn("d", parts, 1, dealy=1), "dealy"),
        (lambda: job.join(job.spawn("e", parts, 1)), "a list or an iterator"),
        (lambda: job.join(["id"]), "references"),
    ]:
        with pytest.raises(InvalidOption, match=cause):
            call()
    assert parts.size() == 1


def test_children_are_counted_across_pages(runs, connection):
    parts = Queue("parts")

    @runs.handler()
    def fan_out(task, job):
        job.spawn_many("parts", parts, range(10_002))

    ref = runs.push(1)
    runs.drain()
    parts.reserve(30).fail("no")
    counted = admin.run_info(connection, ref.id).children
    assert [(one.state, one.tasks) for one in counted] == [("ready", 10_001), ("failed", 1)]


def test_the_next_attempt_sees_a_child_that_was_retried_meanwhile(runs, parts):
    runs.handler(retry=Retry(delay=600))(lambda n, job: job.join([job.spawn("one", parts, n)]))
    parts.broken.add(1)
    ref = runs.push(1)
    Worker(runs, parts).drain(30)
    parts.broken.clear()
    assert parts.retry() == 1
    Worker(runs, parts).drain(30, fast_forward=True)
    assert ref.result(0) == [2]


def test_a_failure_that_later_steps_were_built_on_stays_through_a_retry(runs, parts):
    @runs.handler()
    def work(n, job):
        (result,) = job.join([job.spawn("one", parts, n)], return_exceptions=True)
        counted = job.step("count", isinstance, result, int)
        assert not parts.broken
        return [counted, isinstance(result, int)]

    parts.broken.add(1)
    ref = runs.push(1)
    Worker(runs, parts).drain(30)
    parts.broken.clear()
    assert ref.retry()
    Worker(runs, parts).drain(30)
    assert ref.result(0) == [False, False]


def test_a_child_cannot_come_after_its_parent(runs, parts):
    runs.handler()(lambda n, job: job.spawn("one", parts, n, after=[job.id]))
    ref = runs.push(1)
    runs.drain(30)
    assert "would wait for this one" in ref.status().failed_reason


def test_a_failed_parents_children_are_cancelled_and_a_purge_reaches_running_ones(
    runs, parts, leftovers
):
    runs.handler()(lambda n, job: job.spawn_many("some", parts, [1, 2]) and 1 / 0)
    cancelled = runs.push(1)
    runs.drain(30)
    assert (cancelled.cancel(), cancelled.cancel()) == (True, False)
    assert (cancelled.status().state, parts.stats().cancelled) == ("failed", 2)
    runs.push(2)
    runs.drain(30)
    job = parts.reserve(30)
    job.emit("something")
    assert runs.purge() == 2
    job.release()
    assert leftovers() == []
