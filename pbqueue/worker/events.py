"""What happens in this process's workers, told to listeners on a thread of their own."""

import asyncio
import contextlib
import inspect
import logging
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

from pbqueue.model import options
from pbqueue.wire.process import PerProcess, start_thread

EventName = Literal[
    "error", "stats", "succeeded", "failed", "progress", "connected", "disconnected", "stopped"
]
EVENT_NAMES: tuple[EventName, ...] = get_args(EventName)
Listener = Callable[[Any], object]

MAX_BACKLOG = 100_000  # beyond it, the oldest events that a slow listener has not seen are dropped


def default_logger() -> logging.Logger:
    """Made only once it is needed, since `dictConfig` disables the loggers that exist."""
    return logging.getLogger("pbqueue")


@dataclass(frozen=True)
class Event:
    """`data` is what a callback for `name` would get."""

    name: EventName
    data: Any


@dataclass(frozen=True)
class JobEvent:
    """The data of `succeeded`, `failed` and `progress`."""

    queue: str
    id: str
    attempt: int
    task: Any
    result: Any = None
    error: BaseException | None = None
    progress: float = 0
    message: str = ""


def _check(name: EventName) -> None:
    if name not in EVENT_NAMES:
        raise options.invalid("An event", name, f"one of {', '.join(EVENT_NAMES)}")


class Listeners:
    """One queue's listeners."""

    def __init__(self) -> None:
        self.by_name: dict[str, tuple[Listener, ...]] = dict.fromkeys(EVENT_NAMES, ())
        self._dispatcher = PerProcess(_Dispatcher)

    def add(self, name: EventName, listener: Listener) -> None:
        _check(name)
        if not callable(listener):
            raise options.invalid("A listener", listener, "a function of one argument")
        self.by_name[name] += (listener,)

    def remove(self, name: EventName, listener: Listener) -> None:
        _check(name)
        self.by_name[name] = tuple(other for other in self.by_name[name] if other != listener)

    def emit(self, name: EventName, data: Any) -> None:
        for listener in self.by_name[name]:
            self._dispatcher.get().post(listener, data)

    def defer(self, call: Callable[[], object]) -> None:
        """Make a call on the listeners' thread, in order with the events."""
        self._dispatcher.get().post(lambda _: call(), None)

    def flushed(self) -> Future[None]:
        """Done once the listeners have heard all that was emitted so far."""
        return self._dispatcher.get().flushed()


class _Dispatcher:
    """Calls listeners in order. Its thread ends after a second with nothing to do."""

    def __init__(self) -> None:
        self._calls: deque[tuple[Listener, Any]] = deque(maxlen=MAX_BACKLOG)
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def post(self, listener: Listener, data: Any) -> None:
        with self._changed, contextlib.suppress(RuntimeError):  # no threads start during exit
            self._calls.append((listener, data))
            self._thread = self._thread or start_thread("events", self._run)
            self._changed.notify()

    def flushed(self) -> Future[None]:
        reached: Future[None] = Future()
        if self._thread in (None, threading.current_thread()):
            reached.set_result(None)
        else:
            self.post(reached.set_result, None)
        return reached

    def _run(self) -> None:
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: self._calls, timeout=1):
                    self._thread = None
                    return
                listener, data = self._calls.popleft()
            try:
                if isinstance(called := listener(data), Coroutine):
                    asyncio.run(called)
            except BaseException:
                with contextlib.suppress(Exception):
                    default_logger().exception("A listener raised an error")


def on_its_loop(listener: Listener) -> Listener:
    """An async listener runs on the event loop where it was added, if there is one."""
    with contextlib.suppress(RuntimeError):
        if inspect.iscoroutinefunction(listener):
            return _OnLoop(listener, asyncio.get_running_loop())
    return listener


@dataclass(eq=False)
class _OnLoop:
    listener: Callable[[Any], Coroutine[Any, Any, object]]
    loop: asyncio.AbstractEventLoop

    def __call__(self, data: Any) -> None:
        if self.loop.is_closed():
            asyncio.run(self.listener(data))
            return
        heard = asyncio.run_coroutine_threadsafe(self.listener(data), self.loop)
        while not wait([heard], timeout=0.5).done:
            if self.loop.is_closed():  # waiting on would silence every other listener
                return
        heard.result()

    def __eq__(self, other: object) -> bool:
        return other == self.listener


class EventStream:
    """An async iterator of events. It listens from the moment it is made until `stopped`."""

    def __init__(self, listeners: Listeners, names: tuple[EventName, ...]) -> None:
        for name in names:
            _check(name)
        self._listeners = listeners
        self._names = names or EVENT_NAMES
        self._loop = asyncio.get_running_loop()
        self._events: deque[Event] = deque(maxlen=MAX_BACKLOG)
        self._arrived = asyncio.Event()
        self._added = {name: self._listener(name) for name in {*self._names, "stopped"}}
        for name, listener in self._added.items():
            listeners.add(name, listener)

    def _listener(self, name: EventName) -> Listener:
        def forward(data: Any) -> None:
            self._events.append(Event(name, data))
            try:
                self._loop.call_soon_threadsafe(self._arrived.set)
            except RuntimeError:  # the loop has ended
                self.close()

        return forward

    def close(self) -> None:
        while self._added:
            self._listeners.remove(*self._added.popitem())
        with contextlib.suppress(RuntimeError):  # the loop has ended
            self._loop.call_soon_threadsafe(self._arrived.set)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while self._added:
            self._arrived.clear()
            if not self._events:
                await self._arrived.wait()
                continue
            event = self._events.popleft()
            if event.name == "stopped":
                self.close()
            if event.name in self._names:
                return event
        raise StopAsyncIteration

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
