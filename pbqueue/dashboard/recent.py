"""Readings that are shared for a moment, so that ten open pages cost the server what one does."""

import asyncio
import math
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass
from time import monotonic
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass
class _Reading:
    task: asyncio.Task[Any]
    ends: float = math.inf


class Recent:
    def __init__(self) -> None:
        self._readings: dict[Hashable, _Reading] = {}

    async def get(
        self, key: Hashable, seconds: float, read: Callable[[], Coroutine[Any, Any, T]]
    ) -> T:
        """What `read` gives now, or gave within the last `seconds`. An error is not kept."""
        now = monotonic()
        self._readings = {key: one for key, one in self._readings.items() if one.ends > now}
        if key not in self._readings:
            reading = self._readings[key] = _Reading(asyncio.create_task(read()))

            def start_to_age(task: asyncio.Task[T]) -> None:
                failed = task.cancelled() or task.exception()
                reading.ends = -math.inf if failed else monotonic() + seconds

            reading.task.add_done_callback(start_to_age)
        # A caller who leaves must not cancel the reading that others wait for.
        value: T = await asyncio.shield(self._readings[key].task)
        return value

    def forget(self) -> None:
        self._readings = {}
