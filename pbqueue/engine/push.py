"""Storing tasks, in chunks of bounded size."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from pbqueue.engine import calls, commands
from pbqueue.engine.calls import CALL_BYTES
from pbqueue.engine.install import access
from pbqueue.errors import PBQueueError, ServerUnavailable, TaskNotFound
from pbqueue.model import options
from pbqueue.wire.calls import Call, Refused
from pbqueue.wire.ids import run_of
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

Options = dict[str, Any]
"""Checked push options, which are arguments of `admit` in admit.sql."""

PLAIN_ROWS = 1000
RICH_ROWS = 250
_PLAIN_OPTIONS = {"priority", "delay", "keep"}
"""Those that push.sql takes too, if all of a call's tasks share them."""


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

    def call(self, *, in_batch: bool = False) -> Call:
        if self._plain:
            return calls.prepare("push", self.queue, {"payloads": self.payloads, **self.options[0]})
        pairs = zip(self.payloads, self.options, strict=True)
        params = {
            "tasks": [{"payload": payload, **given} for payload, given in pairs],
            "parents": list({one: 0 for given in self.options for one in given.get("after", ())}),
            "in_batch": in_batch,
        }
        return calls.prepare("push_each", self.queue, params)

    def store(
        self, session: Session, on_sent: Callable[[], object] | None = None
    ) -> Steps[list[Stored]]:
        """Safe to run again after it was interrupted."""
        if self.has_owner:
            yield from session.local(access.Owners).admit()
        for tries_left in (2, 1, 0):
            call = self._call = self._call or self.call()
            repeat = call.sent
            try:
                reply = yield from calls.make(session, call, on_sent)
                break
            except Refused:
                if not tries_left:
                    raise
                # Perhaps an id was taken. A copy of the call that arrives late meets the same fate.
                self._call = call if repeat else None
        return (yield from self.finish(session, call, reply))

    def finish(self, session: Session, call: Call, text: str) -> Steps[list[Stored]]:
        """The tasks' ids come from the call's own, so a repeat of the call names the same ones."""
        ids = run_of(call.id, len(self.payloads))
        if self._plain:
            return [Stored(own, True) for own in ids]
        reply = commands.Reply.parse(text)
        for parent, state in reply.value["bad_parents"].items():
            if state:
                raise options.not_kept(parent)
            raise TaskNotFound(
                f"after= names {parent!r}, which is no task: the id is wrong, or the task was "
                "deleted. A parent needs a declared result type or keep=True."
            )
        # A parent may have been cancelled already. Any other follow-up is not this caller's.
        has_parents = any("after" in given for given in self.options)
        own = reply._replace(has_follow_ups=reply.has_follow_ups and has_parents)
        yield from commands.follow_through(session, own)
        holders = reply.value["holders"]
        return [Stored(holders.get(one, one), one not in holders) for one in ids]


def chunks(queue: str, rows: Iterable[tuple[str, Options]]) -> Iterator[Chunk]:
    chunk = Chunk(queue)
    for payload, given in rows:
        if not chunk.add(payload, given):
            yield chunk
            chunk = Chunk(queue)
            chunk.add(payload, given)
    if chunk.payloads:
        yield chunk


class BulkPush:
    """Stores a stream of tasks chunk by chunk, and knows at every moment how far it has come."""

    def __init__(self, session: Session, queue: str, rows: Iterable[tuple[str, Options]]) -> None:
        self._session = session
        self._chunks = chunks(queue, rows)
        self._ahead: list[Chunk | BaseException | None] = []
        self.stored = 0
        self.in_doubt = 0
        """How many tasks after those may have been stored too."""

    def run(self, on_stored: Callable[[Chunk, list[Stored]], object]) -> Steps[None]:
        def count(chunk: Chunk, stored: list[Stored]) -> None:
            self.stored, self.in_doubt = self.stored + len(stored), 0
            on_stored(chunk, stored)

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
                raise
            count(chunk, stored)

    def _read_ahead(self) -> None:
        """Encode the next chunk while the server stores this one. An error waits its turn."""
        if not self._ahead:
            try:
                self._ahead.append(next(self._chunks, None))
            except BaseException as error:
                self._ahead.append(error)

    def _take(self) -> Chunk | None:
        self._read_ahead()
        if isinstance(taken := self._ahead.pop(), BaseException):
            raise taken
        return taken
