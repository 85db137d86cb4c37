"""Fetch: claiming tasks for all of a process's queues, one exchange at a time."""

import itertools
import math
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from pbqueue.engine.claim import (
    QUEUES_PER_CALL,
    TASKS_PER_CALL,
    ClaimReply,
    ClaimRequest,
    Exchange,
    ExchangeReply,
)
from pbqueue.engine.notifications import ALL_QUEUES
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps
from pbqueue.worker.buffer import Buffer
from pbqueue.worker.claims import Claim, ClaimedTask, take_run_times
from pbqueue.worker.completer import Completer
from pbqueue.worker.config import Intervals, QueueConfig
from pbqueue.worker.heartbeat import Heartbeat, renew
from pbqueue.worker.isolation import Isolation
from pbqueue.worker.poller import Poller
from pbqueue.worker.reconnector import Urgency

OVERLAP_FROM = 32  # this many new tasks start only once the next exchange is on its way
LEASE_CHECK_GAP = 1.0  # under a backlog, since the check reads every lock


class Consumer(Protocol):
    """Who empties a buffer: an executor, or a caller who pulls."""

    def wake(self) -> None:
        """The buffer has tasks, or the server has said that there are none."""

    def tick(self, now: float) -> float:
        """Called on the control thread while the buffer holds tasks. Returns when next."""

    def close(self, error: BaseException | None) -> None:
        """Close the buffer: the worker has let go of it."""


class Fetched(NamedTuple):
    """What an exchange has found out about a queue, for the other roles."""

    queue: QueueConfig
    reply: ClaimReply
    was_active: bool
    lost_race: bool
    left_slot_free: bool
    """Whether we ended a task under a limit, and took none of those that wait."""


class _ServedQueue:
    """A buffer, with the rule for filling it and with its consumer."""

    def __init__(self, buffer: Buffer, consumer: Consumer) -> None:
        self.buffer = buffer
        self.consumer = consumer
        self.poller = Poller()
        self.request_at = 0.0
        self.served_at = -math.inf


class _InFlight(NamedTuple):
    exchange: Exchange
    asked_at: float
    asked: list[_ServedQueue]
    acks: dict[Claim, list[str]]
    active: set[str]
    """The queues whose counts are known to have changed."""


class Fetcher:
    """Only the active queues cost time in a step, so a process may serve thousands."""

    def __init__(
        self,
        worker_id: str,
        intervals: Intervals,
        completer: Completer,
        heartbeat: Heartbeat,
        on_reply: Callable[[ExchangeReply, list[Fetched], float], None],
    ) -> None:
        self._worker_id = worker_id
        self._intervals = intervals
        self._completer = completer
        self._heartbeat = heartbeat
        self._on_reply = on_reply
        self._isolation = Isolation(completer, self._add_incoming)
        self._queues: dict[Buffer, _ServedQueue] = {}
        self._by_name: dict[str, list[_ServedQueue]] = {}
        self._active: dict[Buffer, _ServedQueue] = {}
        self._asleep: dict[Buffer, float] = {}
        """The others, each with when it must look."""
        self._incoming: dict[Buffer, None] = {}
        """Those with tasks to hand over."""
        self._sharing: set[str] = set()
        """The names of the queues that share a limit."""
        self._numbers = itertools.count(1)
        self._in_flight: _InFlight | None = None
        self._round_trip = 0.0
        self._room = TASKS_PER_CALL
        self._leases_checked_at = -math.inf
        self._poll_at = math.inf

    @property
    def buffers(self) -> Iterable[Buffer]:
        return self._queues.keys()

    @property
    def active_buffers(self) -> Iterable[Buffer]:
        return self._active.keys()

    def add(self, buffer: Buffer, consumer: Consumer) -> None:
        served = self._queues[buffer] = self._active[buffer] = _ServedQueue(buffer, consumer)
        self._by_name.setdefault(buffer.queue.name, []).append(served)

    def remove(self, buffer: Buffer) -> Consumer:
        served, name = self._queues.pop(buffer), buffer.queue.name
        self._active.pop(buffer, None)
        self._asleep.pop(buffer, None)
        self._by_name[name].remove(served)
        if not self._by_name[name]:
            del self._by_name[name]
        return served.consumer

    def serves(self, queue: str) -> bool:
        return queue in self._by_name or queue == ALL_QUEUES

    def queues_named(self, name: str) -> list[QueueConfig]:
        return [served.buffer.queue for served in self._named(name)]

    def activate(self, buffer: Buffer) -> None:
        if self._asleep.pop(buffer, None) is not None:
            self._active[buffer] = self._queues[buffer]

    def on_push(self, queue: str, now: float) -> None:
        for served in self._named(queue):
            served.poller.on_push(now)
            self.activate(served.buffer)

    def look(self, queue: str) -> None:
        """Ask about a queue now, even with no slot free."""
        if queue == ALL_QUEUES:
            self._poll_at = math.inf
        for served in self._named(queue):
            served.poller.look()
            self.activate(served.buffer)

    def set_rivals(self, rivals: dict[str, int]) -> None:
        for buffer, served in self._queues.items():
            served.poller.backoff.set_rivals(rivals.get(buffer.queue.name, 0))

    def is_busy(self, now: float) -> bool:
        """Whether every queue has had a backlog for so long that pushes can be ignored."""
        since = now - self._intervals.busy_after
        all_active = bool(self._active) and not self._asleep
        return all_active and all(
            served.poller.backlog_since < since for served in self._active.values()
        )

    def _named(self, queue: str) -> Iterable[_ServedQueue]:
        return self._queues.values() if queue == ALL_QUEUES else self._by_name.get(queue, ())

    # Deciding.

    def tick(self, now: float) -> float:
        """Give back what is due, and plan each queue's next request. Returns when to tick again."""
        if now >= self._poll_at:
            self._poll(now)
        if now >= min(self._asleep.values(), default=math.inf):
            for buffer in [buffer for buffer, at in self._asleep.items() if now >= at]:
                self.activate(buffer)
        tick_at, refill = self._poll_at, 2 * self._round_trip + self._intervals.pace
        for buffer, served in self._active.items():
            buffer.reserve_slots(now, refill, limited=served.poller.limited)
            tick_at = min(tick_at, buffer.tick(now), served.consumer.tick(now))
        tick_at = min(tick_at, self._isolation.tick(now, self._active))
        for buffer, served in list(self._active.items()):
            wants = bool(self._demand(buffer, now)[0])
            served.request_at = served.poller.due_at(wants=wants, has_plenty=buffer.has_plenty)
            if buffer.stop_by is not None:
                served.request_at = math.inf
            elif now < served.request_at and not (buffer.locks or served.poller.may_have_tasks):
                del self._active[buffer]
                self._asleep[buffer] = served.request_at
        return min(tick_at, min(self._asleep.values(), default=math.inf))

    def _poll(self, now: float) -> None:
        """With every slot taken, renewals say that the worker lives, and each end asks again."""
        if self._queues and all(
            one.locks and one.options.renews and not one.demand()[0] for one in self._queues
        ):
            self._poll_at = now + self._intervals.poll
        else:
            self.look(ALL_QUEUES)

    def _demand(self, buffer: Buffer, now: float) -> tuple[int, int]:
        if self._completer.is_behind or now < self._isolation.claims_wait_until(buffer):
            return 0, 0
        return buffer.demand()

    @property
    def urgency(self) -> Urgency:
        """Acknowledgements ride with the next claim, unless a queue waits for them to stop."""
        is_stopping = any(buffer.stop_by is not None for buffer in self._active)
        return "outcome" if self._in_flight or is_stopping else "routine"

    def due_at(self, now: float) -> float:
        if self._in_flight or self._completer.corrections:
            return 0
        due_at = min((served.request_at for served in self._active.values()), default=math.inf)
        busy = {buffer.queue for buffer in self._active if buffer.expects_more_ends}
        return min(due_at, self._completer.acks_due_at(busy))

    # The exchange.

    def run(self, session: Session, now: float) -> Steps[None]:
        sent = self._in_flight = self._in_flight or self._prepare(now)
        reply = yield from sent.exchange.send(session, self.hand_over if self._incoming else None)
        self._in_flight = None
        late = self._accept(sent, reply, now := time.monotonic())
        # A token lives on only if it is used, and so refreshed, in the second half of its life.
        poll_in = min(self._intervals.poll, max(0, session.login.renews_in) + 0.1)
        self._poll_at = min(self._poll_at, now + poll_in)
        if late:  # on a slow link their leases may have run out on the way
            yield from renew(session, late, now)

    def _prepare(self, now: float) -> _InFlight:
        acks = self._completer.take_acks()
        acked = {claim.queue.name for claim in acks}
        asked = [
            served
            for buffer, served in self._active.items()
            if now >= served.request_at or (buffer.queue.name in acked and buffer.stop_by is None)
        ]
        # Whoever was served longest ago goes first, since a call or the slots may fill up.
        asked = sorted(asked, key=lambda served: (served.request_at > now, served.served_at))[
            :QUEUES_PER_CALL
        ]
        active = acked | {
            served.buffer.queue.name for served in asked if served.poller.may_have_tasks
        }
        requests = [self._request(served, now) for served in asked]
        check = now > self._leases_checked_at + LEASE_CHECK_GAP or any(
            served.poller.backlog_since == math.inf for served in asked
        )
        self._leases_checked_at = now if check else self._leases_checked_at
        listed = [claim.ack(ids) for claim, ids in acks.items()]
        corrections = self._completer.take_corrections()
        sharing = self._sharing.intersection([*acked, *(one.queue for one in requests)])
        exchange = Exchange(
            self._worker_id,
            next(self._numbers),
            listed,
            requests,
            check_leases=check,
            room=self._room,
            run_times=take_run_times(acks),
            renews=self._heartbeat.renews_all(),
            corrections=corrections if corrections or sharing else None,
        )
        return _InFlight(exchange, now, asked, acks, active)

    def _request(self, served: _ServedQueue, now: float) -> ClaimRequest:
        buffer = served.buffer
        served.poller.on_request()
        served.request_at = math.inf
        want, slots = self._demand(buffer, now)
        shared = buffer.capacity.slots.shared
        return ClaimRequest(
            buffer.queue.name, want, slots, buffer.options.lease, shared, buffer.queue.version
        )

    def _accept(self, sent: _InFlight, reply: ExchangeReply, now: float) -> list[Claim]:
        """Returns the new claims that are due for renewal already."""
        self._round_trip += (min(now - sent.asked_at, 1) - self._round_trip) * 0.2
        for claim, ids in sent.acks.items():
            claim.unlock(len(ids))
        acked = {claim.queue.name for claim in sent.acks}
        claims, fetched = [], []
        asked = zip(sent.asked, sent.exchange.requests, reply.claims, strict=True)
        for served, request, got in asked:
            self._update_polling(served, got, reply, sent.asked_at, now)
            if got.tasks:
                claims.append(self._accept_claim(served, got, sent.asked_at, now, reply.clock))
            ended_one, backoff = request.queue in acked, served.poller.backoff
            lost = bool(request.want) and backoff.on_claim(won=bool(got.tasks) or ended_one)
            slot_free = ended_one and got.limited and not (got.tasks or got.exhausted)
            was_active = bool(got.tasks) or request.queue in sent.active
            fetched.append(Fetched(served.buffer.queue, got, was_active, lost, slot_free))
        late = [claim for claim in claims if now > claim.renew_at]
        self._fit_room(claims, late, now - sent.asked_at)
        if not late and sum(len(buffer.incoming) for buffer in self._incoming) < OVERLAP_FROM:
            self.hand_over()
        for claim in claims:
            self._heartbeat.add(claim)
        self._on_reply(reply, fetched, now)
        return late

    def _fit_room(self, claims: list[Claim], late: list[Claim], took: float) -> None:
        """Take no more at once than arrives well within a lease."""
        if late:
            in_time = min(claim.options.lease for claim in late) / 8 / took
            self._room = max(1, int(sum(claim.locks for claim in claims) * in_time))
        elif claims and all(took < claim.options.lease / 16 for claim in claims):
            self._room = min(2 * self._room, TASKS_PER_CALL)

    def _update_polling(
        self,
        served: _ServedQueue,
        got: ClaimReply,
        reply: ExchangeReply,
        asked_at: float,
        now: float,
    ) -> None:
        buffer, lease_ends_in = served.buffer, reply.lease_ends_in
        self.activate(buffer)
        served.poller.on_reply(got, now)
        (self._sharing.add if got.shares_limit else self._sharing.discard)(buffer.queue.name)
        if lease_ends_in is None or lease_ends_in > 0:
            served.poller.look(now + (lease_ends_in or LEASE_CHECK_GAP) + 0.001)
        if got.paused:
            buffer.give_back_waiting()
        elif got.limited:
            buffer.give_back_prefetched()
        upkeep_may_find_more = got.upkeep_in <= 0 or reply.reaping or (lease_ends_in or 0) <= 0
        if got.exhausted and not (got.tasks or upkeep_may_find_more):
            buffer.mark_empty(asked_at)
            served.consumer.wake()

    def _accept_claim(
        self, served: _ServedQueue, got: ClaimReply, asked_at: float, now: float, clock: float
    ) -> Claim:
        buffer, served.served_at = served.buffer, now
        claim = Claim(got.claim, buffer.queue, buffer.options, asked_at, now, clock)
        claim.charged_at = clock if got.shares_limit else None
        tasks = claim.fill(got)
        buffer.add_claim(claim)
        self._isolation.admit(buffer, tasks, now)
        return claim

    def _add_incoming(self, buffer: Buffer, tasks: list[ClaimedTask]) -> None:
        buffer.incoming += tasks
        self._incoming[buffer] = None

    def hand_over(self) -> bool:
        """Let the claimed tasks start. Returns whether there were any.

        Handlers and this thread share one interpreter lock. So a large claim waits until
        the next exchange is on its way, and Python and the server then work at the same time.
        """
        incoming, self._incoming = self._incoming, {}
        for buffer in incoming:
            buffer.waiting += buffer.incoming
            buffer.incoming = []
            if served := self._queues.get(buffer):
                served.consumer.wake()
            else:
                buffer.give_back_waiting()
        return bool(incoming)

    def abandon(self) -> None:
        """The worker cannot go on."""
        self._in_flight, self._incoming = None, {}
        self._isolation = Isolation(self._completer, self._add_incoming)
