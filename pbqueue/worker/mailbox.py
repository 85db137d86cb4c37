"""How other threads reach the control thread, which runs for as long as it has work."""

import contextlib
import queue
import threading
from collections.abc import Callable

from pbqueue.wire.process import start_thread


class Mailbox:
    def __init__(self, run: Callable[[], None]) -> None:
        self._run = run
        # Unlike an Event, a SimpleQueue is safe in a signal handler.
        self._messages: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._lock = threading.RLock()
        self.thread: threading.Thread | None = None

    def post(self, message: Callable[[], object] | None) -> None:
        """Have the control thread call this."""
        self._messages.put(message)
        if not self.thread:
            with self._lock:
                self.thread = self.thread or start_thread("control", self._run)

    def wake(self) -> None:
        if self._messages.empty() or not self.thread:
            self.post(None)

    # The control thread.

    def read(self, timeout: float) -> None:
        """Wait for a message, and act on those that have come by then."""
        with contextlib.suppress(queue.Empty):
            first = self._messages.get(timeout=max(0, timeout))
            if first:
                first()
            for _ in range(self._messages.qsize()):
                if message := self._messages.get_nowait():
                    message()

    def close(self) -> bool:
        """Whether the thread may end. It may not if a message has just come."""
        with self._lock:
            thread, self.thread = self.thread, None
            if not self._messages.empty():
                self.thread = thread
            return not self.thread
