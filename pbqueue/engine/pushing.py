"""Storing tasks: in chunks of bounded size, which concurrent pushers share."""

import contextlib
import threading
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

from pbqueue.engine import access, calls, reading
from pbqueue.engine.calls import CALL_BYTES, PUSHES
from pbqueue.errors import PBQueueError, RequestTooLarge, TaskNotFound
from pbqueue.model import options
from pbqueue.wire.calls import Call, Refused
from pbqueue.wire.ids import run_of
from pbqueue.wire.session import Session, dump
from pbqueue.wire.steps import Steps, Turns, Wait, caller

Options = dict[str, Any]

PLAIN_ROWS = 1000
RICH_ROWS = 250
_PLAIN_OPTIONS = {"priority", "delay", "keep"}


class Stored(NamedTuple):
    id: str
    created: bool


class Chunk:
    """Tasks that one call stores, all or none."""

    def __init__(self, queue: str) -> None:
        self.queue = queue
        self.payloads: list[str] = []
        self.options: list[Options] = []
        self._size = 0
        self._plain = True
        self._call: Call | None = None
        self._ids: list[str] = []

    def add(self, payload: str, given: Options) -> bool:
        """Take the task if it fits. An empty chunk takes any."""
        count = len(self.payloads)
        plain = self._plain and (
            (given is self.options[0] or given == self.options[0])
            if count
            else given.keys() <= _PLAIN_OPTIONS
        )
        size = self._size + (len(payload) if payload.isascii() else len(payload.encode()))
        if not plain:
            size += 200 * len(given.get("after", ()))  # a parent costs more work than bytes
        if count and (size > CALL_BYTES or count >= (PLAIN_ROWS if plain else RICH_ROWS)):
            return False
        self.payloads.append(payload)
        self.options.append(given)
        self._size, self._plain = size, plain
        return True

    @property
    def has_owner(self) -> bool:
        return not self._plain and any("owner" in given for given in self.options)

    def call(self, *, strict: bool = False) -> Call:
        """The ids come from the call's own, so a repeat of the call names the same tasks."""
        call = (
            Call(PUSHES, queue=self.queue)
            if self._plain
            else calls.command_call("push", self.queue)
        )
        self._ids = run_of(call.id, len(self.payloads))
        if self._plain:
            call.fields |= self.options[0]
            call.fields["args"] = dump(dict(zip(self._ids, self.payloads, strict=True)))
        else:
            tasks = list(zip(self._ids, self.payloads, self.options, strict=True))
            call.fields["args"] = dump({"tasks": tasks, "strict": strict})
        return call

    def store(self, session: Session, **how: Any) -> Steps[list[Stored]]:
        """Safe to run again after it was interrupted."""
        if self.has_owner:
            yield from session.local(access.Owners).admit()
        for tries_left in (2, 1, 0):
            self._call = self._call or self.call()
            repeat = self._call.sent
            try:
                reply = yield from calls.make(session, self._call, **how)
                break
            except Refused:
                if not tries_left:
                    raise
                # Perhaps an id was taken. A copy of the call that arrives late meets the same fate.
                self._call = self._call if repeat else None
        stored = self.read(reply)
        if reply.get("behind") and any("after" in given for given in self.options):
            with contextlib.suppress(PBQueueError):  # a parent may have been cancelled already
                yield from reading.catch_up(session)
        return stored

    def read(self, reply: dict[str, Any]) -> list[Stored]:
        value = reply.get("value") or {}
        for parent, state in value.get("bad_parents", {}).items():
            if state:
                raise options.not_kept(parent)
            raise TaskNotFound(
                f"after= names {parent!r}, which is no task: the id is wrong, or the task was "
                "deleted. A parent needs a declared result type or keep=True."
            )
        holders = value.get("holders", {})
        return [Stored(holders.get(own, own), own not in holders) for own in self._ids]


def chunks(queue: str, rows: Iterable[tuple[str, Options]]) -> Iterator[Chunk]:
    chunk = Chunk(queue)
    for payload, given in rows:
        if not chunk.add(payload, given):
            yield chunk
            chunk = Chunk(queue)
            chunk.add(payload, given)
    if chunk.payloads:
        yield chunk


class _Shared(Chunk):
    def __init__(self, queue: str) -> None:
        super().__init__(queue)
        self.open = True
        self.members = 0
        self.leader: Future[None] | None = None
        """Done when the one member who sees to the call has finished, or was interrupted."""
        self.outcome: list[Stored] | PBQueueError | None = None


class Pusher:
    """A lone push goes at once. Those that arrive during its call share the next one."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.Lock()
        self._lanes: dict[Hashable, deque[_Shared]] = {}
        self._turns = Turns()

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
        key = (caller(), queue)
        with self._lock:
            lane = self._lanes.setdefault(key, deque())
            if not (lane and lane[-1].open and lane[-1].add(payload, given)):
                lane.append(_Shared(queue))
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

    def _lead_or_follow(self, key: Hashable, chunk: _Shared) -> Steps[None]:
        """Only the leader waits for the calls ahead, so that each follower wakes just once."""
        with self._lock:
            other = chunk.leader
            leader = chunk.leader = other or Future()
        if other:
            yield Wait(other)
            return
        try:
            while chunk.outcome is None:
                yield from self._turns.lead_or_wait(key, lambda: self._send_first(key, chunk))
        finally:
            chunk.leader = None
            leader.set_result(None)

    def _send_first(self, key: Hashable, own: _Shared) -> Steps[None]:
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
            outcome = error
        with self._lock:
            first.outcome = outcome
            self._retire(key, first)

    def _retire(self, key: Hashable, chunk: _Shared) -> None:
        if chunk in (lane := self._lanes.get(key, deque())):
            lane.remove(chunk)
            if not lane:
                del self._lanes[key]
