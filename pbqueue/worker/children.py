"""The processes that handlers start. None becomes a worker, or inherits our signal handlers."""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

WORKER_PID = "PBQUEUE_WORKER_PID"
IMPORTING = "importlib._bootstrap"
_POOLS = ("multiprocessing.pool", "concurrent.futures.process")

SignalHandler = Callable[[int, FrameType | None], object]

_before_ours: dict[signal.Signals, tuple[SignalHandler, Any]] = {}
_forking = threading.local()


def mark_as_worker(is_one: bool) -> None:
    """The processes that this one starts can then tell."""
    if is_one:
        os.environ[WORKER_PID] = str(os.getpid())
    elif os.getenv(WORKER_PID) == str(os.getpid()):
        os.environ.pop(WORKER_PID, None)


def is_a_workers_child() -> bool:
    return os.getenv(WORKER_PID, "") not in ("", str(os.getpid()))


def is_importing_for_a_handler() -> bool:
    """A pool's process imports the module of the function that it runs, `process()` and all."""
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        return True
    modules = callers()
    return IMPORTING in modules and (is_a_workers_child() or not modules.isdisjoint(_POOLS))


def callers() -> set[str]:
    """The names of the modules on the stack."""
    return {frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None)}


def end_fork(error: BaseException | None) -> NoReturn:
    """A handler has returned or raised in the child of its own `os.fork`."""
    status = error.code if isinstance(error, SystemExit) else error
    try:
        if isinstance(status, BaseException):
            traceback.print_exception(status)
        sys.stdout.flush()
    finally:
        os._exit(status if isinstance(status, int) else int(status is not None))


def handle_signal(number: signal.Signals, handler: SignalHandler, in_forks: Any = None) -> Any:
    """As `signal.signal`, but a fork gets `in_forks`, or else the earlier handler."""
    earlier = signal.signal(number, handler) or signal.SIG_DFL
    _before_ours[number] = handler, earlier if in_forks is None else in_forks
    return earlier


def _hold_signals() -> None:
    """Python drops a signal that reaches a child before its first line, and a pool then hangs."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, list(_before_ours))


def _release_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _reset_signals() -> None:
    for number, (ours, earlier) in _before_ours.items():
        if signal.getsignal(number) == ours:
            signal.signal(number, earlier)
    _release_signals()


if sys.platform != "win32":
    os.register_at_fork(
        before=_hold_signals, after_in_parent=_release_signals, after_in_child=_reset_signals
    )
