"""A handler here is written as async. With `flow`, it also runs as a sync one."""

import collections
import functools
from typing import Any

import pytest

from pbqueue import Queue


class SyncTwins:
    def __init__(self, job):
        self._job = job

    def __getattr__(self, name):
        if name not in (["astep", "asleep", "areceive", "aspawn", "aspawn_many", "ajoin", "aemit"]):
            return getattr(self._job, name)

        async def call(*args, **kwargs):
            return getattr(self._job, name[1:])(*args, **kwargs)

        return call


def as_sync(function):
    @functools.wraps(function)
    def handler(task, job):
        try:
            function(task, SyncTwins(job)).send(None)
        except StopIteration as end:
            return end.value
        raise AssertionError("the handler has awaited something else")

    return handler


@pytest.fixture(params=[as_sync, lambda function: function], ids=["sync", "async"])
def flow(request):
    return request.param


class Calls(collections.Counter):
    def __call__(self, name):
        """A step's function. It returns its name."""
        self[name] += 1
        return name


@pytest.fixture
def calls():
    return Calls()


@pytest.fixture
def runs(connection):
    """It keeps its results."""
    return Queue("runs", result_type=Any)


@pytest.fixture
def parts(connection):
    """Doubles numbers, and fails on those in its `broken`."""
    queue = Queue[int, int]("parts")
    queue.broken, queue.ran = set(), []

    @queue.handler(concurrency=4)
    def double(n):
        queue.ran.append(n)
        assert n not in queue.broken, f"{n} is broken"
        return 2 * n

    return queue


@pytest.fixture
def leftovers(api, connection):
    """The tables that still hold something of a run."""

    def look():
        connection.maintain()
        tables = (
            "_queue_steps _queue_signals _queue_joins _queue_follow_ups queue_output queue_tasks"
        )
        return [table for table in tables.split() if api.sql(f"SELECT 1 FROM {table} LIMIT 1")]

    return look
