"""Waiting for tasks to end. All of a process's waiters share one thread and one stream."""

import threading
import time
from concurrent.futures import Future
from typing import Any

from pbqueue.engine import reading
from pbqueue.engine.calls import COMMANDS, REPORTS
from pbqueue.errors import PBQueueError, ServerError, ServerUnavailable
from pbqueue.process import start_thread
from pbqueue.task import ENDED, Status
from pbqueue.wire.drivers import run
from pbqueue.wire.realtime import Stream
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps, Wait

POLL = 5.0  # the net under a stream that has died silently
LEAST_GAP = 0.25  # between two looks at every awaited task
LINGER = 10.0
_TOPICS = {REPORTS: "ended", COMMANDS: "op"}

Waiter = Future[Status | None]


class Watcher:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.Lock()
        self._woken = threading.Event()
        self._waiters: dict[str, dict[Waiter, bool]] = {}
        self._unread: set[str] = set()
        self._look_at_all = self._looked_at_all = self._last_used = 0.0
        self._thread: threading.Thread | None = None

    def until_ended(
        self, task_id: str, timeout: float | None, *, kept: bool
    ) -> Steps[Status | None]:
        """The task's status once it has ended or `timeout` has passed; None if it is gone.

        Unless the caller knows it to be `kept`, a task that is not returns at once.
        """
        waiter: Waiter = Future()
        with self._lock:
            self._waiters.setdefault(task_id, {})[waiter] = kept
            self._unread.add(task_id)
            self._thread = self._thread or start_thread("watcher", self._run)
        self._woken.set()
        try:
            if (yield Wait(waiter, timeout)):
                return waiter.result()
        finally:
            with self._lock:
                self._last_used = time.monotonic()
                del self._waiters[task_id][waiter]
                if not self._waiters[task_id]:
                    del self._waiters[task_id]
        (shown,) = yield from reading.show(self._session, [task_id], patient=False)
        return shown and shown.status

    def hear(self, collection: str, action: str, record: dict[str, Any]) -> None:
        if collection == REPORTS:
            with self._lock:
                self._unread.update(self._waiters.keys() & record["ended"].split())
            if self._unread:
                self._woken.set()
        elif record["op"] not in ("push", "publish", "tick"):
            self.hear_reconnect()

    def hear_reconnect(self) -> None:
        self._look_at_all = self._looked_at_all + LEAST_GAP
        self._woken.set()

    def _run(self) -> None:
        stream = self._session.local(Stream)
        self._look_at_all = time.monotonic() + POLL
        while True:
            self._woken.wait(max(0, self._look_at_all - time.monotonic()))
            self._woken.clear()
            now = time.monotonic()
            with self._lock:
                if not self._waiters and now > self._last_used + LINGER:
                    stream.leave(self)
                    self._thread = None
                    return
                ids, self._unread = self._unread, set()
                if now >= self._look_at_all:
                    ids = set(self._waiters)
                    self._looked_at_all, self._look_at_all = now, now + POLL
            if ids:
                self._read(stream, list(ids))

    def _read(self, stream: Stream, ids: list[str]) -> None:
        """Listen first and read second, so that no end falls between the two."""
        try:
            stream.listen(self, _TOPICS)
            found = run(reading.show(self._session, ids, patient=self._session.token == ""))
        except PBQueueError as error:
            passing = isinstance(error, ServerUnavailable | ServerError) and self._session.token
            self._look_at_all = time.monotonic() + 1
            with self._lock:
                for waiters in () if passing else self._waiters.values():
                    for waiter in filter(lambda waiter: not waiter.done(), waiters):
                        waiter.set_exception(error)
            return
        with self._lock:
            for task_id, shown in zip(ids, found, strict=True):
                status = shown and shown.status
                for waiter, kept in self._waiters.get(task_id, {}).items():
                    over = not status or status.state in ENDED or not (kept or status.kept)
                    if over and not waiter.done():
                        waiter.set_result(status)
