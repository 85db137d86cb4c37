"""A worker's record of the tasks that it holds."""

import asyncio
import contextlib
import contextvars
import logging
import math
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

from pbqueue.engine import run_times
from pbqueue.engine.claim import MOST_DETAILS, Ack, ClaimReply, Details
from pbqueue.engine.report import Outcome
from pbqueue.errors import JobTimeout, LeaseLost
from pbqueue.model.retry import Retry
from pbqueue.wire.records import Writes
from pbqueue.wire.session import Session, on_behalf_of
from pbqueue.wire.steps import Steps
from pbqueue.worker.config import ClaimOptions, QueueConfig

T = TypeVar("T")

NO_DETAILS = Details()
RENEWALS_PER_LEASE = 4
LOG_LINE = "Task %s of %s, attempt %d: %s"


def renewal_gap(lease: float) -> float:
    """A long lease has time enough to spare with fewer renewals."""
    return max(lease / RENEWALS_PER_LEASE, lease / 2 - 5)


class Claim:
    """The tasks that one request took. Its id is their fence."""

    def __init__(
        self,
        id: str,
        queue: QueueConfig,
        options: ClaimOptions,
        asked_at: float,
        now: float,
        clock: float,
    ) -> None:
        self.id = id
        self.queue = queue
        self.options = options
        self.pid = os.getpid()
        self.arrived = now
        self.clock_offset = clock - now
        """Added to `time.monotonic()`, it gives the server's time."""
        self.charged_at: float | None = None
        """When a shared limit was charged for its tasks, on the server's clock."""
        self.stop_by: Callable[[], float | None] = lambda: None
        """When its consumer gives back what still runs, once it is stopping."""
        self.size = 0
        self.open: dict[str, ClaimedTask] = {}
        """Those with no outcome yet. Whoever pops one from here completes it."""
        self.succeeded: list[str] = []
        """The ids of the plain successes that no exchange has taken yet."""
        self.run_times: list[float] = []
        """Of the jobs that have ended since a call last took them."""
        self.logs_successes = queue.is_logged(logging.DEBUG)
        self.locks = 0
        """How many have no outcome stored on the server."""
        self._rows = 0, 0
        self.renewed(asked_at)

    def fill(self, reply: ClaimReply) -> list["ClaimedTask"]:
        tasks = [ClaimedTask(self, *row) for row in reply.tasks]
        self.open = {task.id: task for task in tasks}
        self.locks, self.size = len(tasks), reply.size
        self._rows = reply.first_lock, reply.first_lock + len(tasks) - 1
        return tasks

    def ack(self, ids: list[str]) -> Ack:
        first, last = self._rows
        return Ack(self.queue.name, self.id, first, last, None if len(ids) > last - first else ids)

    def renewed(self, asked_at: float) -> None:
        """Counting from when we asked errs on the safe side of the server's clock."""
        self.good_until = asked_at + self.options.lease
        self.renew_at = asked_at + renewal_gap(self.options.lease)

    def unlock(self, count: int) -> None:
        """Only the control thread calls this."""
        self.locks = max(0, self.locks - count)


def take_run_times(claims: Iterable[Claim]) -> run_times.Rows:
    by_queue: dict[str, list[float]] = {}
    for claim in claims:
        if some := claim.run_times[:]:
            by_queue.setdefault(claim.queue.name, []).extend(some)
            del claim.run_times[: len(some)]
    return [row for queue, times in by_queue.items() for row in run_times.histogram(queue, times)]


class Closing(Protocol):
    def close(self, *, has_succeeded: bool) -> Steps[None]: ...


class ClaimedTask:
    """The class attributes are defaults, which keeps making one cheap."""

    details = NO_DETAILS
    task: Any = None
    """The decoded payload."""
    started = math.inf
    runs_alone = False
    stop: Exception | None = None
    """Why its handler should give up."""
    interrupt: Callable[[], object] | None = None
    overran = False
    """Whether its handler was still running well after its timeout."""
    writes: Writes | None = None
    retry: Retry | None = None
    """A policy of its own, in place of its handler's."""
    middleware: "contextlib.ExitStack[bool | None] | None" = None
    context: contextvars.Context | None = None
    """As it was inside the middleware."""
    run: "Closing | None" = None
    """Once its handler has used a durable step."""
    noted_at = -math.inf
    """When its progress was last sent."""
    spent: float | None = None
    """What its job has said that it really cost."""
    progressed = False
    """Whether this run has stored a checkpoint."""
    chosen: "Completion | None" = None
    """The outcome that its job has picked with `ack`, `release` or `fail`, or by parking."""
    awaited: "tuple[Completion, Future[None]] | None" = None
    """An outcome that someone waits for, until it is stored."""

    def __init__(
        self, claim: Claim, id: str, payload: str | None, details: Sequence[Any] = ()
    ) -> None:
        self.claim = claim
        self.id = id
        self.payload = payload or "null"
        if details:
            self.details = Details(*details[:MOST_DETAILS])

    @property
    def queue(self) -> QueueConfig:
        return self.claim.queue

    @property
    def attempt(self) -> int:
        return self.details.attempts + 1

    @property
    def counted_attempt(self) -> int:
        """Those before a new checkpoint do not count."""
        return 1 if self.progressed else self.attempt

    @property
    def is_parked(self) -> bool:
        return bool(self.chosen and "parked_on" in self.chosen.outcome)

    @property
    def is_open(self) -> bool:
        return self.id in self.claim.open

    def waits_for(self, session: Session) -> bool:
        """A job's calls to its own server wait out an outage for as long as the worker does."""
        own = self.claim.queue.session
        is_own = session is own or session.settings.url == own.settings.url
        return is_own and self.is_open and self.stop is None and os.getpid() == self.claim.pid

    def patiently(self, steps: Steps[T]) -> Steps[T]:
        """As the job's own, also on a thread that the handler has started."""
        caller = None if self.claim.options.pulled else self
        return steps if on_behalf_of.get() is caller else _on_behalf_of(caller, steps)

    def halt(self, why: Exception) -> None:
        if self.stop is None:
            self.stop = why
            if interrupt := self.interrupt:
                interrupt()

    def timed_out(self) -> JobTimeout:
        return JobTimeout(f"The handler ran past its timeout of {self.claim.options.timeout:g} s.")

    def lease_lost(self) -> LeaseLost:
        return LeaseLost(
            f"Task {self.id} is no longer held: its lease ran out, or it was deleted. "
            "Another worker may run it. Use a longer lease."
        )

    def log(self, level: int, message: str, error: BaseException | None = None) -> None:
        where = self.id, self.queue.name, self.attempt
        fields: Any = {"error": error, "task_id": self.id, "attempt": self.attempt}
        write = partial(self.queue.log, level, LOG_LINE, *where, message, **fields)
        if asyncio._get_running_loop():  # a slow log handler would hold up the loop's other jobs
            self.queue.listeners.defer(partial(contextvars.copy_context().run, write))
        else:
            write()

    def log_later(self, level: int, message: str) -> None:
        self.queue.listeners.defer(lambda: self.log(level, message))


def _on_behalf_of(caller: ClaimedTask | None, steps: Steps[T]) -> Steps[T]:
    token = on_behalf_of.set(caller)
    try:
        return (yield from steps)
    finally:
        on_behalf_of.reset(token)


Tasks = list[ClaimedTask]
"""Those of one call of the handler: one, or a batch."""


class Completion(NamedTuple):
    """A job's outcome, with what listeners are told once it is stored."""

    task: ClaimedTask
    outcome: Outcome
    result: Any = None
    error: BaseException | None = None
