"""`push_many`: a stream of tasks stored chunk by chunk, and errors that say how far it got."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeVar

from pydantic import BaseModel

from pbqueue.client.connection import Connection
from pbqueue.client.ref import TaskRef
from pbqueue.engine.push import BulkPush, Options, Stored
from pbqueue.errors import InvalidOption, PayloadError, PBQueueError, TaskNotKept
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
    def checked(self, given: PushOptions) -> Options: ...
    def ref(self, stored: Stored, checked: Options) -> TaskRef[R]: ...


def push_many(queue: Target[R], tasks: object, given: PushOptions) -> Steps[list[TaskRef[R]]]:
    if isinstance(tasks, str | bytes | Mapping | BaseModel) or not isinstance(tasks, Iterable):
        raise options.invalid("push_many's tasks", type(tasks), "a list or an iterator")
    if isinstance(after := given.get("after"), Iterator):  # each Entry reads it again
        given["after"] = list(after)
    push = BulkPush(
        queue.connection.session, queue.name, _rows(queue, tasks, given, queue.checked(given))
    )
    refs: list[TaskRef[R]] = []
    try:
        yield from push.run(
            lambda chunk, stored: refs.extend(map(queue.ref, stored, chunk.options))
        )
    except PBQueueError as error:
        error.stored, error.args = refs, (f"{error} {_so_far(push)}",)
        raise
    except BaseException as error:
        error.add_note(_so_far(push))
        raise
    return refs


def _rows(
    queue: Target[R], tasks: Iterable[Any], given: PushOptions, common: Options
) -> Iterator[tuple[str, Options]]:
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


def _so_far(push: BulkPush) -> str:
    doubt = ", and perhaps the next chunk" if push.in_doubt else ""
    return f"push_many had stored the first {push.stored:,} tasks{doubt}."
