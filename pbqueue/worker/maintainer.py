"""Maintain: a worker's share of the housekeeping. There is no leader: each does what is due."""

import math
import os
import socket
from collections.abc import Callable, Hashable
from typing import Final

from pbqueue.engine import commands, workers
from pbqueue.engine.commands import QUEUES_PER_UPKEEP
from pbqueue.engine.notifications import Notifications
from pbqueue.engine.workers import Registered
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps
from pbqueue.worker.config import Intervals, QueueConfig
from pbqueue.worker.reconnector import Reconnector

LEAST_GAP = 0.015  # between two of its calls, which leaves the writer to the application
RIVALS_GAP = 10.0


class Maintainer:
    urgency: Final = "routine"

    def __init__(
        self,
        worker_id: str,
        intervals: Intervals,
        reconnector: Reconnector,
        on_registered: Callable[[Registered], None],
        on_step: Callable[[Notifications, list[str]], None],
    ) -> None:
        """`on_step` also gets the queues that have had their upkeep."""
        self._worker_id = worker_id
        self._intervals = intervals
        self._reconnector = reconnector
        self._on_registered = on_registered
        self._on_step = on_step
        self._served: dict[Hashable, tuple[QueueConfig, int]] = {}
        self._registered: dict[str, int] = {}
        self._registered_at = -math.inf
        self._register_at = 0.0
        self._upkeep_at: dict[str, float] = {}
        self._backlog_at = math.inf
        self._sweep_at = self._may_run_at = 0.0
        self._swept_at = -math.inf
        self._sweep_after = ""
        self._next_round_at = math.inf

    def add(self, key: Hashable, queue: QueueConfig, concurrency: int) -> None:
        self._served[key] = queue, concurrency
        if self._registered.get(queue.name) != concurrency or queue.version:
            self.register()

    def remove(self, key: Hashable) -> None:
        del self._served[key]

    def register(self) -> None:
        """Tell the server who we are, and learn of rivals and bindings."""
        self._register_at = 0

    def count_rivals(self) -> None:
        self._register_at = min(self._register_at, self._registered_at + RIVALS_GAP)

    def set_upkeep(self, queue: str, at: float) -> None:
        """As the server last said it. What is a day away can wait for a later poll."""
        if at < self._registered_at + 86400:
            self._upkeep_at[queue] = at
        else:
            self._upkeep_at.pop(queue, None)

    def help_with_backlog(self, at: float) -> None:
        self._backlog_at = min(self._backlog_at, at)

    def sweep_now(self) -> None:
        self._sweep_at = self._next_round_at = 0

    def sweep_after(self, ttl: float, now: float) -> None:
        self._sweep_at = min(self._sweep_at, max(now + ttl, self._earliest_sweep(ttl)))

    def _earliest_sweep(self, ttl: float) -> float:
        """Deleting may be late by a twentieth of the TTL, so that old rows cause few wake-ups."""
        return self._swept_at + min(max(ttl / 20, 0.25), self._intervals.sweep)

    def due_at(self, now: float) -> float:
        if not self._served:
            return self._backlog_at
        return max(self._may_run_at, min(self._register_at, self._next_upkeep(), self._sweep_at))

    def _next_upkeep(self) -> float:
        return min(self._backlog_at, min(self._upkeep_at.values(), default=math.inf))

    def run(self, session: Session, now: float) -> Steps[None]:
        """Of upkeep and sweeping, the one that has waited longer goes first."""
        if self._served and now >= self._register_at:
            yield from self._register(session, now)
        elif not self._served or self._next_upkeep() <= self._sweep_at:
            yield from self._upkeep(session, now)
        else:
            yield from self._sweep(session, now)
        self._may_run_at = now + LEAST_GAP

    def _register(self, session: Session, now: float) -> Steps[None]:
        yield from session.login.ensure()
        served = self._served.values()
        queues = {queue.name: concurrency for queue, concurrency in served}
        info: dict[str, object] = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "queues": queues,
        }
        info["versions"] = {queue.name: queue.version for queue, _ in served if queue.version}
        info |= {"silence": self._intervals.silence, "pace": self._intervals.pace}
        info["is_limited"] = not session.login.is_superuser
        ttls = {queue.name: queue.failed_ttl for queue, _ in served}
        registered = yield from workers.register(session, self._worker_id, info, ttls)
        self._registered, self._registered_at = queues, now
        self._register_at = now + self._intervals.sweep
        self._on_registered(registered)

    def _upkeep(self, session: Session, now: float) -> Steps[None]:
        due = sorted((at, queue) for queue, at in self._upkeep_at.items() if at <= now)
        queues = [queue for _, queue in due[:QUEUES_PER_UPKEEP]]
        # After an outage, the other workers get time to renew before we reap.
        reap = now >= self._reconnector.calm_at(now)
        step = yield from commands.upkeep(session, queues, reap=reap)
        for queue in queues:
            del self._upkeep_at[queue]
        self._upkeep_at |= dict.fromkeys(step.unfinished, now)
        self._backlog_at = math.inf
        self._on_step(step.notifications, queues)

    def _sweep(self, session: Session, now: float) -> Steps[None]:
        step = yield from commands.sweep(session, self._sweep_after)
        if not self._sweep_after:
            self._swept_at, self._next_round_at = now, now + self._intervals.sweep
        shortest = min(
            min(queue.failed_ttl, queue.result_ttl) for queue, _ in self._served.values()
        )
        has_backlog = step.due_in <= -1
        due_at = now if has_backlog else max(now + step.due_in, self._earliest_sweep(shortest))
        self._next_round_at = min(self._next_round_at, due_at)
        self._sweep_after = step.next or ""
        self._sweep_at = now if step.next else self._next_round_at
        self._on_step(step.notifications, [])

    def leave(self, session: Session, now: float) -> Steps[None]:
        """Say goodbye, after one step of the upkeep that our last outcomes have made due."""
        registered, self._registered, self._register_at = self._registered, {}, 0
        self._upkeep_at.clear()
        if self._backlog_at <= now:
            yield from self._upkeep(session, now)
        self._backlog_at = math.inf
        if registered:
            yield from workers.leave(session, self._worker_id, dead=False)
