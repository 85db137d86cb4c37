"""Lone writes, which share a call when they come at the same time."""

import threading
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, Generic, Protocol, TypeVar

from pbqueue.errors import PBQueueError, ServerUnavailable
from pbqueue.wire.session import Session, on_behalf_of
from pbqueue.wire.steps import SingleFlight, Steps, Wait, caller

T = TypeVar("T")


class Batch(Protocol[T]):
    def add(self, *item: Any, **_: Any) -> bool:
        """Take the item if it fits. An empty batch takes any."""

    def store(self, session: Session) -> Steps[list[T]]:
        """Returns an answer for each item. Safe to run again after it was interrupted."""


class _Group(Generic[T]):
    def __init__(self, batch: Batch[T]) -> None:
        self.batch = batch
        self.open = True
        self.size = self.members = 0
        self.leader: Future[None] | None = None
        """Done when the one member who sees to the call has finished, or was interrupted."""
        self.outcome: list[T] | PBQueueError | None = None


class GroupCommit:
    """A lone write goes at once. Those that arrive during its call share the next one.

    Say A is sending when B and C come. They form one group. B, the first, becomes its leader: it
    waits for A's call, and then sends the batch. C only waits for B, and leads if B is interrupted.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.Lock()
        self._lanes: dict[Hashable, deque[_Group[Any]]] = {}
        self._sending = SingleFlight()

    def submit(self, kind: Hashable, new_batch: Callable[[], Batch[T]], *item: Any) -> Steps[T]:
        """Items of one `kind` can share a batch. An error of the batch is raised for each."""
        key = (caller(), kind, self._session.waits_on())
        with self._lock:
            lane = self._lanes.setdefault(key, deque())
            if not (lane and lane[-1].open and lane[-1].batch.add(*item)):
                lane.append(_Group(new_batch()))
                lane[-1].batch.add(*item)
            group: _Group[T] = lane[-1]
            place, group.size, group.members = group.size, group.size + 1, group.members + 1
        try:
            while group.outcome is None:
                yield from self._lead_or_follow(key, group)
        finally:
            with self._lock:
                group.members -= 1
                if not group.members:
                    self._retire(key, group)
        if isinstance(group.outcome, PBQueueError):
            raise group.outcome
        return group.outcome[place]

    def _lead_or_follow(self, key: Hashable, group: _Group[Any]) -> Steps[None]:
        """Only the leader waits for the calls ahead, so that each follower wakes just once."""
        with self._lock:
            other = group.leader
            leader = group.leader = other or Future()
        if other:
            yield Wait(other)
            return
        try:
            while group.outcome is None:
                yield from self._sending.run(key, lambda: self._send_oldest(key, group))
        finally:
            group.leader = None
            leader.set_result(None)

    def _send_oldest(self, key: Hashable, own: _Group[Any]) -> Steps[None]:
        """If this member is interrupted, the next one repeats the same call."""
        with self._lock:
            if own.outcome is not None:
                return
            first = self._lanes[key][0]
            first.open = False
        outcome: list[Any] | PBQueueError
        try:
            outcome = yield from first.batch.store(self._session)
        except PBQueueError as error:
            if isinstance(error, ServerUnavailable) and on_behalf_of.get() and first.members > 1:
                raise  # this job must stop, and the others wait on
            outcome = error
        with self._lock:
            first.outcome = outcome
            self._retire(key, first)

    def _retire(self, key: Hashable, group: _Group[Any]) -> None:
        if group in (lane := self._lanes.get(key, deque())):
            lane.remove(group)
            if not lane:
                del self._lanes[key]
