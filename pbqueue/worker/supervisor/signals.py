"""SIGINT and SIGTERM, noted down for the supervisor's loop."""

import math
import multiprocessing
import signal
import time
from collections import deque
from collections.abc import Iterator
from typing import Self

ECHO = 0.05  # `timeout` and its like send a signal twice: to the process, and to its group


class Signals:
    def __init__(self) -> None:
        self.alarm, self._bell = multiprocessing.Pipe(duplex=False)
        """Becomes readable at a signal."""
        self._unread: deque[int] = deque()
        self._heard_at: dict[int, float] = {}

    def __enter__(self) -> Self:
        stops = (signal.SIGINT, signal.SIGTERM)
        self._previous = {one: signal.signal(one, self._hear) for one in stops}
        return self

    def __exit__(self, *_: object) -> None:
        for one, handler in self._previous.items():
            signal.signal(one, handler)

    def _hear(self, number: int, _: object) -> None:
        if (now := time.monotonic()) > self._heard_at.get(number, -math.inf) + ECHO:
            self._heard_at[number] = now
            self._unread.append(number)
            self._bell.send_bytes(b"")

    def received(self) -> Iterator[str]:
        """Their names."""
        while self.alarm.poll():
            self.alarm.recv_bytes()
        while self._unread:
            yield signal.Signals(self._unread.popleft()).name
