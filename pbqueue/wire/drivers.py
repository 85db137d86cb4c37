"""The two drivers that run operations, and the decorators that make methods of them."""

import asyncio
import contextlib
import functools
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeVar

from pbqueue.wire import http
from pbqueue.wire.steps import Latch, Pause, Request, Response, Steps, Wait, blocking_calls

P = ParamSpec("P")
T = TypeVar("T")

_latches = weakref.WeakKeyDictionary[Future[Any], Latch]()


def blocking(operation: Callable[P, Steps[T]]) -> Callable[P, T]:
    @functools.wraps(operation)
    def method(*args: P.args, **kwargs: P.kwargs) -> T:
        return run(operation(*args, **kwargs))

    return method


def awaitable(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """The asyncio twin of a `blocking` method."""
    operation: Callable[P, Steps[T]] = vars(method)["__wrapped__"]

    @functools.wraps(operation)
    async def twin(*args: P.args, **kwargs: P.kwargs) -> T:
        return await arun(operation(*args, **kwargs))

    return twin


def run(steps: Steps[T]) -> T:
    blocking_calls.depth += 1
    try:
        step = next(steps)
        while True:
            try:
                answer = _do(step)
            except BaseException as error:
                step = steps.throw(error)
            else:
                step = steps.send(answer)
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        blocking_calls.depth -= 1


async def arun(steps: Steps[T]) -> T:
    try:
        step = next(steps)
        while True:
            try:
                answer = await _ado(step)
            except BaseException as error:
                step = steps.throw(error)
            else:
                step = steps.send(answer)
    except StopIteration as end:
        result: T = end.value
        return result


def _do(step: Request | Pause | Wait) -> Response | bool | None:
    if isinstance(step, Wait):
        return _wait(_as_latch(step.until), step.timeout)
    if isinstance(step, Pause):
        time.sleep(step.seconds)
        return None
    return http.send(step)


def _ado(step: Request | Pause | Wait) -> Awaitable[Response | bool | None]:
    if isinstance(step, Wait):
        return _await(_as_latch(step.until), step.timeout)
    if isinstance(step, Pause):
        return asyncio.sleep(step.seconds)
    return http.asend(step)


def _as_latch(until: Latch | Future[Any]) -> Latch:
    """A future cannot drop a callback, so one for each wait that times out would be a leak."""
    if isinstance(until, Latch):
        return until
    if not (latch := _latches.get(until)):
        latch = Latch()
        until.add_done_callback(lambda _: latch.open())
        _latches[until] = latch
    return latch


def _wait(latch: Latch, timeout: float | None) -> bool:
    (woken := threading.Lock()).acquire()
    latch.waiters[wake := woken.release] = None
    try:
        if not latch.is_open:
            woken.acquire(timeout=-1 if timeout is None else max(0, timeout))
    finally:
        del latch.waiters[wake]
    return latch.is_open


async def _await(latch: Latch, timeout: float | None) -> bool:
    loop = asyncio.get_running_loop()
    woken = loop.create_future()
    latch.waiters[wake := functools.partial(_wake, loop, woken)] = None
    timer = None if timeout is None else loop.call_later(timeout, wake)
    try:
        if not latch.is_open:
            await woken
    finally:
        del latch.waiters[wake]
        if timer:
            timer.cancel()
    return latch.is_open


def _wake(loop: asyncio.AbstractEventLoop, woken: asyncio.Future[None]) -> None:
    if asyncio._get_running_loop() is not loop:
        with contextlib.suppress(RuntimeError):  # the loop has ended
            loop.call_soon_threadsafe(_wake, loop, woken)
    elif not woken.done():
        woken.set_result(None)
