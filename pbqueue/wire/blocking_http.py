"""Blocking requests on kept-alive connections.

They use `http.client`, because httpx would take longer over a small call than the server does.
"""

import base64
import contextlib
import http.client
import socket
import ssl
import threading
from collections.abc import Hashable

import httpx

from pbqueue.errors import SettingsError
from pbqueue.wire import network
from pbqueue.wire.process import PerProcess
from pbqueue.wire.steps import Request, Response

MOST_IDLE = 32


class _Connection:
    def __init__(self, request: Request) -> None:
        url, timeout = request.url, min(request.timeout, network.CONNECT_TIMEOUT)
        self.origin = _origin(url)
        proxy = httpx.URL(named) if (named := network.proxy_for(url)) else None
        if proxy and proxy.scheme != "http":
            raise SettingsError("Only an http:// proxy works. Add PocketBase's host to NO_PROXY.")
        host = url.raw_host.decode()
        port = url.port or (443 if url.scheme == "https" else 80)
        address = (proxy.host, proxy.port or 80) if proxy else (host, port)
        self._prefix, self._headers = "", dict[str, str]()
        self._http: http.client.HTTPConnection
        if url.scheme == "https":
            self._http = http.client.HTTPSConnection(
                *address, timeout=timeout, context=network.tls()
            )
            if proxy:
                self._http.set_tunnel(host, port, _proxy_login(proxy))
        else:
            self._http = http.client.HTTPConnection(*address, timeout=timeout)
            if proxy:
                self._prefix, self._headers = f"http://{url.netloc.decode()}", _proxy_login(proxy)

    def send(self, request: Request) -> Response:
        if not self._http.sock:
            self._http.connect()
        self._http.sock.settimeout(request.timeout)
        target = self._prefix + request.url.raw_path.decode()
        # A server that refuses a large body may answer, and hang up, before all of it is sent.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            self._http.request(
                request.method, target, request.body, request.headers | self._headers
            )
        if request.on_sent:
            request.on_sent()
        answer = self._http.getresponse()
        headers = {name.lower(): value for name, value in answer.getheaders()}
        return Response(answer.status, answer.read(), headers)

    def is_usable(self) -> bool:
        """An idle connection has something to read only if the server has closed it."""
        open_socket: socket.socket | None = self._http.sock
        if not open_socket:
            return False
        open_socket.setblocking(False)
        try:
            open_socket.recv(1)
        except OSError as error:
            return isinstance(error, BlockingIOError | ssl.SSLWantReadError)
        return False

    def close(self) -> None:
        self._http.close()


def _origin(url: httpx.URL) -> Hashable:
    return url.scheme, url.netloc


def _proxy_login(proxy: httpx.URL) -> dict[str, str]:
    login = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
    return {"Proxy-Authorization": f"Basic {login}"} if proxy.userinfo else {}


class _Idle:
    def __init__(self) -> None:
        self._lock = threading.RLock()  # a signal handler may push
        self._connections: list[_Connection] = []

    def take(self, origin: Hashable) -> _Connection | None:
        with self._lock:
            for connection in [one for one in reversed(self._connections) if one.origin == origin]:
                self._connections.remove(connection)
                if connection.is_usable():
                    return connection
                connection.close()
        return None

    def put(self, connection: _Connection) -> None:
        with self._lock:
            self._connections.append(connection)
            if len(self._connections) > MOST_IDLE:
                self._connections.pop(0).close()


_idle = PerProcess(_Idle)


def send(request: Request) -> Response:
    idle = _idle.get()
    connection = idle.take(_origin(request.url)) or _Connection(request)
    try:
        response = connection.send(request)
    except BaseException as error:
        connection.close()
        if isinstance(error, OSError | http.client.HTTPException):
            raise network.failure(error, request.url) from None
        raise
    idle.put(connection)
    return response
