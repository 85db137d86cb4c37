"""The control thread. It runs no user code, so a blocked handler cannot cost a lease."""

import contextlib
import itertools
import logging
import math
import os
import secrets
import socket
import threading
import time
from queue import Empty, SimpleQueue
from typing import Any

from pbqueue.engine import working
from pbqueue.engine.calls import COMMANDS, Errands
from pbqueue.engine.working import ARRIVALS, ORDERS
from pbqueue.errors import LeaseLost, PBQueueError
from pbqueue.wire.process import PerProcess, start_thread
from pbqueue.wire.realtime import Stream
from pbqueue.wire.session import Session
from pbqueue.worker.claim import Claim
from pbqueue.worker.feed import FLUSH, Feed
from pbqueue.worker.keeper import Keeper
from pbqueue.worker.last_chances import LastChances
from pbqueue.worker.link import Abandoned, Link
from pbqueue.worker.reporter import Reporter

POLL = 45.0
"""The net under realtime. With reconnects, it keeps an idle worker under 150 requests an hour."""
LINGER = 5.0  # with no consumer, in case another `reserve` follows
BUSY_AFTER = 3.0  # with a backlog for this long, a worker stops listening for pushes
OVERLAP_FROM = 32  # this many new tasks start only once the next exchange is on its way

process_tag = PerProcess(lambda: [f"{os.getpid()}-{secrets.token_hex(4)}"])
"""Holds the start of this process's worker ids. A supervisor sets it, to free a child's locks."""
_active = PerProcess(set["Worker"])


def dismiss_idle() -> None:
    """Have the workers with no consumer say goodbye now, and not linger."""
    for worker in list(_active.get()):
        worker.dismiss()


class Worker:
    """All of a process's consumers on one connection."""

    def __init__(self, session: Session) -> None:
        self.session = session
        host = "".join(c for c in socket.gethostname() if c.isalnum() or c in ".-")
        self.id = f"{process_tag.get()[0]}-{secrets.token_hex(2)}@{host}"
        self.feeds: tuple[Feed, ...] = ()
        self.round_trip = 0.0
        self.waits: dict[str, tuple[int, float]] = {}
        """By queue, the tasks claimed and their seconds of waiting, for its next turn to tell."""
        self.link = Link(self)
        self.reporter = Reporter(self)
        self.keeper = Keeper(self)
        self.last_chances = LastChances(self)
        self._stream = session.local(Stream)
        self._subscription: tuple[dict[str, str], str] | None = None
        self._lock = threading.Lock()
        self._wakes: SimpleQueue[None] = SimpleQueue()  # unlike an Event, safe in a signal handler
        self._thread: threading.Thread | None = None
        self.sequence = itertools.count(1)
        self._look_at = math.inf
        self._leave_at = 0.0
        self._reserved: list[Claim] = []
        self._unsent_acks = False

    # Called from any thread.

    def attach(self, feed: Feed | None = None) -> None:
        """Start the thread if it is not running, and serve `feed`."""
        with self._lock:
            if feed:
                self.feeds += (feed,)
                self.keeper.welcome(feed)
            self._leave_at = time.monotonic() + LINGER
            self._thread = self._thread or start_thread("control", self._run)
            _active.get().add(self)
        self.wake()

    def dismiss(self) -> None:
        give_up_at = time.monotonic() + FLUSH
        while (thread := self._thread) and time.monotonic() < give_up_at:
            if any(feed.stop_by is None or feed.count for feed in self.feeds):
                return
            self._leave_at, self._reserved = 0, []
            self.wake()
            thread.join(0.02)

    def wake(self) -> None:
        if self._wakes.empty():
            self._wakes.put(None)

    def ring(self, queue: str, *, look: bool = False) -> None:
        """A queue, or with "" any, may have work. With `look`, ask even with no slot free."""
        for feed in self.feeds:
            if queue in ("", feed.source.name) and (look or not feed.barred):
                feed.rung = True
                if look:
                    feed.look_at = 0
                self.wake()

    def hear(self, collection: str, action: str, record: dict[str, Any]) -> None:
        if collection in ARRIVALS:
            if action != "update":
                self._hear_of_push(record["queue"])
        elif collection != COMMANDS:  # a bound collection
            self.keeper.due = True
            self.wake()
        elif record["op"] == "push":
            self._hear_of_push(record["queue"])
        elif record["op"] != "upkeep" and any(
            record["queue"] in ("", feed.source.name) for feed in self.feeds
        ):
            self.reporter.check_now |= record["op"] == "cancel"
            self.keeper.due |= record["op"] == "rebind"
            self.ring(record["queue"], look=True)

    def _hear_of_push(self, queue: str) -> None:
        now = time.monotonic()
        for feed in self.feeds:
            if queue in ("", feed.source.name) and not feed.barred:
                if (claim_at := feed.rivalry.hear_of_push(now)) > now:
                    feed.hesitates_until = claim_at
                feed.rung = True
                self.wake()

    def hear_reconnect(self) -> None:
        self.reporter.check_now = True
        self.ring("", look=True)

    # The control thread.

    @property
    def holds_locks(self) -> bool:
        busy = any(feed.count or feed.done for feed in self.feeds)
        return busy or self._unsent_acks or not self.reporter.is_empty

    def _run(self) -> None:
        try:
            while self._step():
                pass
        except Abandoned as error:
            for feed in self.feeds if self.holds_locks else ():
                feed.source.report(error, "Some tasks will run again", logging.WARNING)
            self._end(None)
        except BaseException as error:
            for feed in self.feeds:
                feed.source.report(error, "The worker cannot go on")
                if not isinstance(error, PBQueueError):
                    feed.source.log.exception("This is a fault in pbqueue")
            self._end(error)

    def _step(self) -> bool:
        """Renewals go first, so that after an outage no lease of ours is reaped."""
        while not self._wakes.empty():
            self._wakes.get()
        self._tend()
        now = time.monotonic()
        if now >= self.reporter.next_report():
            self._hand_over()
            self.reporter.report()
        if now >= self.keeper.next_upkeep():
            self._hand_over()
            self.keeper.upkeep()
        self._listen(now)
        if not self._exchange():
            self._hand_over()
        if time.monotonic() >= self.keeper.next_errand():
            self._hand_over()
            self.keeper.errands()
        self._let_go()
        now = time.monotonic()
        wake_at = min(
            self._tend(),
            self.reporter.next_report(),
            self.keeper.next_upkeep(),
            self.keeper.next_errand(),
            min((feed.next_turn(now) for feed in self.feeds), default=self._leave_at),
            self._look_at if self.feeds else math.inf,
        )
        if wake_at > now and any(feed.incoming for feed in self.feeds):
            self._hand_over()  # and step again, since tasks in a buffer have timers of their own
        elif wake_at > now:
            with contextlib.suppress(Empty):
                self._wakes.get(timeout=min(wake_at - now, POLL))
        return bool(self.feeds) or not self._leave()

    def _tend(self) -> float:
        now = time.monotonic()
        return min([self.last_chances.tend(now), *(feed.tend(now) for feed in self.feeds)])

    def _hand_over(self) -> None:
        for feed in self.feeds:
            feed.hand_over()

    def _listen(self, now: float) -> None:
        if not (feeds := self.feeds):
            return
        topics = dict(ORDERS)
        if any(now < feed.backlog_since + BUSY_AFTER for feed in feeds):
            topics |= ARRIVALS | dict.fromkeys(self.keeper.bound, "id")
        # Asking only on a change keeps a stream that hangs as it reconnects from holding us up.
        if (wanted := (topics, self.session.token)) != self._subscription:
            self._subscription = wanted
            if self._stream.listen(self, topics):
                self.hear_reconnect()

    def _stop_listening(self) -> None:
        self._subscription = None
        self._stream.leave(self)

    def _exchange(self) -> bool:
        now = time.monotonic()
        everyone = now >= self._look_at
        feeds = [feed for feed in self.feeds if everyone or now >= feed.next_turn(now)]
        if everyone:
            self._look_at = math.inf
        if not feeds:
            return False
        sequence = next(self.sequence)
        first = sequence % len(feeds)  # a full call serves only its first queues
        feeds = feeds[first:] + feeds[:first]
        for feed in feeds:
            feed.look_at = math.inf
        turns = [feed.turn(now) for feed in feeds]
        room = max(feed.prefetch.per_call for feed in feeds)
        call = working.exchange_call(self.id, sequence, room, turns)
        overlap = any(feed.incoming for feed in self.feeds)
        self._unsent_acks = any(turn.done for turn in turns)
        reply = self.link.persist(
            working.exchange, call, turns, on_sent=self._hand_over if overlap else None
        )
        self._unsent_acks = False
        asked_at, now = now, time.monotonic()
        self.round_trip += (min(now - asked_at, 1) - self.round_trip) * 0.2
        self._look_at = min(self._look_at, now + POLL, self._timer(now, reply.upkeep_in))
        for feed, turn, grant in zip(feeds, turns, reply.grants, strict=True):
            feed.accept(turn, grant, asked_at, reply.clock)
            feed.look_at = min(feed.look_at, now + grant.look_in, self._timer(now, grant.upkeep_in))
            if grant.tasks and not feed.renews:
                self._look_at = min(self._look_at, now + feed.lease)
        return sum(len(feed.incoming) for feed in feeds) >= OVERLAP_FROM

    def _timer(self, now: float, upkeep_in: float) -> float:
        """When to look again. What is due already takes an upkeep first."""
        if upkeep_in > 0:
            return now + upkeep_in + 0.001
        self.keeper.due = True
        return self.keeper.next_upkeep()

    def sit_out(self, until: float) -> None:
        """Wait during an outage, while handlers carry on."""
        while (now := time.monotonic()) < until:
            self._hand_over()
            self._tend()
            patience = FLUSH if self.holds_locks else -math.inf
            if all(f.stop_by is not None and now > f.stop_by + patience for f in self.feeds):
                raise Abandoned("The worker stopped while PocketBase was not answering.")
            time.sleep(min(until - now, 0.05))

    def _let_go(self) -> None:
        spent = [f for f in self.feeds if f.is_spent() and not self.reporter.holds_any_of(f)]
        if not spent:
            return
        with self._lock:
            self.feeds = tuple(feed for feed in self.feeds if feed not in spent)
            self._leave_at = time.monotonic() + LINGER
        try:
            if any(feed.renews for feed in spent):
                self.keeper.run_errands(Errands([f.source.name for f in spent], [], True))
                if self.feeds:
                    self.keeper.errands(final=True)
                else:
                    self.keeper.say_goodbye()
                    self._leave_at = 0
        finally:
            for feed in spent:
                feed.finish(None)

    def keep_listed_for(self, *claims: Claim) -> None:
        """The worker says no goodbye while a reserved job is within its lease, and unsettled."""
        now = time.monotonic()
        self._reserved = [c for c in (*self._reserved, *claims) if c.open and now < c.good_until]

    def _leave(self) -> bool:
        self.keep_listed_for()
        if self._reserved:
            self._leave_at = time.monotonic() + LINGER
        if time.monotonic() < self._leave_at:
            return False
        self.keeper.say_goodbye()
        with self._lock:
            if self.feeds or self.reporter.next_report() < math.inf:
                return False
            self._stop_listening()
            self._thread = None
            _active.get().discard(self)
        return True

    def _end(self, error: BaseException | None) -> None:
        """Stop with no word to the server. The leases run out, and the tasks run again."""
        with self._lock:
            feeds = [feed for feed in self.feeds if error or feed.stop_by is not None]
            self.feeds = tuple(feed for feed in self.feeds if feed not in feeds)  # came just now
            self._stop_listening()
            self.keeper.due, self._unsent_acks = True, False
            self.last_chances = LastChances(self)
            self._thread = start_thread("control", self._run) if self.feeds else None
            if not self.feeds:
                _active.get().discard(self)
        for feed in feeds:
            feed.stop(0)
            for held in feed.holding():
                held.halt(LeaseLost("The worker has stopped."))
            feed.finish(error)
