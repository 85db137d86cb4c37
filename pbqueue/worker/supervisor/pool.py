"""The supervisor's loop."""

import importlib
import math
import os
import time
from multiprocessing.connection import wait

from pbqueue.wire import budget
from pbqueue.worker.supervisor import helpers, logs
from pbqueue.worker.supervisor.loading import Target
from pbqueue.worker.supervisor.logs import log
from pbqueue.worker.supervisor.messages import Failed, Finished
from pbqueue.worker.supervisor.plan import Plan, WorkerError
from pbqueue.worker.supervisor.processes import Process, kill_programs, reap_orphans
from pbqueue.worker.supervisor.signals import Signals
from pbqueue.worker.supervisor.slot import Life, Slot

TICK = 0.1
MAX_FAILED_STARTS = 5
LAST_HELPERS = 3.0  # how long the exit waits for a server, to free locks
PRELOAD = ("pbqueue.public", "httpcore")


class Pool:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._targets = [Target.parse(text) for text in plan.targets]
        self._slots = [Slot() for _ in range(plan.processes)]
        self._queues: set[str] = set()
        self._freeing: list[Process] = []
        self._watcher: Process | None = None
        self._signals = Signals()
        self._tokens: dict[tuple[str, str], str] = {}
        self._now = 0.0
        """A clock that stands still while the supervisor itself is suspended."""
        self._ticked_at = time.monotonic()
        self._has_worked = False
        self._stopping = False
        self._times_signalled = 0
        self._failure = ""
        self._awaited_cure = ""

    def run(self) -> None:
        """Returns after a stop or a burst. Raises `WorkerError` if the pool gives up."""
        logs.configure(self._plan)
        with self._signals, budget.shared_by_pool(len(self._slots)):
            try:
                self._supervise()
            finally:
                for process in self._processes():
                    process.close()
        if self._failure and self._plan.log_format == "json":  # every line stays JSON
            log.critical("%s", self._failure)
            raise SystemExit(1)
        if self._failure:
            raise WorkerError(self._failure)

    def _supervise(self) -> None:
        for name in PRELOAD:
            importlib.import_module(name)
        if self._plan.reload:  # the children wait for it, or an edit could slip between
            self._watcher = Process(helpers.watch_files, self._targets)
            self._schedule_all(math.inf)
        while self._goes_on():
            self._step()
        deadline = self._now + LAST_HELPERS
        while self._freeing and self._now < deadline:
            self._step()

    def _goes_on(self) -> bool:
        expects_edits = self._watcher and not self._stopping
        return bool(expects_edits or any(s.lives or s.start_at < math.inf for s in self._slots))

    def _step(self) -> None:
        self._sleep()
        for name in self._signals.received():
            self._on_signal(name)
        self._tend_watcher()
        for slot in self._slots:
            for life in slot.lives:
                if life.tend(self._now):
                    self._bury(slot, life)
                elif life.ready:
                    self._queues.update(life.ready.queues)
            slot.relieve(self._queues, self._now)
            if not slot.life and self._now >= slot.start_at:
                slot.life = Life(self._plan, self._now, self._tokens, slot.busy_queues)
                slot.start_at = math.inf
        self._tend_freeing()
        if os.getpid() == 1:
            reap_orphans([process.pid for process in self._processes()])

    def _sleep(self) -> None:
        starts = (slot.start_at - self._now for slot in self._slots if not slot.life)
        waitables = [one for process in self._processes() for one in process.waitables]
        wait([self._signals.alarm, *waitables], max(0, min([TICK, *starts])))
        before, self._ticked_at = self._ticked_at, time.monotonic()
        self._now += min(self._ticked_at - before, 2 * TICK)

    def _lives(self) -> list[Life]:
        return [life for slot in self._slots for life in slot.lives]

    def _processes(self) -> list[Process]:
        watchers = [self._watcher] if self._watcher else []
        return [*(life.process for life in self._lives()), *self._freeing, *watchers]

    def _schedule_all(self, start_at: float) -> None:
        for slot in self._slots:
            slot.start_at, slot.failed_starts = start_at, 0

    # A child's end.

    def _bury(self, slot: Slot, life: Life) -> None:
        pid, word, fate = life.process.pid, life.last_word, life.fate()
        if life is slot.life:
            slot.life = None
        else:
            slot.lingering.remove(life)
            if slot.life:  # the next serves the queues that are free now
                slot.life.process.send(None)
        if not word:
            kill_programs(pid, life.tag)
        life.process.close()
        if life.ready:
            self._has_worked, slot.failed_starts = True, 0
            lease = life.ready.shortest_lease
            self._freeing += [
                Process(helpers.free_locks, login, life.tag, lease, not word)
                for login in life.logins
            ]
        if isinstance(word, Failed):
            self._on_failure(slot, life, word)
        elif life.told_to_stop:
            if life.ready and not word:
                log.warning("Process %d %s", pid, fate)
        elif isinstance(word, Finished):
            if word.recycled:
                log.info("Process %d makes way for a new one, since %s", pid, word.recycled)
                slot.start_at = self._now
            elif word.replace:
                slot.start_again(life, self._now)
        elif life.ready:
            pause = slot.start_again(life, self._now)
            log.error("Process %d %s. Replacing it in %.2g s", pid, fate, pause)
        else:
            self._retry_start(slot, life, Failed(f"A process {fate} as it started.", in_code=True))

    def _on_failure(self, slot: Slot, life: Life, failed: Failed) -> None:
        """What fails at the very first start is a mistake. Later it may pass."""
        has_worked = self._has_worked or any(other.ready for other in self._lives())
        if life.told_to_stop and not life.ready:
            return
        if self._plan.reload and failed.in_code and not self._stopping:
            if life.told_to_stop:  # a shutdown hook, which must not hold up the reload
                log.error("%s", failed.reason)
            else:
                self._await_edit(failed.reason)
        elif (life.ready and not failed.outage) or not has_worked:
            self._give_up(failed.reason)
        elif not life.told_to_stop:
            self._retry_start(slot, life, failed)

    def _retry_start(self, slot: Slot, life: Life, failed: Failed) -> None:
        slot.failed_starts += not failed.outage
        if slot.failed_starts < MAX_FAILED_STARTS:
            pause = slot.start_again(life, self._now)
            log.warning("A start failed, and the next is in %.2g s: %s", pause, failed.reason)
        elif self._plan.reload and failed.in_code:
            self._await_edit(failed.reason)
        else:
            self._give_up(f"Gave up after {MAX_FAILED_STARTS} failed starts. {failed.reason}")

    def _await_edit(self, reason: str) -> None:
        if reason != self._awaited_cure:  # every child meets the same error
            self._awaited_cure = reason
            log.error("Waiting for a file to change. %s", reason)

    def _tend_freeing(self) -> None:
        for helper in list(self._freeing):
            exited = helper.status is not None
            for reason in helper.received():
                log.warning("The tasks of an ended process wait for their leases: %s", reason)
            if exited:
                self._freeing.remove(helper)
                helper.close()

    # Stopping and reloading.

    def _give_up(self, reason: str) -> None:
        self._failure = self._failure or reason
        self._stop(self._plan.grace)

    def _stop(self, grace: float) -> None:
        self._stopping = True
        self._schedule_all(math.inf)
        for life in self._lives():
            life.stop(grace, self._now)

    def _on_signal(self, name: str) -> None:
        self._times_signalled += 1
        if self._times_signalled == 1:
            self._stop(self._plan.grace)
            log.info(
                "%s: stopping. Running tasks have %g s, or until the next signal",
                name,
                self._plan.grace,
            )
        elif self._times_signalled == 2:
            self._stop(0)
            log.info("%s: giving the running tasks back", name)
        else:
            for life in self._lives():
                life.kill("a third signal came")

    def _tend_watcher(self) -> None:
        if not (watcher := self._watcher):
            return
        for changed in watcher.received():
            if self._stopping:
                continue
            if changed:
                log.info("Reloading, since %s changed", os.path.relpath(changed[0]))
            self._awaited_cure = ""
            self._schedule_all(self._now)
            for life in self._lives():
                life.stop(self._plan.grace, self._now)
        if watcher.status is not None:
            self._watcher = None
            watcher.close()
            self._give_up("--reload cannot watch the files.")
