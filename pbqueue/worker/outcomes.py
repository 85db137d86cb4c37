"""How a job's end is stored. These are pure rules."""

import math
from typing import Any

from pbqueue.engine.report import Outcome
from pbqueue.engine.tasks import EXPIRED
from pbqueue.errors import Fail
from pbqueue.model import options
from pbqueue.model.text import class_path, describe
from pbqueue.model.values import State
from pbqueue.wire.server import dump
from pbqueue.worker.claims import NO_DETAILS, ClaimedTask

PLAIN_SUCCESS = Outcome(state="succeeded", drop=True)
"""A success that takes no more than deleting the task, which the next exchange does."""


def is_plain(task: ClaimedTask) -> bool:
    queue, details = task.claim.queue, task.details
    return not (
        queue.keeps_results
        or queue.listeners.by_name["succeeded"]
        or (details is not NO_DETAILS and (details.keep or details.group or details.owner))
    )


def succeeded(task: ClaimedTask, result: Any) -> Outcome:
    """Raises `PayloadError` if the result is wanted and cannot be stored."""
    if is_plain(task):
        return PLAIN_SUCCESS
    queue, details = task.queue, task.details
    kept = queue.keeps_results or bool(details.keep)
    outcome = Outcome(state="succeeded", attempts=task.counted_attempt, wait=queue.result_ttl)
    if kept or details.owner:
        outcome["result"] = queue.result_codec.encode(result, "result")
    if not kept:
        outcome["drop"] = True
    return outcome


def failed(task: ClaimedTask, error: BaseException, retry_in: float | None = None) -> Outcome:
    summary, reason = describe(error)
    outcome = ended(task, "failed", reason) if retry_in is None else released(retry_in)
    outcome.update({"attempts": task.counted_attempt, "summary": summary, "reason": reason})
    outcome["error_type"] = class_path(error)
    if isinstance(error, Fail):
        outcome["public"] = summary
    return outcome


def released(delay: object, priority: object = None) -> Outcome:
    """To the back of the line."""
    wait = options.seconds("delay", delay)
    outcome = Outcome(state="scheduled" if wait else "ready", wait=wait, started=True)
    if priority is not None:
        outcome["priority"] = options.priority(priority)
    return outcome


def parked(
    task: ClaimedTask, waits: list[tuple[str, str, float | None]], seconds: float | None
) -> Outcome:
    """`seconds` is how long until the first of the waits ends by itself."""
    outcome = Outcome(state="blocked", parked_on=dump(waits), started=True)
    if seconds is not None:
        outcome.update({"state": "scheduled", "wait": seconds})
    return outcome | {"attempts": 0, "stalls": 0} if task.progressed else outcome


def given_back(task: ClaimedTask) -> Outcome:
    """Into its old place. If it never started, it is as if it had never been claimed."""
    started = task.started < math.inf
    return Outcome(state="ready", started=started, unstarted=not started)


def given_back_between_steps(task: ClaimedTask) -> Outcome:
    """It ends the run as a wait does, but waits for nothing."""
    return given_back(task) | {"parked_on": "", "attempts": 0, "stalls": 0}


def postponed(delay: float) -> Outcome:
    return Outcome(state="scheduled", wait=delay, unstarted=True)


def expired(task: ClaimedTask) -> Outcome:
    return ended(task, "expired", EXPIRED) | {"unstarted": True}


def stalled_for_good(task: ClaimedTask) -> Outcome:
    stalls = task.details.stalls + 1
    reason = f"Stalled: its worker died or lost the lease ({stalls} in all). It may be the cause."
    return ended(task, "failed", reason) | {"stalls": stalls, "summary": reason}


def ended(task: ClaimedTask, state: State, reason: str) -> Outcome:
    return Outcome(state=state, reason=reason, wait=task.queue.failed_ttl)
