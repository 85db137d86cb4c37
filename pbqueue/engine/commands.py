"""Commands: the calls that change tasks and settings, and the upkeep that follows from them."""

import contextlib
import json
from typing import Any, NamedTuple

from pbqueue.engine import calls, notifications
from pbqueue.engine.calls import Params
from pbqueue.engine.notifications import Notifications
from pbqueue.errors import ServerError, ServerUnavailable
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

QUEUES_PER_UPKEEP = 50


class Reply(NamedTuple):
    value: Any
    notifications: Notifications
    has_follow_ups: bool
    """Whether an end in the command's queue has yet to reach the tasks that wait for it."""

    @classmethod
    def parse(cls, text: str) -> "Reply":
        reply = json.loads(text)
        return cls(reply["value"], Notifications.of(reply), bool(reply["has_follow_ups"]))


def send(
    session: Session, verb: str, queue: str = "", params: Params | None = None
) -> Steps[Reply]:
    """Just the one call. The caller sees to the notifications."""
    return Reply.parse((yield from calls.make(session, calls.prepare(verb, queue, params))))


def run(session: Session, verb: str, queue: str = "", params: Params | None = None) -> Steps[Any]:
    """A command with all that follows from it. Returns its value."""
    reply = yield from send(session, verb, queue, params)
    yield from follow_through(session, reply)
    return reply.value


def follow_through(session: Session, reply: Reply) -> Steps[None]:
    """The command has taken effect, so an outage now is left to the workers and the next read."""
    session, told, cascading = session.impatient(), reply.notifications, reply.has_follow_ups
    with contextlib.suppress(ServerUnavailable, ServerError):
        yield from told.send(session)
        while cascading or (told.upkeep_due and told.status_updates):
            step = yield from upkeep(session, [])
            told, cascading = step.notifications, cascading and step.cascading
            yield from told.send(session)


class Upkeep(NamedTuple):
    """What one step of upkeep has left to do."""

    cascading: bool
    """Whether some end, in any queue, has yet to reach the tasks that wait for it."""
    uncounted: list[str]
    """Those of the named queues whose counts are not true yet."""
    unfinished: list[str]
    """Those of the named queues that need another step."""
    reap_in: float | None
    """Seconds until the locks that were found overdue may be taken."""
    notifications: Notifications


def upkeep(session: Session, queues: list[str], *, reap: bool = False) -> Steps[Upkeep]:
    """One bounded step, for up to QUEUES_PER_UPKEEP queues and for what concerns all."""
    value, told, _ = yield from send(session, "upkeep", params={"queues": queues, "reap": reap})
    reap_in = value["reap_at"] and max(0, value["reap_at"] - value["clock"])
    return Upkeep(bool(value["cascading"]), value["uncounted"], value["unfinished"], reap_in, told)


def catch_up(session: Session, queues: list[str], *, counts_only: bool = False) -> Steps[None]:
    """Do all the upkeep that these queues need, so that the next read is true with no worker."""
    woken: set[str] = set()
    while queues:
        step = yield from upkeep(session, queues[:QUEUES_PER_UPKEEP])
        woken.update(step.notifications.wake_queues)
        yield from step.notifications._replace(wake_queues=[]).send(session)
        queues = (step.uncounted if counts_only else step.unfinished) + queues[QUEUES_PER_UPKEEP:]
    yield from notifications.wake_queues(session, woken)


class Sweep(NamedTuple):
    next: str | None
    """Where the round goes on. None at its end."""
    due_in: float
    """Seconds until this part of the round has more to delete."""
    notifications: Notifications


def sweep(session: Session, after: str) -> Steps[Sweep]:
    """One bounded step of deleting what has outlived its time. A round starts after ""."""
    value, told, _ = yield from send(session, "sweep", params={"after": after})
    return Sweep(value["next"], value["due_at"] - value["clock"], told)
