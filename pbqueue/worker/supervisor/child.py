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
from multiprocessing.connection import Connection as Pipe

from pbqueue.errors import PBQueueError, ServerUnavailable
from pbqueue.model.options import CENTURY
from pbqueue.wire.drivers import run
from pbqueue.wire.login import renewed_tokens
from pbqueue.wire.process import start_thread
from pbqueue.wire.session import Session
from pbqueue.worker.children import WORKER_PID, handle_signal
from pbqueue.worker.control import process_tag
from pbqueue.worker.executor import Executor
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
from pbqueue.worker.supervisor.processes import PROCESS_TAG, ignore_ctrl_c, kill_programs
from pbqueue.worker.supervisor.recycling import Recycler
from pbqueue.worker.unstored import warn_of_unstored_schedules
from pbqueue.worker.worker import Worker

LINGERING = 1.0
STUCK_AFTER = 5.0
"""How long past its timeout a handler gets to return, unless the grace is shorter."""


class Interrupted(BaseException):
    """A stop came before the start was complete."""


def main(
    pipe: Pipe, plan: Plan, tag: str, tokens: dict[tuple[str, str], str], skipped: set[str]
) -> None:
    logs.configure(plan)
    process_tag.get()[0] = os.environ[PROCESS_TAG] = tag
    os.environ.pop(WORKER_PID, None)
    renewed_tokens.update(tokens)
    if plan.url:
        os.environ["POCKETBASE_URL"] = plan.url
    # Cached bytecode misses an edit that keeps the file's size and comes in the same second.
    sys.dont_write_bytecode |= plan.reload
    if isinstance(sys.stdout, io.TextIOWrapper):  # a process that is killed flushes nothing
        sys.stdout.reconfigure(line_buffering=True)
    Child(pipe, plan, skipped).live()


class Child:
    def __init__(self, pipe: Pipe, plan: Plan, skipped: set[str]) -> None:
        self._skipped = skipped
        self._pipe = pipe
        self._plan = plan
        self._pid = os.getpid()
        self._sending = threading.Lock()
        self._executors: list[Executor] = []
        self._sessions: list[Session] = []
        self._tokens: list[str] = []
        self._stop_by = math.inf
        self._interruptible = True
        self._stuck = False
        self._recycler = Recycler(plan, self._recycle)
        self._recycled = ""
        self._lingers_from = math.inf

    # The main thread.

    def live(self) -> None:
        last_word: Message
        try:
            self._take_signals()
            try:
                if self._pipe.poll():  # the signal came before its handler
                    raise Interrupted
                self._work()
            finally:
                self._interruptible = False
            last_word = Finished(self._stuck or self._stop_by < math.inf, self._recycled)
        except Interrupted:
            last_word = Finished(replace=True)
        except PBQueueError as error:
            outage = isinstance(error, ServerUnavailable)
            last_word = Failed(str(error), not isinstance(error, CONNECTION_ERRORS), outage)
        self._tell(last_word)
        if self._stuck:
            threading.Event().wait()  # the supervisor ends it, with all that it has started
        if any(executor.buffer.was_cut_short for executor in self._executors):
            kill_programs(self._pid, os.environ[PROCESS_TAG])  # of tasks that were given back
        # End as a Python program does. A fork by multiprocessing would skip the user's `atexit`.
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()

    def _work(self) -> None:
        plan = self._plan
        queues, concurrency = load([Target.parse(text) for text in plan.targets])
        queues = [one for one in queues if one.name not in self._skipped] or queues
        worker = Worker(*queues, concurrency=plan.concurrency or concurrency)
        with user_code():
            run(
                worker.serve(
                    drain=plan.burst, grace=plan.grace, signals=False, on_ready=self._ready
                )
            )

    def _ready(self, executors: list[Executor]) -> None:
        """The checks and the start-up hooks have passed, and the first claim follows."""
        self._interruptible = False
        self._executors, buffers = executors, [executor.buffer for executor in executors]
        self._sessions = list(dict.fromkeys(buffer.queue.session for buffer in buffers))
        self._tell_logins()
        lease = min(buffer.options.lease for buffer in buffers)
        self._tell(Ready([buffer.queue.name for buffer in buffers], lease))
        self._take_signals()  # a library that the user imported may have taken them over
        warn_of_unstored_schedules(without_handlers_only=True)
        if self._plan.max_tasks or self._plan.max_memory:
            for buffer in buffers:
                buffer.may_start = self._recycler.may_start
        start_thread("beat", self._beat)

    def _take_signals(self) -> None:
        handle_signal(signal.SIGTERM, self._on_sigterm, in_forks=signal.SIG_DFL)
        ignore_ctrl_c()

    def _on_sigterm(self, *_: object) -> None:
        """It may come twice for one stop, from the supervisor and to the whole group."""
        self._stop_within(self._plan.grace)
        if self._interruptible:
            self._interruptible = False
            raise Interrupted

    def _stop_within(self, grace: float) -> None:
        self._stop_by = min(self._stop_by, time.monotonic() + grace)

    def _recycle(self, reason: str) -> None:
        """The running tasks take as long as they need."""
        self._recycled = self._recycled or reason
        self._lingers_from = min(self._lingers_from, time.monotonic() + LINGERING)
        self._stop_within(CENTURY)
        for executor in self._executors:
            executor.buffer.stop(CENTURY)

    # The thread that talks to the supervisor.

    def _beat(self) -> None:
        """Nothing renews the lock of a stuck handler once its buffer closes. So the beats end too,
        and the supervisor kills the process before that lock can run out.
        """
        with contextlib.suppress(EOFError, OSError):
            while not (self._stuck and all(one.buffer.closed.done() for one in self._executors)):
                if self._pipe.poll(BEAT_GAP):
                    if (grace := self._pipe.recv()) is None:
                        self._recycle("it served only some of the queues")
                    else:
                        self._stop_within(grace)
                self._recycler.check_memory()
                self._steer()
                self._tell_logins()
                self._tell(Beat(self._lingers_on()))

    def _lingers_on(self) -> frozenset[str]:
        executors = self._executors if time.monotonic() > self._lingers_from else []
        return frozenset(one.buffer.queue.name for one in executors if one.buffer.count)

    def _steer(self) -> None:
        executors = self._executors
        limit = min(STUCK_AFTER, self._plan.grace)
        if not self._stuck and any(executor.stuck_for() > limit for executor in executors):
            self._stuck = True
            self._stop_within(self._plan.grace)
            self._tell(Stuck())
        if self._stuck and all(task.overran for one in executors for task in one.buffer.held()):
            self._stop_within(0)
        if self._stop_by < math.inf:
            for executor in executors:
                executor.buffer.stop(max(0, self._stop_by - time.monotonic()))

    def _tell_logins(self) -> None:
        tokens = [session.login.token for session in self._sessions]
        if tokens != self._tokens:
            self._tokens = tokens
            by_url = {
                one.settings.url: one.login.settings_for_another_process() for one in self._sessions
            }
            self._tell(Logins(list(by_url.values()), dict(renewed_tokens)))

    def _tell(self, message: Message) -> None:
        with self._sending:
            self._pipe.send(message)
