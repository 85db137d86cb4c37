"""The two drivers that run operations, and the decorators that make methods of them."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeVar

from pbqueue.wire import http
from pbqueue.wire.steps import Pause, Request, Response, Steps, Wait, blocking_on_loop

P = ParamSpec("P")
T = TypeVar("T")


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
    blocking_on_loop.depth += 1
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
        blocking_on_loop.depth -= 1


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
    if isinstance(step, Pause):
        time.sleep(step.seconds)
        return None
    if isinstance(step, Wait):
        with contextlib.suppress(TimeoutError):
            step.future.exception(step.timeout)
        return step.future.done()
    return http.send(step)


async def _ado(step: Request | Pause | Wait) -> Response | bool | None:
    if isinstance(step, Pause):
        await asyncio.sleep(step.seconds)
        return None
    if isinstance(step, Wait):
        return await _await(step.future, step.timeout)
    return await http.asend(step)


async def _await(future: Future[Any], timeout: float | None) -> bool:
    loop = asyncio.get_running_loop()
    woken = loop.create_future()

    def wake(_: object = None) -> None:
        if asyncio._get_running_loop() is not loop:
            with contextlib.suppress(RuntimeError):  # the loop has ended
                loop.call_soon_threadsafe(wake)
        elif not woken.done():
            woken.set_result(None)

    future.add_done_callback(wake)
    timer = None if timeout is None else loop.call_later(timeout, wake)
    try:
        await woken
    finally:
        if timer:
            timer.cancel()
    return future.done()
