"""Stopping a process's handlers when a signal comes, or when the program ends."""

import atexit
import concurrent.futures.thread  # noqa: F401 - its exit hook must be older than ours
import contextlib
import signal
import sys
import threading
from collections.abc import Iterator

from pbqueue.wire.drivers import run
from pbqueue.worker import lifecycle
from pbqueue.worker.children import handle_signal
from pbqueue.worker.control import dismiss_idle
from pbqueue.worker.lifecycle import Run
from pbqueue.worker.unstored import warn_of_unstored_schedules

EXIT_GRACE = 5.0


@contextlib.contextmanager
def stopping_on_signals(grace: float) -> Iterator[None]:
    """A signal is for the whole process. The first lets jobs end; the second gives them back."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    graces = [grace]

    def on_signal(*_: object) -> None:
        this_time = graces.pop() if graces else 0
        for one in lifecycle.running():
            one.registration.closed_by_user = True
            one.executor.buffer.stop(this_time)

    previous = {one: handle_signal(one, on_signal) for one in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for one, handler in previous.items():
            signal.signal(one, handler)


def _stop_at_exit(runs: list[Run]) -> None:
    if any(one.executor.buffer.stop_by is None for one in runs):
        print(
            "pbqueue: the program ended, so its worker stops. To keep working, call queue.wait().",
            file=sys.stderr,
        )
    for one in runs:
        one.executor.buffer.stop(EXIT_GRACE)
    with contextlib.suppress(Exception):
        run(lifecycle.stop(runs))


def _on_main_threads_end() -> None:
    """Running jobs must end before the thread pools do, which asyncio needs for DNS."""
    _stop_at_exit([one for one in lifecycle.running() if not one.attended])


@atexit.register
def _on_exit() -> None:
    _stop_at_exit(lifecycle.running())
    dismiss_idle()
    warn_of_unstored_schedules()


with contextlib.suppress(RuntimeError):  # imported as the interpreter was already ending
    threading._register_atexit(_on_main_threads_end)  # type: ignore[attr-defined]
