"""The one list of what pbqueue exports."""

from pbqueue.client.connection import Connection
from pbqueue.client.function import TaskFunction, task
from pbqueue.client.limit import Limit
from pbqueue.client.queue import Queue
from pbqueue.client.ref import ChildRef, TaskRef
from pbqueue.client.stream import Stream, Withdrawn
from pbqueue.client.topic import Topic
from pbqueue.client.transaction import Transaction
from pbqueue.errors import (
    AlreadySettled,
    Fail,
    InvalidOption,
    JobTimeout,
    LeaseLost,
    LoginError,
    Parked,
    PayloadError,
    PBQueueError,
    RateLimited,
    RecordError,
    RequestTooLarge,
    SchemaError,
    ServerError,
    ServerUnavailable,
    SettingsError,
    Snooze,
    TaskCancelled,
    TaskEnded,
    TaskExpired,
    TaskFailed,
    TaskNotFound,
    TaskNotKept,
    UnsupportedServer,
    WaitTimeout,
)
from pbqueue.local_server import LocalServer
from pbqueue.model.options import Entry
from pbqueue.model.retry import Retry
from pbqueue.model.values import (
    HeldTask,
    LimitInfo,
    PastError,
    QueueInfo,
    RecordEvent,
    RunTimes,
    ScheduleInfo,
    State,
    Stats,
    Status,
    Step,
    Task,
    TenantInfo,
    Throughput,
    Wait,
    WorkerInfo,
)
from pbqueue.wire.records import File
from pbqueue.worker.consumer import Consumer, consume
from pbqueue.worker.events import Event, JobEvent
from pbqueue.worker.job import Job, current_job
from pbqueue.worker.middleware import Middleware, Push, add_middleware, remove_middleware
from pbqueue.worker.worker import Worker

__all__ = [
    "AlreadySettled",
    "ChildRef",
    "Connection",
    "Consumer",
    "Entry",
    "Event",
    "Fail",
    "File",
    "HeldTask",
    "InvalidOption",
    "Job",
    "JobEvent",
    "JobTimeout",
    "LeaseLost",
    "Limit",
    "LimitInfo",
    "LocalServer",
    "LoginError",
    "Middleware",
    "PBQueueError",
    "Parked",
    "PastError",
    "PayloadError",
    "Push",
    "Queue",
    "QueueInfo",
    "RateLimited",
    "RecordError",
    "RecordEvent",
    "RequestTooLarge",
    "Retry",
    "RunTimes",
    "ScheduleInfo",
    "SchemaError",
    "ServerError",
    "ServerUnavailable",
    "SettingsError",
    "Snooze",
    "State",
    "Stats",
    "Status",
    "Step",
    "Stream",
    "Task",
    "TaskCancelled",
    "TaskEnded",
    "TaskExpired",
    "TaskFailed",
    "TaskFunction",
    "TaskNotFound",
    "TaskNotKept",
    "TaskRef",
    "TenantInfo",
    "Throughput",
    "Topic",
    "Transaction",
    "UnsupportedServer",
    "Wait",
    "WaitTimeout",
    "Withdrawn",
    "Worker",
    "WorkerInfo",
    "add_middleware",
    "consume",
    "current_job",
    "remove_middleware",
    "task",
]
