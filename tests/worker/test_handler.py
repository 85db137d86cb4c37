"""The forms and options that a handler may have."""

import functools

import pytest
from pydantic import BaseModel

from pbqueue import InvalidOption, Queue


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
