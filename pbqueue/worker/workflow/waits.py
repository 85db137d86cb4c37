"""Sleeping and receiving, and parking a task until what it waits for has happened."""

import asyncio
import logging
import math
import time
from datetime import datetime
from typing import Any

from pbqueue.engine import workflows
from pbqueue.engine.workflows import Checkpoint, Misfit
from pbqueue.errors import Parked, PayloadError, WaitTimeout
from pbqueue.model import options
from pbqueue.model.codec import codec_for
from pbqueue.wire.session import on_behalf_of
from pbqueue.wire.steps import Pause, Steps, blocked_loop
from pbqueue.worker import outcomes
from pbqueue.worker.claims import Completion
from pbqueue.worker.workflow.run import Misuse, Run

ROUNDING = 0.002  # the server keeps due times in milliseconds
OTHER_BRANCHES = 0.25  # for the other branches of a `gather` to start their next steps
LOOK_GAP = 0.02
ASK_GAP = 2.0


def end_of_sleep(run: Run, until: object) -> float:
    if isinstance(until, datetime):
        return options.moment("A sleep's end", until)
    return run.clock + options.seconds("A sleep", until)


def sleep(run: Run, name: str, until: object) -> Steps[None]:
    ends = end_of_sleep(run, until)
    if not (stored := (yield from run.open(name, "sleep"))):
        stored = Checkpoint(name, "sleep", None, run.clock, None, ends)
        yield from run.store(stored)
    if not stored.ended:
        while run.clock + ROUNDING < (stored.until or 0):
            yield from wait(run, "sleep", name, stored.until)
        yield from run.store(stored._replace(ended=run.clock))


def receive(run: Run, name: str, kind: Any, timeout: object) -> Steps[Any]:
    """A signal that does not fit is set aside, since the sender can still send one that does."""
    codec, seconds = codec_for(kind), options.seconds_or_none("timeout", timeout)
    yield from run.open(name, "receive")
    step, misfit = _next_receive(run, name), None
    stored = run.find(step, "receive")
    while not (stored and stored.ended):
        asking = workflows.receive(run.session, run.fence, step, name, seconds, misfit)
        stored, misfit = (yield from run.call(asking)), None
        if not (received := stored.ended):
            yield from wait(run, "receive", name, stored.until)
            continue
        try:
            codec.decode(stored.value, "signal") if stored.value else None
        except PayloadError as error:
            run.task.log(logging.ERROR, f"set aside a signal {name!r}: {error}")
            stored, misfit = None, Misfit(str(error), received)
        else:
            run.note_progress(stored)
    if stored.value is None:
        raise WaitTimeout(f"Task {run.task.id} was sent no {name!r} in time.")
    return codec.decode(stored.value, f"signal {name!r}")


def _next_receive(run: Run, name: str) -> str:
    """Its checkpoint's name. Those in a step count by themselves, since a replay may skip them."""
    scope = outer.name if (outer := run.current_step()) else ""
    counts = run.counts.setdefault(scope, {})
    number = counts[name] = counts.get(name, 0) + 1
    return f"{name}\\{number} {scope}".rstrip() if scope or number > 1 else name


def wait(run: Run, kind: str, name: str, until: float | None) -> Steps[None]:
    """Raises `Parked` once nothing else of the run is under way. Returns to have a new look."""
    if run.task.claim.options.pulled:
        raise Misuse(f"A job that was pulled cannot {kind}, since no handler would resume it.")
    steps, step = [], run.current_step()
    while step:
        steps.append(step)
        step.waits, step = step.waits + 1, step.outer
    run.waiting[key := object()] = kind, name, until
    ask_at = time.monotonic() + ASK_GAP
    patience = 0 if _is_the_handler_itself(run) else OTHER_BRANCHES
    try:
        while run.clock + ROUNDING < (until or math.inf):
            run.check()
            steps_run, now = any(not one.waits for one in list(run.active)), time.monotonic()
            is_idle = not (steps_run or run.calls) and now >= run.changed_at + patience
            if is_idle or blocked_loop():
                _park(run)
            if now > ask_at and steps_run:
                return
            yield Pause(LOOK_GAP)
    finally:
        del run.waiting[key]
        for step in steps:
            step.waits -= 1


def _is_the_handler_itself(run: Run) -> bool:
    """And not one of the asyncio tasks or the threads that it has started."""
    interrupt = run.task.interrupt
    if asyncio._get_running_loop():
        return getattr(interrupt, "task", None) is asyncio.current_task()
    return not interrupt and on_behalf_of.get() is run.task


def _park(run: Run) -> None:
    task, waits = run.task, list(run.waiting.values())
    until = min((until for _, _, until in waits if until), default=None)
    outcome = outcomes.parked(task, waits[:100], until and max(0, until - run.clock))
    task.chosen = Completion(task, outcome)
    raise Parked
