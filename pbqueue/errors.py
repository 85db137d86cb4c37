"""Every error that pbqueue raises, and the exceptions that a handler raises to it."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any


class PBQueueError(Exception):
    """The root of the tree."""

    stored: Sequence[Any] = ()
    """When `push_many` raises: the references of the tasks that it had stored by then."""


class SettingsError(PBQueueError):
    """The URL or the login is missing or malformed, or the URL is not a PocketBase."""


class LoginError(PBQueueError):
    """The server refused the login, or the login may not do this."""


class SchemaError(PBQueueError):
    """The queue's collections or triggers are missing, or belong to another version."""


class UnsupportedServer(SchemaError):
    """This PocketBase is too old for what was asked."""


class ServerError(PBQueueError):
    """The server refused a request."""


class RecordError(ServerError):
    """The server refused to read or change one of the application's records."""


class RequestTooLarge(ServerError):
    """The server, or a proxy before it, refused a request for its size."""


class ServerUnavailable(PBQueueError, ConnectionError):
    """The server did not answer in time. A write may or may not have been stored."""


class RateLimited(ServerUnavailable):
    """The server, or the connection's own budget, allows no request for `retry_after` seconds."""

    def __init__(self, message: str, retry_after: float = 1) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class InvalidOption(PBQueueError, ValueError):
    """An argument is out of range or contradicts another. Nothing was stored."""


class PayloadError(PBQueueError, ValueError):
    """A task or a result is of the wrong type, too large, too deep or not JSON."""


class TaskNotFound(PBQueueError, LookupError):
    """No task has this id."""


class TaskNotKept(PBQueueError):
    """The task is deleted when it succeeds, so nothing can wait for it."""


class TaskEnded(PBQueueError):
    """The task ended without a result."""

    def __init__(self, message: str, id: str = "", reason: str = "") -> None:
        super().__init__(message)
        self.id = id
        self.reason = reason


class TaskFailed(TaskEnded):
    """The task failed. `reason` has the traceback."""


class TaskCancelled(TaskEnded):
    """The task was cancelled, or a task that it waited for was."""


class TaskExpired(TaskCancelled):
    """The task did not start before its `expires`."""


def ending(task_id: str, state: str, reason: str) -> TaskEnded:
    kind = {"failed": TaskFailed, "expired": TaskExpired}.get(state, TaskCancelled)
    cause = reason.partition("\n")[0]
    return kind(f"Task {task_id} {state}: {cause}", task_id, reason)


class WaitTimeout(PBQueueError, TimeoutError):
    """A wait ran out of time. The tasks are unaffected."""


class JobTimeout(PBQueueError, TimeoutError):
    """A handler ran for longer than its `timeout`."""


class LeaseLost(PBQueueError):
    """The job no longer holds its task, which may be running elsewhere."""


class AlreadySettled(PBQueueError):
    """The job was acknowledged, released or failed before."""


class Fail(Exception):
    """Raise it in a handler to fail the task with no retry. The task's owner sees the text."""


class Snooze(Exception):
    """Raise it in a handler to run the task again later, with no attempt spent."""

    def __init__(self, delay: float | timedelta) -> None:
        super().__init__(delay)
        self.delay = delay


class Parked(BaseException):
    """Ends a run that must wait. It is no `Exception`, so that handlers let it pass."""
