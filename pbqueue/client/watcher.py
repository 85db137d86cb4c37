"""Waiting for tasks to end. All of a process's waiters share one thread and one stream."""

import itertools
import threading
import time
from concurrent.futures import Future
from typing import Any

from pbqueue.engine import tasks
from pbqueue.engine.calls import REPORTS
from pbqueue.engine.notifications import COMMAND_TOPIC, ENDS_NOTHING, OUTCOME_TOPIC
from pbqueue.errors import ServerError, ServerUnavailable
from pbqueue.model.values import ENDED, Status
from pbqueue.wire.drivers import run
from pbqueue.wire.process import start_thread
from pbqueue.wire.realtime import Stream
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps, Wait
from pbqueue.worker.config import Intervals

POLL, LONGEST_POLL = 5.0, 60.0  # the net under a stream that has died silently
LEAST_GAP = 0.25  # between two looks at every awaited task
RETRY_GAP = 1.0
LAST_LOOK = 5.0  # how long a waiter whose time is up gives the server to answer
LINGER = 10.0
_TOPICS = COMMAND_TOPIC | OUTCOME_TOPIC


class Waiter(Future[Status | None]):
    def __init__(self, task_id: str, *, kept: bool, patient: bool) -> None:
        super().__init__()
        self.task_id = task_id
        self.kept = kept
        self.patient = patient
        """If not, it takes any status, or any error."""

    def is_content_with(self, status: Status | None) -> bool:
        pending = status and status.state not in ENDED and (self.kept or status.kept)
        return not (self.patient and pending)


class Watcher:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._stream = session.local(Stream)
        self._lock = threading.Lock()
        self._woken = threading.Event()
        self._waiters: dict[str, set[Waiter]] = {}
        self._unread: set[str] = set()
        self._doubt = False
        """Whether a task may have ended with no event that names it."""
        self._looked_at_all = self._poll_at = self._last_used = self._entered_at = 0.0
        self._least_gap = max(LEAST_GAP, 4 * session.local(Intervals.of).pace)
        self._thread: threading.Thread | None = None

    def until_ended(
        self, task_id: str, timeout: float | None, *, kept: bool
    ) -> Steps[Status | None]:
        """The task's status once it has ended or `timeout` has passed; None if it is gone.

        Unless the caller knows it to be `kept`, a task that is not returns at once.
        """
        if timeout == 0:  # worth neither a thread nor a stream
            (shown,) = yield from tasks.show(self._session.impatient(), [task_id])
            return shown and shown.status
        # An event may have been lost, so one last look follows. Many waiters share that too.
        for patient, wait in ((True, timeout), (False, LAST_LOOK)):
            waiter = Waiter(task_id, kept=kept, patient=patient)
            self._enter(waiter)
            try:
                if (yield Wait(waiter, wait)):
                    return waiter.result()
            finally:
                self._leave(waiter)
        raise ServerUnavailable("PocketBase is not answering.")

    def _enter(self, waiter: Waiter) -> None:
        with self._lock:
            self._waiters.setdefault(waiter.task_id, set()).add(waiter)
            self._unread.add(waiter.task_id)
            self._entered_at = time.monotonic()
            self._poll_at = min(self._poll_at, self._entered_at + POLL)
            self._thread = self._thread or start_thread("watcher", self._run)
        self._woken.set()

    def _leave(self, waiter: Waiter) -> None:
        with self._lock:
            self._last_used = time.monotonic()
            self._waiters[waiter.task_id].remove(waiter)
            if not self._waiters[waiter.task_id]:
                del self._waiters[waiter.task_id]

    # The stream's thread.

    def on_event(self, collection: str, action: str, record: dict[str, Any]) -> None:
        if collection == REPORTS:
            with self._lock:
                self._unread.update(self._waiters.keys() & record["ended"].split())
            if self._unread:
                self._woken.set()
        elif record["verb"] not in ENDS_NOTHING:
            self.on_subscribed()

    def on_subscribed(self) -> None:
        self._doubt = True
        self._woken.set()

    # The watcher's thread.

    def _run(self) -> None:
        self._poll_at = time.monotonic() + POLL
        while True:
            self._woken.wait(max(0, self._next_look_at_all() - time.monotonic()))
            self._woken.clear()
            now = time.monotonic()
            with self._lock:
                if not self._waiters and now > self._last_used + LINGER:
                    self._stream.leave(self)
                    self._thread = None
                    return
                ids, self._unread = self._unread, set()
                if now >= self._next_look_at_all():
                    ids, self._doubt, self._looked_at_all = set(self._waiters), False, now
            if now >= self._poll_at:
                self._poll_at = now + min(max(POLL, (now - self._entered_at) / 4), LONGEST_POLL)
            if ids:
                self._look(list(ids))

    def _next_look_at_all(self) -> float:
        return (
            min(self._poll_at, self._looked_at_all + self._least_gap)
            if self._doubt
            else self._poll_at
        )

    def _look(self, ids: list[str]) -> None:
        """Each new subscription has all tasks read again, so that no end falls between the two."""
        first_contact = not self._session.login.token
        try:
            self._stream.listen(self, _TOPICS)
            found = run(
                tasks.show(self._session if first_contact else self._session.impatient(), ids)
            )
            self._wake(dict(zip(ids, found, strict=True)))
        except Exception as error:
            self._poll_at = time.monotonic() + RETRY_GAP
            outage = isinstance(error, ServerUnavailable | ServerError) and not first_contact
            self._fail(error, spare_the_patient=outage)

    def _wake(self, found: dict[str, tasks.Shown | None]) -> None:
        with self._lock:
            for task_id, shown in found.items():
                status = shown and shown.status
                for waiter in self._waiters.get(task_id, ()):
                    if waiter.is_content_with(status) and not waiter.done():
                        waiter.set_result(status)

    def _fail(self, error: Exception, *, spare_the_patient: bool) -> None:
        with self._lock:
            for waiter in itertools.chain(*self._waiters.values()):
                if not (waiter.done() or (waiter.patient and spare_the_patient)):
                    waiter.set_exception(error)
