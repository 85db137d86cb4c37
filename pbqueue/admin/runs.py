"""How far a task's workflow has come, and what it waits for."""

from dataclasses import dataclass, field

from pbqueue.admin.phrases import clock, count
from pbqueue.client.connection import Connection
from pbqueue.engine import workflows
from pbqueue.model import options
from pbqueue.model.values import ChildCount, Signal, Step, Wait
from pbqueue.wire.drivers import awaitable, blocking
from pbqueue.wire.steps import Steps


@dataclass(frozen=True)
class RunInfo:
    steps: list[Step] = field(default_factory=list)
    children: list[ChildCount] = field(default_factory=list)
    signals: list[Signal] = field(default_factory=list)
    """The first hundred that it has not received."""


@blocking
def run_info(connection: Connection, id: str) -> Steps[RunInfo]:
    """It is empty for a task that uses no steps, or that does not exist."""
    session, task_id = connection.session, options.name("A task's id", id)
    return RunInfo(
        (yield from workflows.steps(session, task_id)),
        (yield from workflows.count_children(session, task_id)),
        (yield from workflows.signals(session, task_id)),
    )


def awaited(wait: Wait) -> str:
    """It goes after "waits for"."""
    until = f" until {clock(wait.until)}" if wait.until else ""
    if wait.kind == "join":
        return f"{count(int(wait.name), 'task')} to end"
    return {
        "sleep": f"its sleep {wait.name!r}, which lasts{until}",
        "receive": f"the signal {wait.name!r}{until}",
        "key": "the end of its key's last run",
        "tenant": "a free slot of its tenant",
        "retry": "its failed children to be started again",
    }[wait.kind]


arun_info = awaitable(run_info)
