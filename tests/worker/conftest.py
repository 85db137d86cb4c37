import asyncio
import functools
import textwrap
import threading

import pytest

from pbqueue import Queue
from support import until


def as_sync(function):
    return function


def as_async(function):
    @functools.wraps(function)
    async def handler(*arguments, **named):
        await asyncio.sleep(0)
        return function(*arguments, **named)

    return handler


@pytest.fixture(params=[as_sync, as_async], ids=["sync", "async"])
def kind(request):
    """A decorator, which runs the test once with a sync handler and once with an async one."""
    return request.param


class Gate:
    """Its handlers note their jobs, and wait until it is opened. They return the task."""

    def __init__(self):
        self.jobs = []
        self._opened = threading.Event()
        self.open = self._opened.set
        self.handler = self.sync_handler

    def sync_handler(self, task, job):
        self.jobs.append(job)
        self._opened.wait()
        return task

    async def async_handler(self, task, job):
        self.jobs.append(job)
        while not self._opened.is_set():
            await asyncio.sleep(0.01)
        return task

    def holds(self, count):
        until(lambda: len(self.jobs) >= count)


@pytest.fixture
def gate(connection):
    gate = Gate()
    yield gate
    gate.open()


@pytest.fixture
def either_gate(gate, kind):
    """A gate whose `handler` is sync in one run of the test, and async in the other."""
    gate.handler = gate.async_handler if kind is as_async else gate.sync_handler
    return gate


@pytest.fixture
def far_queue(proxy):
    """The same queue as `queue`, reached through the proxy."""
    queue = Queue("jobs", connection=proxy.connection())
    yield queue
    proxy.rule = lambda line, body: None
    queue.close(0)


PRELUDE = """
import asyncio, os, pathlib, sys, time
from pbqueue import *

queue = Queue("jobs")

def note(*words):
    with open("notes", "a") as notes:
        notes.write(" ".join(map(str, words)) + "\\n")

def wait_for_file(name):
    while not os.path.exists(name):
        time.sleep(0.01)
"""


@pytest.fixture
def worker_program(server, programs):
    """Starts a script that has `queue`, `wait_for_file`, and `note` to append to "notes"."""

    def start(source, env=None, first=""):
        text = textwrap.dedent(first) + PRELUDE + textwrap.dedent(source)
        return programs.start(programs.write(f"program_{abs(hash(text))}.py", text), env=env)

    return start
