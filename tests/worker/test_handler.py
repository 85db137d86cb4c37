"""The forms and options that a handler may have."""

import asyncio
import functools
import sys
from datetime import date

import pytest
from pydantic import BaseModel
from typing_extensions import TypeAliasType

from pbqueue import InvalidOption, Job, Queue, Retry, Worker
from support import until


class Email(BaseModel):
    to: str


@pytest.mark.parametrize(
    "option",
    [
        {"concurrency": 0},
        {"concurrency": 1.5},
        {"retry": 3},
        {"timeout": 0},
        {"lease": 0},
        {"lease": None},
        {"prefetch": -1},
        {"prefetch": "many"},
        {"max_stalls": 0},
        {"batch": 0},
        {"batch_wait": -1},
    ],
    ids=str,
)
def test_a_bad_option_is_refused_by_name(option):
    with pytest.raises(InvalidOption, match=next(iter(option))):
        Queue("jobs").handler(**option)(print)


def generator(task):
    yield


@pytest.mark.parametrize("function", [lambda: None, lambda a, b, c: None, generator, "text"])
def test_a_function_that_cannot_handle_a_task_is_refused(function):
    with pytest.raises(InvalidOption, match="handler"):
        Queue("jobs").handler()(function)


async def doubled(task, factor=2):
    return task * factor


class Doubler:
    async def __call__(self, task, job):
        return task * 2


@pytest.mark.parametrize(
    "function",
    [doubled, functools.partial(doubled, factor=2), Doubler(), lambda task: doubled(task)],
    ids=["default", "partial", "object", "lambda"],
)
def test_any_callable_that_awaits_is_awaited(queue, function):
    queue.process()(function)
    assert queue.push(21, keep=True).result(30) == 42


def test_the_type_comes_from_the_handlers_annotation(connection, kind):
    seen = []
    Queue("jobs", connection=connection).push({"to": "a@example.com"})
    queue = Queue("jobs", connection=connection)

    @queue.handler()
    @kind
    def handle(email: "Email"):
        seen.append(email)

    queue.drain(30)
    assert seen == [Email(to="a@example.com")]


def welcome(user): ...
def delete(user): ...


def test_a_second_handler_is_refused_until_the_queue_is_closed():
    queue = Queue("jobs")
    queue.handler()(welcome)
    queue.handler(concurrency=2)(welcome)
    with pytest.raises(InvalidOption, match="has the handler welcome, so delete"):
        queue.handler()(delete)
    queue.close()
    queue.handler()(delete)


def test_two_queues_of_one_name_cannot_run_different_handlers_in_one_worker(queue):
    namesake = Queue(queue.name)
    queue.handler()(welcome)
    namesake.handler()(delete)
    for start in (lambda: Worker(queue, namesake), Worker().drain):
        with pytest.raises(InvalidOption, match="different handlers"):
            start()
    with queue.worker(), pytest.raises(InvalidOption, match="different handlers"):
        namesake.process()(delete)


def test_the_second_parameter_is_the_job_or_has_a_default(queue):
    def wrong(task, template: str): ...
    def wrong_later(task, template: "NotImported"): ...  # noqa: F821

    def named_otherwise(task, context: "Job[int] | None" = None):
        return context.attempt

    def named_alike(task, job: str = "mine"):
        return job

    for function in (wrong, wrong_later):
        with pytest.raises(InvalidOption, match="second parameter gets the job"):
            queue.handler()(function)
    for function, result in ((named_otherwise, 1), (named_alike, "mine")):
        queue.process()(function)
        assert queue.push(0, keep=True).result(30) == result
        queue.close()


def decorated(function, around):
    return functools.wraps(function)(lambda task: around(function(task)))


@pytest.mark.parametrize("around", [asyncio.run, lambda call: call], ids=["blocks", "passes"])
def test_an_async_function_behind_a_sync_decorator_runs_as_the_call_says(queue, around):
    queue.process()(decorated(doubled, around))
    assert queue.push(21, keep=True).result(30) == 42


def test_a_call_that_a_decorator_passes_on_shares_the_loop_and_is_cancelled(queue):
    loops = []

    async def note_loop():
        loops.append(asyncio.get_running_loop())

    async def sleep(task):
        await note_loop()
        await asyncio.sleep(600)

    queue.on_startup(note_loop)
    queue.handler(timeout=0.05)(decorated(sleep, lambda call: call))
    ref = queue.push(1)
    queue.drain(30)
    assert loops[0] is loops[1] and ref.status().failed_reason.startswith("JobTimeout")


@pytest.mark.parametrize(("around", "state"), [(list, "succeeded"), (iter, "failed")])
def test_a_generator_behind_a_decorator_succeeds_only_if_it_is_run(queue, around, state):
    queue.handler()(decorated(generator, around))
    ref = queue.push(1, keep=True)
    queue.drain(30)
    assert ref.status().state == state


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are deferred since 3.14")
def test_annotations_may_name_what_is_defined_later_or_only_for_type_checkers(connection):
    scope = {"queue": Queue("jobs"), "Email": Email}
    exec(
        "@queue.handler()\ndef send(email: Later, job: Job): return email.to\nLater = Email", scope
    )
    ref = scope["queue"].push({"to": "a"}, keep=True)
    scope["queue"].drain(30)
    assert ref.result(0) == "a"


def test_a_payload_that_does_not_fit_follows_retry_and_reaches_a_newer_worker(connection):
    old, new = Queue[int]("jobs"), Queue[str, str]("jobs")
    ref = new.push("text")
    old.process(retry=Retry(max_attempts=1000, delay=0.05, factor=1))(print)
    until(lambda: ref.status().attempts)
    old.close()
    new.process()(str.upper)
    assert ref.result(30) == "TEXT"


def test_a_decorator_may_supply_an_argument_of_its_own(connection):
    def with_db(function):
        @functools.wraps(function)
        def wrapper(task):
            return function(task, "db")

        return wrapper

    @with_db
    def work(day: date, db: str):
        return f"{day:%Y} {db}"

    days = Queue("days", result_type=str)
    days.handler()(work)
    ref = days.push(date(2027, 1, 2))
    days.drain(30)
    assert ref.result(0) == "2027 db"


def test_a_type_alias_of_job_is_a_job(queue):
    IntJob = TypeAliasType("IntJob", Job[int])

    @queue.handler()
    def work(n: int, job: IntJob | None = None):
        return job.id

    ref = queue.push(1, keep=True)
    queue.drain(30)
    assert ref.result(0) == ref.id
