"""How a job's end is stored. These are pure rules."""

import traceback
from typing import Any

from pbqueue.engine.working import Outcome
from pbqueue.errors import Fail, PayloadError
from pbqueue.model import options
from pbqueue.worker.claim import Held, users_frames

MAX_REASON = 4000
MAX_SUMMARY = 300


def given_back() -> Outcome:
    """As if it had never been claimed."""
    return Outcome(state="ready")


def released(delay: object, priority: object = None) -> Outcome:
    wait = options.seconds("delay", delay)
    outcome = Outcome(state="scheduled" if wait else "ready", wait=wait, started=True)
    if priority is not None:
        outcome["priority"] = options.priority(priority)
    return outcome


def succeeded(held: Held, result: Any) -> Outcome:
    """Raises `PayloadError` if the result is wanted and cannot be stored."""
    source = held.claim.feed.source
    kept = source.keeps_results or bool(held.details.keep)
    outcome = Outcome(state="succeeded", attempts=held.attempt, wait=source.result_ttl)
    if kept or held.details.owner:
        outcome["result"] = source.result_codec.encode(result, "result")
    if not kept:
        outcome["drop"] = True
    return outcome


def failed(held: Held, error: BaseException, retry_in: float | None = None) -> Outcome:
    summary, reason = describe(error)
    outcome = ended(held, "failed", reason) if retry_in is None else released(retry_in)
    outcome.update({"attempts": held.attempt, "summary": summary, "reason": reason})
    if isinstance(error, Fail):
        outcome["public"] = summary
    return outcome


def stalled_for_good(held: Held) -> Outcome:
    stalls = held.details.stalls + 1
    reason = f"Stalled: its worker died or lost the lease ({stalls} in all). It may be the cause."
    return ended(held, "failed", reason) | Outcome(stalls=stalls, summary=reason)


def ended(held: Held, state: str, reason: str) -> Outcome:
    return Outcome(state=state, reason=reason, wait=held.claim.feed.source.failed_ttl)


def describe(error: BaseException) -> tuple[str, str]:
    """One line, and a reason that starts with that line and goes on with the traceback."""
    try:
        message = str(error)
    except BaseException:
        message = "<its __str__ failed>"
    kind = type(error).__name__
    whole = (message if isinstance(error, Fail) else f"{kind}: {message}") if message else kind
    summary = shortened(" ".join(whole[: MAX_SUMMARY * 10].split()), MAX_SUMMARY)
    if isinstance(error, Fail | PayloadError):
        return summary, shortened(whole, MAX_REASON)
    frames = users_frames(error)
    try:
        lines = traceback.format_exception(type(error), error, frames)
    except BaseException:
        lines = traceback.format_tb(frames)
    trace = "".join(shortened(line, MAX_REASON // 3) for line in lines)
    return summary, f"{summary}\n\n{shortened(trace, MAX_REASON - MAX_SUMMARY - 2)}"


def shortened(text: str, most: int) -> str:
    """Without the middle, and without the characters that PocketBase or SQLite refuse."""
    if len(text) > most:
        head = (most - 5) // 2
        text = f"{text[:head]} ... {text[head + 5 - most :]}"
    return text.encode(errors="replace").decode().replace("\0", "?")
