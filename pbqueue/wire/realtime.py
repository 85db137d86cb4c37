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
from collections.abc import Iterator
from typing import Any, Protocol
from urllib.parse import quote

import httpx

from pbqueue.errors import PBQueueError
from pbqueue.wire import drivers, http
from pbqueue.wire.process import start_thread
from pbqueue.wire.session import Session, dump

SILENCE = 330  # PocketBase closes a stream after 300 idle seconds


class Subscriber(Protocol):
    def hear(self, collection: str, action: str, record: dict[str, Any]) -> None:
        """Called on the stream's thread, so it must be quick."""

    def hear_reconnect(self) -> None:
        """Events may have been missed."""


class Stream:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.RLock()
        self._wanted: dict[Subscriber, dict[str, str]] = {}
        self._reader: _Reader | None = None
        self._subscribed: tuple[str, str, list[str]] | None = None

    def listen(self, subscriber: Subscriber, fields: dict[str, str]) -> bool:
        """Hear of changes to these collections' records, with only the named fields.

        Cheap when nothing has changed. Returns whether the subscription was made anew.
        """
        with self._lock:
            self._wanted = {**self._wanted, subscriber: fields}
            self._reader = self._reader or _Reader(self, self._session)
            return self._subscribe(self._reader)

    def leave(self, subscriber: Subscriber) -> None:
        with self._lock:
            self._wanted = {s: f for s, f in self._wanted.items() if s is not subscriber}
            if self._reader and not self._wanted:
                self._reader.stop()
                self._reader = None

    def on_connect(self, reader: "_Reader") -> None:
        with self._lock:
            self._subscribe(reader)
        for subscriber in self._wanted:
            subscriber.hear_reconnect()

    def on_event(self, topic: str, data: dict[str, Any]) -> None:
        collection = topic.partition("/")[0]
        for subscriber, fields in self._wanted.items():
            if collection in fields and topic == _topic(collection, fields[collection]):
                subscriber.hear(collection, data["action"], data["record"])

    def _subscribe(self, reader: "_Reader") -> bool:
        """A new token subscribes again, because revoking the old one silences the stream."""
        topics = sorted({_topic(*pair) for one in self._wanted.values() for pair in one.items()})
        goal = (reader.client_id, self._session.token, topics)
        if goal == self._subscribed or not reader.client_id:
            return False
        body = {"clientId": reader.client_id, "subscriptions": topics}
        try:
            drivers.run(
                self._session.fetch("POST", "/api/realtime", body, patient=False, timeout=5)
            )
        except PBQueueError:
            reader.hang_up()
            return False
        self._subscribed = goal
        return True


@functools.lru_cache(maxsize=1024)
def _topic(collection: str, fields: str) -> str:
    return f"{collection}/*?options={quote(dump({'query': {'fields': fields}}))}"


class _Reader:
    """The thread that keeps a stream open."""

    def __init__(self, stream: Stream, session: Session) -> None:
        self._stream = stream
        self._session = session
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
            except httpx.ConnectError:
                opened = False
            except (httpx.HTTPError, PBQueueError, ValueError, KeyError):
                opened = True
            self.client_id = ""
            # A server that is down costs nothing to ask; one that refuses streams logs each try.
            longest = 120 if opened else 1
            wait = 0.05 if time.monotonic() - start > 5 else min(longest, wait * 2 + 0.05)

    def _read(self) -> None:
        request = self._session.request("GET", "/api/realtime", SILENCE)
        with httpx.HTTPTransport(**http.transport_options(request.url)) as transport:
            response = transport.handle_request(http.for_httpx(request))
            self._socket = response.extensions["network_stream"].get_extra_info("socket")
            if self._stopped.is_set():
                return
            for name, data in _events(response.iter_bytes()):
                if name == "PB_CONNECT":
                    self.client_id = data["clientId"]
                    self._stream.on_connect(self)
                else:
                    self._stream.on_event(name, data)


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
