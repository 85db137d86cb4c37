"""Keeping handlers at work until they are done, a signal comes or the program ends."""

import atexit
import concurrent.futures.thread  # noqa: F401 - its exit hook must be older than ours
import contextlib
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence

from pbqueue.engine import reading
from pbqueue.errors import ServerUnavailable, WaitTimeout
from pbqueue.wire.drivers import run
from pbqueue.wire.steps import Pause, Steps, Wait
from pbqueue.worker.handling import HandlerFeed
from pbqueue.worker.loop import dismiss_idle
from pbqueue.worker.service import GRACE, Loop, Service, running, stop_all

EXIT_GRACE = 5.0


def serve(
    services: Sequence[Service],
    *,
    drain: bool = False,
    timeout: float | None = None,
    grace: float = GRACE,
    loop: Loop | None = None,
) -> Steps[None]:
    """Work until one of the services is stopped, or with `drain` until the work runs out."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    try:
        if not drain and any(service.closed_by_user for service in services):
            return
        feeds = []
        for service in services:
            feeds.append((yield from service.start(loop)))
            service.attended = True
        with _stopping_on_signals(grace) if loop is None else contextlib.nullcontext():
            try:
                yield from _until_drained(feeds, deadline) if drain else _until_stopped(feeds)
            except WaitTimeout:
                grace = min(grace, 1)
                raise
            finally:
                closed = [other for other in running() if other.closed_by_user]
                yield from stop_all([*services, *closed], grace)
    finally:
        yield from stop_all(services, grace)


def _until_stopped(feeds: list[HandlerFeed]) -> Steps[None]:
    while all(feed.stop_by is None for feed in feeds):
        yield Wait(feeds[0].closed, 0.2)


def _until_drained(feeds: list[HandlerFeed], deadline: float) -> Steps[None]:
    gap = 0.01
    while all(feed.stop_by is None for feed in feeds):
        if any(feed.count or feed.done or feed.rung for feed in feeds):
            gap = 0.01
        else:
            with contextlib.suppress(ServerUnavailable):
                if not (yield from _any_work(feeds)):
                    return
            gap = min(gap * 2, 1)
        if (left := deadline - time.monotonic()) <= 0:
            if not all(feed.worker.link.is_up for feed in feeds):
                raise WaitTimeout("PocketBase is not answering, so the queue may have tasks.")
            raise WaitTimeout("The queue still has tasks that are ready or running.")
        yield Pause(min(gap, left))


def _any_work(feeds: list[HandlerFeed]) -> Steps[bool]:
    """Counts also what other workers run, since they may die. A paused queue has no work."""
    for worker in {feed.worker for feed in feeds}:
        if not worker.link.is_up:
            return True
        names = {feed.source.name for feed in feeds if feed.worker is worker}
        if (yield from reading.any_work(worker.session, names, patient=False)):
            for name in names:
                worker.ring(name)
            return True
    return False


@contextlib.contextmanager
def _stopping_on_signals(grace: float) -> Iterator[None]:
    """A signal is for the whole process. The first lets jobs end; the second gives them back."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    graces, pid = [grace], os.getpid()

    def on_signal(number: int, _: object) -> None:
        if os.getpid() != pid:  # a handler's own fork
            signal.signal(number, previous[signal.Signals(number)] or signal.SIG_DFL)
            signal.raise_signal(number)
        this_time = graces.pop() if graces else 0
        for service in running():
            service.closed_by_user = True
            if feed := service.feed:
                feed.stop(this_time)

    previous = {one: signal.signal(one, on_signal) for one in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for one, handler in previous.items():
            signal.signal(one, handler or signal.SIG_DFL)


def _stop_at_exit(services: list[Service]) -> None:
    if any(service.feed and service.feed.stop_by is None for service in services):
        print(
            "pbqueue: the program ended, so its worker stops. To keep working, call queue.wait().",
            file=sys.stderr,
        )
    for feed in filter(None, (service.feed for service in services)):
        feed.stop(EXIT_GRACE)
    with contextlib.suppress(Exception):
        run(stop_all(services))


def _on_main_threads_end() -> None:
    """Running jobs must end before the thread pools do, which asyncio needs for DNS."""
    _stop_at_exit([service for service in running() if not service.attended])


@atexit.register
def _on_exit() -> None:
    _stop_at_exit(running())
    dismiss_idle()


with contextlib.suppress(RuntimeError):  # imported as the interpreter was already ending
    threading._register_atexit(_on_main_threads_end)  # type: ignore[attr-defined]
