"""Starting and stopping the handler of one queue."""

import asyncio
import contextlib
import inspect
import multiprocessing
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Self

from pbqueue.engine import calls
from pbqueue.errors import InvalidOption
from pbqueue.wire.drivers import arun, run
from pbqueue.wire.process import PerProcess, start_thread
from pbqueue.wire.steps import Steps, Wait, blocked_loop
from pbqueue.worker.executors import LoopFeed, ThreadFeed, background_loop, running_feed
from pbqueue.worker.feed import FLUSH
from pbqueue.worker.handler import Handler
from pbqueue.worker.handling import HandlerFeed
from pbqueue.worker.source import Source

GRACE = 30.0
Hook = Callable[[], object]
Loop = asyncio.AbstractEventLoop


@dataclass
class _Run:
    """A service from its start until its shutdown hooks have ended."""

    feed: HandlerFeed
    loop: Loop | None
    ending: threading.Lock = field(default_factory=threading.Lock)
    """Taken by the one caller who runs the shutdown hooks."""
    ended: Future[None] = field(default_factory=Future)


_collected: list[list["Service"]] = []
_running = PerProcess(dict["Service", _Run])


@contextlib.contextmanager
def collecting() -> Iterator[list["Service"]]:
    """Meanwhile handlers are only registered, and listed here. For `pbqueue worker`."""
    _collected.append([])
    try:
        yield _collected[-1]
    finally:
        _collected.pop()


def running() -> list["Service"]:
    """Those that this process has started, and not stopped."""
    return list(_running.get())


def only_registering() -> bool:
    reimporting = getattr(multiprocessing.current_process(), "_inheriting", False)
    return bool(_collected or reimporting)


class Service:
    """A queue's handler with its hooks. `with` and `async with` run it."""

    def __init__(self, name: str, source: Callable[[], Source]) -> None:
        self.name = name
        self.source = source
        self.handler: Handler | None = None
        self.on_startup: list[Hook] = []
        self.on_shutdown: list[Hook] = []
        self.closed_by_user = False
        self.attended = False
        """Whether some caller waits for it, or holds it in a `with` block."""

    @property
    def feed(self) -> HandlerFeed | None:
        """None unless it has been started in this process, and not stopped."""
        started = _running.get().get(self)
        return started.feed if started else None

    def register(self, handler: Handler) -> None:
        if self.feed and not self.feed.closed.done():
            raise InvalidOption(f"Queue {self.name!r} is running a handler. close() it first.")
        _running.get().pop(self, None)
        self.handler, self.closed_by_user = handler, False
        if _collected and self not in _collected[-1]:
            _collected[-1].append(self)

    def start(self, loop: Loop | None = None) -> Steps[HandlerFeed]:
        """Check the server, run the hooks, and claim. Async code runs on `loop` if given."""
        if self.closed_by_user:
            yield from stop_all([self])
            self.closed_by_user = False
        if self.feed:
            return self.feed
        if not self.handler:
            raise InvalidOption(
                f"Queue {self.name!r} has no handler. Add one with @queue.handler()."
            )
        source = self.source()
        yield from calls.query(source.session, "ping")
        for hook in self.on_startup:
            yield from call_hook(hook, loop)
        feed = (
            LoopFeed(source, self.handler, loop or background_loop())
            if self.handler.is_async
            else ThreadFeed(source, self.handler)
        )
        if (first := _running.get().setdefault(self, _Run(feed, loop)).feed) is not feed:
            return first
        if self.closed_by_user:  # while the hooks ran
            feed.stop(0)
        self.attended = False
        source.listeners.emit("connected", source.name)
        feed.worker.attach(feed)
        return feed

    def stop(self, grace: float = GRACE) -> Steps[None]:
        """A caller whom the jobs depend on cannot wait for them, so another thread does."""
        if not (started := _running.get().get(self)):
            return
        started.feed.stop(grace)
        blocks_its_loop = started.loop is not None and started.loop is blocked_loop()
        if running_feed.get(None) is started.feed or blocks_its_loop:
            start_thread("closing", lambda: run(self._end(started)))
        else:
            yield from self._end(started)

    def _end(self, started: _Run) -> Steps[None]:
        feed = started.feed
        while not (yield Wait(feed.closed, 0.5)):
            nothing_to_send = feed.is_spent() and not feed.worker.holds_locks
            late = time.monotonic() > (feed.stop_by or 0) + 2 * FLUSH
            if late or (nothing_to_send and not feed.worker.link.is_up):
                break
        if started.ending.acquire(blocking=False):
            try:
                yield from _call_in_reverse(self.on_shutdown, started.loop)
            finally:
                if _running.get().get(self) is started:
                    _running.get().pop(self, None)
                started.ended.set_result(None)
        yield Wait(feed.source.listeners.flushed(), FLUSH)

    def __enter__(self) -> Self:
        run(self.start())
        self.attended = True
        return self

    def __exit__(self, *_: object) -> None:
        run(stop_all([self]))

    async def __aenter__(self) -> Self:
        await arun(self.start(asyncio.get_running_loop()))
        self.attended = True
        return self

    async def __aexit__(self, *_: object) -> None:
        await arun(stop_all([self]))


def call_hook(hook: Hook, loop: Loop | None) -> Steps[None]:
    if inspect.iscoroutine(called := hook()):
        home = loop if loop and loop.is_running() else background_loop()
        future = asyncio.run_coroutine_threadsafe(called, home)
        yield Wait(future)
        future.result()


def _call_in_reverse(hooks: list[Hook], loop: Loop | None) -> Steps[None]:
    """A hook that raises does not keep the others from running."""
    if hooks:
        try:
            yield from call_hook(hooks[-1], loop)
        finally:
            yield from _call_in_reverse(hooks[:-1], loop)


def stop_all(services: Sequence[Service], grace: float = GRACE) -> Steps[None]:
    """One that is stopping keeps its deadline. Raises the error that ended a worker, if any."""
    runs = {service: started for service in services if (started := _running.get().get(service))}
    for started in runs.values():
        if started.feed.stop_by is None:
            started.feed.stop(grace)
    for service, started in runs.items():
        yield from service._end(started)
        yield Wait(started.ended)
    for started in runs.values():
        if started.feed.closed.done():
            started.feed.closed.result()
