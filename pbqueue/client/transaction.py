"""`Transaction`: tasks and the application's records, stored together or not at all."""

from typing import Any, Self, TypeVar, Unpack, overload

from pbqueue.client.connection import Connection, default_connection
from pbqueue.client.function import Pushable
from pbqueue.client.queue import Queue
from pbqueue.client.ref import PlannedRef, TaskRef
from pbqueue.engine import calls, notifications, report
from pbqueue.engine.install import access
from pbqueue.engine.push import Chunk
from pbqueue.engine.record_ids import RecordIds
from pbqueue.errors import InvalidOption, TaskNotFound
from pbqueue.model.arguments import Payload
from pbqueue.model.options import PushOptions
from pbqueue.model.values import Record
from pbqueue.wire import records
from pbqueue.wire.calls import Refused
from pbqueue.wire.drivers import arun, run
from pbqueue.wire.steps import Steps
from pbqueue.worker import middleware, write_back

T = TypeVar("T")
R = TypeVar("R")


class Transaction:
    """Use it in `with` or `async with`. It commits when the block ends without an error.

    It needs the batch API, whose default limit is 50 changes. A queue's pushes count as one.
    """

    def __init__(self, connection: Connection | None = None) -> None:
        self._session = (connection or default_connection()).session
        self._writes = records.Writes(self._session.local(RecordIds).new)
        self._chunks: list[Chunk] = []
        self._refs: list[tuple[TaskRef[object], Chunk, int]] = []
        self._entered = self._open = False

    def create_record(self, collection: str, data: Record) -> str:
        """Returns the id that the record will have."""
        return self._pending().create(collection, data)

    def update_record(self, collection: str, id: str, data: Record) -> None:
        self._pending().update(collection, id, data)

    def delete_record(self, collection: str, id: str) -> None:
        self._pending().delete(collection, id)

    @overload
    def push(self, queue: Queue[T, R], task: T, **given: Unpack[PushOptions]) -> TaskRef[R]: ...
    @overload
    def push(
        self, queue: Pushable[..., R], task: Payload, **given: Unpack[PushOptions]
    ) -> TaskRef[R]: ...
    def push(self, queue: Any, task: Any, **given: Unpack[PushOptions]) -> TaskRef[Any]:
        """The reference gets its id when the transaction commits."""
        self._pending()
        if isinstance(queue, Pushable):
            queue, given = queue.queue, queue.options_with(given)
        if queue.connection.url != self._session.settings.url:
            raise InvalidOption(
                f"{queue} is on another server. Pass its connection to Transaction."
            )
        with middleware.pushing(queue.name, given):
            payload, checked = queue.codec.encode(task), queue.checked(given)
        chunk = next((c for c in reversed(self._chunks) if c.queue == queue.name), None)
        if not (chunk and chunk.add(payload, checked)):
            self._chunks.append(chunk := Chunk(queue.name))
            chunk.add(payload, checked)
        place = len(chunk.payloads) - 1
        ref = PlannedRef(queue, "keep" in checked, chunk.planned_id(place))
        self._refs.append((ref, chunk, place))
        return ref

    def _pending(self) -> records.Writes:
        if not self._open:
            raise InvalidOption("A Transaction works only inside its `with` block.")
        return self._writes

    def _end(self, *, commit: bool) -> Steps[None]:
        self._open = False
        if not commit or not (self._chunks or self._writes.items):
            return
        # Without the triggers a call does nothing, and the records would be saved alone.
        yield from calls.ping(self._session)
        if any(chunk.has_owner for chunk in self._chunks):
            yield from self._session.local(access.Owners).admit()
        # Even with no task there is a call, since its receipt makes a repeat harmless.
        made = [chunk.call(in_batch=True) for chunk in self._chunks] or [
            notifications.wake_call("")
        ]
        try:
            receipts = yield from records.commit(self._session, made, self._changes())
        except Refused as error:
            if any("after" in given for chunk in self._chunks for given in chunk.options):
                raise TaskNotFound(
                    "Nothing was saved, since after= names a task that is missing or not kept. "
                    "A parent needs a declared result type or keep=True."
                ) from error
            raise
        stored = {}
        for chunk, call, receipt in zip(self._chunks, made, receipts, strict=False):
            stored[chunk] = yield from chunk.finish(self._session, call, calls.reply_text(receipt))
        for ref, chunk, place in self._refs:
            ref.id, ref.created = stored[chunk][place]
            ref.kept = ref.kept if ref.created else None

    def _changes(self) -> list[records.Write]:
        """Inside a job, they do not start that job again."""
        job, marker = write_back.calling_job(self._session), report.prepare([], [])
        if last := job and write_back.skipping_own_changes(job, marker, self._writes):
            return [records.as_write(marker), *self._writes.items, *last]
        return self._writes.items

    def __enter__(self) -> Self:
        if self._entered:
            raise InvalidOption("A Transaction is for one `with` block. Make another.")
        self._entered = self._open = True
        return self

    def __exit__(self, error: object, *_: object) -> None:
        run(self._end(commit=error is None))

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, error: object, *_: object) -> None:
        await arun(self._end(commit=error is None))
