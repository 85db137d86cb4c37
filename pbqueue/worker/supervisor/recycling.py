"""`--max-tasks` and `--max-memory`: when a child makes way for a new one."""

import itertools
import os
import sys
import time
from collections.abc import Callable

from pbqueue.worker.supervisor.plan import Plan

MEASURE_GAP = 0.005


class Recycler:
    def __init__(self, plan: Plan, stop: Callable[[str], None]) -> None:
        """`stop` is told the reason, and lets the running tasks end."""
        self._plan = plan
        self._stop = stop
        self._numbers = itertools.count(1)
        self._has_worked = False
        self._measure_at = 0.0

    def may_start(self) -> bool:
        if time.monotonic() > self._measure_at and self.check_memory():
            return False
        number, most = next(self._numbers), self._plan.max_tasks
        self._has_worked = True
        if number == most:
            self._stop(f"it has started {most:,} tasks")
        return most is None or number <= most

    def check_memory(self) -> bool:
        """A process that is over the limit from its start still runs one task."""
        self._measure_at = time.monotonic() + MEASURE_GAP
        most = self._plan.max_memory
        if is_over := bool(most and self._has_worked and (used := resident_bytes()) > most):
            self._stop(f"it uses {used / 2**20:,.0f} MiB")
        return is_over


def resident_bytes() -> int:
    if sys.platform == "linux":
        with open("/proc/self/statm", "rb") as pages:
            return int(pages.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
