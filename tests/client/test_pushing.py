import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TypeVar

import pytest
from pydantic import BaseModel

from pbqueue import (
    Connection,
    Entry,
    Fail,
    InvalidOption,
    PayloadError,
    Queue,
    ServerUnavailable,
    TaskExpired,
    TaskNotFound,
)
from support import until
from support.drivers import once

T = TypeVar("T")


class Email(BaseModel):
    to: str
    attachment: bytes = b""


@dataclass
class Point:
    x: int


def drained(queue):
    seen = []
    queue.handler()(seen.append)
    queue.drain(30)
    return seen


def test_higher_priority_runs_first_and_equals_keep_their_order(queue):
    for name, priority in [("low", -1), ("first", 0), ("top", 2**32), ("second", 0), ("high", 1)]:
        queue.push(name, priority=priority)
    assert drained(queue) == ["top", "high", "first", "second", "low"]


@pytest.mark.parametrize("option", ["delay", "run_at"])
def test_a_delayed_task_starts_by_itself_and_not_early(queue, option):
    started = []
    queue.process()(lambda _: started.append(datetime.now(UTC)))
    due = datetime.now(UTC) + (delay := timedelta(seconds=0.2))
    queue.push(1, **{option: delay if option == "delay" else due})
    assert until(lambda: started)[0] >= due - timedelta(milliseconds=2)


def test_a_time_in_the_past_or_a_tiny_delay_means_now(queue):
    queue.push("past", run_at=datetime(1, 1, 2, tzinfo=UTC))
    queue.push("tiny", delay=1e-7)
    later = queue.push("later", run_at=(due := datetime(2200, 1, 1, tzinfo=UTC)))
    assert drained(queue) == ["past", "tiny"]
    assert (later.status().state, later.status().due) == ("scheduled", due)


def test_a_repeated_key_refers_to_the_unfinished_task(queue):
    first = queue.push("first", key="k")
    job = queue.reserve(0)
    repeat = queue.push("repeat", key="k")
    assert (first.created, repeat.created, repeat) == (True, False, first)
    assert (job.task, queue.size()) == ("first", 1)
    assert Queue("other").push("own", key="k").created


def test_racing_pushers_of_one_key_make_one_task(queue, background, elsewhere):
    queues = [Queue(queue.name, connection=elsewhere()) for _ in range(3)] * 4
    refs = [push.result() for push in [background(q.push, 1, key="k") for q in queues]]
    assert (len(set(refs)), sum(ref.created for ref in refs), queue.size()) == (1, 1, 1)


def test_a_key_is_free_however_its_task_ends(queue, api):
    def crash(ref):
        queue.reserve(0, lease=0.1, max_stalls=1)
        until(lambda: queue.connection.maintain() or ref.status().state == "failed")

    def delete(ref):
        api.ok("DELETE", f"/collections/queue_tasks/records/{ref.id}")

    ends = [
        lambda _: queue.reserve(0).ack(),
        lambda _: queue.reserve(0).fail("no"),
        lambda _: drained(queue),
        lambda ref: ref.cancel(),
        lambda _: queue.purge("ready"),
        crash,
        delete,
    ]
    for end in ends:
        ref = queue.push(1, key="k")
        assert ref.created, end
        end(ref)
    assert queue.push(1, key="k", keep=True).created
    queue.reserve(0).ack()
    assert queue.push(1, key="k").created


def test_the_key_of_an_expired_task_is_free_with_no_worker_up(queue):
    ref = queue.push(1, key="k", expires=0.01)
    until(lambda: ref.status().state == "expired")
    assert queue.push(2, key="k").created


def test_a_task_that_is_not_started_in_time_expires(sums):
    late = sums.push(1, expires=0.01)
    past = sums.push(2, expires=datetime.now(UTC) - timedelta(days=1))
    sums.push(3, expires=3600)
    until(lambda: late.status().state == "expired")
    with pytest.raises(TaskExpired, match="did not start"):
        past.result(0)
    assert sums.reserve(0).task == 3
    until(lambda: (sums.stats().expired, sums.size()) == (2, 1))  # a claim may still hold one


@pytest.mark.parametrize("year", [1, 1970])
def test_an_expiry_at_or_before_the_epoch_is_an_expiry(queue, year):
    ref, seen = queue.push("late", expires=datetime(year, 1, 1, tzinfo=UTC)), []
    queue.push("no expiry", meta={"has": "details"})
    queue.handler()(seen.append)
    queue.drain()
    assert (seen, ref.status().state) == (["no expiry"], "expired")


def test_a_task_that_has_started_no_longer_expires(queue):
    ref = queue.push(1, expires=3600)
    queue.reserve(0).release()
    assert ref.status().expires is None


@pytest.mark.parametrize("push", ["push", "push_many"])
def test_a_bad_option_stores_nothing(queue, push):
    for given in [{"priority": 0.5}, {"delay": 9, "expires": 1}, {"dealy": 1}, {"key": ""}]:
        with pytest.raises(InvalidOption):
            getattr(queue, push)([1], **given)
    assert list(queue.tasks()) == []


def test_a_declared_result_cannot_be_dropped(sums):
    with pytest.raises(InvalidOption, match="keeps every result"):
        sums.push(1, keep=False)


def test_push_many_returns_a_reference_for_each_task_in_order(queue):
    refs = queue.push_many(number for number in range(1100))
    assert [(task.id, task.task) for task in queue.tasks("ready")] == [
        (ref.id, number) for number, ref in enumerate(refs)
    ]
    assert (len(refs), queue.push_many([])) == (1100, [])


def test_an_entry_overrides_the_options_of_the_call(queue):
    now = datetime.now(UTC)
    tasks = [
        "plain",
        Entry("now", run_at=now),
        Entry("a", key="k", priority=9),
        Entry("b", key="k"),
    ]
    refs = queue.push_many(tasks, priority=1, delay=60)
    assert [(ref.status().state, ref.status().priority, ref.created) for ref in refs] == [
        ("scheduled", 1, True),
        ("ready", 1, True),
        ("scheduled", 9, True),
        ("scheduled", 9, False),
    ]


def test_push_many_names_a_bad_task_and_what_was_stored(connection):
    queue = Queue[int]("numbers")
    with pytest.raises(PayloadError, match=r"index 1200: .* the first 1,000 tasks") as caught:
        queue.push_many([*range(1200), "x"])
    assert [ref.id for ref in caught.value.stored] == [task.id for task in queue.tasks()]
    assert queue.size() == 1000


def test_push_many_stores_no_part_of_a_chunk_that_is_refused(queue):
    with pytest.raises(TaskNotFound, match="the first 0 tasks") as caught:
        queue.push_many([1, Entry(2, after=["unknown"])])
    assert (caught.value.stored, queue.size()) == ([], 0)


def test_an_error_of_the_iterable_passes_through_with_a_note(queue):
    def tasks():
        yield from range(1001)
        raise Fail("the source broke")

    with pytest.raises(Fail) as caught:
        queue.push_many(tasks())
    assert caught.value.__notes__ == ["push_many had stored the first 1,000 tasks."]
    assert queue.size() == 1000


def test_push_many_admits_its_doubt_after_an_outage(queue, proxy):
    proxy.rule = lambda line, body: "drop-response" if proxy.count("queue_pushes") > 1 else None
    with pytest.raises(ServerUnavailable, match="1,000 tasks, and perhaps the next") as caught:
        Queue(queue.name, connection=proxy.connection(retry_for=0)).push_many(range(1001))
    assert (len(caught.value.stored), queue.size()) == (1000, 1001)


def test_push_many_refuses_one_task_that_happens_to_be_iterable(queue):
    for tasks in ("abc", {"to": "a"}, Email(to="a"), 5):
        with pytest.raises(InvalidOption, match="a list or an iterator"):
            queue.push_many(tasks)


def test_bytes_survive(connection):
    queue = Queue[Email]("emails")
    queue.push(email := Email(to="a", attachment=bytes(range(256))))
    assert drained(queue) == [email]


class Points(Queue[Point]):
    pass


class Lists(Queue[list[T]]):
    pass


def by_annotation():
    def handle(point: Point): ...

    queue = Queue("typed")
    queue.handler()(handle)
    return queue


def test_the_type_comes_from_the_first_source_that_names_one(connection):
    def overruled(queue):
        def handle(email: Email): ...

        queue.handler()(handle)
        return queue

    for queue in [
        Queue[Email]("typed", type=Point),
        overruled(Queue[Point]("typed")),
        overruled(Points("typed")),
        by_annotation(),
    ]:
        with pytest.raises(PayloadError, match="does not fit Point"):
            queue.push({"to": "a"})
        queue.push({"x": 1})
        assert queue.reserve(0).task == Point(1)


def test_a_generic_subclass_passes_its_subscript_on(connection):
    queue = Lists[Point]("typed")
    queue.push([{"x": 1}])
    assert queue.reserve(0).task == [Point(1)]


def test_with_no_type_a_task_is_plain_json(queue):
    queue.push_many([Point(1), None, 2**70, "12"])
    with pytest.raises(PayloadError, match="not JSON"):
        queue.push({"when": datetime.now(UTC)})
    assert drained(queue) == [{"x": 1}, None, 2**70, "12"]


ODD_NAMES = [
    *['it\'s "so"', "a/b", "/", ".", "..", "ünï 队列 🎉", "{:x}", "[[a]] {{b}}", "50%_*?#&=+"],
    *[" ", "a\u2028b", "007", "1e3", "null", "$.x", "x" * 200],
]


@once
def test_any_printable_name_will_do_for_a_queue_a_key_or_a_group(connection):
    for count, name in enumerate(ODD_NAMES, 1):
        queue = Queue[int, int](name)
        queue.configure(max_running=count)
        ref = queue.push(count, key=name, group=name)
        queue.push_many(range(count))
        assert not queue.push(0, key=name).created, name
        status = ref.status()
        assert (status.queue, status.key, status.group) == (name, name, name)
        queue.reserve(0).ack(count)
        assert (ref.result(0), queue.size(), queue.stats().queue) == (count, count, name)
    found = {info.name: (info.ready, info.max_running) for info in connection.queues()}
    assert found == {name: (count, count) for count, name in enumerate(ODD_NAMES, 1)}


@once
def test_a_name_that_cannot_be_stored_is_refused_at_once():
    for name in ("", "x" * 201, "a\nb", "a\0", "a\\b", "\ud800", None, 5):
        with pytest.raises(InvalidOption, match="A queue's name"):
            Queue(name)


@once
@pytest.mark.parametrize("limit", [1_000_000, 100_000])
def test_chunks_fit_a_proxys_usual_limit_and_split_under_a_lower_one(proxy, queue, limit):
    refused = []
    proxy.rule = lambda line, body: (refused.append(1) or 413) if len(body) > limit else None
    tasks = [{"n": n, "items": [{"a": "\n", "b": "é"}] * 40} for n in range(1500)]
    Queue("jobs", connection=proxy.connection()).push_many(tasks)
    assert bool(refused) == (limit < 1_000_000) and len(refused) < 20
    assert [task.task for task in queue.tasks()] == tasks


@once
def test_apush_many_takes_an_async_iterable(connection):
    async def numbers(last):
        for number in [*range(1500), last]:
            yield number

    queue = Queue[int]("numbers")
    assert len(asyncio.run(queue.apush_many(numbers(0)))) == queue.size() == 1501
    with pytest.raises(PayloadError, match="At index 1500") as raised:
        asyncio.run(queue.apush_many(numbers("bad")))
    assert len(raised.value.stored) == queue.size() - 1501 == 1000


@once
def test_a_push_works_from_a_folder_that_was_deleted(connection, tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    assert Queue("jobs").push(1).created and Queue("jobs", connection=Connection()).size() == 1


def test_a_misplaced_entry_and_a_far_year_are_named(queue):
    with pytest.raises(InvalidOption, match="Entry is for push_many"):
        queue.push(Entry(1, key="k"))
    with pytest.raises(InvalidOption, match="year of run_at must be at most 9000, not 9999"):
        queue.push(1, run_at=datetime(9999, 1, 1, tzinfo=UTC))
