"""State that belongs to one process: a forked child starts afresh."""

import os
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    """A value made on first use, and again after a fork, which copies no threads."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[int, T] = {}

    def get(self) -> T:
        """`make` must have no side effects: of two racing threads, one discards its value."""
        pid = os.getpid()
        if pid not in self._values:
            self._values.setdefault(pid, self._make())
        return self._values[pid]


def start_thread(role: str, run: Callable[[], object]) -> threading.Thread:
    """Threads are daemons, since one that kept the interpreter alive would hang `sys.exit`."""
    thread = threading.Thread(target=run, name=f"pbqueue-{role}", daemon=True)
    thread.start()
    return thread
