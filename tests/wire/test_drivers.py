"""Waiting and sending, in the blocking driver and on an event loop."""

import asyncio
import threading
import tracemalloc
from concurrent.futures import Future

import anyio
import pytest

from pbqueue import Queue
from pbqueue.wire import drivers
from pbqueue.wire.steps import Latch, Wait
from support import until


@pytest.fixture(params=["blocking", "asyncio"])
def drive(request):
    if request.param == "blocking":
        return drivers.run
    return lambda steps: asyncio.run(drivers.arun(steps))


def waits(end, *timeouts):
    answers = set()
    for timeout in timeouts:
        answers.add((yield Wait(end, timeout)))
    return answers


@pytest.mark.parametrize("kind", [Latch, Future])
def test_a_wait_tells_whether_its_end_has_come(drive, kind):
    end = kind()
    assert drive(waits(end, -1, 0, 0.01)) == {False}
    threading.Timer(0.01, end.open if kind is Latch else lambda: end.set_result(1)).start()
    assert drive(waits(end, None, None, 0, 60)) == {True}


@pytest.mark.parametrize("kind", [Latch, Future])
def test_waits_that_time_out_leave_nothing_behind(drive, kind):
    """A worker waits in this way for as long as it runs."""
    end, timeouts = kind(), [0] * 2000
    tracemalloc.start()
    try:
        drive(waits(end, *timeouts))
        kept = tracemalloc.take_snapshot().filter_traces(
            [tracemalloc.Filter(True, drivers.__file__)]
        )
    finally:
        tracemalloc.stop()
    assert len(kept.traces) < 200


def test_a_request_goes_out_in_one_turn_of_the_loop(queue):
    async def main():
        await queue.apush(0)
        push = asyncio.ensure_future(queue.apush(1))
        await asyncio.sleep(0)
        until(lambda: queue.size() == 2)  # which gives the loop no other turn
        return await push

    assert asyncio.run(main()).created


@pytest.mark.parametrize("after", [0, 0.05])
def test_a_cancel_scope_ends_a_request_and_the_next_one_works(proxy, after):
    far = Queue("jobs", connection=proxy.connection())

    async def main():
        await far.asize()
        proxy.rule = lambda line, body: "hang"
        with anyio.move_on_after(after) as scope:
            await far.asize()
        proxy.rule = lambda line, body: None
        return scope.cancelled_caught, await far.asize()

    assert asyncio.run(main()) == (True, 0)
