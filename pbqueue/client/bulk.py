"""`push_many`: a stream of tasks stored chunk by chunk, and errors that say how far it got."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeVar

from pydantic import BaseModel

from pbqueue.client.connection import Connection
from pbqueue.client.ref import TaskRef
from pbqueue.engine import pushing
from pbqueue.errors import InvalidOption, PayloadError, PBQueueError, ServerUnavailable, TaskNotKept
from pbqueue.model import options
from pbqueue.model.codec import Codec
from pbqueue.model.options import Entry, PushOptions
from pbqueue.wire.steps import Steps

R = TypeVar("R")


class Target(Protocol[R]):
    """What a push needs of its queue."""

    name: str

    @property
    def codec(self) -> Codec[Any]: ...
    @property
    def connection(self) -> Connection: ...
    def checked(self, given: PushOptions) -> pushing.Options: ...
    def ref(self, stored: pushing.Stored, checked: pushing.Options) -> TaskRef[R]: ...


def push_many(queue: Target[R], tasks: object, given: PushOptions) -> Steps[list[TaskRef[R]]]:
    if isinstance(tasks, str | bytes | Mapping | BaseModel) or not isinstance(tasks, Iterable):
        raise options.invalid("push_many's tasks", type(tasks), "a list or an iterator")
    if isinstance(after := given.get("after"), Iterator):  # each Entry reads it again
        given["after"] = list(after)
    rows, session = _rows(queue, tasks, given, queue.checked(given)), queue.connection.session
    refs: list[TaskRef[R]] = []
    try:
        chunks = _ReadAhead(pushing.chunks(queue.name, rows))
        while chunk := chunks.take():
            stored = yield from chunk.store(session, on_sent=chunks.prepare)
            refs += map(queue.ref, stored, chunk.options)
    except PBQueueError as error:
        doubt = ", and perhaps the next chunk" if isinstance(error, ServerUnavailable) else ""
        error.stored, error.args = refs, (f"{error} {_so_far(refs)}{doubt}.",)
        raise
    except BaseException as error:
        error.add_note(f"{_so_far(refs)}.")
        raise
    return refs


class _ReadAhead:
    """Encodes the next chunk while the server stores this one. An error waits its turn."""

    def __init__(self, chunks: Iterator[pushing.Chunk]) -> None:
        self._chunks = chunks
        self._next: list[pushing.Chunk | BaseException | None] = []

    def prepare(self) -> None:
        if not self._next:
            try:
                self._next.append(next(self._chunks, None))
            except BaseException as error:
                self._next.append(error)

    def take(self) -> pushing.Chunk | None:
        self.prepare()
        if isinstance(taken := self._next.pop(), BaseException):
            raise taken
        return taken


def _rows(
    queue: Target[R], tasks: Iterable[Any], given: PushOptions, common: pushing.Options
) -> Iterator[tuple[str, pushing.Options]]:
    encode = queue.codec.encode
    for index, task in enumerate(tasks):
        try:
            if isinstance(task, Entry):
                yield encode(task.task), queue.checked(task.over(given))
            else:
                yield encode(task), common
        except (InvalidOption, PayloadError, TaskNotKept) as error:
            error.args = (f"At index {index}: {error}",)
            raise


def _so_far(refs: list[TaskRef[R]]) -> str:
    return f"push_many had stored the first {len(refs):,} tasks"
