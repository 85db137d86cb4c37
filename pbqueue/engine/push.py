"""Storing tasks in one call."""

import contextlib
import json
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

ROWS = 1000
ADMITTED_ROWS = 250
LONE_PAUSE = 5  # seconds, since a web request may be waiting for it

PLAIN, VARIED, ADMITTED = range(3)
"""The calls that store tasks, from the cheapest: `push`, `push_varied` and `push_each`."""
_PLAIN_OPTIONS = {"priority", "delay", "keep", "version"}
"""Those that `push` takes, if all of a call's tasks share them."""
_VARIED_OPTIONS = _PLAIN_OPTIONS | {"run_at", "expires", "expires_at", "key", "meta", "cost"}


class Stored(NamedTuple):
    id: str
    created: bool


class Chunk:
    """Tasks that one call stores, all or none."""

    errors_of_others = (RequestTooLarge,)

    def __init__(self, queue: str, most_bytes: int = CALL_BYTES) -> None:
        self.queue = queue
        self.payloads: list[str] = []
        self.options: list[Options] = []
        self.size = 0
        self._most_bytes = most_bytes
        self._kind = PLAIN
        self._keys: set[str] = set()
        self._call: Call | None = None
        self._first_id = ""
        self.spawn: dict[str, Any] | None = None
        """The arguments of `note_spawn` in children.sql, if a job spawns the tasks."""

    def add(self, payload: str, given: Options) -> bool:
        """Take the task if it fits. An empty chunk takes any."""
        count, kind, size = len(self.payloads), self._kind, self.size + wire_size(payload)
        if kind != PLAIN or not count or given is not self.options[0]:
            kind = max(kind, self._kind_for(given))
        if kind != PLAIN:
            size += _size_of(given)
            if self._kind == PLAIN and count:  # the earlier tasks now carry their options too
                size += count * _size_of(self.options[0])
        if count and (
            size > self._most_bytes or count >= (ADMITTED_ROWS if kind == ADMITTED else ROWS)
        ):
            return False
        if kind == VARIED and "key" in given:
            self._keys.add(given["key"])
        self.payloads.append(payload)
        self.options.append(given)
        self.size, self._kind = size, kind
        return True

    def _kind_for(self, given: Options) -> int:
        if not given.keys() <= _VARIED_OPTIONS or given.get("key") in self._keys:
            return ADMITTED
        is_plain = given == self.options[0] if self.options else given.keys() <= _PLAIN_OPTIONS
        return PLAIN if is_plain else VARIED

    @property
    def has_owner(self) -> bool:
        return self._kind == ADMITTED and any("owner" in given for given in self.options)

    def planned_id(self, place: int) -> str:
        """The id that a task will have, unless it meets its key."""
        self._first_id = self._first_id or new_id()
        return run_of(self._first_id, place + 1)[place]

    def own_ids(self) -> list[str]:
        """Once it is stored: those of its tasks, whether or not they met their keys."""
        assert self._call
        return run_of(self._call.id, len(self.payloads))

    def call(self, *, in_batch: bool = False) -> Call:
        if in_batch and self._kind == VARIED:  # which might have to be sent again
            self._kind = ADMITTED
        call = self._prepared(in_batch)
        call.id = self._first_id or call.id
        return call

    def _prepared(self, in_batch: bool) -> Call:
        if self._kind == PLAIN:
            return calls.prepare("push", self.queue, self.options[0], payloads=dump(self.payloads))
        pairs = zip(self.payloads, self.options, strict=True)
        tasks = [{"payload": payload, **given} for payload, given in pairs]
        if self._kind == VARIED:
            return calls.prepare("push_varied", self.queue, {"tasks": tasks})
        params = {
            "tasks": tasks,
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
        if self._kind == VARIED and reply == "null":
            self._kind, self._call = ADMITTED, None
            return (yield from self.store(session))
        return (yield from self.finish(session, call, reply))

    def finish(self, session: Session, call: Call, text: str) -> Steps[list[Stored]]:
        if self._kind == ADMITTED:
            reply = commands.Reply.parse(text)
            _check_parents(reply.value["bad_parents"])
            # A parent may have been cancelled already. Any other follow-up is not this caller's.
            has_parents = any("after" in given for given in self.options)
            own = reply._replace(has_follow_ups=reply.has_follow_ups and has_parents)
            yield from commands.follow_through(session, own)
        return self.stored(call, text)

    def stored(self, call: Call, text: str) -> list[Stored]:
        """The tasks' ids come from the call's own, so a repeat of the call names the same ones."""
        ids, reply = run_of(call.id, len(self.payloads)), json.loads(text or "{}")
        holders = reply["value"]["holders"] if self._kind == ADMITTED else reply
        return [Stored(holders[one], False) if one in holders else Stored(one, True) for one in ids]


def _check_parents(states: dict[str, str | None]) -> None:
    for parent, state in states.items():
        if state:
            raise options.not_kept(parent)
        raise TaskNotFound(
            f"after= names {parent!r}, which is no task: the id is wrong, or the task was "
            "deleted. A parent needs a declared result type or keep=True."
        )


def _size_of(given: Options) -> int:
    """At least the bytes that options add to a task. A parent costs more work than bytes."""
    size = 20
    for value in given.values():
        size += 20 + (
            wire_size(value)
            if type(value) is str
            else 300 * len(value)
            if type(value) is list
            else 25
        )
    return size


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
        sharing = session.local(GroupCommit)
        return (yield from sharing.submit(queue, lambda: Chunk(queue), payload, given))
    (alone := Chunk(queue)).add(payload, given)
    return (yield from alone.store(session))[0]
