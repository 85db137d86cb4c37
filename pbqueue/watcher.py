"""Waiting for tasks to end. All of a process's waiters share one thread and one stream."""

import threading
import time
from concurrent.futures import Future
from typing import Any

from pbqueue.engine import reading
from pbqueue.engine.calls import REPORTS
from pbqueue.engine.working import ORDERS
from pbqueue.errors import ServerError, ServerUnavailable
from pbqueue.process import start_thread
from pbqueue.task import ENDED, Status
from pbqueue.wire.drivers import run
from pbqueue.wire.realtime import Stream
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps, Wait

POLL = 5.0  # the net under a stream that has died silently
LEAST_GAP = 0.25  # between two looks at every awaited task
RETRY_GAP = 1.0
LAST_LOOK = 5.0  # how long a waiter whose time is up gives the server to answer
LINGER = 10.0
_TOPICS = ORDERS | {REPORTS: "ended"}
_ENDS_NOTHING = ("push", "publish", "tick", "pause", "configure")

Waiter = Future[Status | None]


class Watcher:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._stream = session.local(Stream)
        self._lock = threading.Lock()
        self._woken = threading.Event()
        self._waiters: dict[str, dict[Waiter, bool]] = {}
        self._unread: set[str] = set()
        self._doubt = False
        """Whether a task may have ended with no event that names it."""
        self._looked_at_all = self._poll_at = self._last_used = 0.0
        self._thread: threading.Thread | None = None

    def until_ended(
        self, task_id: str, timeout: float | None, *, kept: bool
    ) -> Steps[Status | None]:
        """The task's status once it has ended or `timeout` has passed; None if it is gone.

        Unless the caller knows it to be `kept`, a task that is not returns at once.
        """
        if timeout != 0:
            waiter = self._enter(task_id, kept)
            try:
                if (yield Wait(waiter, timeout)):
                    return waiter.result()
            finally:
                self._leave(task_id, waiter)
        (shown,) = yield from reading.show(
            self._session, [task_id], patient=False, timeout=LAST_LOOK
        )
        return shown and shown.status

    def _enter(self, task_id: str, kept: bool) -> Waiter:
        waiter: Waiter = Future()
        with self._lock:
            self._waiters.setdefault(task_id, {})[waiter] = kept
            self._unread.add(task_id)
            self._thread = self._thread or start_thread("watcher", self._run)
        self._woken.set()
        return waiter

    def _leave(self, task_id: str, waiter: Waiter) -> None:
        with self._lock:
            self._last_used = time.monotonic()
            del self._waiters[task_id][waiter]
            if not self._waiters[task_id]:
                del self._waiters[task_id]

    # The stream's thread.

    def hear(self, collection: str, action: str, record: dict[str, Any]) -> None:
        if collection == REPORTS:
            with self._lock:
                self._unread.update(self._waiters.keys() & record["ended"].split())
            if self._unread:
                self._woken.set()
        elif record["op"] not in _ENDS_NOTHING:
            self.hear_reconnect()

    def hear_reconnect(self) -> None:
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
            if polling := now >= self._poll_at:
                self._poll_at = now + POLL
            if ids:
                self._look(list(ids), polling=polling)

    def _next_look_at_all(self) -> float:
        return min(self._poll_at, self._looked_at_all + LEAST_GAP) if self._doubt else self._poll_at

    def _look(self, ids: list[str], *, polling: bool) -> None:
        """Listen first and read second, so that no end falls between the two."""
        first_contact = not self._session.token
        try:
            if self._stream.listen(self, _TOPICS):
                self.hear_reconnect()
            found = run(reading.show(self._session, ids, patient=first_contact))
            self._wake(dict(zip(ids, found, strict=True)))
            if polling and any(one and one.status.state == "blocked" for one in found):
                run(reading.catch_up(self._session, patient=False))  # a parent may have expired
        except Exception as error:
            if isinstance(error, ServerUnavailable | ServerError) and not first_contact:
                self._poll_at = time.monotonic() + RETRY_GAP
            else:
                self._fail_all(error)

    def _wake(self, found: dict[str, reading.Shown | None]) -> None:
        with self._lock:
            for task_id, shown in found.items():
                status = shown and shown.status
                for waiter, kept in self._waiters.get(task_id, {}).items():
                    over = not status or status.state in ENDED or not (kept or status.kept)
                    if over and not waiter.done():
                        waiter.set_result(status)

    def _fail_all(self, error: Exception) -> None:
        with self._lock:
            for waiters in self._waiters.values():
                for waiter in waiters:
                    if not waiter.done():
                        waiter.set_exception(error)
