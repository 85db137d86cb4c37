"""Realtime events: those that the engine asks its callers to cause, and those that workers hear.

Triggers cannot send events. So when a call makes tasks runnable, the client sends an empty push
to wake idle workers; and when it changes a status record, an empty PATCH to tell browsers.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

from pbqueue.engine import calls
from pbqueue.engine.calls import ADMISSIONS, COMMANDS, PUSHES, REPORTS, STATUS, TASKS, VARIED_PUSHES
from pbqueue.wire.calls import Call
from pbqueue.wire.server import segment
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

ALL_QUEUES = ""
RENEW_NOW = "\\"
"""No queue has this name. Waking it has workers renew their leases, and so hear of cancels."""
MOST_NAMED = 3  # to wake more queues than this, one push wakes all

PUSH_TOPICS = dict.fromkeys((PUSHES, VARIED_PUSHES, ADMISSIONS, TASKS, STATUS), "queue")
"""The collections whose events announce new tasks, with the fields to ask for."""
COMMAND_TOPIC = {COMMANDS: "verb,queue"}
OUTCOME_TOPIC = {REPORTS: "ended"}

ENDS_NOTHING = (
    "advance_schedules",
    "pause",
    "resume",
    "configure",
    "register",
    "configure_limit",
    "pause_limit",
)
"""Commands whose events are of no interest to one who waits for a task to end."""
ROUTINE_VERBS = ("upkeep", "register", "sweep", "leave")
"""Commands whose events workers ignore. Their replies name the queues to wake."""


class Notifications(NamedTuple):
    wake_queues: list[str]
    status_updates: list[str]
    """The ids of the status records to send to browsers."""
    upkeep_due: bool

    @classmethod
    def of(cls, reply: dict[str, Any]) -> "Notifications":
        return cls(**reply["notifications"])

    def send(self, session: Session) -> Steps[None]:
        yield from wake_queues(session, self.wake_queues)
        for task_id in self.status_updates:
            yield from send_status(session, task_id)


def wake_call(queue: str) -> Call:
    return calls.prepare("push", queue, payloads="[]")


def wake_queues(session: Session, queues: Collection[str]) -> Steps[None]:
    if len(queues) > MOST_NAMED:
        queues = [ALL_QUEUES, RENEW_NOW] if RENEW_NOW in queues else [ALL_QUEUES]
    for queue in queues:
        yield from calls.make(session, wake_call(queue))


def send_status(session: Session, task_id: str) -> Steps[None]:
    path = f"/api/collections/{STATUS}/records/{segment(task_id)}?fields=id"
    yield from session.send("PATCH", path, {})
