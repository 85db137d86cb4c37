"""Sending a request with httpx, blocking or from asyncio, on a kept-alive connection.

Transports are used without an `httpx.Client`, which logs every request and costs more. Each
serves one request at a time: httpx's own pool does work for every pair of a waiting request
and a connection, and takes a lock that a signal handler could deadlock on.
"""

import asyncio
import contextlib
import functools
import logging
import ssl
import threading
import types
import urllib.request
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from typing import Any

import httpx

from pbqueue.errors import ServerUnavailable, SettingsError
from pbqueue.wire.process import PerProcess
from pbqueue.wire.steps import Request, Response

CONNECT_TIMEOUT = 5
KEEP_ALIVE = 120
MOST_IDLE = 32
CONNECTIONS_PER_LOOP = 16
MOST_SKIPPED_TURNS = 20
_BODY_SENT = "http11.send_request_body.complete"

Origin = tuple[str, bytes]

_idle = PerProcess(lambda: defaultdict[Origin, deque[httpx.HTTPTransport]](deque))


def _is_users_thread(record: logging.LogRecord) -> bool:
    """httpcore logs each step at DEBUG, and a slow log handler there would cost a lease."""
    return threading.current_thread().name not in ("pbqueue-control", "pbqueue-heartbeat")


for _name in ("connection", "http11", "proxy"):
    logging.getLogger(f"httpcore.{_name}").addFilter(_is_users_thread)


def send(request: Request) -> Response:
    idle = _idle.get()[request.url.scheme, request.url.netloc]
    try:
        transport = idle.pop()
    except IndexError:
        transport = httpx.HTTPTransport(**transport_options(request.url))
    try:
        response = transport.handle_request(for_httpx(request, _trace(request.on_sent)))
        answer = Response(response.status_code, response.read(), response.headers)
    except BaseException as error:
        transport.close()
        if isinstance(error, httpx.HTTPError):
            raise _failure(error, request.url) from None
        raise
    if len(idle) < MOST_IDLE:
        idle.append(transport)
    else:
        transport.close()
    return answer


async def asend(request: Request) -> Response:
    pool = await _this_loops_pool()
    async with pool.slots:
        idle = pool.idle[request.url.scheme, request.url.netloc]
        transport = (
            idle.pop() if idle else httpx.AsyncHTTPTransport(**transport_options(request.url))
        )
        try:
            return await _without_idle_turns(_asend(transport, request))
        except httpx.HTTPError as error:
            raise _failure(error, request.url) from None
        finally:
            idle.append(transport)


async def _asend(transport: httpx.AsyncHTTPTransport, request: Request) -> Response:
    asked = for_httpx(request, _async_trace(request.on_sent))
    async with contextlib.aclosing(await transport.handle_async_request(asked)) as response:
        return Response(response.status_code, await response.aread(), response.headers)


@types.coroutine
def _without_idle_turns(coroutine: Coroutine[Any, Any, Response]) -> Generator[Any, Any, Response]:
    """Await it, but skip its `sleep(0)`s: httpx has one before each lock, write and read.

    In a busy loop each would cost a whole turn. Only so many are skipped, since anyio also
    repeats one until a cancellation arrives.
    """
    skipped = 0
    try:
        awaited = coroutine.send(None)
        while True:
            try:
                if awaited is not None or (skipped := skipped + 1) > MOST_SKIPPED_TURNS:
                    yield awaited
            except BaseException as error:
                awaited = coroutine.throw(error)
            else:
                awaited = coroutine.send(None)
    except StopIteration as end:
        response: Response = end.value
        return response


class _LoopPool:
    """The connections of one event loop, which end with it."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.slots = asyncio.Semaphore(CONNECTIONS_PER_LOOP)
        self.idle = defaultdict[Origin, list[httpx.AsyncHTTPTransport]](list)
        self.lifetime = self._close_with(loop)

    async def _close_with(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None]:
        """A loop closes its async generators as it ends, the only notice that it gives."""
        try:
            yield
        finally:
            _loop_pools.get().pop(loop, None)
            for transport in [one for some in self.idle.values() for one in some]:
                await transport.aclose()


_loop_pools = PerProcess(dict[asyncio.AbstractEventLoop, _LoopPool])


async def _this_loops_pool() -> _LoopPool:
    loop, pools = asyncio.get_running_loop(), _loop_pools.get()
    if loop not in pools:
        for ended in [other for other in list(pools) if other.is_closed()]:
            pools.pop(ended, None)
        pools[loop] = _LoopPool(loop)
        await anext(pools[loop].lifetime)
    return pools[loop]


def for_httpx(request: Request, trace: Callable[..., object] | None = None) -> httpx.Request:
    """Given a stream, httpx does not work out these headers, which it does slowly."""
    url, body = request.url, request.body or b""
    headers = {"Host": url.netloc.decode(), **request.headers}
    if request.method != "GET":
        headers["Content-Length"] = str(len(body))
    connect, rest = min(request.timeout, CONNECT_TIMEOUT), request.timeout
    timeouts = {"connect": connect, "read": rest, "write": rest, "pool": None}
    return httpx.Request(
        request.method,
        url,
        headers=headers,
        stream=httpx.ByteStream(body),
        extensions={"timeout": timeouts, "trace": trace},
    )


def _trace(on_sent: Callable[[], object] | None) -> Callable[[str, object], object] | None:
    if not on_sent:
        return None
    return lambda event, _: on_sent() if event == _BODY_SENT else None


def _async_trace(on_sent: Callable[[], object] | None) -> Callable[..., object] | None:
    if not (trace := _trace(on_sent)):
        return None

    async def twin(event: str, details: object) -> None:
        trace(event, details)

    return twin


def transport_options(url: httpx.URL) -> dict[str, Any]:
    return {
        # Loading the certificates takes tens of milliseconds, and plain HTTP needs none.
        "verify": tls() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        "proxy": proxy_for(url),
        "limits": httpx.Limits(keepalive_expiry=KEEP_ALIVE),
    }


@functools.cache
def tls() -> ssl.SSLContext:
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise SettingsError(
            f"Cannot load the certificates that SSL_CERT_FILE or SSL_CERT_DIR names: {error}. "
            "Name a readable PEM file, or unset the variable."
        ) from None


def proxy_for(url: httpx.URL) -> str | None:
    """The environment's proxy. An entry of NO_PROXY may name a host, or a host and a port."""
    port = url.port or (443 if url.scheme == "https" else 80)
    if url.host in ("localhost", "127.0.0.1", "::1"):
        return None
    if urllib.request.proxy_bypass(f"{url.host}:{port}"):
        return None
    if not (proxy := urllib.request.getproxies().get(url.scheme)):
        return None
    if "://" not in proxy:
        return f"http://{proxy}"
    if not proxy.startswith(("http://", "https://")):
        raise SettingsError("Only an HTTP or HTTPS proxy works. Add PocketBase's host to NO_PROXY.")
    return proxy


def _failure(error: httpx.HTTPError, url: httpx.URL) -> Exception:
    where, cause = f"{url.scheme}://{url.netloc.decode()}", str(error)
    if "CERTIFICATE_VERIFY_FAILED" in cause or "WRONG_VERSION_NUMBER" in cause:
        return SettingsError(
            f"TLS failed at {where}: {cause}. Check the URL's scheme, "
            "or name your certificate authority's file in SSL_CERT_FILE."
        )
    return ServerUnavailable(
        f"Cannot reach PocketBase at {where}: {cause[:200] or type(error).__name__}. "
        "Check that it is running and that the URL is right."
    )
