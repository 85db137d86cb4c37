"""Operations as generators, so that each is written once for blocking and asyncio callers.

An operation yields what it needs done, and a driver in `drivers.py` does it.
"""

import asyncio
import json
import threading
from collections.abc import Callable, Generator, Hashable, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

import httpx

T = TypeVar("T")


class Request(NamedTuple):
    """Answered with a `Response`, or by raising `ServerUnavailable` in the operation."""

    method: str
    url: httpx.URL
    headers: dict[str, str]
    body: bytes | None
    timeout: float
    on_sent: Callable[[], object] | None = None
    """Called as the driver starts to wait, to overlap work with the server's."""
    is_paced: bool = False
    """Whether a worker has timed it by the budget. It may then use the budget's reserve."""


class Response(NamedTuple):
    status: int
    body: bytes
    headers: Mapping[str, str]
    """By their names in lower case."""
    repeated: bool = False
    """Whether an earlier copy of the request may have reached the server."""

    def json(self) -> Any:
        return json.loads(self.body)

    def complaint(self) -> dict[str, Any]:
        """PocketBase's error object. Empty if something else answered."""
        try:
            answer = self.json()
        except ValueError:
            return {}
        return answer if isinstance(answer, dict) and "message" in answer else {}

    def explain(self) -> str:
        complaint = self.complaint()
        details = f" {json.dumps(complaint['data'])[:600]}" if complaint.get("data") else ""
        return f"{self.status} {complaint.get('message', '')}{details}".strip()


class Pause(NamedTuple):
    seconds: float


class Latch:
    """Opens once, and wakes all who wait for it. It costs far less than a `Future`."""

    __slots__ = ("is_open", "waiters")

    def __init__(self) -> None:
        self.is_open = False
        self.waiters: dict[Callable[[], object], None] = {}
        """Each adds itself and then looks at `is_open`, so no lock is needed."""

    def open(self) -> None:
        self.is_open = True
        for wake in list(self.waiters):
            wake()


class Wait(NamedTuple):
    """Answered with whether the latch is open, or the future done. That is never cancelled."""

    until: Latch | Future[Any]
    timeout: float | None = None


Steps = Generator[Request | Pause | Wait, Any, T]


def done(value: T) -> Steps[T]:
    """An operation that needs no I/O."""
    yield from ()
    return value


def caller() -> Hashable:
    """Who may wait for each other: all plain threads, or the tasks of one event loop.

    A blocking call must never wait for what it holds up: its thread's event loop, or the call
    that its signal handler has interrupted.
    """
    return id(asyncio._get_running_loop()), blocking_calls.depth


class _BlockingCalls(threading.local):
    depth = 0


blocking_calls = _BlockingCalls()


def blocked_loop() -> asyncio.AbstractEventLoop | None:
    """The event loop that stands still because this operation was called blocking."""
    return asyncio._get_running_loop() if blocking_calls.depth else None


def is_interruptible() -> bool:
    """Whether Ctrl-C, or a signal's handler, can raise at any point of this operation."""
    return threading.get_ident() == threading.main_thread().ident and blocking_calls.depth > 0


class SingleFlight:
    """Lets one of several like callers do a job while the others wait for its end."""

    def __init__(self) -> None:
        self._current: dict[Hashable, Latch] = {}

    def run(
        self, key: Hashable, job: Callable[[], Steps[None]], timeout: float | None = None
    ) -> Steps[None]:
        """Afterwards, check whether the job that ran did what was needed."""
        mine = Latch()
        if (current := self._current.setdefault(key, mine)) is not mine:
            if not (yield Wait(current, timeout)):
                yield from job()  # the other caller's has hung
            return
        try:
            yield from job()
        finally:
            del self._current[key]
            mine.open()
