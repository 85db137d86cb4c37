"""The control loop: one thread for each process and connection, on which the roles take turns.

It runs none of the user's code. It hands each role what the others, and realtime events, find out.
"""

import contextlib
import logging
import math
import os
import secrets
import socket
import time
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

from pbqueue.engine.calls import COMMANDS
from pbqueue.engine.claim import ExchangeReply
from pbqueue.engine.notifications import (
    ALL_QUEUES,
    COMMAND_TOPIC,
    PUSH_TOPICS,
    RENEW_NOW,
    ROUTINE_VERBS,
    Notifications,
)
from pbqueue.engine.record_ids import RecordIds
from pbqueue.engine.report import ReportReply
from pbqueue.engine.workers import Registered
from pbqueue.errors import PBQueueError, ServerError, ServerUnavailable
from pbqueue.model.values import ENDED
from pbqueue.wire.drivers import run
from pbqueue.wire.process import PerProcess
from pbqueue.wire.realtime import Stream
from pbqueue.wire.session import Session
from pbqueue.worker.buffer import Buffer, Capacity
from pbqueue.worker.claims import Completion
from pbqueue.worker.completer import Completer
from pbqueue.worker.config import ClaimOptions, Intervals, QueueConfig
from pbqueue.worker.fetcher import Consumer, Fetched, Fetcher
from pbqueue.worker.flusher import Flusher
from pbqueue.worker.heartbeat import Heartbeat
from pbqueue.worker.mailbox import Mailbox
from pbqueue.worker.maintainer import Maintainer
from pbqueue.worker.notifier import Notifier
from pbqueue.worker.reconnector import Reconnector, Role
from pbqueue.worker.scheduler import Scheduler

process_tag = PerProcess(lambda: [f"{os.getpid()}-{secrets.token_hex(4)}"])
"""Holds the start of this process's worker ids. A supervisor sets it, to free a child's locks."""
_running = PerProcess(set["ControlLoop"])


def dismiss_idle() -> None:
    """Have the loops with no consumer say goodbye now, and not linger."""
    for loop in list(_running.get()):
        loop.dismiss()


class ControlLoop:
    def __init__(self, session: Session) -> None:
        self.intervals = intervals = session.local(Intervals.of)
        host = "".join(c for c in socket.gethostname() if c.isalnum() or c in ".-")
        self.worker_id = worker_id = f"{process_tag.get()[0]}-{secrets.token_hex(2)}@{host}"
        self._session = session
        self._stream = session.local(Stream)
        self._mailbox = mailbox = Mailbox(self._run)
        self._reconnector = reconnector = Reconnector(
            session,
            intervals.calm,
            holds_locks=lambda: self._heartbeat.holds_locks(time.monotonic()),
            on_change=lambda error: mailbox.post(partial(self._on_outage, error)),
        )
        self._heartbeat = Heartbeat(reconnector, lambda error: mailbox.post(partial(_raise, error)))
        self.completer = Completer(mailbox, reconnector, intervals.progress, self._on_stored)
        self._fetcher = Fetcher(
            worker_id, intervals, self.completer, self._heartbeat, self._on_fetched
        )
        self._maintainer = Maintainer(
            worker_id, intervals, reconnector, self._on_registered, self._notify
        )
        self._scheduler = Scheduler(
            worker_id, self._fetcher.queues_named, self._notify, self._maintainer.sweep_now
        )
        self._notifier = Notifier(intervals.stats)
        self.flusher = Flusher(mailbox)
        self._roles: list[Role] = [
            self.completer,
            self._maintainer,
            self._scheduler,
            self._fetcher,
            self.flusher,
            self._notifier,
        ]
        self._bound: list[str] = []
        self._leave_at = 0.0
        self._dismissed = False

    # Any thread.

    @property
    def is_up(self) -> bool:
        return self._reconnector.is_up

    def buffer(self, queue: QueueConfig, options: ClaimOptions, capacity: Capacity) -> Buffer:
        """An empty one, which `serve` then keeps filled."""

        def wake(buffer: Buffer) -> None:
            self._mailbox.post(partial(self._fetcher.activate, buffer))

        if options.renews:
            options = replace(options, lease=self.intervals.lease_for(options.lease))
        return Buffer(queue, options, capacity, self.completer, wake)

    def serve(self, buffer: Buffer, consumer: Consumer) -> None:
        self._mailbox.post(partial(self._add, buffer, consumer))

    def wake(self) -> None:
        self._mailbox.wake()

    def look(self, queue: str) -> None:
        self._mailbox.post(partial(self._fetcher.look, queue))

    def refresh(self, queue: str) -> None:
        """A queue has a new schedule or listener, which matters only if it is being served."""
        if self._mailbox.thread:
            self._mailbox.post(partial(self._refresh, queue))

    def pass_on(self, told: Notifications) -> None:
        self._mailbox.post(partial(self._notify, told))

    def schedules_saved(self) -> Future[None]:
        saved = Future[None]()
        self._mailbox.post(partial(self._scheduler.when_saved, saved))
        return saved

    def dismiss(self) -> None:
        give_up_at = time.monotonic() + self.intervals.flush
        while (thread := self._mailbox.thread) and time.monotonic() < give_up_at:
            if any(one.stop_by is None or one.count for one in list(self._fetcher.buffers)):
                return
            self._dismissed = True
            self._mailbox.wake()
            thread.join(0.02)

    # The realtime stream's threads.

    def on_event(self, collection: str, action: str, record: dict[str, Any]) -> None:
        if collection in PUSH_TOPICS:
            if record["queue"] == RENEW_NOW:
                self._heartbeat.renew_now()
            elif action != "update" and self._fetcher.serves(queue := record["queue"]):
                self._mailbox.post(partial(self._fetcher.on_push, queue, time.monotonic()))
        elif collection != COMMANDS:  # a bound collection
            self._mailbox.post(partial(self._maintainer.help_with_backlog, time.monotonic()))
        elif record["verb"] not in ROUTINE_VERBS and self._fetcher.serves(record["queue"]):
            if record["verb"] == "cancel":
                self._heartbeat.renew_now()
            elif record["verb"] == "rebind":
                self._mailbox.post(self._maintainer.register)
            self.look(record["queue"])

    def on_subscribed(self) -> None:
        self._heartbeat.renew_now()
        self.look(ALL_QUEUES)

    # The control thread.

    def _run(self) -> None:
        _running.get().add(self)
        wake_at = 0.0
        while True:
            try:
                self._mailbox.read(min(wake_at - time.monotonic(), self.intervals.poll))
                wake_at = self._step()
                if not self._fetcher.buffers:
                    wake_at = min(wake_at, self._leave())
            except BaseException as error:
                self._fail(error)
                wake_at = -math.inf
            if wake_at == -math.inf and self._end():
                return

    def _step(self) -> float:
        """Each role that is due makes its next call. Returns when one is due again."""
        self._fetcher.tick(time.monotonic())
        for role in self._roles:
            now = time.monotonic()
            if now >= self._reconnector.due_at(role, now):
                if role is not self._fetcher:
                    self._fetcher.hand_over()
                self._reconnector.attempt(role, now)
        now = time.monotonic()
        wake_at = min(self._fetcher.tick(now), self._retire_stopped(now))
        self._listen(now)
        if now < self._reconnector.due_at(self._fetcher, now) and self._fetcher.hand_over():
            return now  # tasks in a buffer have timers of their own
        return min(wake_at, *(self._reconnector.due_at(role, now) for role in self._roles))

    def _listen(self, now: float) -> None:
        if self._fetcher.is_busy(now):
            self._stream.listen(self, COMMAND_TOPIC)
        elif self._fetcher.buffers:
            self._stream.listen(
                self, COMMAND_TOPIC | PUSH_TOPICS | dict.fromkeys(self._bound, "id")
            )

    # What one role has found out, for the others.

    def _on_fetched(self, reply: ExchangeReply, fetched: list[Fetched], now: float) -> None:
        self._scheduler.set_clock(reply.clock, now)
        self._maintainer.help_with_backlog(now + max(0, reply.upkeep_in))
        if reply.notifications:
            self._notify(reply.notifications)
        lease_ran_out = reply.lease_ends_in is not None and reply.lease_ends_in <= 0
        reap_at = max(now, self._reconnector.calm_at(now)) if lease_ran_out else math.inf
        for queue, got, was_active, lost_race, left_slot_free in fetched:
            if not self._fetcher.serves(queue.name):
                continue
            upkeep_at = now + got.upkeep_in + 0.001 if got.upkeep_in > 0 else now
            self._maintainer.set_upkeep(queue.name, min(upkeep_at, reap_at))
            self._scheduler.set_next(queue.name, got.next_schedule, reply.clock)
            if was_active:
                self._notifier.on_activity(queue)
            if lost_race:
                self._maintainer.count_rivals()
            if left_slot_free:
                self._notifier.wake_queues([queue.name])

    def _on_stored(self, batch: list[Completion], reply: ReportReply) -> None:
        now = time.monotonic()
        ended = [one.outcome for one in batch if one.outcome["state"] in ENDED]
        if ttls := [one.get("wait", math.inf) for one in ended if not one.get("drop")]:
            self._maintainer.sweep_after(min(ttls), now)
        for queue in {completion.task.queue for completion in batch}:
            self._notifier.on_activity(queue)
        self._notify(reply.notifications)

    def _on_registered(self, registered: Registered) -> None:
        self._bound = registered.bound
        self._session.local(RecordIds).learn(registered.id_patterns)
        self._fetcher.set_rivals(registered.rivals)
        self._notify(registered.notifications)

    def _notify(self, told: Notifications, changed: Iterable[str] = ()) -> None:
        """This worker looks at once, and the notifier tells the others."""
        for queue in (*told.wake_queues, *changed):
            self._fetcher.look(queue)
        if RENEW_NOW in told.wake_queues:
            self._heartbeat.renew_now()
        self._notifier.wake_queues(told.wake_queues)
        self._notifier.send_statuses(told.status_updates)
        if told.upkeep_due:
            self._maintainer.help_with_backlog(time.monotonic())

    def _on_outage(self, error: Exception | None) -> None:
        for queue in self._queues():
            if error:
                queue.report(error, "Lost PocketBase, and trying again", logging.WARNING)
                queue.listeners.emit("disconnected", error)
            else:
                queue.log_later(logging.INFO, "Reached PocketBase again")
                queue.listeners.emit("connected", queue.name)
        if not error:
            self._maintainer.register()
            self._scheduler.start_afresh()
            self.on_subscribed()

    def _queues(self) -> list[QueueConfig]:
        return list({buffer.queue.name: buffer.queue for buffer in self._fetcher.buffers}.values())

    # Consumers come and go.

    def _add(self, buffer: Buffer, consumer: Consumer) -> None:
        self._dismissed = False
        self._reconnector.fit_lease(buffer.options.lease)
        self._fetcher.add(buffer, consumer)
        self._maintainer.add(
            buffer, buffer.queue, buffer.capacity.concurrency * buffer.capacity.batch
        )
        self._scheduler.save(buffer.queue)
        if buffer.options.renews:
            self._heartbeat.start()

    def _refresh(self, name: str) -> None:
        for queue in self._fetcher.queues_named(name):
            self._scheduler.save(queue)
            self._notifier.on_activity(queue)

    def _retire_stopped(self, now: float) -> float:
        """Let go of the buffers that have stopped and hold nothing, or cannot reach the server."""
        stopping = [
            (one, one.stop_by) for one in self._fetcher.active_buffers if one.stop_by is not None
        ]
        flush = math.inf if self.is_up else self.intervals.flush
        if done := [one for one, stop_by in stopping if not one.locks or now >= stop_by + flush]:
            lasting = [buffer.queue.name for buffer in done if buffer.options.renews]
            consumers = list(map(self._remove, done))
            self._leave_at = now + (0 if lasting else self.intervals.linger)
            try:
                if lasting:  # we may have had their timers, or have won their last races
                    self._notifier.wake_queues(lasting)
                    self._maintainer.register()
                    self._say_goodbye(now)
            finally:
                for buffer, consumer in zip(done, consumers, strict=True):
                    if buffer.locks:
                        lost = ServerUnavailable(
                            "The worker stopped while PocketBase was not answering."
                        )
                        buffer.queue.report(lost, "Some tasks will run again", logging.WARNING)
                    consumer.close(None)
        return min((at + flush for one, at in stopping if one not in done), default=math.inf)

    def _remove(self, buffer: Buffer) -> Consumer:
        consumer = self._fetcher.remove(buffer)
        self._maintainer.remove(buffer)
        self._notifier.forget(buffer.queue)
        if not self._fetcher.serves(buffer.queue.name):
            self._scheduler.forget(buffer.queue.name)
        return consumer

    def _say_goodbye(self, now: float) -> None:
        """Nobody waits for these in an outage: polls and leases make up for them."""
        session = self._session.impatient(self.intervals.flush, is_paced=True)
        if self.is_up:
            with contextlib.suppress(ServerUnavailable, ServerError):
                if not self._fetcher.buffers and (
                    self._dismissed or not self._heartbeat.holds_locks(now)
                ):
                    self._scheduler.start_afresh()
                    run(self._maintainer.leave(session, now))
                run(self._notifier.flush(session))

    def _leave(self) -> float:
        """With no consumer left: when to look again, or minus infinity to end now."""
        now = time.monotonic()
        if self.is_up and min(self.completer.due_at(now), self._fetcher.due_at(now)) < math.inf:
            return math.inf
        if not self._dismissed and self._heartbeat.holds_locks(now):  # of jobs that were reserved
            self._leave_at = now + self.intervals.linger
        if now < self._leave_at and not self._dismissed:
            return self._leave_at
        self._say_goodbye(now)
        return -math.inf

    def _fail(self, error: BaseException) -> None:
        """Stop with no word to the server. The leases run out, and the tasks run again."""
        for queue in self._queues():
            queue.report(error, "The worker cannot go on")
            if not isinstance(error, PBQueueError):
                queue.log_later(logging.ERROR, "This is a fault in pbqueue", error=error)
        self._fetcher.abandon()
        self.completer.abandon(error)
        for buffer in list(self._fetcher.buffers):
            self._remove(buffer).close(error)

    def _end(self) -> bool:
        self._stream.leave(self)
        self._heartbeat.stop()
        self._scheduler.start_afresh()
        _running.get().discard(self)
        if not (ended := self._mailbox.close()):
            _running.get().add(self)
        return ended


def _raise(error: BaseException) -> None:
    raise error
