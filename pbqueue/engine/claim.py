"""The exchange: one call in which a worker acknowledges plain successes and claims."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic_core import from_json

from pbqueue.engine import calls
from pbqueue.engine.notifications import Notifications
from pbqueue.engine.run_times import Rows
from pbqueue.engine.schedules import StoredSchedule
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

TASKS_PER_CALL = 2000
QUEUES_PER_CALL = 250
NO_TENANT = "\\"


class Ack(NamedTuple):
    """Tasks of one claim that have succeeded, and need only be deleted."""

    queue: str
    claim: str
    first: int
    last: int
    """The rows of the claim's locks."""
    tasks: list[str] | None
    """None for all of them."""


class ClaimRequest(NamedTuple):
    queue: str
    want: int
    slots: int
    """How many of those can start at once. A limited queue gives no more."""
    lease: float
    shared: bool = False
    """Whether the queues before it in the call may fill those slots."""
    version: int = 0


class Correction(NamedTuple):
    """How much more a job has spent than was charged `at` its claim."""

    queue: str
    at: float
    change: float


class Details(NamedTuple):
    """Sent only as far as a task has any."""

    keep: bool = False
    created: str = ""
    due: str = ""
    group: str = ""
    tenant_name: str = ""
    parents: str = ""
    """A JSON list of ids."""
    attempts: int = 0
    stalls: int = 0
    durable: int = 0
    """See steps.sql."""
    owner: str = ""
    expires: float | None = None
    scheduled_for: float | None = None
    bound_record: str = ""
    """See worker/write_back.py."""
    meta: str = ""
    cost: float = 1

    @property
    def tenant(self) -> str | None:
        return None if self.tenant_name in ("", NO_TENANT) else self.tenant_name


MOST_DETAILS = len(Details._fields)  # the engine of a later release may send more


class ClaimReply(NamedTuple):
    """What one request got. Times are seconds from now."""

    claim: str
    first_lock: int
    tasks: list[list[Any]]
    """Each is [id, payload], or [id, payload, details]."""
    size: int
    """About their bytes."""
    paused: bool
    limited: bool
    exhausted: bool
    """Whether asking again is pointless until an event, or until `throttled_for` has passed."""
    throttled_for: float | None
    """For how long a pause or a rate lets nothing start."""
    upkeep_in: float
    next_schedule: StoredSchedule | None
    shares_limit: bool = False
    """If so, only a limited exchange gets its tasks."""
    retry_in: float | None = None
    """When that limit may grant more, unless an event comes first."""


class ExchangeReply(NamedTuple):
    clock: float
    upkeep_in: float
    """Until upkeep has work that is no single queue's."""
    lease_ends_in: float | None
    """Until the first lease in the requested queues runs out. None if that was not checked."""
    reaping: bool
    """Whether one has run out, and is in its moment of grace."""
    claims: list[ClaimReply]
    notifications: Notifications | None = None


class Exchange:
    """A worker numbers its exchanges and has one in flight, so a late copy does nothing."""

    def __init__(
        self,
        worker: str,
        number: int,
        acks: list[Ack],
        requests: list[ClaimRequest],
        *,
        check_leases: bool = True,
        room: int = TASKS_PER_CALL,
        renews: bool = False,
        run_times: Rows | None = None,
        corrections: list[Correction] | None = None,
    ) -> None:
        """With `corrections`, even none, it is a limited exchange: see shared_limits.sql."""
        self._is_limited = corrections is not None
        self.requests = requests
        self._check_leases = check_leases
        params: dict[str, Any] = {
            "acks": [ack._asdict() for ack in acks],
            "claims": [request._asdict() for request in requests],
            "room": room,
            "renews": renews,
            "run_times": run_times or [],
            "check_leases": [request.queue for request in requests if check_leases],
        }
        if corrections is not None:
            params["corrections"] = [one._asdict() for one in corrections]
        verb = "limited_exchange" if self._is_limited else "exchange"
        self.call = calls.prepare(verb, params=params, worker=worker, seq=number)

    def send(
        self, session: Session, on_sent: Callable[[], object] | None = None
    ) -> Steps[ExchangeReply]:
        """Safe to repeat until it is answered."""
        return self.read((yield from calls.make(session, self.call, on_sent)))

    def read(self, text: str) -> ExchangeReply:
        first, *lines = text.split("\n")
        head = from_json(first)
        clock, told, grants = head["clock"], None, list[str]()
        if self._is_limited:
            told = Notifications(**from_json(lines.pop()))
            lines, grants = lines[::2], lines[1::2]
        claims = [
            _claim_reply(f"{self.call.id}{n}", line, from_json(grant or "null"), clock)
            for n, (line, grant) in enumerate(itertools.zip_longest(lines, grants))
        ]
        return ExchangeReply(
            clock,
            _until(head["upkeep_at"], clock),
            _until(head["lease_ends"], clock) if self._check_leases else None,
            bool(head["reaping"]),
            claims,
            told,
        )


def _claim_reply(claim: str, line: str, grant: dict[str, Any] | None, clock: float) -> ClaimReply:
    queue, tasks = from_json(line, cache_strings="keys")
    paused_until = max(queue["paused_until"], grant["paused_until"] if grant else 0)
    allowed, paused = queue["allowed"], paused_until > clock
    throttled_for = paused_until - clock if paused else None
    exhausted = not queue["more"] or (allowed is not None and len(tasks) >= allowed)
    if queue["bucket"] and not paused:
        tokens, burst, refill = queue["bucket"]
        if (left := tokens - len(tasks)) < 1:
            throttled_for = (max(1, burst / 2) - left) / refill
    return ClaimReply(
        claim,
        queue["first_lock"],
        tasks,
        len(line),
        paused,
        limited=allowed is not None,
        exhausted=exhausted and bool(grant or not queue["limit"]),
        throttled_for=throttled_for,
        upkeep_in=0 if grant and grant["needs_upkeep"] else _until(queue["upkeep_at"], clock),
        next_schedule=queue["next_schedule"] and StoredSchedule.parse(queue["next_schedule"]),
        shares_limit=bool(queue["limit"]),
        retry_in=grant["retry_at"] - clock if grant and grant["retry_at"] else None,
    )


def _until(moment: float | None, clock: float) -> float:
    return math.inf if moment is None else moment - clock
