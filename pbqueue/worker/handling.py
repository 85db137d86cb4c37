"""The steps around a handler's call: take, decode, judge. Both executors share them."""

import logging
import math
import random
import time
from typing import Any

from pbqueue.errors import (
    Fail,
    JobTimeout,
    LeaseLost,
    PayloadError,
    Snooze,
    TaskCancelled,
)
from pbqueue.wire.steps import Steps
from pbqueue.worker import direct, outcomes
from pbqueue.worker.claim import Held, Settled
from pbqueue.worker.feed import Feed
from pbqueue.worker.handler import Handler
from pbqueue.worker.job import Job, timed_out
from pbqueue.worker.loop import Worker
from pbqueue.worker.prefetch import Prefetch
from pbqueue.worker.source import Source

OVERRUN_AFTER = 0.1  # past its timeout, for a handler that was told to stop


class HandlerFeed(Feed):
    isolates = True

    def __init__(self, source: Source, handler: Handler) -> None:
        super().__init__(
            source,
            source.session.local(Worker),
            handler.concurrency * (handler.batch or 1),
            handler.lease,
            handler.max_stalls,
            Prefetch(handler.prefetch, handler.concurrency),
        )
        self.handler = handler
        self.timeout = handler.timeout

    def begin(self) -> list[Held]:
        """The tasks for one call of the handler, decoded. Empty if none are ready."""
        size = self.handler.batch or 1
        group: list[Held] = []
        if size > 1 and not self.can_begin():
            return group
        while len(group) < size and (held := self.take()):
            if decode(held):
                group.append(held)
        return group

    def can_begin(self) -> bool:
        return time.monotonic() >= self._batch_due()

    def _batch_due(self) -> float:
        try:
            arrived = self.buffer[0].claim.arrived
        except IndexError:
            return math.inf
        full = len(self.buffer) >= (self.handler.batch or 1) or self.worker.last_chances.busy
        return 0 if full else arrived + self.handler.batch_wait

    def call(self, group: list[Held]) -> Any:
        handler = self.handler
        if handler.batch:
            if self.buffer:  # the next batch needs a timer
                self.worker.wake()
            tasks = [held.task for held in group]
            jobs: list[list[Job]] = [list(map(Job, group))] if handler.takes_job else []
            return handler.function(tasks, *jobs)
        if handler.takes_job:
            return handler.function(group[0].task, Job(group[0]))
        return handler.function(group[0].task)

    def end(self, group: list[Held], result: Any, error: BaseException | None) -> list[Settled]:
        """Settle the tasks of a call. Returns the successes that have records to `commit`."""
        now = time.monotonic()
        took = now - group[0].started
        self.prefetch.record(took, now, len(group))
        if self.handler.batch:
            ends = _per_item(len(group), result, error)
        elif error is None and took <= self.timeout and self._is_plain_success(group[0]):
            self.acknowledge(group[0])
            return []
        else:
            ends = [(result, error)]
        to_commit = []
        for held, (own_result, own_error) in zip(group, ends, strict=True):
            if took > self.timeout:
                held.halt(timed_out(held))
            if own_error is None and self._is_plain_success(held):
                self.acknowledge(held)
                continue
            settled = self._judge(held, own_result, own_error)
            if held.writes and settled.outcome["state"] == "succeeded":
                to_commit.append(settled)
            else:
                self.settle(*settled)
        return to_commit

    def _is_plain_success(self, held: Held) -> bool:
        return held.stop is None and held.chosen is None and self.is_plain(held)

    def _judge(self, held: Held, result: Any, error: BaseException | None) -> Settled:
        if isinstance(held.stop, TaskCancelled):
            held.log(logging.INFO, "cancelled")
            return Settled(held, outcomes.ended(held, "cancelled", "It was cancelled as it ran."))
        if isinstance(held.stop, LeaseLost) or self._is_refused_by_exit(error):
            return Settled(held, outcomes.given_back())
        if isinstance(held.stop, JobTimeout):
            if error is not None and error is not held.stop:  # show where it was interrupted
                held.stop.__traceback__ = error.__traceback__
            return self._failure(held, held.stop, tell=not held.overrun_reported)
        if held.chosen:
            return held.chosen
        try:
            if isinstance(error, Snooze):
                return Settled(held, outcomes.released(error.delay))
            if error is None:
                return Settled(held, outcomes.succeeded(held, result), result)
        except BaseException as unfit:  # a delay or a result; another run would end the same way
            return failure(held, unfit, None)
        return self._failure(held, error)

    def _is_refused_by_exit(self, error: BaseException | None) -> bool:
        """An interpreter that is ending starts no threads, which is no fault of the task's."""
        stopping = self.stop_by is not None and isinstance(error, RuntimeError)
        return stopping and "shutdown" in str(error)

    def _failure(self, held: Held, error: BaseException, *, tell: bool = True) -> Settled:
        retry = None if isinstance(error, Fail) else self.handler.retry
        wait = retry.wait(held.attempt, error, random.random()) if retry else None
        return failure(held, error, wait, tell=tell)

    def commit(self, to_commit: list[Settled]) -> Steps[None]:
        for settled in to_commit:
            try:
                yield from direct.settle(settled)
            except LeaseLost:
                self.settle(settled.held, outcomes.given_back())
            except Exception as error:
                self.settle(*self._failure(settled.held, error))

    def tend(self, now: float) -> float:
        wake_at = super().tend(now)
        if self.handler.batch and self.buffer:
            if (due := self._batch_due()) <= now:
                self.offer()
            else:
                wake_at = min(wake_at, due)
        if self.timeout < math.inf and self.claims:
            wake_at = min(wake_at, self._report_overruns(now))
        return wake_at

    def _report_overruns(self, now: float) -> float:
        """A thread cannot be killed. It keeps its lock, on which its failure is recorded."""
        wake_at = math.inf
        for held in self.holding():
            if held.overrun_reported:
                continue
            if now < (due := min(held.started, now) + self.timeout + OVERRUN_AFTER):
                wake_at = min(wake_at, due)
                continue
            held.halt(timed_out(held))
            held.overrun_reported = True
            fallback = self._failure(held, timed_out(held)).outcome
            self.worker.reporter.note(held, {"fallback": fallback})
        return wake_at

    def stuck_for(self) -> float:
        """For how many seconds the worst handler has been running past its timeout."""
        now = time.monotonic()
        overruns = (held for held in self.holding() if held.overrun_reported)
        return max((now - held.started - self.timeout for held in overruns), default=0)

    def finish(self, error: BaseException | None) -> None:
        self.source.listeners.emit("stopped", error)
        super().finish(error)


def decode(held: Held) -> bool:
    """A task that does not fit the queue's type fails alone, with its payload kept."""
    feed = held.claim.feed
    try:
        held.task = feed.source.codec.decode(held.payload)
    except BaseException as error:  # the type's own validators may raise anything
        feed.settle(*failure(held, error, None))
        return False
    return True


def failure(
    held: Held, error: BaseException, retry_in: float | None, *, tell: bool = True
) -> Settled:
    outcome = outcomes.failed(held, error, retry_in)
    if tell:
        trace = None if isinstance(error, Fail | PayloadError) else error
        if retry_in is None:
            held.log(logging.ERROR, f"failed: {outcome['summary']}", trace)
        else:
            held.log(logging.WARNING, f"retry in {retry_in:.1f} s: {outcome['summary']}", trace)
        held.claim.feed.source.listeners.emit("error", error)
    return Settled(held, outcome, None, error)


def _per_item(
    count: int, results: Any, error: BaseException | None
) -> list[tuple[Any, BaseException | None]]:
    if error is not None or results is None:
        return [(None, error)] * count
    if not isinstance(results, list | tuple) or len(results) != count:
        wrong = Fail(f"A batch handler must return None, or a list with {count} outcomes.")
        return [(None, wrong)] * count
    ends = (Fail(one.__name__) if _is_error_class(one) else one for one in results)
    return [(None, one) if isinstance(one, BaseException) else (one, None) for one in ends]


def _is_error_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, BaseException)
