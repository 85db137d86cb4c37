"""What the server knows about tasks, queues and workers, as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Generic, Literal, TypeVar, get_args

T = TypeVar("T")

State = Literal[
    "ready",
    "scheduled",
    "waiting",
    "blocked",
    "running",
    "succeeded",
    "failed",
    "cancelled",
    "expired",
]
STATES: tuple[State, ...] = get_args(State)
ENDED: tuple[State, ...] = ("succeeded", "failed", "cancelled", "expired")


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


@dataclass(frozen=True)
class PastError:
    """One of a task's last ten failed attempts and stalls."""

    at: datetime
    attempt: int
    error: str
    type: str = ""
    """The path of the exception's class. A stall has none."""
    worker: str = ""
    started: datetime | None = None


@dataclass(frozen=True)
class Step:
    """A step, sleep, receive or spawn that has ended."""

    name: str
    kind: str
    started: datetime
    ended: datetime

    @property
    def seconds(self) -> float:
        return (self.ended - self.started).total_seconds()


@dataclass(frozen=True)
class ChildCount:
    """How many of a task's children are in one queue and state."""

    queue: str
    state: State
    tasks: int
    first_id: str


@dataclass(frozen=True)
class Wait:
    """What a task waits for: in its workflow, behind its key's last run, or under a cap."""

    kind: Literal["sleep", "receive", "join", "retry", "key", "tenant"]
    name: str
    """Of a sleep or a signal. A join has the number of its tasks."""
    until: datetime | None


@dataclass(frozen=True)
class Signal:
    """One that was sent to a task, and that it has not received."""

    name: str
    sent: datetime
    misfit: str | None
    """Why the task has set it aside."""


@dataclass(frozen=True)
class Status:
    """Where a task stands."""

    id: str
    queue: str
    state: State
    priority: int
    attempts: int
    """How many attempts have ended."""
    stalls: int
    kept: bool
    key: str | None
    group: str | None
    after: tuple[str, ...]
    owner: str | None
    created: datetime
    updated: datetime
    due: datetime | None
    """When it may run; or, once it has ended, when it is deleted."""
    expires: datetime | None
    failed: datetime | None
    failed_reason: str
    """The latest error with its traceback, or why the task was cancelled."""
    errors: tuple[PastError, ...]
    worker: str | None
    """The one that runs it, or that ran it to its end."""
    progress: float
    message: str
    cancel_requested: bool
    result_json: str | None
    meta: Mapping[str, str] = field(hash=False)
    version: int
    started: datetime | None
    """When its latest attempt was claimed."""
    ended: datetime | None
    spawned_by: str | None
    waits_for: tuple[Wait, ...]
    tenant: str | None
    cost: float


@dataclass(frozen=True)
class Task(Status, Generic[T]):
    """A task's status with its payload."""

    task: T
    """The payload: plain JSON if it does not fit the queue's type, or text if it is too deep."""


@dataclass(frozen=True)
class Stats:
    """How many tasks a queue has in each state."""

    queue: str
    ready: int = 0
    scheduled: int = 0
    waiting: int = 0
    blocked: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    expired: int = 0
    pending_tasks: int = 0
    """All that have not ended."""
    failed_tasks: int = 0
    oldest_ready: float = 0
    """For how many seconds the oldest ready task has waited."""


@dataclass(frozen=True)
class QueueInfo(Stats):
    """A queue's counts with its stored settings."""

    paused: bool = False
    paused_until: datetime | None = None
    """None if the pause lasts until `resume`."""
    max_running: int | None = None
    rate: str | None = None
    tenant_max_running: int | None = None
    limit: str | None = None
    """The name of the `Limit` that it shares."""
    limit_paused: bool = False

    @property
    def name(self) -> str:
        return self.queue


@dataclass(frozen=True)
class LimitInfo:
    """A shared limit, and how much of it is in use."""

    name: str
    queues: tuple[str, ...] = ()
    max_running: int | None = None
    rate: str | None = None
    running: int = 0
    spent: float = 0
    """The cost that was charged in the rate's last period."""
    paused: bool = False
    paused_until: datetime | None = None


@dataclass(frozen=True)
class TenantInfo:
    name: str
    pending_tasks: int
    """All that have not ended."""
    running: int


@dataclass(frozen=True)
class HeldTask:
    id: str
    queue: str
    since: datetime
    lease_ends: datetime
    progress: float
    message: str
    cancel_requested: bool = False


@dataclass(frozen=True)
class WorkerInfo:
    id: str
    host: str
    pid: int
    queues: dict[str, int]
    """The queues that it takes from, each with its concurrency."""
    started: datetime
    last_seen: datetime
    alive: bool
    held: tuple[HeldTask, ...]
    versions: dict[str, int] = field(default_factory=dict)
    """Of its queues that have one."""


@dataclass(frozen=True)
class ScheduleInfo:
    queue: str
    name: str
    timing: str
    next_at: datetime


@dataclass(frozen=True)
class Throughput:
    """What a queue did in one minute, or in all."""

    succeeded: int = 0
    failed: int = 0
    retried: int = 0
    started: int = 0
    waited: float = 0
    """The seconds that the started tasks had spent ready, summed."""


@dataclass(frozen=True)
class RunTimes:
    """How many seconds a queue's jobs have taken, however they ended. Each is right within 10%."""

    runs: int
    median: float
    p95: float


@dataclass(frozen=True)
class RecordEvent:
    """The payload of a task made by `Queue.bind`."""

    collection: str
    id: str
    action: Literal["create", "update", "delete"]


Record = dict[str, Any]
