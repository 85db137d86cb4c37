"""The one list of what pbqueue exports."""

from pbqueue.connection import Connection
from pbqueue.errors import (
    AlreadySettled,
    Fail,
    InvalidOption,
    JobTimeout,
    LeaseLost,
    LoginError,
    PayloadError,
    PBQueueError,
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
from pbqueue.events import Event, JobEvent
from pbqueue.options import Entry
from pbqueue.queue import Queue
from pbqueue.ref import TaskRef
from pbqueue.retry import Retry
from pbqueue.server import LocalServer
from pbqueue.task import (
    HeldTask,
    PastError,
    QueueInfo,
    RecordEvent,
    ScheduleInfo,
    State,
    Stats,
    Status,
    Task,
    Throughput,
    WorkerInfo,
)
from pbqueue.topic import Topic
from pbqueue.transaction import Transaction
from pbqueue.wire.records import File
from pbqueue.worker.job import Job
from pbqueue.worker.pull import Consumer, consume

__all__ = [
    "AlreadySettled",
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
    "LocalServer",
    "LoginError",
    "PBQueueError",
    "PastError",
    "PayloadError",
    "Queue",
    "QueueInfo",
    "RecordError",
    "RecordEvent",
    "RequestTooLarge",
    "Retry",
    "ScheduleInfo",
    "SchemaError",
    "ServerError",
    "ServerUnavailable",
    "SettingsError",
    "Snooze",
    "State",
    "Stats",
    "Status",
    "Task",
    "TaskCancelled",
    "TaskEnded",
    "TaskExpired",
    "TaskFailed",
    "TaskNotFound",
    "TaskNotKept",
    "TaskRef",
    "Throughput",
    "Topic",
    "Transaction",
    "UnsupportedServer",
    "WaitTimeout",
    "WorkerInfo",
    "consume",
]
