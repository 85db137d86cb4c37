"""One realtime stream per process and server, shared by all who listen.

Events are hints to look. They have no order and no replay, and a stream can die silently,
so every listener also polls.
"""

import contextlib
import functools
import json
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote

import httpx

from pbqueue.errors import PBQueueError, RateLimited
from pbqueue.wire import drivers, http
from pbqueue.wire.process import start_thread
from pbqueue.wire.server import dump
from pbqueue.wire.session import Session

SILENCE = 330  # PocketBase closes a stream after 300 idle seconds
SUBSCRIBE_TIMEOUT = 5


class Subscriber(Protocol):
    def on_event(self, collection: str, action: str, record: dict[str, Any]) -> None:
        """Called on the stream's thread, so it must be quick."""

    def on_subscribed(self) -> None:
        """Events before now may have been missed."""


class Stream:
    """No method waits for the network."""

    def __init__(self, session: Session) -> None:
        self._session = session.impatient(SUBSCRIBE_TIMEOUT, is_paced=True)
        self._lock = threading.RLock()
        self._wanted: dict[Subscriber, dict[str, str]] = {}
        self._reader: _Reader | None = None
        self._subscribed: _Subscription | None = None
        self._subscribing = False

    def listen(self, subscriber: Subscriber, fields: dict[str, str]) -> None:
        """Hear of changes to these collections' records, with only the named fields."""
        with self._lock:
            if changed := self._wanted.get(subscriber) != fields:
                self._wanted = {**self._wanted, subscriber: fields}
            elif not self._subscribed or self._subscribed.token == self._session.login.token:
                return
            try:
                self._reader = self._reader or _Reader(
                    self._session, self._resubscribe, self._dispatch
                )
            except RuntimeError:  # no threads start during exit
                return
            self._resubscribe()
            had_the_topics = self._reader.client_id and not self._subscribing
        if changed and had_the_topics:
            subscriber.on_subscribed()

    def leave(self, subscriber: Subscriber) -> None:
        with self._lock:
            self._wanted = {s: f for s, f in self._wanted.items() if s is not subscriber}
            if self._reader and not self._wanted:
                self._reader.stop()
                self._reader = None

    def _dispatch(self, topic: str, data: dict[str, Any]) -> None:
        collection = topic.partition("/")[0]
        for subscriber, fields in self._wanted.items():
            if collection in fields and topic == _topic(collection, fields[collection]):
                subscriber.on_event(collection, data["action"], data["record"])

    def _resubscribe(self) -> None:
        with self._lock, contextlib.suppress(RuntimeError):  # no threads start during exit
            if not self._subscribing and self._goal():
                start_thread("subscribe", self._subscribe)
                self._subscribing = True

    def _goal(self) -> "_Subscription | None":
        """What to subscribe to, unless that is done. Revoking a token silences its stream."""
        if not (self._reader and (client_id := self._reader.client_id)):
            return None
        topics = sorted({_topic(*pair) for one in self._wanted.values() for pair in one.items()})
        goal = _Subscription(client_id, self._session.login.token, topics)
        return None if goal == self._subscribed else goal

    def _subscribe(self) -> None:
        while True:
            with self._lock:
                if not ((goal := self._goal()) and (reader := self._reader)):
                    self._subscribing = False
                    return
            body = {"clientId": goal.client_id, "subscriptions": goal.topics}
            try:
                drivers.run(self._session.fetch("POST", "/api/realtime", body))
            except PBQueueError:
                reader.hang_up()
                continue
            self._subscribed = goal
            for subscriber in self._wanted:
                subscriber.on_subscribed()


class _Subscription(NamedTuple):
    client_id: str
    token: str
    topics: list[str]


@functools.lru_cache(maxsize=1024)
def _topic(collection: str, fields: str) -> str:
    return f"{collection}/*?options={quote(dump({'query': {'fields': fields}}))}"


class _Reader:
    """The thread that keeps a stream open."""

    def __init__(
        self,
        session: Session,
        on_connect: Callable[[], None],
        on_event: Callable[[str, dict[str, Any]], None],
    ) -> None:
        self._session = session
        self._on_connect = on_connect
        self._on_event = on_event
        self._stopped = threading.Event()
        self._socket: socket.socket | None = None
        self.client_id = ""
        start_thread("realtime", self._run)

    def stop(self) -> None:
        self._stopped.set()
        self.hang_up()

    def hang_up(self) -> None:
        self.client_id = ""
        with contextlib.suppress(OSError):
            if open_socket := self._socket:
                open_socket.shutdown(socket.SHUT_RDWR)

    def _run(self) -> None:
        wait, opened = 0.0, False
        while not self._stopped.wait(wait):
            start = time.monotonic()
            try:
                self._read()
            except RateLimited as limit:
                self._stopped.wait(limit.retry_after)
            except httpx.ConnectError:
                opened = False
            except (httpx.HTTPError, PBQueueError, ValueError, KeyError):
                opened = True
            self.client_id = ""
            # A server that is down costs nothing to ask; one that refuses streams logs each try.
            longest = 120 if opened else 1
            wait = 0.05 if time.monotonic() - start > 5 else min(longest, wait * 2 + 0.05)

    def _read(self) -> None:
        server = self._session.server
        server.admit(is_paced=True)
        request = server.request("GET", "/api/realtime", SILENCE)
        with httpx.HTTPTransport(**http.transport_options(request.url)) as transport:
            response = transport.handle_request(http.for_httpx(request))
            server.check_for_limit(response.status_code, response.headers)
            self._socket = response.extensions["network_stream"].get_extra_info("socket")
            if self._stopped.is_set():
                return
            for name, data in _events(response.iter_bytes()):
                if name == "PB_CONNECT":
                    self.client_id = data["clientId"]
                    self._on_connect()
                else:
                    self._on_event(name, data)


def _events(chunks: Iterator[bytes]) -> Iterator[tuple[str, Any]]:
    """Split on bytes: text lines would also break at the Unicode separators in a name."""
    name, rest = "", b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            label, _, value = line.partition(b":")
            if label == b"event":
                name = value.decode().strip()
            elif label == b"data":
                yield name, json.loads(value)
