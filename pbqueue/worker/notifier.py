"""Telling others what this worker has changed: other workers, browsers and `stats` listeners."""

import itertools
import math
from collections.abc import Iterable
from typing import Final

from pbqueue.engine import notifications, queues
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps
from pbqueue.worker.config import QueueConfig

WAKE_GAP = 0.05
STATUSES_PER_STEP = 20


class Notifier:
    urgency: Final = "routine"

    def __init__(self, stats_gap: float) -> None:
        self._stats_gap = stats_gap
        self._to_wake: set[str] = set()
        self._statuses: dict[str, None] = {}
        self._changed: dict[QueueConfig, None] = {}
        self._may_wake_at = self._may_count_at = 0.0

    def wake_queues(self, names: Iterable[str]) -> None:
        self._to_wake.update(names)

    def send_statuses(self, task_ids: Iterable[str]) -> None:
        self._statuses |= dict.fromkeys(task_ids)

    def on_activity(self, queue: QueueConfig) -> None:
        if queue.listeners.by_name["stats"]:
            self._changed[queue] = None

    def forget(self, queue: QueueConfig) -> None:
        self._changed.pop(queue, None)

    def due_at(self, now: float) -> float:
        return min(
            0 if self._statuses else math.inf,
            self._may_wake_at if self._to_wake else math.inf,
            self._may_count_at if self._changed else math.inf,
        )

    def run(self, session: Session, now: float) -> Steps[None]:
        if self._to_wake and now >= self._may_wake_at:
            yield from self._wake(session)
            self._may_wake_at = now + WAKE_GAP
        yield from self._send_statuses(session, STATUSES_PER_STEP)
        if self._changed and now >= self._may_count_at:
            yield from self._emit_stats(session)
            self._may_count_at = now + self._stats_gap

    def flush(self, session: Session) -> Steps[None]:
        yield from self._wake(session)
        yield from self._send_statuses(session, len(self._statuses))

    def _wake(self, session: Session) -> Steps[None]:
        yield from notifications.wake_queues(session, sorted(self._to_wake))
        self._to_wake.clear()

    def _send_statuses(self, session: Session, most: int) -> Steps[None]:
        for task_id in list(itertools.islice(self._statuses, most)):
            yield from notifications.send_status(session, task_id)
            del self._statuses[task_id]

    def _emit_stats(self, session: Session) -> Steps[None]:
        some = list(itertools.islice(self._changed, queues.PAGE))
        counted = yield from queues.counted(session, [queue.name for queue in some])
        for queue, stats in zip(some, counted, strict=True):
            del self._changed[queue]
            queue.listeners.emit("stats", stats)
