"""Finding out whether a task is what kills its workers.

When a worker dies, nobody can tell which task caused it, so each gets a stall. A task that is one
stall from failing is a suspect, and runs alone, so that another crash blames only that task. Its
own queue waits for it, and the others only for a moment. Beside other jobs it may be innocent, so
it then gets more chances.

A stall fails a task only once the server has a note that says so, and the task starts after that.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial

from pbqueue.engine.report import Note
from pbqueue.worker import outcomes
from pbqueue.worker.buffer import Buffer
from pbqueue.worker.claims import NO_DETAILS, ClaimedTask, Completion
from pbqueue.worker.completer import Completer

MOMENT = 1.0
"""For how long a suspect waits for the other jobs to end, and then has the process to itself."""
REST = 8 * MOMENT  # after the other queues have waited, they work on for at least this long
OWN_QUEUE_WAITS = 30.0
MORE_CHANCES = 2


@dataclass
class _Trial:
    suspect: ClaimedTask
    buffer: Buffer
    since: float
    started: bool = False
    alone: bool = False
    """Whether the server will blame it for a crash, because nothing else runs."""
    next_up: set[Buffer] = field(default_factory=set)
    """The other queues that have a suspect too."""


class Isolation:
    def __init__(
        self, completer: Completer, start: Callable[[Buffer, list[ClaimedTask]], None]
    ) -> None:
        """`start` lets tasks start."""
        self._completer = completer
        self._start = start
        self._trial: _Trial | None = None
        self._others_wait_until = -math.inf

    def claims_wait_until(self, buffer: Buffer) -> float:
        if not (trial := self._trial) or buffer.options.pulled:
            return -math.inf
        if buffer is trial.buffer:
            return trial.since + OWN_QUEUE_WAITS
        return trial.since + 2 * MOMENT if buffer in trial.next_up else self._others_wait_until

    def admit(self, buffer: Buffer, tasks: list[ClaimedTask], now: float) -> None:
        """Decide when the tasks of a new claim may start."""
        last = buffer.options.max_stalls - 1
        if last > 0 and all(task.details is NO_DETAILS for task in tasks):
            return self._let_in(buffer, tasks, now)
        ordinary = []
        for task in tasks:
            if task.details.stalls < last:
                ordinary.append(task)
            elif task.details.stalls and not buffer.options.pulled:
                self._add_suspect(buffer, task, now)
            else:  # it has no past to go by, or its caller decides what else runs
                self._once_noted(task, partial(self._let_in, buffer, [task], now))
        return self._let_in(buffer, ordinary, now)

    def _add_suspect(self, buffer: Buffer, task: ClaimedTask, now: float) -> None:
        if not (trial := self._trial):
            self._trial = _Trial(task, buffer, now)
            if now > self._others_wait_until + REST:
                self._others_wait_until = now + 2 * MOMENT
            return
        trial.next_up.add(buffer)
        if now < self.claims_wait_until(buffer):
            buffer.give_back(task)
        else:  # another worker may take it meanwhile, and its queue goes on
            wait = min(now - trial.since, OWN_QUEUE_WAITS)
            self._completer.complete(Completion(task, outcomes.postponed(wait)))

    def _let_in(self, buffer: Buffer, tasks: list[ClaimedTask], now: float) -> None:
        if not tasks:
            return
        if now < self.claims_wait_until(buffer):
            for task in tasks:
                buffer.give_back(task)
        elif (trial := self._trial) and trial.alone and not buffer.options.pulled:
            joined = partial(self._join, trial, buffer, tasks)
            self._completer.note(trial.suspect, Note(fallback=""), then=joined)
        else:
            self._start(buffer, tasks)

    def _join(self, trial: _Trial, buffer: Buffer, tasks: list[ClaimedTask]) -> None:
        trial.alone = False
        self._start(buffer, tasks)

    def tick(self, now: float, buffers: Collection[Buffer]) -> float:
        """`buffers` has all that hold tasks. Returns when to look again."""
        if not (trial := self._trial):
            return math.inf
        if not trial.suspect.is_open:
            self._trial = None
            return now
        if not trial.started:
            self._start_if_possible(trial, now, [one for one in buffers if not one.options.pulled])
        ends = (trial.since + MOMENT, trial.since + 2 * MOMENT, trial.since + OWN_QUEUE_WAITS)
        return min((at for at in (*ends, self._others_wait_until) if at > now), default=math.inf)

    def _start_if_possible(self, trial: _Trial, now: float, buffers: list[Buffer]) -> None:
        suspect, own = trial.suspect, trial.buffer
        if own.stop_by is not None:
            return own.give_back(suspect)
        halted = [one for one in buffers if now < self.claims_wait_until(one)]
        for buffer in halted:
            buffer.give_back_waiting()
        alone = sum(buffer.locks for buffer in buffers) == 1
        in_vain = any(buffer.locks for buffer in buffers if buffer not in halted)
        if not (alone or in_vain or now >= trial.since + MOMENT):
            return None
        trial.started = suspect.runs_alone = True
        start = partial(self._start, own, [suspect])
        if suspect.details.stalls + 1 >= own.options.max_stalls + MORE_CHANCES:
            return self._once_noted(suspect, start)
        trial.alone = alone
        return self._once_noted(suspect, start) if alone else start()

    def _once_noted(self, task: ClaimedTask, then: Callable[[], object]) -> None:
        self._completer.note(task, Note(fallback=outcomes.stalled_for_good(task)), then)
