"""Storing a stream of tasks chunk by chunk, and knowing at every moment how far it has come."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from pbqueue.engine.calls import CALL_BYTES
from pbqueue.engine.push import Chunk, Options, Stored
from pbqueue.errors import PBQueueError, RequestTooLarge, ServerUnavailable
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

Row = tuple[str, Options]
NewChunk = Callable[[str, int], Chunk]
"""From the queue and the most bytes."""


class BulkPush:
    def __init__(self, session: Session, queue: str, new_chunk: NewChunk = Chunk) -> None:
        self._new_chunk = new_chunk
        self._session = session
        self._queue = queue
        self._most_bytes = CALL_BYTES
        self._chunks: Iterator[Chunk] = iter(())
        self._ahead: deque[Chunk | BaseException | None] = deque()
        self.stored = 0
        self.in_doubt = 0
        """How many tasks after those may have been stored too."""

    def run(
        self, rows: Iterable[Row], on_stored: Callable[[Chunk, list[Stored]], object]
    ) -> Steps[None]:
        def count(chunk: Chunk, stored: list[Stored]) -> None:
            self.stored, self.in_doubt = self.stored + len(stored), 0
            on_stored(chunk, stored)

        self._chunks = self._chunked(rows)
        while chunk := self._take():
            self.in_doubt = len(chunk.payloads)
            try:
                stored = yield from chunk.store(self._session, on_sent=self._read_ahead)
            except KeyboardInterrupt:
                with contextlib.suppress(PBQueueError):  # a repeat tells what became of the call
                    count(chunk, (yield from chunk.store(self._session.impatient())))
                raise
            except PBQueueError as error:
                if not (isinstance(error, ServerUnavailable) and self._session.login.token):
                    self.in_doubt = 0
                if not (isinstance(error, RequestTooLarge) and len(chunk.payloads) > 1):
                    raise
                self._split(chunk)
            else:
                count(chunk, stored)

    def _chunked(self, rows: Iterable[Row]) -> Iterator[Chunk]:
        chunk = self._new_chunk(self._queue, self._most_bytes)
        for payload, given in rows:
            if not chunk.add(payload, given):
                yield chunk
                chunk = self._new_chunk(self._queue, self._most_bytes)
                chunk.add(payload, given)
        if chunk.payloads:
            yield chunk

    def _split(self, chunk: Chunk) -> None:
        """A proxy takes less than is usual. The later chunks are made smaller too."""
        self._most_bytes = min(self._most_bytes, chunk.size // 2)
        parts = list(self._chunked(zip(chunk.payloads, chunk.options, strict=True)))
        self._ahead.extendleft(reversed(parts))

    def _read_ahead(self) -> None:
        """Encode the next chunk while the server stores this one. An error waits its turn."""
        if not self._ahead:
            try:
                self._ahead.append(next(self._chunks, None))
            except BaseException as error:
                self._ahead.append(error)

    def _take(self) -> Chunk | None:
        self._read_ahead()
        if isinstance(taken := self._ahead.popleft(), BaseException):
            raise taken
        return taken
