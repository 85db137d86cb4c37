"""When a worker may make each call: through outages, and within a budget."""

import contextlib
import functools
import math
import random
import threading
import time
from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

from pbqueue.errors import PBQueueError, RateLimited, ServerError, ServerUnavailable
from pbqueue.wire.budget import Budget
from pbqueue.wire.drivers import run
from pbqueue.wire.server import TIMEOUT
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps
from pbqueue.worker.claims import RENEWALS_PER_LEASE

Urgency = Literal["renewal", "outcome", "routine"]


class Role(Protocol):
    """A part of the worker that makes calls. If one fails, the role is still due."""

    @property
    def urgency(self) -> Urgency: ...

    def due_at(self, now: float) -> float: ...

    def run(self, session: Session, now: float) -> Steps[None]:
        """One bounded piece of its work."""


class _Trouble(NamedTuple):
    failures: int
    retry_at: float


class Reconnector:
    """Each role backs off by itself, so a call that keeps failing holds up no other."""

    def __init__(
        self,
        session: Session,
        calm: float,
        holds_locks: Callable[[], bool],
        on_change: Callable[[Exception | None], None],
    ) -> None:
        """`on_change` is told the cause when an outage begins, and None when it ends."""
        self._session = session
        self._calm = calm
        self._holds_locks = holds_locks
        self._on_change = on_change
        self._lock = threading.Lock()
        self._failing: dict[Role, _Trouble] = {}
        self._throttled_until = self._calm_at = 0.0
        self._usual_timeout = TIMEOUT / RENEWALS_PER_LEASE
        self._timeouts: dict[Role, int] = {}
        self._turns: list[Role] = []
        """The roles that have called, the latest last."""

    @property
    def is_up(self) -> bool:
        return not self._failing

    def calm_at(self, now: float) -> float:
        """When the last outage has been over long enough for all workers to have renewed."""
        return self._calm_at if self.is_up else now + self._calm

    def fit_lease(self, lease: float) -> None:
        """A call that hangs must be given up in time to repeat it within the shortest lease."""
        self._usual_timeout = min(self._usual_timeout, max(1, lease / RENEWALS_PER_LEASE))

    def due_at(self, role: Role, now: float) -> float:
        return self._after_troubles(role, self._within_budget(role, role.due_at(now), now), now)

    def _within_budget(self, role: Role, due_at: float, now: float) -> float:
        """Of the routine calls, that of the role which has waited longest gets the next token."""
        if due_at == math.inf or role.urgency == "renewal" or not (budget := self.budget):
            return due_at
        turn = (self._turns.index(role) + 1) / 10 if role in self._turns else 0
        return max(due_at, budget.paced_at(now, is_urgent=role.urgency == "outcome", turn=turn))

    @functools.cached_property
    def budget(self) -> Budget | None:
        """Faulty settings are told of by the first call."""
        with contextlib.suppress(PBQueueError):
            return self._session.server.budget
        return None

    def _after_troubles(self, role: Role, due_at: float, now: float) -> float:
        if trouble := self._failing.get(role):
            if role.due_at(now) <= now:
                return max(due_at, trouble.retry_at, self._throttled_until)
            self._recover(role, now)  # its work has fallen away
        return max(due_at, self._throttled_until)

    def attempt(self, role: Role, now: float) -> None:
        """A slow link must get through, so patience doubles with each time-out."""
        if role.urgency != "renewal":
            self._turns = [*(other for other in self._turns if other is not role), role]
        timeouts = self._timeouts.get(role, 0)
        timeout = min(self._usual_timeout * 2**timeouts, 4 * TIMEOUT)
        try:
            run(role.run(self._session.impatient(timeout, is_paced=True), now))
        except (ServerUnavailable, ServerError) as error:
            ended = time.monotonic()
            self._timeouts[role] = min(7, timeouts + (ended - now >= timeout))
            self.on_failure(role, error, ended)
        else:
            ended = time.monotonic()
            if timeouts and ended - now < self._usual_timeout / 4:
                self._timeouts[role] = 0
            self._recover(role, ended)

    def on_failure(self, role: Role, error: Exception, now: float) -> None:
        # Reaping waits only a moment for the holders of locks to come back.
        longest = 0.2 if not isinstance(error, ServerError) and self._holds_locks() else 2
        with self._lock:
            began = self.is_up
            failures = self._failing.get(role, _Trouble(0, 0)).failures + 1
            wait = min(longest, 0.02 * 2 ** min(failures, 10)) * random.uniform(0.7, 1)
            self._failing[role] = _Trouble(failures, now + wait)
            if isinstance(error, RateLimited):
                self._throttled_until = now + error.retry_after
            if began:
                self._on_change(error)

    def _recover(self, role: Role, now: float) -> None:
        if role in self._failing:
            with self._lock:
                self._calm_at = now + self._calm
                if self._failing.pop(role, None) and self.is_up:
                    self._on_change(None)

    def forget(self, role: Role) -> None:
        """It has stopped, so its troubles are over."""
        with self._lock:
            self._failing.pop(role, None)
