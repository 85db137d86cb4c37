"""Renewing leases, on a thread that does nothing else. So no slow call or callback can cost one."""

import math
import threading
import time
from collections.abc import Callable
from typing import Final

from pbqueue.engine import report
from pbqueue.errors import LeaseLost, TaskCancelled
from pbqueue.wire.process import start_thread
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps
from pbqueue.worker.claims import Claim, ClaimedTask
from pbqueue.worker.reconnector import Reconnector


def renew(session: Session, claims: list[Claim], now: float) -> Steps[None]:
    """Also stops the jobs whose locks are gone, or have a request to cancel."""
    cancels = yield from report.renew(session, [claim.id for claim in claims])
    for claim in claims:
        claim.renewed(now)
        for task in list(claim.open.values()):
            if (cancel := cancels.get((claim.id, task.id))) is None:
                task.halt(task.lease_lost())
            elif cancel:
                task.halt(TaskCancelled(f"Task {task.id} was cancelled.", task.id))


def touch(task: ClaimedTask) -> Steps[None]:
    """Renew one job's lease from the caller's thread. Raises `LeaseLost`."""
    yield from renew(task.queue.session, [task.claim], time.monotonic())
    if isinstance(task.stop, LeaseLost):
        raise task.stop


class Heartbeat:
    urgency: Final = "renewal"

    def __init__(self, reconnector: Reconnector, on_error: Callable[[BaseException], None]) -> None:
        self._reconnector = reconnector
        self._on_error = on_error
        self._changed = threading.Condition()
        self._claims: list[Claim] = []
        self._prune_at = 0
        self._alarm = math.inf
        self._at_once = self._has_reserved = False
        self._thread: threading.Thread | None = None

    def add(self, claim: Claim) -> None:
        with self._changed:
            self._claims.append(claim)
            self._has_reserved |= not claim.options.renews
            if len(self._claims) > self._prune_at:
                self._prune(claim.arrived)
            if claim.options.renews and claim.renew_at < self._alarm:
                self._alarm = claim.renew_at
                self.start()
                self._changed.notify()

    def start(self) -> None:
        """Best before the first claim: some Pythons start no thread once the main one has ended."""
        with self._changed:
            self._thread = self._thread or start_thread("heartbeat", self._run)

    def renew_now(self) -> None:
        """Which also reads the requests to cancel."""
        with self._changed:
            self._at_once = bool(self._renewable())
            self._changed.notify()

    def holds_locks(self, now: float) -> bool:
        with self._changed:
            self._prune(now)
            return bool(self._claims)

    def renews_all(self) -> bool:
        """Whether it has never held a job that was reserved, whose lease may run out."""
        return not self._has_reserved

    def stop(self) -> None:
        with self._changed:
            self._thread, self._alarm, self._claims = None, math.inf, []
            self._changed.notify_all()

    def _prune(self, now: float) -> None:
        """A reserved job is renewed only by its `touch`, and is forgotten when its lease ends."""
        self._claims = [
            c for c in self._claims if c.locks and (c.options.renews or now < c.good_until)
        ]
        self._prune_at = 2 * len(self._claims) + 4

    def _renewable(self) -> list[Claim]:
        return [claim for claim in self._claims if claim.locks and claim.options.renews]

    # A role, as those of the control thread are.

    def due_at(self, now: float) -> float:
        due_at = min((claim.renew_at for claim in self._renewable()), default=math.inf)
        return 0 if self._at_once and due_at < math.inf else due_at

    def run(self, session: Session, now: float) -> Steps[None]:
        """Once one claim is due, all are renewed."""
        asked, self._at_once = self._at_once, False
        try:
            yield from renew(session, self._renewable(), now)
        except BaseException:
            self._at_once |= asked
            raise

    def _run(self) -> None:
        try:
            while self._await_renewal():
                self._reconnector.attempt(self, time.monotonic())
        except BaseException as error:
            self.stop()
            self._on_error(error)
        finally:
            self._reconnector.forget(self)

    def _await_renewal(self) -> bool:
        with self._changed:
            while self._thread is threading.current_thread():
                now = time.monotonic()
                self._alarm = self._reconnector.due_at(self, now)
                if self._alarm <= now:
                    return True
                self._changed.wait(None if self._alarm == math.inf else self._alarm - now)
        return False
