"""`push_many`: a stream of tasks stored chunk by chunk, and errors that say how far it got."""

import contextlib
import functools
import itertools
from collections.abc import AsyncIterable, Iterable, Iterator
from typing import Any, Generic, Protocol, Self, TypeVar

from pbqueue.client.connection import Connection
from pbqueue.client.ref import TaskRef
from pbqueue.engine.bulk import BulkPush, NewChunk, Row
from pbqueue.engine.calls import CALL_BYTES
from pbqueue.engine.push import ROWS, Chunk, Options, Stored
from pbqueue.errors import InvalidOption, PayloadError, PBQueueError, TaskNotKept
from pbqueue.model import options
from pbqueue.model.codec import Codec
from pbqueue.model.options import Entry, PushOptions
from pbqueue.wire.drivers import arun
from pbqueue.wire.steps import Steps
from pbqueue.worker import middleware

R = TypeVar("R")


class Target(Protocol[R]):
    """What a push needs of its queue."""

    name: str

    @property
    def codec(self) -> Codec[Any]: ...
    @property
    def connection(self) -> Connection: ...
    def checked(self, given: PushOptions) -> Options: ...
    def ref(self, stored: Stored, checked: Options) -> TaskRef[R]: ...


def push_many(
    queue: Target[R], tasks: Any, given: PushOptions, new_chunk: NewChunk = Chunk
) -> Steps[list[TaskRef[R]]]:
    options.many("push_many's tasks", tasks)
    with _pushing(queue, given, new_chunk) as pushing:
        yield from pushing.store(itertools.starmap(pushing.row, enumerate(tasks)))
    return pushing.refs


async def apush_many(queue: Target[R], tasks: object, given: PushOptions) -> list[TaskRef[R]]:
    if not isinstance(tasks, AsyncIterable):
        return await arun(push_many(queue, tasks, given))
    with _pushing(queue, given) as pushing:
        rows, size = list[Row](), 0
        async for task in tasks:
            rows.append(pushing.row(len(pushing.refs) + len(rows), task))
            if (size := size + len(rows[-1][0])) > CALL_BYTES or len(rows) == ROWS:
                await arun(pushing.store(rows))
                rows, size = [], 0
        await arun(pushing.store(rows))
    return pushing.refs


@contextlib.contextmanager
def _pushing(
    queue: Target[R], given: PushOptions, new_chunk: NewChunk = Chunk
) -> Iterator["_Pushing[R]"]:
    given = options.reusable(given)
    with (
        middleware.pushing(queue.name, given) as push,
        _Pushing(queue, given, new_chunk) as pushing,
    ):
        yield pushing
        push.ids += [ref.id for ref in pushing.refs] if middleware.around_push else []


class _Pushing(Generic[R]):
    """An error that leaves its block says how far it got."""

    def __init__(self, queue: Target[R], given: PushOptions, new_chunk: NewChunk) -> None:
        self._queue = queue
        self._given = given
        has_key = given.get("key") is not None
        queue.checked(given if has_key else given | {"key": "each entry may have its own"})
        self._encode = queue.codec.encode
        self._push = BulkPush(queue.connection.session, queue.name, new_chunk)
        self.refs: list[TaskRef[R]] = []

    @functools.cached_property
    def _common(self) -> Options:
        return self._queue.checked(self._given)

    def row(self, index: int, task: object) -> Row:
        try:
            if isinstance(task, Entry):
                return self._encode(task.task), self._queue.checked(task.over(self._given))
            return self._encode(task), self._common
        except (InvalidOption, PayloadError, TaskNotKept) as error:
            error.args = (f"At index {index}: {error}",)
            raise

    def store(self, rows: Iterable[Row]) -> Steps[None]:
        return self._push.run(
            rows,
            lambda chunk, stored: self.refs.extend(map(self._queue.ref, stored, chunk.options)),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        doubt = ", and perhaps the next chunk" if self._push.in_doubt else ""
        so_far = f"push_many had stored the first {self._push.stored:,} tasks{doubt}."
        if isinstance(error, PBQueueError):
            error.stored, error.args = self.refs, (f"{error} {so_far}",)
        elif error:
            error.add_note(so_far)
