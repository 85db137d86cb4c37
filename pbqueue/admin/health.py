"""The one rule of health. `health`, `doctor`, `why`, the metrics and the dashboard all go by it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from pbqueue.admin import bindings
from pbqueue.admin.names import check_queue
from pbqueue.admin.phrases import command, count, span
from pbqueue.client.connection import Connection
from pbqueue.engine import calls, queues
from pbqueue.engine.calls import FOR_EVER
from pbqueue.model import options
from pbqueue.model.options import Duration
from pbqueue.model.values import QueueInfo
from pbqueue.wire.drivers import awaitable, blocking
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

MAX_AGE = 300
OVERDUE_AFTER = 10  # seconds; a living worker reaps a lock or makes a tick within one
START_ONE = "Start a worker with `pbqueue worker MODULE`."

Kind = Literal["backlog", "lease", "schedule", "binding"]
KINDS: tuple[Kind, ...] = ("backlog", "lease", "schedule", "binding")


@dataclass(frozen=True)
class Problem:
    queue: str
    kind: Kind
    message: str
    fix: str
    seconds: float = 0
    """For how long work has been left undone."""


class Checkup(NamedTuple):
    problems: list[Problem]
    all_paused_for: float
    """The seconds that are left of a pause of every queue, which new queues start with too."""

    def of(self, queue: str) -> list[Problem]:
        return [one for one in self.problems if one.queue == queue]

    @property
    def all_paused_note(self) -> str:
        if self.all_paused_for <= 0:
            return ""
        left = "" if self.all_paused_for > FOR_EVER / 2 else f" for {span(self.all_paused_for)}"
        return f"A pause of all queues is in force{left}, so each new queue starts paused."


@blocking
def problems(
    connection: Connection, queue: str | None = None, *, max_age: Duration = MAX_AGE
) -> Steps[list[Problem]]:
    """What is wrong with one queue, or with any. A ready task may wait for `max_age`."""
    session, seconds = connection.session, options.seconds("max_age", max_age)
    if queue is not None:
        yield from check_queue(connection, queue)
    infos = yield from (queues.infos(session, [queue]) if queue else queues.all_infos(session))
    found = yield from check(session, infos, seconds)
    return found.of(queue) if queue else found.problems


def check(session: Session, infos: list[QueueInfo], max_age: float = MAX_AGE) -> Steps[Checkup]:
    reply = yield from calls.query(session, "overdue")
    patience = min(max_age, OVERDUE_AFTER + reply["slowest_pace"])
    found = [
        Problem(
            queue,
            "lease",
            f"The lease of {count(tasks, 'task')} of {queue} ran out {span(age)} ago, "
            "and no worker has taken over.",
            START_ONE,
            age,
        )
        for queue, tasks, age in reply["leases"]
        if age > patience
    ]
    for queue, name, age in reply["schedules"]:
        if age > patience:
            message = f"The schedule {name} of {queue} is {span(age)} overdue."
            fix = f"{START_ONE} Or end it with {command('unschedule', queue, name)}."
            found.append(Problem(queue, "schedule", message, fix, age))
    for info in sorted(infos, key=lambda info: -info.oldest_ready):
        if info.ready and info.oldest_ready > max_age:
            waited = f"over {span(max_age)} in {info.queue} ({span(info.oldest_ready)})"
            message, fix = f"A ready task has waited {waited}.", command("why", info.queue)
            found.append(Problem(info.queue, "backlog", message, f"Ask {fix}.", info.oldest_ready))
    for fault in (yield from bindings.faults(session)):
        if fault.level == "problem":
            found.append(Problem(fault.queue, "binding", fault.message, fault.fix))
    return Checkup(found, reply["all_paused_for"])


aproblems = awaitable(problems)
