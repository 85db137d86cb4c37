"""Middleware, `meta` and `current_job`."""

import asyncio
import contextlib
import contextvars

import pytest

from pbqueue import (
    Entry,
    InvalidOption,
    Middleware,
    Queue,
    Retry,
    Snooze,
    Topic,
    add_middleware,
    current_job,
    remove_middleware,
)

request_id = contextvars.ContextVar("request_id", default="")


@pytest.fixture
def use():
    with contextlib.ExitStack() as stack:

        def add(middleware):
            add_middleware(middleware)
            stack.callback(remove_middleware, middleware)
            return middleware

        yield add


class RequestIds(Middleware):
    @contextlib.contextmanager
    def around_push(self, push):
        push.meta["request_id"] = request_id.get()
        yield

    @contextlib.contextmanager
    def around_job(self, job):
        token = request_id.set(job.meta["request_id"])
        yield
        request_id.reset(token)


class Notes(Middleware):
    def __init__(self, name, notes):
        self._name, self.notes = name, notes

    @contextlib.contextmanager
    def around_job(self, job):
        self.notes.append(f"enter {self._name}")
        try:
            yield
        except BaseException as error:
            self.notes.append(f"{type(error).__name__} in {self._name}")
            raise
        self.notes.append(f"leave {self._name}")


def test_meta_stays_beside_the_payload_through_retries(queue, kind):
    seen = []

    @queue.handler(retry=Retry(delay=0))
    @kind
    def work(task, job):
        seen.append((task, job.meta))
        assert job.attempt > 1

    meta = {"request_id": "r1", "it's": 'a "{:b}" ☃'}
    ref = queue.push(1, meta=meta, keep=True)
    queue.drain()
    assert seen == [(1, meta)] * 2
    assert ref.status().meta == meta


@pytest.mark.parametrize(
    "meta", [{"a": 1}, {1: "a"}, "text", {"a": "x" * 100_000}, {"a": "\ud800"}]
)
def test_meta_is_small_text_pairs(queue, meta):
    with pytest.raises(InvalidOption, match="meta"):
        queue.push(1, meta=meta)


def test_every_way_to_push_carries_what_middleware_adds(queue, kind, use):
    use(RequestIds())
    seen = {}
    queue.handler()(kind(lambda n, job: seen.update({n: (request_id.get(), job.meta.get("own"))})))
    (topic := Topic("news")).subscribe(queue)

    def push():
        request_id.set("r1")
        queue.push(1, meta={"own": "a"})
        queue.push_many([2, Entry(3, meta={"own": "b"})])
        asyncio.run(queue.apush(4))
        asyncio.run(queue.apush_many([5]))
        topic.publish(6)

    contextvars.copy_context().run(push)
    queue.drain()
    assert seen == {n: ("r1", {1: "a", 3: "b"}.get(n)) for n in range(1, 7)}


def test_the_first_added_is_outermost_and_each_sees_the_error(queue, kind, use):
    notes = []
    use(Notes("a", notes)), use(Notes("b", notes))
    queue.handler()(kind(lambda n: 1 / n))
    queue.push_many([1, 0])
    queue.drain()
    assert notes == [
        *("enter a", "enter b", "leave b", "leave a"),
        *("enter a", "enter b", "ZeroDivisionError in b", "ZeroDivisionError in a"),
    ]


@pytest.mark.parametrize(
    ("when", "state", "ran"),
    [("before", "failed", []), ("after", "failed", [0]), ("swallow", "succeeded", [0])],
)
def test_middleware_decides_the_outcome_as_any_with_block_does(queue, kind, use, when, state, ran):
    class Meddler:
        @contextlib.contextmanager
        def around_job(self, job):
            assert when != "before"
            with contextlib.suppress(ZeroDivisionError):
                yield
            assert when != "after"

    notes, calls = use(Notes("outer", [])).notes, []
    use(Meddler())
    queue.handler()(kind(lambda n: calls.append(n) or 1 / n))
    ref = queue.push(0, keep=True)
    queue.drain()
    assert (ref.status().state, calls, len(notes)) == (state, ran, 2)


def test_an_error_of_a_push_cannot_be_swallowed_and_one_of_middleware_stores_nothing(queue, use):
    class Swallower:
        def around_push(self, push):
            assert push.meta.get("refuse") is None
            return contextlib.suppress(Exception)

    use(Swallower())
    with pytest.raises(InvalidOption):
        queue.push(1, priority="high")
    with pytest.raises(AssertionError):
        queue.push(1, meta={"refuse": "yes"})
    assert queue.size() == 0


def test_each_task_of_a_batch_is_entered_and_left_with_its_own_outcome(queue, use):
    notes = use(Notes("a", [])).notes
    queue.push_many([1, 2])
    queue.handler(batch=2)(lambda tasks: [None, KeyError()])
    queue.drain()
    assert notes == ["enter a", "enter a", "KeyError in a", "leave a"]


def test_on_failure_hears_of_every_failed_attempt_and_of_no_snooze(connection, api, use):
    class Failures(Middleware):
        def on_failure(self, job, error, retry_in):
            heard.append((type(error).__name__, retry_in is None))

    heard, errors = [], [Snooze(0), KeyError(), ValueError()]
    use(Failures())
    numbers = Queue[int]("numbers")

    @numbers.handler(retry=Retry(max_attempts=2, delay=0))
    def work(n):
        raise errors.pop(0)

    numbers.push(1)
    numbers.drain()
    api.create("queue_tasks", queue="numbers", task="text")
    numbers.drain()
    assert heard == [
        *[("KeyError", False), ("ValueError", True)],
        *[("PayloadError", False), ("PayloadError", True)],
    ]


@pytest.mark.parametrize("wrong", [RequestIds, lambda job: None, None])
def test_what_is_no_middleware_is_refused(wrong):
    with pytest.raises(InvalidOption, match="around_job"):
        add_middleware(wrong)


def test_current_job_is_that_of_the_calling_code_among_many(queue, kind):
    wrong = []

    async def deep():
        await asyncio.sleep(0.001)
        return await asyncio.to_thread(lambda: current_job().task)

    async def later(n):
        wrong.extend({await asyncio.create_task(deep()), current_job().task} - {n})

    def sync(n):
        wrong.extend({asyncio.run(deep()), current_job().task} - {n})

    queue.handler(concurrency=8)(sync if kind(sync) is sync else later)
    queue.push_many(range(40))
    queue.drain()
    assert (wrong, queue.stats().failed, current_job()) == ([], 0, None)


def test_middleware_hears_of_failures_that_were_not_raised(connection, kind, use):
    class Ends(Notes):
        def on_success(self, job, result):
            self.notes.append(f"success {result}")

        def on_failure(self, job, error, retry_in):
            self.notes.append("failure")

    notes, numbers = use(Ends("a", [])).notes, Queue[int, int]("numbers")
    numbers.handler()(kind(lambda n, job: job.fail("no") if n == 1 else n and "text"))
    numbers.push_many([0, 1, 2])
    numbers.drain()
    assert [note for note in notes if note != "enter a"] == [
        *("leave a", "success 0", "Fail in a", "failure", "PayloadError in a", "failure")
    ]
