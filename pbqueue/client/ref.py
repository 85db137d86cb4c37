"""A caller's handle on one task."""

from typing import Any, Generic, NamedTuple, Protocol, overload

from typing_extensions import TypeVar

from pbqueue.client.connection import Connection
from pbqueue.client.stream import Stream, timeout_of
from pbqueue.client.watcher import Watcher
from pbqueue.engine import actions, tasks, workflows
from pbqueue.errors import (
    ServerUnavailable,
    TaskNotFound,
    WaitTimeout,
    ending,
)
from pbqueue.model import options
from pbqueue.model.codec import Codec, codec_for
from pbqueue.model.options import Duration
from pbqueue.model.values import ENDED, State, Status, Step
from pbqueue.wire.drivers import awaitable, blocking
from pbqueue.wire.steps import Steps, blocked_loop

R = TypeVar("R", default=object)

T = TypeVar("T")


class Home(Protocol[R]):
    """What a reference needs of its queue."""

    @property
    def name(self) -> str: ...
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
            return self.decode(status.result_json or "null")
        if status.state in ENDED:
            raise ending(self.id, status.state, status.failed_reason)
        if not (self.kept or status.kept):
            raise options.not_kept(self.id)
        hint = " This call blocked its event loop: await aresult() there." if blocked_loop() else ""
        raise WaitTimeout(f"Task {self.id} is still {status.state} after {wait:g} s.{hint}")

    @blocking
    def cancel(self) -> Steps[bool]:
        """End the task and its children, or tell their handlers to stop. False if it had ended."""
        session = self._home.connection.session
        return bool((yield from actions.cancel(session, self._home.name, [self.id])))

    @blocking
    def retry(self, *, from_step: str | None = None) -> Steps[bool]:
        """Start again a task that has failed, or that a parent has cancelled. Its steps stay.

        `from_step` drops that step and the later ones, and also starts a task that has ended
        otherwise. False if the task is not in such a state, or its key is taken.
        """
        session, queue = self._home.connection.session, self._home.name
        if from_step is None:
            return bool((yield from actions.retry(session, queue, [self.id])))
        return bool((yield from actions.retry_from(session, queue, self.id, from_step)))

    @blocking
    def send(self, name: str, value: object = None) -> Steps[bool]:
        """Give the task a value for its `job.receive`, now or later. False if it has succeeded."""
        checked, text = options.name("name", name), codec_for(Any).encode(value, "signal")
        session = self._home.connection.session
        return workflows.send(session, self._home.name, self.id, checked, text)

    @overload
    def stream(
        self, offset: int = 0, *, type: type[T], timeout: Duration | None = None
    ) -> Stream[T]: ...
    @overload
    def stream(self, offset: int = 0, *, timeout: Duration | None = None) -> Stream[Any]: ...
    def stream(self, offset: int = 0, *, type: Any = Any, timeout: Duration | None = None) -> Any:
        """The chunks that its handler emits, as they come. `timeout` limits each wait for one."""
        first, home = options.whole("offset", offset, 0, 2**40), self._home
        task = home.connection.session, home.name, self.id
        wait, is_kept = timeout_of(timeout), bool(self.kept)
        return Stream(*task, codec_for(type), offset=first, wait=wait, is_kept=is_kept)

    @blocking
    def steps(self) -> Steps[list[Step]]:
        """Those that have ended, in the order in which they were stored."""
        found = yield from workflows.steps(self._home.connection.session, self.id)
        return found or (yield from self._none_of_them())

    @blocking
    def children(self) -> Steps[list["ChildRef"]]:
        """The tasks that it has spawned, in that order."""
        connection = self._home.connection
        found = yield from workflows.children(connection.session, self.id)
        homes = {queue: _Untyped(queue, connection) for queue in {one.queue for one in found}}
        refs = [ChildRef(homes[one.queue], one.id, one.state) for one in found]
        return refs or (yield from self._none_of_them())

    def _none_of_them(self) -> Steps[list[Any]]:
        (shown,) = yield from tasks.show(self._home.connection.session, [self.id])
        self._own(shown and shown.status)
        return []

    def decode(self, result: str) -> R:
        """For pbqueue's own use."""
        return self._home.result_codec.decode(result, "result")

    astatus = awaitable(status)
    aresult = awaitable(result)
    acancel = awaitable(cancel)
    aretry = awaitable(retry)
    asend = awaitable(send)
    astream = stream
    asteps = awaitable(steps)
    achildren = awaitable(children)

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


class ChildRef(TaskRef[Any]):
    """Of a task that another has spawned. Its result is plain JSON."""

    __slots__ = ("queue", "state")

    def __init__(self, home: Home[Any], id: str, state: State) -> None:
        super().__init__(home, id, kept=True, created=True)
        self.queue = home.name
        self.state = state
        """As it was when the children were listed."""


class _Untyped(NamedTuple):
    name: str
    connection: Connection

    @property
    def result_codec(self) -> Codec[Any]:
        return codec_for(Any)
