"""How many handler calls may be under way at once, for one queue or for several together."""

import threading
from collections import deque
from collections.abc import Callable, Hashable


class Slots:
    """Claims are made only for slots that nobody has reserved. Runners then get them in turn."""

    def __init__(self, size: int, *, shared: bool = False) -> None:
        self.shared = shared
        self._size = size
        self._reserved: dict[Hashable, int] = {}
        self._reserved_in_all = 0
        self._lock = threading.Lock()
        self._taken = 0
        self.waiting: deque[Callable[[], None]] = deque()

    def resize(self, size: int) -> None:
        """For a caller who pulls, and has a slot only while it waits."""
        self._size = size

    # Claiming, on the control thread.

    def reserve(self, member: Hashable, slots: int) -> None:
        self._reserved_in_all += slots - self._reserved.pop(member, 0)
        if slots:
            self._reserved[member] = slots

    def available_to(self, member: Hashable) -> int:
        return max(0, self._size - self._reserved_in_all + self._reserved.get(member, 0))

    # Running, on any thread.

    def acquire(self, start: Callable[[], None]) -> None:
        """Call `start` once a slot is free for it, which may be now."""
        with self._lock:
            if self._taken >= self._size:
                self.waiting.append(start)
                return
            self._taken += 1
        start()

    def release(self) -> None:
        with self._lock:
            if not self.waiting:
                self._taken -= 1
                return
            start = self.waiting.popleft()
        start()
