"""Requests from asyncio, on connections that belong to one event loop and end with it."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

import httpx

from pbqueue.wire import network
from pbqueue.wire.process import PerProcess
from pbqueue.wire.steps import Request, Response

# httpx's pool does work for each pair of a waiting request and a connection, so few do better.
CONNECTIONS_PER_LOOP = 16


class _Pool:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.slots = asyncio.Semaphore(CONNECTIONS_PER_LOOP)
        self.lifetime = self._close_with(loop)
        self._transports: dict[tuple[str, str], httpx.AsyncHTTPTransport] = {}

    def transport(self, url: httpx.URL) -> httpx.AsyncHTTPTransport:
        if (key := (url.scheme, url.host)) not in self._transports:
            self._transports[key] = httpx.AsyncHTTPTransport(**network.transport_options(url))
        return self._transports[key]

    async def _close_with(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None]:
        """A loop closes its async generators as it ends, the only notice that it gives."""
        try:
            yield
        finally:
            _pools.get().pop(loop, None)
            for transport in self._transports.values():
                await transport.aclose()


_pools = PerProcess(dict[asyncio.AbstractEventLoop, _Pool])


async def _this_loops_pool() -> _Pool:
    loop, pools = asyncio.get_running_loop(), _pools.get()
    if loop not in pools:
        for ended in [other for other in list(pools) if other.is_closed()]:
            pools.pop(ended, None)
        pools[loop] = _Pool(loop)
        await anext(pools[loop].lifetime)
    return pools[loop]


async def send(request: Request) -> Response:
    pool = await _this_loops_pool()
    try:
        async with pool.slots:
            transport = pool.transport(request.url)
            response = await transport.handle_async_request(network.for_httpx(request))
            async with contextlib.aclosing(response):
                return Response(response.status_code, await response.aread(), response.headers)
    except httpx.HTTPError as error:
        raise network.failure(error, request.url) from None
