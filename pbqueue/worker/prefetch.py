"""How many tasks to claim beyond those that can start at once."""

import bisect
import math
from collections import deque
from typing import Literal

from pbqueue.engine.working import MAX_TASKS_PER_CALL, TASKS_PER_CALL

Setting = int | Literal["auto"]

HORIZON = 0.05
MOST = 2 * TASKS_PER_CALL  # one call's worth to run while the next call is under way


class Prefetch:
    """On "auto": what will start within the horizon, and nothing until times are known."""

    def __init__(self, setting: Setting, concurrency: int) -> None:
        self.fixed = None if setting == "auto" else setting
        self.per_call = min(max(self.fixed or 0, TASKS_PER_CALL), MAX_TASKS_PER_CALL)
        self._concurrency = concurrency
        self._seconds_each = 0.0
        self._ends: deque[float] = deque(maxlen=MOST)

    def record(self, seconds: float, now: float, tasks: int = 1) -> None:
        """The average rises fast and falls slowly, since hoarding is the worse mistake."""
        gap = seconds / tasks - self._seconds_each
        self._seconds_each += gap * (1 if not self._ends else 0.3 if gap > 0 else 0.1)
        self._ends += [now] * tasks

    def extra(self, now: float, round_trip: float) -> int:
        if self.fixed is not None:
            return self.fixed
        horizon = HORIZON + round_trip
        by_time = self._concurrency * horizon / max(self._seconds_each, 1e-9)
        if by_time < self._concurrency:
            return 0
        # Handlers that fight over one core end less often than their times suggest.
        lately = len(self._ends) - bisect.bisect_left(self._ends, now - 2 * horizon)
        return int(min(by_time, 4 * lately, MOST))

    def patience(self, round_trip: float) -> float:
        """How long a prefetched task may wait before it is given back."""
        return math.inf if self.fixed else 4 * (HORIZON + round_trip)
