"""Workers as the server knows them."""

from typing import Any, NamedTuple

from pbqueue.engine import calls, commands
from pbqueue.engine.notifications import Notifications
from pbqueue.model.values import HeldTask, WorkerInfo, moment
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps


class Registered(NamedTuple):
    rivals: dict[str, int]
    """How many other workers take from each of the caller's queues."""
    bound: list[str]
    """The ids of the collections that are bound to the caller's queues."""
    id_patterns: dict[str, str]
    notifications: Notifications


def register(
    session: Session, worker: str, info: dict[str, Any], failed_ttls: dict[str, float]
) -> Steps[Registered]:
    params = {"worker": worker, "info": info, "queues": failed_ttls}
    reply = yield from commands.send(session, "register", params=params)
    told = reply.value
    return Registered(told["rivals"], told["bound"], told["id_patterns"], reply.notifications)


def leave(session: Session, pattern: str, *, dead: bool) -> Steps[None]:
    """Forget the workers whose ids match a GLOB pattern. If `dead`, free their tasks now."""
    params = {"pattern": pattern, "dead": dead}
    while (yield from commands.run(session, "leave", params=params)) and dead:
        pass


def listed(session: Session) -> Steps[list[WorkerInfo]]:
    reply = yield from calls.query(session, "workers")
    held: dict[str, list[HeldTask]] = {}
    for worker, task_id, queue, since, ends, progress, message, cancel in reply["locks"]:
        task = HeldTask(
            task_id, queue, moment(since), moment(ends), progress, message, bool(cancel)
        )
        held.setdefault(worker, []).append(task)
    return [
        WorkerInfo(
            id=worker,
            **info,
            started=moment(started),
            last_seen=moment(seen),
            alive=bool(alive),
            held=tuple(held.get(worker, ())),
        )
        for worker, started, seen, alive, info in reply["workers"]
    ]
