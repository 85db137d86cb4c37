"""The calls that a worker makes: exchanges, reports and upkeep."""

import json
import math
from collections.abc import Iterable
from typing import Any, NamedTuple, TypedDict

from pydantic_core import from_json

from pbqueue.engine import calls
from pbqueue.engine.calls import COMMANDS, EXCHANGES, PUSHES, REPORTS, STATUS, TASKS, Errands
from pbqueue.model.cron import Timing
from pbqueue.wire.calls import Call
from pbqueue.wire.session import Session, dump
from pbqueue.wire.steps import Steps

TASKS_PER_CALL = 250
MAX_TASKS_PER_CALL = 1000
REPLY_BYTES = 1_000_000

ARRIVALS = {PUSHES: "queue", TASKS: "queue", STATUS: "queue"}
"""The realtime topics that announce new tasks."""
ORDERS = {COMMANDS: "op,queue"}
"""The topic that announces cancels, pauses and other changes."""


class Turn(NamedTuple):
    """What a worker asks of one queue in an exchange."""

    queue: str
    want: int
    slots: int
    """How many of those can start at once. A limited queue gives no more."""
    lease: float
    done: dict[str, list[str]]
    """The plain tasks that succeeded, by claim."""
    started: int = 0
    waited: float = 0


class Details(NamedTuple):
    """Sent only with the tasks that have any."""

    attempts: int = 0
    stalls: int = 0
    keep: bool = False
    group: str = ""
    owner: str = ""
    parents: str = ""
    expires: float | None = None
    scheduled_for: float | None = None


class Grant(NamedTuple):
    """What one turn got. Times are seconds from now."""

    claim: str
    tasks: list[list[Any]]
    """Each is [id, payload], or [id, payload, *details]."""
    waited: float
    paused: bool
    limited: bool
    dry: bool
    """Whether asking again is pointless until an event, or `look_in`."""
    look_in: float
    upkeep_in: float


class Exchanged(NamedTuple):
    clock: float
    upkeep_in: float
    grants: list[Grant]


def exchange_call(worker: str, seq: int, room: int, turns: list[Turn]) -> Call:
    return Call(EXCHANGES, op="exchange", worker=worker, seq=seq, want=room, args=dump(turns))


def exchange(session: Session, call: Call, turns: list[Turn], **how: Any) -> Steps[Exchanged]:
    text = calls.reply_text((yield from call.make(session, **how)))
    (clock, behind, *timers), *lines = map(from_json, text.split("\n"))
    taken = sum(len(tasks) for _, tasks in lines)
    full = taken >= call.fields["want"] or len(text.encode()) >= REPLY_BYTES
    grants = [
        _grant(f"{call.id}{number}", turn, line, clock, full)
        for number, (turn, line) in enumerate(zip(turns, lines, strict=True))
    ]
    return Exchanged(clock, 0 if behind else _soonest(timers, clock), grants)


def _grant(claim: str, turn: Turn, line: list[Any], clock: float, full: bool) -> Grant:
    (paused_until, limits, *timers, waited), tasks = line
    max_running, tokens, burst, refill = limits or [None] * 4
    limited = bool(max_running or refill)
    dry = len(tasks) < (turn.slots if limited else turn.want) and not full
    look_in = math.inf
    if paused := paused_until > clock:
        dry, look_in = True, paused_until - clock
    elif refill and (left := tokens - len(tasks)) < 1:
        dry, look_in = True, (max(1, burst / 2) - left) / refill
    return Grant(claim, tasks, waited, paused, limited, dry, look_in, _soonest(timers, clock))


def _soonest(moments: Iterable[float | None], clock: float) -> float:
    return min((moment - clock for moment in moments if moment is not None), default=math.inf)


class Outcome(TypedDict, total=False):
    """How a job ended, as `move.sql` takes it."""

    state: str
    wait: float
    """Until the task runs again, or until an ended task is deleted."""
    reason: str
    summary: str
    public: str
    result: str
    attempts: int
    stalls: int
    priority: int
    started: bool
    drop: bool


class Note(TypedDict, total=False):
    progress: float
    message: str
    fallback: Outcome


class Reported(NamedTuple):
    refused: list[int]
    """The places of the outcomes whose claims had lost their locks."""
    held: list[tuple[str, str, bool]]
    """Claim, task and cancel request, for each lock of the claims that were renewed."""
    errands: Errands


def fenced(task_id: str, claim: str, what: Outcome | Note) -> dict[str, Any]:
    return {"task": task_id, "claim": claim, **what}


def report_call(
    renew: list[str],
    notes: list[dict[str, Any]],
    outcomes: list[dict[str, Any]],
    *,
    strict: bool = False,
) -> Call:
    """`ended` is for the realtime event, which tells waiters which results to read."""
    ended = " ".join(
        outcome["task"]
        for outcome in outcomes
        if outcome["state"] != "succeeded" or not outcome.get("drop")
    )
    args = {"renew": renew, "notes": notes, "outcomes": outcomes, "strict": strict}
    return Call(REPORTS, op="report", args=dump(args), ended=ended)


def read_report(reply: dict[str, Any]) -> Reported:
    return Reported(reply["refused"], reply["held"], Errands.of(reply))


class Upkept(NamedTuple):
    more: bool
    sweep_in: float
    reap_in: float
    """Until the locks that were found overdue may be taken. 0 if there are none."""
    bound: list[str]
    """The ids of the collections that are bound to the caller's queues."""
    rivals: dict[str, int]
    """How many other workers take from each of the caller's queues."""
    errands: Errands


def upkeep(session: Session, args: dict[str, Any], **how: Any) -> Steps[Upkept]:
    """One step of upkeep, with the ticks that are due in the schedules of `args["queues"]`."""
    value, errands = yield from calls.command(session, "upkeep", args=args, **how)
    clock = value["clock"]
    for queue, name, stored, due in value["ticks"]:
        timing = Timing(**stored)
        tick = {"was": due, "tick": timing.latest(due, clock), "next_at": timing.next_after(clock)}
        _, more = yield from calls.command(session, "tick", queue, tick | {"name": name}, **how)
        errands = errands.along_with(more)
    unfinished = bool(value["more"]) or errands.behind
    reap_in = max(0.001, value["reap_at"] - clock) if value["reap_at"] else 0
    return Upkept(
        unfinished, value["sweep_at"] - clock, reap_in, value["bound"], value["rivals"], errands
    )


def leave(session: Session, pattern: str, *, dead: bool, **how: Any) -> Steps[None]:
    """Forget the workers whose ids match a GLOB pattern. If `dead`, free their tasks now."""
    args = {"pattern": pattern, "dead": dead}
    more = True
    while more:
        locks_left, errands = yield from calls.command(session, "leave", args=args, **how)
        yield from errands.run(session, **how)
        more = (dead and locks_left) or (errands.behind and bool(errands.news))


def parent_ids(details: Details) -> list[str]:
    return list(json.loads(details.parents or "[]"))
