"""Each test here runs twice: as it is written, and with every call sent to its asyncio twin."""

import asyncio
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pbqueue import Connection, Consumer, Job, Limit, Queue, TaskRef, Topic
from pbqueue.client.listing import Tasks


@pytest.fixture(scope="session")
def on_loop():
    """Runs an awaitable on an event loop in another thread, and returns its result."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def run(awaitable):
        async def wait():
            return await awaitable

        return asyncio.run_coroutine_threadsafe(wait(), loop).result()

    yield run
    run(loop.shutdown_asyncgens())
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture(params=["sync", "async"], autouse=True)
def driver(request, monkeypatch, on_loop):
    if request.param == "async":
        use_twins(monkeypatch, on_loop)
    return request.param


def use_twins(monkeypatch, on_loop):
    def blocking(twin):
        return lambda *args, **kwargs: on_loop(twin(*args, **kwargs))

    def iterate(iterable):
        items = aiter(iterable)
        try:
            while item := on_loop(anext(items, None)):
                yield item
        finally:
            on_loop(items.aclose())

    def next_job(consumer):
        if (job := on_loop(anext(consumer, None))) is None:
            raise StopIteration
        return job

    for face in (Connection, Consumer, Job, Limit, Queue, TaskRef, Topic):
        for name, twin in list(vars(face).items()):
            if name.startswith("a") and inspect.iscoroutinefunction(twin):
                monkeypatch.setattr(face, name[1:], blocking(twin))
    monkeypatch.setattr(Tasks, "__iter__", iterate)
    monkeypatch.setattr(Consumer, "__iter__", iterate)
    monkeypatch.setattr(Consumer, "__next__", next_job)


@pytest.fixture
def sums(connection):
    """A queue that keeps its results."""
    return Queue[int, int]("sums", connection=connection)


@pytest.fixture
def elsewhere(connection):
    """Makes a connection that shares nothing with the others, and so counts as another worker."""
    connection.queues()
    return lambda: Connection(connection.url, token=connection.session.login.token)


@pytest.fixture
def background():
    """`background(function, *arguments)` returns a future."""
    pool = ThreadPoolExecutor(16)
    yield pool.submit
    pool.shutdown(wait=False)
