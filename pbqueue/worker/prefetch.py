"""How many tasks to claim beyond those that can start at once."""

import math
from typing import Literal

from pbqueue.engine.claim import TASKS_PER_CALL

Setting = int | Literal["auto"]

HORIZON = 0.1
MARGIN = 0.015  # for the control thread to get its turn
MOST = 2 * TASKS_PER_CALL  # one call's worth to run while the next call is under way


class Prefetch:
    """On "auto": what will start within the horizon, and nothing until times are known."""

    def __init__(self, setting: Setting, concurrency: int) -> None:
        self._fixed = None if setting == "auto" else setting
        self._concurrency = concurrency
        self._horizon = HORIZON
        self._seconds_each = 0.0
        self._last_end = -math.inf
        self._lately = 0.0
        """About how many tasks ended within two horizons of the last."""

    def record(self, seconds: float, now: float, tasks: int = 1) -> None:
        """The average rises fast and falls slowly, since hoarding is the worse mistake."""
        gap = seconds / tasks - self._seconds_each
        self._seconds_each += gap * (1 if not self._lately else 0.3 if gap > 0 else 0.1)
        self._lately = self._lately / (1 + abs(now - self._last_end) / (2 * self._horizon)) + tasks
        self._last_end = now

    def allow_for(self, round_trip: float) -> None:
        self._horizon = HORIZON + round_trip

    def extra(self, now: float) -> int:
        if self._fixed is not None:
            return self._fixed
        # If all slots have just been filled, a prefetched task waits for a whole handler.
        if self._seconds_each > self.patience / 2 or now > self._last_end + 2 * self._horizon:
            return 0
        # Handlers that fight over one core end less often than their times suggest.
        return int(min(self._starts_within(self._horizon), 4 * self._lately, MOST))

    def low_water(self, extra: int) -> int:
        """Claim again when so few wait: as late as is safe, since each claim costs the server."""
        if self._fixed is not None:
            return extra // 2
        return min(extra // 2, math.ceil(self._starts_within(self._horizon - HORIZON + MARGIN)))

    def _starts_within(self, seconds: float) -> float:
        return self._concurrency * seconds / max(self._seconds_each, 1e-9)

    @property
    def patience(self) -> float:
        """How long a prefetched task may wait before it is given back."""
        return math.inf if self._fixed else 3 * self._horizon
