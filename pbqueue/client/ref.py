"""A caller's handle on one task."""

from typing import Generic, Protocol

from typing_extensions import TypeVar

from pbqueue.client.connection import Connection
from pbqueue.client.watcher import Watcher
from pbqueue.engine import actions, tasks
from pbqueue.errors import (
    ServerUnavailable,
    TaskCancelled,
    TaskExpired,
    TaskFailed,
    TaskNotFound,
    WaitTimeout,
)
from pbqueue.model import options
from pbqueue.model.codec import Codec
from pbqueue.model.options import Duration
from pbqueue.model.values import Status
from pbqueue.wire.drivers import awaitable, blocking
from pbqueue.wire.steps import Steps, blocked_loop

R = TypeVar("R", default=object)

_ENDINGS = {"failed": TaskFailed, "cancelled": TaskCancelled, "expired": TaskExpired}


class Home(Protocol[R]):
    """What a reference needs of its queue."""

    name: str

    @property
    def result_codec(self) -> Codec[R]: ...
    @property
    def connection(self) -> Connection: ...


class TaskRef(Generic[R]):
    __slots__ = ("_home", "created", "id", "kept")

    def __init__(self, home: Home[R], id: str, kept: bool | None, created: bool) -> None:
        self._home = home
        self.id = id
        self.kept = kept
        """Whether the task stays after it succeeds. None if only the server knows."""
        self.created = created
        """False if the push met an unfinished task with its key, which this refers to."""

    @blocking
    def status(self) -> Steps[Status]:
        """Raises `TaskNotFound` once the task is deleted, as it is on success unless kept."""
        (shown,) = yield from tasks.show(self._home.connection.session, [self.id])
        return self._own(shown and shown.status)

    @blocking
    def result(self, timeout: Duration | None = None) -> Steps[R]:
        """Wait for the handler's return value.

        Raises `TaskFailed`, `TaskCancelled`, `TaskNotFound` or `TimeoutError`.
        """
        wait = options.seconds_or_none("timeout", timeout)
        if self.kept is False:
            raise options.not_kept(self.id)
        status = self._own((yield from self._until_ended(wait)))
        if status.state == "succeeded":
            return self._home.result_codec.decode(status.result_json or "null", "result")
        if ending := _ENDINGS.get(status.state):
            cause = status.failed_reason.partition("\n")[0]
            raise ending(f"Task {self.id} {status.state}: {cause}", self.id, status.failed_reason)
        if not (self.kept or status.kept):
            raise options.not_kept(self.id)
        hint = " This call blocked its event loop: await aresult() there." if blocked_loop() else ""
        raise WaitTimeout(f"Task {self.id} is still {status.state} after {wait:g} s.{hint}")

    @blocking
    def cancel(self) -> Steps[bool]:
        """End the task, or tell its handler to stop. False if it had already ended."""
        session = self._home.connection.session
        return bool((yield from actions.cancel(session, self._home.name, [self.id])))

    @blocking
    def retry(self) -> Steps[bool]:
        """Start a failed task afresh. False if it is not failed, or its key is taken."""
        session = self._home.connection.session
        return bool((yield from actions.retry(session, self._home.name, [self.id])))

    astatus = awaitable(status)
    aresult = awaitable(result)
    acancel = awaitable(cancel)
    aretry = awaitable(retry)

    def _until_ended(self, wait: float | None) -> Steps[Status | None]:
        session = self._home.connection.session
        try:
            return (
                yield from session.local(Watcher).until_ended(self.id, wait, kept=bool(self.kept))
            )
        except ServerUnavailable as error:
            if not (session.login.token and wait):
                raise
            raise WaitTimeout(f"No news of task {self.id} after {wait:g} s. {error}") from error

    def _own(self, status: Status | None) -> Status:
        if status is None or status.queue != self._home.name:
            raise TaskNotFound(
                f"Queue {self._home.name!r} has no task {self.id!r}. It was deleted, as tasks are "
                "when they succeed and are not kept, or the id is wrong."
            )
        return status

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, TaskRef) and other.id == self.id != "")

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<TaskRef {self.id} in {self._home.name!r}>"


class PlannedRef(TaskRef[R]):
    """Of a task in a transaction. It gets its id at the commit, and keeps its hash."""

    __slots__ = ("_planned_id",)

    def __init__(self, home: Home[R], kept: bool, planned_id: str) -> None:
        super().__init__(home, "", kept, created=True)
        self._planned_id = planned_id

    def __hash__(self) -> int:
        return hash(self.id or self._planned_id)
