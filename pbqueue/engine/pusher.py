"""Lone pushes, which share a call when they come at the same time."""

import threading
from collections import deque
from collections.abc import Hashable
from concurrent.futures import Future

from pbqueue.engine.push import Chunk, Options, Stored
from pbqueue.errors import PBQueueError, RequestTooLarge, ServerUnavailable
from pbqueue.wire.session import Session, on_behalf_of
from pbqueue.wire.steps import SingleFlight, Steps, Wait, caller


class _SharedChunk(Chunk):
    def __init__(self, queue: str) -> None:
        super().__init__(queue)
        self.open = True
        self.members = 0
        self.leader: Future[None] | None = None
        """Done when the one member who sees to the call has finished, or was interrupted."""
        self.outcome: list[Stored] | PBQueueError | None = None


class Pusher:
    """A lone push goes at once. Those that arrive during its call share the next one.

    Say A is sending when B and C come. They join one chunk. B, the first, becomes its leader: it
    waits for A's call, and then sends the chunk. C only waits for B, and leads if B is interrupted.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.Lock()
        self._lanes: dict[Hashable, deque[_SharedChunk]] = {}
        self._sending = SingleFlight()

    def push(self, queue: str, payload: str, given: Options) -> Steps[Stored]:
        if "after" not in given:  # a bad parent would fail the other pushers too
            try:
                return (yield from self._share(queue, payload, given))
            except RequestTooLarge:
                pass  # alone, it may fit
        alone = Chunk(queue)
        alone.add(payload, given)
        return (yield from alone.store(self._session))[0]

    def _share(self, queue: str, payload: str, given: Options) -> Steps[Stored]:
        key = (caller(), queue, self._session.waits_on())
        with self._lock:
            lane = self._lanes.setdefault(key, deque())
            if not (lane and lane[-1].open and lane[-1].add(payload, given)):
                lane.append(_SharedChunk(queue))
                lane[-1].add(payload, given)
            chunk, place = lane[-1], len(lane[-1].payloads) - 1
            chunk.members += 1
        try:
            while chunk.outcome is None:
                yield from self._lead_or_follow(key, chunk)
        finally:
            with self._lock:
                chunk.members -= 1
                if not chunk.members:
                    self._retire(key, chunk)
        if isinstance(chunk.outcome, PBQueueError):
            raise chunk.outcome
        return chunk.outcome[place]

    def _lead_or_follow(self, key: Hashable, chunk: _SharedChunk) -> Steps[None]:
        """Only the leader waits for the calls ahead, so that each follower wakes just once."""
        with self._lock:
            other = chunk.leader
            leader = chunk.leader = other or Future()
        if other:
            yield Wait(other)
            return
        try:
            while chunk.outcome is None:
                yield from self._sending.run(key, lambda: self._send_oldest_chunk(key, chunk))
        finally:
            chunk.leader = None
            leader.set_result(None)

    def _send_oldest_chunk(self, key: Hashable, own: _SharedChunk) -> Steps[None]:
        """If this pusher is interrupted, the next one repeats the same call."""
        with self._lock:
            if own.outcome is not None:
                return
            first = self._lanes[key][0]
            first.open = False
        outcome: list[Stored] | PBQueueError
        try:
            outcome = yield from first.store(self._session)
        except PBQueueError as error:
            if isinstance(error, ServerUnavailable) and on_behalf_of.get() and first.members > 1:
                raise  # this job must stop, and the others wait on
            outcome = error
        with self._lock:
            first.outcome = outcome
            self._retire(key, first)

    def _retire(self, key: Hashable, chunk: _SharedChunk) -> None:
        if chunk in (lane := self._lanes.get(key, deque())):
            lane.remove(chunk)
            if not lane:
                del self._lanes[key]
