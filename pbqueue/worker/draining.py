"""Waiting while a worker works: until it is stopped, or until its queues are empty."""

import contextlib
import time

from pbqueue.engine import commands, queues
from pbqueue.errors import ServerUnavailable, WaitTimeout
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Pause, Steps, Wait
from pbqueue.worker.control import ControlLoop
from pbqueue.worker.inline_executor import Caller
from pbqueue.worker.lifecycle import Run

SHORTEST_GAP = 0.005


def until_stopped(runs: list[Run]) -> Steps[None]:
    while _none_has_stopped(runs):
        yield Wait(runs[0].executor.buffer.closed, 0.2)


def until_drained(runs: list[Run], deadline: float, *, fast_forward: bool) -> Steps[None]:
    buffers, gap = [one.executor.buffer for one in runs], SHORTEST_GAP
    served: dict[Session, dict[str, int]] = {}
    for queue in (buffer.queue for buffer in buffers):
        served.setdefault(queue.session, {})[queue.name] = queue.version
    saving = [session.local(ControlLoop).schedules_saved() for session in served]
    while _none_has_stopped(runs):
        if any(buffer.locks for buffer in buffers) or not all(one.done() for one in saving):
            gap = SHORTEST_GAP
        else:
            gap = min(gap * 2, max(1, *(one.executor.control.intervals.pace for one in runs)))
            with contextlib.suppress(ServerUnavailable):
                # The queues are read in parts, between which a job of ours may have pushed.
                began = time.monotonic()
                if not (yield from _any_work(served)) and all(
                    b.idle_since < began for b in buffers
                ):
                    if not (fast_forward and (yield from _fast_forward(served))):
                        return
                    gap = SHORTEST_GAP
        if (left := deadline - time.monotonic()) <= 0:
            if not all(one.executor.control.is_up for one in runs):
                raise WaitTimeout("PocketBase is not answering, so the queue may have tasks.")
            raise WaitTimeout("The queue still has tasks that are ready or running.")
        if isinstance(caller := runs[0].loop, Caller):
            caller.work(min(gap, left))
        else:
            yield Pause(min(gap, left))


def _none_has_stopped(runs: list[Run]) -> bool:
    return all(one.executor.buffer.stop_by is None for one in runs)


def _any_work(served: dict[Session, dict[str, int]]) -> Steps[bool]:
    """Counts also what other workers run, since they may die. A paused queue has no work."""
    for session, versions in served.items():
        if not (control := session.local(ControlLoop)).is_up:
            return True
        if busy := (yield from queues.with_work(session.impatient(), versions, control.worker_id)):
            for name in (name for name, can_start in busy.items() if can_start):
                control.look(name)
            return True
    return False


def _fast_forward(served: dict[Session, dict[str, int]]) -> Steps[bool]:
    """Returns whether any task was waiting for a time."""
    skipped = False
    for session, versions in served.items():
        params = {"queues": list(versions)}
        skipped |= bool((yield from commands.run(session, "fast_forward", params=params)))
    return skipped
