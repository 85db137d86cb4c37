"""Storing tasks in one call."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from pbqueue.engine import calls, commands
from pbqueue.engine.calls import CALL_BYTES, wire_size
from pbqueue.engine.group_commit import GroupCommit
from pbqueue.engine.install import access
from pbqueue.errors import RequestTooLarge, TaskNotFound
from pbqueue.model import options
from pbqueue.wire.calls import Call, Refused
from pbqueue.wire.ids import new_id, run_of
from pbqueue.wire.server import dump
from pbqueue.wire.session import Session, longest_pause
from pbqueue.wire.steps import Steps

Options = dict[str, Any]
"""Checked push options, which are arguments of `admit` in admit.sql."""

PLAIN_ROWS = 1000
RICH_ROWS = 250
LONE_PAUSE = 5  # seconds, since a web request may be waiting for it
_PLAIN_OPTIONS = {"priority", "delay", "keep", "version"}
"""Those that push.sql takes too, if all of a call's tasks share them."""


class Stored(NamedTuple):
    id: str
    created: bool


class Chunk:
    """Tasks that one call stores, all or none."""

    def __init__(self, queue: str, most_bytes: int = CALL_BYTES) -> None:
        self.queue = queue
        self.payloads: list[str] = []
        self.options: list[Options] = []
        self.size = 0
        self._most_bytes = most_bytes
        self._plain = True
        self._call: Call | None = None
        self._first_id = ""
        self.spawn: dict[str, Any] | None = None
        """The arguments of `note_spawn` in children.sql, if a job spawns the tasks."""

    def add(self, payload: str, given: Options) -> bool:
        """Take the task if it fits. An empty chunk takes any."""
        count = len(self.payloads)
        plain = self._plain and (
            (given is self.options[0] or given == self.options[0])
            if count
            else given.keys() <= _PLAIN_OPTIONS
        )
        size = self.size + wire_size(payload)
        if not plain:  # a parent costs more work than bytes
            size += wire_size(dump(given)) + 200 * len(given.get("after", ()))
        if count and (size > self._most_bytes or count >= (PLAIN_ROWS if plain else RICH_ROWS)):
            return False
        self.payloads.append(payload)
        self.options.append(given)
        self.size, self._plain = size, plain
        return True

    @property
    def has_owner(self) -> bool:
        return not self._plain and any("owner" in given for given in self.options)

    def planned_id(self, place: int) -> str:
        """The id that a task will have, unless it meets its key."""
        self._first_id = self._first_id or new_id()
        return run_of(self._first_id, place + 1)[place]

    def own_ids(self) -> list[str]:
        """Once it is stored: those of its tasks, whether or not they met their keys."""
        assert self._call
        return run_of(self._call.id, len(self.payloads))

    def call(self, *, in_batch: bool = False) -> Call:
        call = self._prepared(in_batch)
        call.id = self._first_id or call.id
        return call

    def _prepared(self, in_batch: bool) -> Call:
        if self._plain:
            return calls.prepare("push", self.queue, {"payloads": self.payloads, **self.options[0]})
        pairs = zip(self.payloads, self.options, strict=True)
        params = {
            "tasks": [{"payload": payload, **given} for payload, given in pairs],
            "parents": list({one: 0 for given in self.options for one in given.get("after", ())}),
            "in_batch": in_batch,
            "spawn": self.spawn,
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


def push(session: Session, queue: str, payload: str, given: Options) -> Steps[Stored]:
    """A lone push, which shares its call with others of the same moment."""
    token = longest_pause.set(LONE_PAUSE)
    try:
        return (yield from _push(session, queue, payload, given))
    finally:
        with contextlib.suppress(ValueError):  # a coroutine that is collected has left its context
            longest_pause.reset(token)


def _push(session: Session, queue: str, payload: str, given: Options) -> Steps[Stored]:
    if "after" not in given:  # a bad parent would fail the others too
        with contextlib.suppress(RequestTooLarge):  # alone, it may fit
            sharing = session.local(GroupCommit)
            return (yield from sharing.submit(queue, lambda: Chunk(queue), payload, given))
    (alone := Chunk(queue)).add(payload, given)
    return (yield from alone.store(session))[0]
