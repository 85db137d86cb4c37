"""A worker's share of the housekeeping. There is no leader: every worker does what is due."""

import math
import os
import socket
import time
from typing import TYPE_CHECKING, Any

from pbqueue.engine import acting, calls, reading, working
from pbqueue.engine.calls import Errands
from pbqueue.engine.working import Turn

if TYPE_CHECKING:
    from pbqueue.worker.feed import Feed
    from pbqueue.worker.loop import Worker

LEAST_GAP = 0.015
LONGEST_GAP = 600.0
RING_GAP = 0.05
STATS_GAP = 1.0
RIVALS_GAP = 10.0


class Keeper:
    def __init__(self, worker: "Worker") -> None:
        self._worker = worker
        self._link = worker.link
        self.due = True
        """Set to have upkeep run as soon as it may."""
        self.bound: list[str] = []
        self.reaps_at = 0.0
        self._info: dict[str, Any] = {}
        self._may_run_at = self._swept_at = self._may_ring_at = 0.0
        self._sweep_at = 0.0
        self._rings: set[str] = set()
        self._news: dict[str, None] = {}
        self._stats_at: dict[Feed, float] = {}

    def next_upkeep(self) -> float:
        if not self._worker.feeds:
            return math.inf
        # After an outage, give the other workers time to renew before reaping.
        return max(self._may_run_at, self._link.calm_at, 0 if self.due else self._sweep_at)

    def sweep_after(self, ttl: float) -> None:
        """Deleting may be late by a twentieth of the TTL, so that old rows cause few wake-ups."""
        self._sweep_at = min(self._sweep_at, max(time.monotonic() + ttl, self._next_sweep()))

    def _next_sweep(self) -> float:
        sources = [feed.source for feed in self._worker.feeds]
        shortest = min((min(s.failed_ttl, s.result_ttl) for s in sources), default=math.inf)
        return self._swept_at + min(max(shortest / 20, 0.25), LONGEST_GAP)

    def welcome(self, feed: "Feed") -> None:
        if feed.source.name not in self._info.get("queues", ()) or feed.source.unsaved_schedules:
            self.due = True

    def count_rivals(self) -> None:
        self.due |= time.monotonic() > self._may_run_at + RIVALS_GAP

    def upkeep(self) -> None:
        feeds, now = self._worker.feeds, time.monotonic()
        self.due = False
        for feed in feeds:
            if unsaved := feed.source.unsaved_schedules:
                self._link.persist(acting.save_schedules, feed.source.name, unsaved)
                feed.look_at = 0
        self._info = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "queues": {feed.source.name: max(1, feed.capacity) for feed in feeds},
        }
        sweep = now >= self._sweep_at
        args = {
            "worker": self._worker.id,
            "info": self._info,
            "queues": {feed.source.name: feed.source.failed_ttl for feed in feeds},
            "reap": True,
            "sweep": sweep,
        }
        step = self._link.attempt(working.upkeep, args)
        now = time.monotonic()
        if step is None:
            self.due, self._may_run_at = True, now + 0.5
            return
        self._may_run_at = now + LEAST_GAP
        self._swept_at = now if sweep else self._swept_at
        if sweep and step.sweep_in <= -1:  # a backlog, which takes more steps
            self._sweep_at = now + 2 * LEAST_GAP
        else:
            self._sweep_at = self._swept_at + LONGEST_GAP
            self.sweep_after(step.sweep_in)
        self.due |= step.more
        self.bound = step.bound
        for feed in feeds:
            feed.rivalry.rivals = step.rivals.get(feed.source.name, 0)
        self.reaps_at = now + step.reap_in if step.reap_in else 0
        self.run_errands(step.errands)

    def run_errands(self, errands: Errands) -> None:
        """This worker hears its own rings at once, and the others in `next_errand`."""
        self.due |= errands.behind
        self._rings.update(errands.ring)
        self._news |= dict.fromkeys(errands.news)
        for queue in errands.ring:
            self._worker.ring(queue, look=True)

    def next_errand(self) -> float:
        if self._news:
            return 0
        stats = min(map(self._next_stats, self._worker.feeds), default=math.inf)
        return min(stats, self._may_ring_at if self._rings else math.inf)

    def _next_stats(self, feed: "Feed") -> float:
        told_at = self._stats_at.get(feed, -math.inf)
        wanted = feed.source.listeners.by_name["stats"] and feed.stirred_at >= told_at
        return told_at + STATS_GAP if wanted else math.inf

    def errands(self, *, final: bool = False) -> None:
        now = time.monotonic()
        if self._rings and (final or now >= self._may_ring_at):
            rings, self._rings = sorted(self._rings), set()
            self._link.attempt(calls.ring, rings)
            self._may_ring_at = now + RING_GAP
        if news := list(self._news)[: None if final else 20]:
            self._news = {task_id: None for task_id in self._news if task_id not in news}
            self._link.attempt(calls.announce, news)
        self._stats_at = {f: at for f, at in self._stats_at.items() if not f.closed.done()}
        for feed in self._worker.feeds:
            if now >= self._next_stats(feed):
                self._stats_at[feed] = time.monotonic()
                if stats := self._link.attempt(reading.counted, feed.source.name):
                    feed.source.listeners.emit("stats", stats)

    def say_goodbye(self) -> None:
        self.errands(final=True)
        worker = self._worker
        if turns := [Turn(queue, 0, 0, 0, {}, *waits) for queue, waits in worker.waits.items()]:
            worker.waits.clear()
            call = working.exchange_call(worker.id, next(worker.sequence), 0, turns)
            self._link.attempt(working.exchange, call, turns)
        if self._info:
            self._info, self.due = {}, True
            self._link.attempt(working.leave, worker.id, dead=False)
