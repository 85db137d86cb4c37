"""Inside a worker process: load the handlers, run them, and keep the supervisor informed."""

import atexit
import contextlib
import io
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterable
from dataclasses import replace
from multiprocessing.connection import Connection as Pipe

from pbqueue.engine import calls
from pbqueue.errors import PBQueueError, ServerUnavailable
from pbqueue.wire.drivers import run
from pbqueue.wire.process import start_thread
from pbqueue.wire.session import Session
from pbqueue.worker.executors import background_loop
from pbqueue.worker.loop import process_tag
from pbqueue.worker.service import Hook, Service, call_hook
from pbqueue.worker.serving import serve
from pbqueue.worker.supervisor import logs
from pbqueue.worker.supervisor.loading import CONNECTION_ERRORS, Target, load, user_code
from pbqueue.worker.supervisor.messages import (
    BEAT_GAP,
    Beat,
    Failed,
    Finished,
    Logins,
    Message,
    Ready,
    Stuck,
)
from pbqueue.worker.supervisor.plan import Plan
from pbqueue.worker.supervisor.processes import descendants, kill_all

STUCK_AFTER = 5.0
"""How long past its timeout a handler gets to return, unless the grace is shorter."""


class Interrupted(BaseException):
    """A stop came before the start was complete."""


def main(pipe: Pipe, plan: Plan, tag: str) -> None:
    logs.configure(plan)
    process_tag.get()[0] = tag
    if plan.url:
        os.environ["POCKETBASE_URL"] = plan.url
    # Cached bytecode misses an edit that keeps the file's size and comes in the same second.
    sys.dont_write_bytecode |= plan.reload
    if isinstance(sys.stdout, io.TextIOWrapper):  # a process that is killed flushes nothing
        sys.stdout.reconfigure(line_buffering=True)
    Child(pipe, plan).live()


class Child:
    def __init__(self, pipe: Pipe, plan: Plan) -> None:
        self._pipe = pipe
        self._plan = plan
        self._pid = os.getpid()
        self._sending = threading.Lock()
        self._services: list[Service] = []
        self._sessions: list[Session] = []
        self._tokens: list[str] = []
        self._stop_by = math.inf
        self._interruptible = True
        self._stuck = False
        self._served = False
        self._cut_short = False

    # The main thread.

    def live(self) -> None:
        last_word: Message
        try:
            signal.signal(signal.SIGTERM, self._on_sigterm)
            try:
                if self._pipe.poll():  # the signal came before its handler
                    raise Interrupted
                self._prepare()
            finally:
                self._interruptible = False
            self._work()
            last_word = Finished(replace=self._stuck or self._stop_by < math.inf)
        except Interrupted:
            last_word = Finished(replace=True)
        except PBQueueError as error:
            outage = isinstance(error, ServerUnavailable)
            last_word = Failed(str(error), not isinstance(error, CONNECTION_ERRORS), outage)
        self._tell(last_word)
        if self._stuck:
            threading.Event().wait()  # the supervisor ends it, with all that it has started
        if self._cut_short:  # the programs of tasks that were given back
            kill_all(descendants(self._pid))
        # End as a Python program does. A fork by multiprocessing would skip the user's `atexit`.
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()

    def _prepare(self) -> None:
        """Every queue's checks and hooks come before any queue's first claim."""
        services = load([Target.parse(text) for text in self._plan.targets])
        self._sessions = list(dict.fromkeys(service.source().session for service in services))
        for session in self._sessions:
            run(calls.query(session, "ping"))
        _run_hooks("start-up", _take([service.on_startup for service in services]))
        self._services = services

    def _work(self) -> None:
        services, plan = self._services, self._plan
        shutdown_hooks = _take([service.on_shutdown for service in services])
        self._tell_logins()
        lease = min(service.handler.lease for service in services if service.handler)
        self._tell(Ready([service.name for service in services], lease))
        self._signals_again()
        start_thread("beat", self._beat)
        try:
            if self._stop_by == math.inf:  # given a loop, `serve` leaves the signals alone
                run(serve(services, drain=plan.burst, grace=plan.grace, loop=background_loop()))
        finally:
            self._served = True
            self._cut_short = time.monotonic() >= self._stop_by
            _run_hooks("shutdown", reversed(shutdown_hooks))

    def _signals_again(self) -> None:
        """A library that the user imported may have taken them over."""
        signal.signal(signal.SIGTERM, self._on_sigterm)
        signal.signal(signal.SIGINT, signal.SIG_IGN)

    def _on_sigterm(self, *_: object) -> None:
        """It may come twice for one stop, from the supervisor and to the whole group."""
        if os.getpid() != self._pid:  # a handler's own fork
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        self._stop_within(self._plan.grace)
        if self._interruptible:
            self._interruptible = False
            raise Interrupted

    def _stop_within(self, grace: float) -> None:
        self._stop_by = min(self._stop_by, time.monotonic() + grace)

    # The thread that talks to the supervisor.

    def _beat(self) -> None:
        """Nothing renews the lock of a stuck handler once `serve` ends. So the beats end too,
        and the supervisor kills the process before that lock can run out.
        """
        with contextlib.suppress(EOFError, OSError):
            while not (self._stuck and self._served):
                if self._pipe.poll(BEAT_GAP):
                    self._stop_within(self._pipe.recv())
                self._steer()
                self._tell_logins()
                self._tell(Beat())

    def _steer(self) -> None:
        feeds = [feed for service in self._services if (feed := service.feed)]
        limit = min(STUCK_AFTER, self._plan.grace)
        if not self._stuck and any(feed.stuck_for() > limit for feed in feeds):
            self._stuck = True
            self._stop_within(self._plan.grace)
            self._tell(Stuck())
        if self._stuck and all(held.overrun_reported for f in feeds for held in f.holding()):
            self._stop_within(0)
        if self._stop_by < math.inf:
            for feed in feeds:
                feed.stop(max(0, self._stop_by - time.monotonic()))

    def _tell_logins(self) -> None:
        tokens = [session.token for session in self._sessions]
        if tokens != self._tokens:
            self._tokens = tokens
            by_url = {
                one.settings.url: replace(one.settings, token=one.token, borrow_token=None)
                for one in self._sessions
            }
            self._tell(Logins(list(by_url.values())))

    def _tell(self, message: Message) -> None:
        with self._sending:
            self._pipe.send(message)


def _take(lists: list[list[Hook]]) -> list[Hook]:
    """Empty the queues' lists of hooks into one, where a hook that they share appears once."""
    hooks: list[Hook] = []
    for own in lists:
        hooks += [hook for hook in own if hook not in hooks]
        own.clear()
    return hooks


def _run_hooks(kind: str, hooks: Iterable[Hook]) -> None:
    for hook in hooks:
        with user_code(f"The {kind} hook {getattr(hook, '__name__', hook)} failed"):
            run(call_hook(hook, None))
