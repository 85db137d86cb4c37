"""Lone writes, which share a call when they come at the same time."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from typing import Any, Generic, Protocol, TypeVar

from pbqueue.errors import PBQueueError, ServerUnavailable
from pbqueue.wire.session import Session, on_behalf_of
from pbqueue.wire.steps import Latch, SingleFlight, Steps, Wait, caller, is_interruptible

T = TypeVar("T")

LONGEST_WAKE = 0.01  # a call waits no longer for the members of the one before it to wake


class Batch(Protocol[T]):
    @property
    def errors_of_others(self) -> tuple[type[PBQueueError], ...]:
        """Those that another item may have caused. Each item is then tried alone."""

    def add(self, *item: Any, **_: Any) -> bool:
        """Take the item if it fits. An empty batch takes any."""

    def store(self, session: Session) -> Steps[list[T]]:
        """Returns an answer for each item. Safe to run again after it was interrupted."""


class _Group(Generic[T]):
    def __init__(self, batch: Batch[T]) -> None:
        self.batch = batch
        self.open = True
        self.size = self.members = 0
        self.leader: Latch | None = None
        """Opens when the one member who sees to the call has finished, or was interrupted."""
        self.outcome: list[T] | PBQueueError | None = None
        self.all_left = Latch()


class GroupCommit:
    """A lone write goes at once. Those that arrive during its call share the next one.

    Say A is sending when B and C come. They form one group. B, the first, becomes its leader: it
    waits for A's call, and then sends the batch. C only waits for B, and leads if B is interrupted.

    B also lets A wake up first. If A then writes again at once, it joins B and C. Otherwise
    steady writers would split into two groups, and each write would wait for two calls.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.Lock()
        self._lanes = defaultdict[Hashable, deque[_Group[Any]]](deque)
        self._sending = SingleFlight()

    def submit(self, kind: Hashable, new_batch: Callable[[], Batch[T]], *item: Any) -> Steps[T]:
        """Items of one `kind` can share a batch. An error of the batch is raised for each."""
        if is_interruptible():  # it could leave the others waiting for ever
            return (yield from self._store_alone(new_batch(), item))
        key = (caller(), kind, self._session.waits_on())
        with self._lock:
            lane = self._lanes[key]
            if not (lane and lane[-1].open and lane[-1].batch.add(*item)):
                lane.append(_Group(new_batch()))
                lane[-1].batch.add(*item)
            group: _Group[T] = lane[-1]
            place, group.size, group.members = group.size, group.size + 1, group.members + 1
        try:
            while group.outcome is None:
                if leader := group.leader:
                    yield Wait(leader)
                else:
                    yield from self._lead(key, group)
        finally:
            with self._lock:
                group.members -= 1
                if not group.members:
                    self._retire(key, group)
                    group.all_left.open()
        if isinstance(group.outcome, list):
            return group.outcome[place]
        if not isinstance(group.outcome, group.batch.errors_of_others):
            raise group.outcome
        return (yield from self._store_alone(new_batch(), item))

    def _store_alone(self, batch: Batch[T], item: tuple[Any, ...]) -> Steps[T]:
        batch.add(*item)
        return (yield from batch.store(self._session))[0]

    def _lead(self, key: Hashable, group: _Group[Any]) -> Steps[None]:
        """Only the leader waits for the calls ahead, so that each follower wakes just once."""
        with self._lock:
            if group.leader:
                return
            leader = group.leader = Latch()
        try:
            while group.outcome is None:
                yield from self._sending.run(key, lambda: self._send_oldest(key, group))
        finally:
            group.leader = None
            leader.open()

    def _send_oldest(self, key: Hashable, own: _Group[Any]) -> Steps[None]:
        """If this member is interrupted, the next one repeats the same call."""
        with self._lock:
            if own.outcome is not None:
                return
            first = self._lanes[key][0]
            first.open = False
        if first.outcome is not None:
            yield Wait(first.all_left, LONGEST_WAKE)
            with self._lock:
                self._retire(key, first)
            return
        try:
            first.outcome = yield from first.batch.store(self._session)
        except PBQueueError as error:
            if isinstance(error, ServerUnavailable) and on_behalf_of.get() and first.members > 1:
                raise  # this job must stop, and the others wait on
            first.outcome = error

    def _retire(self, key: Hashable, group: _Group[Any]) -> None:
        if group in (lane := self._lanes.get(key, deque())):
            lane.remove(group)
            if not lane:
                del self._lanes[key]
