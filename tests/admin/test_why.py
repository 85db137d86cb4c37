import asyncio
import shlex
import threading
from datetime import timedelta

import pytest

from pbqueue import InvalidOption, Queue, admin
from pbqueue.admin import diagnosis, phrases
from pbqueue.wire.drivers import run
from support import until


@pytest.fixture
def stuck(queue):
    """Starts a worker whose handler does not return until the test ends."""
    over = threading.Event()

    def start(concurrency):
        queue.process(concurrency=concurrency, prefetch=0)(lambda task: over.wait())
        until(lambda: queue.stats().running)

    yield start
    over.set()


def a_minute_later(connection):
    (info,), workers = connection.queues(), connection.workers()
    now = workers[0].last_seen + timedelta(minutes=1)
    return run(diagnosis.explain(connection.session, info, workers, [], now))


def test_a_mistyped_name_is_answered_with_the_real_ones(connection, queue):
    queue.push(1)
    assert admin.why(connection, "job") == "job has never had a task. Did you mean jobs?"
    with pytest.raises(InvalidOption):
        admin.why(connection, "")


def test_a_pause_is_named_with_a_command_that_can_be_pasted(connection):
    queue = Queue("it's mine", connection=connection)
    queue.push(1)
    queue.pause()
    said, command, _ = admin.why(connection, queue.name).split("`")
    assert said == "it's mine is paused, with 1 ready task: "
    assert shlex.split(command) == ["pbqueue", "resume", "it's mine"]


def test_a_timed_pause_of_all_queues_says_when_it_ends(connection, queue):
    queue.push(1)
    connection.pause(for_=3600)
    end = phrases.clock(connection.queues()[0].paused_until)
    assert f"is paused until {end}" in asyncio.run(admin.awhy(connection, "jobs"))


def test_a_queue_without_a_worker_says_since_when(connection, queue):
    queue.push(1)
    assert admin.why(connection, "jobs").startswith("jobs has no worker, with 1 task to run")
    queue.handler()(lambda task: None)
    queue.drain()
    assert admin.why(connection, "jobs") == "jobs is empty."
    queue.push_many([2, 3])
    (minute,) = (at for at, did in connection.history("jobs").items() if did.succeeded)
    since = f"has had no worker since {phrases.clock(minute)}, with 2 tasks to run"
    until(lambda: since in admin.why(connection, "jobs"))


def test_busy_slots_are_named_by_the_tasks_that_hold_them(connection, queue, stuck):
    first, _ = queue.push_many([1, 2])
    stuck(concurrency=1)
    assert f"every slot of its 1 worker held by {first.id}" in admin.why(connection, "jobs")
    assert a_minute_later(connection).endswith("cancel a task, or add workers or concurrency.")
    first.cancel()
    (worker,) = connection.workers()
    said = a_minute_later(connection)
    assert f"its handler in {worker.host} pid {worker.pid} has not stopped" in said
    assert "cancel a task" not in said


def test_max_running_is_named_with_the_task_that_holds_it(connection, queue, stuck):
    queue.configure(max_running=1)
    first, _ = queue.push_many([1, 2])
    stuck(concurrency=4)
    assert f"at its limit of max_running=1, held by {first.id}" in admin.why(connection, "jobs")


def test_a_rate_limit_is_named(connection, queue, stuck):
    queue.configure(rate="1/h")
    queue.push_many([1, 2, 3])
    stuck(concurrency=4)
    assert "is rate-limited to 1/h, with 2 ready tasks" in admin.why(connection, "jobs")


def test_a_group_is_explained_by_its_running_head(connection, queue, stuck):
    head, *_ = queue.push_many([1, 2, 3], group="a")
    stuck(concurrency=4)
    sentence = admin.why(connection, "jobs")
    assert f"it is running {head.id}" in sentence
    assert "2 tasks waiting in groups" in sentence


def test_a_worker_that_died_without_a_word_is_named_by_host_and_pid(connection, queue, api):
    queue.configure(rate="1000/s")  # which is not used up, and so not to blame
    queue.push(1)
    info = '{"host": "box", "pid": 7, "queues": {"jobs": 2}}'
    api.sql(f"INSERT INTO _queue_workers VALUES ('w', 0, unixepoch() - 20, '{info}')")
    api.sql("UPDATE queue_tasks SET due = strftime('%Y-%m-%d %H:%M:%fZ', 'now', '-10 seconds')")
    assert admin.why(connection, "jobs").endswith("see whether box pid 7 still runs.")
    api.sql("UPDATE _queue_workers SET seen = unixepoch() - 1000")
    seen = phrases.clock(connection.workers()[0].last_seen)
    assert f"has had no worker since {seen}" in admin.why(connection, "jobs")


def test_a_blocked_task_is_traced_to_its_parent(connection, queue):
    parents = Queue("parents", connection=connection)
    parent = parents.push(1, keep=True)
    queue.push(2, after=[parent])
    assert admin.why(connection, "jobs") == (
        f"jobs has 1 blocked task, waiting on the ready parent {parent.id} in parents: "
        "ask `pbqueue why parents`."
    )
    parents.reserve(30).fail("no disk")
    assert admin.why(connection, "jobs") == (
        f"jobs has 1 blocked task, waiting on the failed parent {parent.id} in parents (no disk): "
        f"`pbqueue retry parents --id {parent.id}` runs it again."
    )
    assert admin.why(connection, "parents").endswith("1 failed task: see `pbqueue errors parents`.")


def test_scheduled_tasks_say_when_the_first_is_due(connection, queue):
    queue.push(1, delay=86400)
    due = queue.push(2, delay=7200).status().due
    sentence = admin.why(connection, "jobs")
    assert f"of 2 scheduled tasks, the first is due at {phrases.clock(due)}" in sentence


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(-1, "0s"), (59.9, "59s"), (3600, "1h"), (3605, "1h"), (7500, "2h 5m"), (90061, "1d 1h")],
)
def test_a_span_has_its_two_largest_units(seconds, text):
    assert phrases.span(seconds) == text
