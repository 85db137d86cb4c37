"""The two drivers that run operations, and the decorators that make methods of them."""

import asyncio
import contextlib
import functools
import ssl
import time
import urllib.request
from collections.abc import AsyncGenerator, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeVar

import httpx

from pbqueue.errors import ServerUnavailable, SettingsError
from pbqueue.process import PerProcess
from pbqueue.wire.steps import Pause, Request, Response, Steps, Wait, blocking_on_loop

P = ParamSpec("P")
T = TypeVar("T")

CONNECT_TIMEOUT = 5
# httpx's pool does work for each pair of a waiting request and a connection, so few do better.
CONNECTIONS_PER_LOOP = 16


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
    try:
        response = _pools.get().transport(step.url).handle_request(prepare(step))
        with contextlib.closing(response):
            return Response(response.status_code, response.read(), response.headers)
    except httpx.HTTPError as error:
        raise _translated(error, step.url) from None


async def _ado(step: Request | Pause | Wait) -> Response | bool | None:
    if isinstance(step, Pause):
        await asyncio.sleep(step.seconds)
        return None
    if isinstance(step, Wait):
        return await _await(step.future, step.timeout)
    pool = await _pools.get().for_this_loop()
    try:
        async with pool.slots:
            request = prepare(step._replace(on_sent=None))
            response = await pool.transport(step.url).handle_async_request(request)
            async with contextlib.aclosing(response):
                return Response(response.status_code, await response.aread(), response.headers)
    except httpx.HTTPError as error:
        raise _translated(error, step.url) from None


async def _await(future: Future[Any], timeout: float | None) -> bool:
    loop = asyncio.get_running_loop()
    woken = asyncio.Event()

    def wake(_: object) -> None:
        if asyncio._get_running_loop() is loop:
            woken.set()
        else:
            with contextlib.suppress(RuntimeError):  # the loop has ended
                loop.call_soon_threadsafe(woken.set)

    future.add_done_callback(wake)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await woken.wait()
    return future.done()


def prepare(step: Request) -> httpx.Request:
    connect = min(step.timeout, CONNECT_TIMEOUT)
    extensions: dict[str, Any] = {
        "timeout": {"connect": connect, "read": step.timeout, "write": step.timeout, "pool": None}
    }
    if on_sent := step.on_sent:
        extensions["trace"] = lambda event, _: (
            on_sent() if event == "http11.receive_response_headers.started" else None
        )
    return httpx.Request(
        step.method, step.url, headers=step.headers, content=step.body, extensions=extensions
    )


def _translated(error: httpx.HTTPError, url: httpx.URL) -> Exception:
    where = f"{url.scheme}://{url.netloc.decode()}"
    if "CERTIFICATE_VERIFY_FAILED" in str(error) or "WRONG_VERSION_NUMBER" in str(error):
        return SettingsError(
            f"TLS failed at {where}: {error}. Check the URL's scheme, "
            "or name your certificate authority's file in SSL_CERT_FILE."
        )
    return ServerUnavailable(
        f"Cannot reach PocketBase at {where}: {str(error) or type(error).__name__}. "
        "Check that it is running and that the URL is right."
    )


@functools.cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def transport_options(url: httpx.URL) -> dict[str, Any]:
    """Transports are used without an `httpx.Client`, which logs every request and costs more."""
    local = url.host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(url.host)
    proxies = {} if local else urllib.request.getproxies()
    return {
        # Loading the certificates takes tens of milliseconds, and plain HTTP needs none.
        "verify": _tls() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        "proxy": proxies.get(url.scheme),
        "limits": httpx.Limits(max_connections=None, max_keepalive_connections=32),
    }


class _LoopPool:
    def __init__(self) -> None:
        self.slots = asyncio.Semaphore(CONNECTIONS_PER_LOOP)
        self.transports: dict[tuple[str, str], httpx.AsyncHTTPTransport] = {}
        self.lifetime: AsyncGenerator[None] | None = None

    def transport(self, url: httpx.URL) -> httpx.AsyncHTTPTransport:
        if (key := (url.scheme, url.host)) not in self.transports:
            self.transports[key] = httpx.AsyncHTTPTransport(**transport_options(url))
        return self.transports[key]


class _Pools:
    """Sockets belong to one process, and asyncio's to one event loop."""

    def __init__(self) -> None:
        self._transports: dict[tuple[str, str], httpx.HTTPTransport] = {}
        self._loops: dict[asyncio.AbstractEventLoop, _LoopPool] = {}

    def transport(self, url: httpx.URL) -> httpx.HTTPTransport:
        if (key := (url.scheme, url.host)) not in self._transports:
            self._transports.setdefault(key, httpx.HTTPTransport(**transport_options(url)))
        return self._transports[key]

    async def for_this_loop(self) -> _LoopPool:
        loop = asyncio.get_running_loop()
        if loop not in self._loops:
            for ended in [other for other in list(self._loops) if other.is_closed()]:
                self._loops.pop(ended, None)
            pool = self._loops[loop] = _LoopPool()
            pool.lifetime = self._close_with(loop, pool)
            await anext(pool.lifetime)
        return self._loops[loop]

    async def _close_with(
        self, loop: asyncio.AbstractEventLoop, pool: _LoopPool
    ) -> AsyncGenerator[None]:
        """A loop closes its async generators as it ends, the only notice that it gives."""
        try:
            yield
        finally:
            self._loops.pop(loop, None)
            for transport in pool.transports.values():
                await transport.aclose()


_pools = PerProcess(_Pools)
