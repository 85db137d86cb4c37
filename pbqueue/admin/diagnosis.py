"""Why a queue is not moving, in one sentence."""

from datetime import UTC, datetime

from pbqueue import options
from pbqueue.admin.phrases import clock, command, count, some, span
from pbqueue.connection import Connection
from pbqueue.engine import reading
from pbqueue.errors import SchemaError
from pbqueue.task import QueueInfo, State, Status, WorkerInfo
from pbqueue.wire.drivers import awaitable, blocking
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

NOTICE_AFTER = 5  # seconds for which a free worker may leave a ready task before it is suspect
MAX_PARENTS = 1000  # that are read in search of a failed one


@blocking
def why(connection: Connection, queue: str) -> Steps[str]:
    """What holds the queue up and what frees it; or that nothing does."""
    name = options.name("A queue's name", queue)
    try:
        return f"{name} {(yield from _diagnose(connection.session, name))}."
    except SchemaError as error:
        return f"{name} cannot move: {str(error)[0].lower()}{str(error)[1:]}"


def _diagnose(session: Session, name: str) -> Steps[str]:
    known = {info.queue: info for info in (yield from reading.queues(session))}
    crew = [worker for worker in (yield from reading.workers(session)) if name in worker.queues]
    if name not in known:
        others = f"; the queues are {some(list(known), 10)}" if known else ""
        return "is empty" if crew else f"has never had a task{others}"
    info = known[name]
    if info.paused:
        return _paused(info)
    if info.ready or info.running:
        if not any(worker.alive for worker in crew):
            return (yield from _unattended(session, info, crew))
        if info.ready:
            return _queued_up(info, [worker for worker in crew if worker.alive])
    return (yield from _nothing_ready(session, info, crew))


def _paused(info: QueueInfo) -> str:
    until = f" until {clock(info.paused_until)}" if info.paused_until else ""
    ready = count(info.ready, "ready task")
    return f"is paused{until}, with {ready}: {command('resume', info.queue)} ends the pause"


def _unattended(session: Session, info: QueueInfo, crew: list[WorkerInfo]) -> Steps[str]:
    """A worker that said goodbye leaves no trace but the minutes in which it started tasks."""
    history = yield from reading.history(session, info.queue, 1440)
    signs = [minute for minute, figures in history.items() if figures.started]
    signs += (worker.last_seen for worker in crew)
    lack = f"has had no worker since {clock(max(signs))}" if signs else "has no worker"
    stranded = count(info.ready + info.running, "task")
    return f"{lack}, with {stranded} to run: start one with `pbqueue worker MODULE`"


def _queued_up(info: QueueInfo, crew: list[WorkerInfo]) -> str:
    backlog = f"{count(info.ready, 'ready task')}, the oldest for {span(info.oldest_ready)}"
    slots = sum(worker.queues[info.queue] for worker in crew)
    if info.max_running and info.running >= info.max_running:
        return (
            f"is at its limit of max_running={info.max_running}, held by {_holders(info, crew)}, "
            f"with {backlog}: cancel a task, or raise the limit with `pbqueue configure`"
        )
    if info.running >= slots:
        return (
            f"has every slot of its {count(len(crew), 'worker')} held by {_holders(info, crew)}, "
            f"with {backlog}: cancel a task, or add workers or concurrency"
        )
    if info.rate:
        return (
            f"is rate-limited to {info.rate}, with {backlog}: "
            "wait, or raise the rate with `pbqueue configure`"
        )
    seen = max(worker.last_seen for worker in crew)
    if min(_since(seen), info.oldest_ready) > NOTICE_AFTER:
        hosts = some([f"{worker.host} pid {worker.pid}" for worker in crew])
        return (
            f"has heard from no worker since {clock(seen)}, with {backlog}: "
            f"see whether {hosts} still runs"
        )
    return f"is moving: {count(len(crew), 'worker')} for {backlog}"


def _holders(info: QueueInfo, crew: list[WorkerInfo]) -> str:
    held = [task for worker in crew for task in worker.held if task.queue == info.queue]
    held.sort(key=lambda task: task.since)
    named = [f"{task.id} (for {span(_since(task.since))})" for task in held]
    return some(named) or "a worker that is gone"


def _nothing_ready(session: Session, info: QueueInfo, crew: list[WorkerInfo]) -> Steps[str]:
    parents = yield from _awaited_parents(session, info)
    blocked = f"has {count(info.blocked, 'blocked task')}"
    for parent in (parent for parent in parents if parent.state == "failed"):
        reason = parent.failed_reason.partition("\n")[0]
        return (
            f"{blocked}, waiting on the failed parent {parent.id} in {parent.queue} ({reason}): "
            f"{command('retry', parent.queue, '--id', parent.id)} runs it again"
        )
    behind = f", and {count(info.waiting, 'task')} waiting in groups" if info.waiting else ""
    if info.running:
        return f"has nothing ready: it is running {_holders(info, crew)}{behind}"
    for parent in parents:
        advice = "" if parent.queue == info.queue else f": ask {command('why', parent.queue)}"
        return (
            f"{blocked}, waiting on the {parent.state} parent {parent.id} in {parent.queue}{advice}"
        )
    for first in (yield from _first(session, info, "scheduled", 1)):
        what = "a retry" if first.attempts else "the first"
        when = f" at {clock(first.due)}, in {span(-_since(first.due))}" if first.due else " later"
        alone = "" if any(worker.alive for worker in crew) else ", but it has no worker"
        scheduled = count(info.scheduled, "scheduled task")
        return f"has nothing ready: of {scheduled}{behind}, {what} is due{when}{alone}"
    if info.failed:
        failed = count(info.failed, "failed task")
        return f"has nothing to run, and {failed}: see {command('errors', info.queue)}"
    return f"has nothing ready{behind}" if info.pending_tasks else "is empty"


def _awaited_parents(session: Session, info: QueueInfo) -> Steps[list[Status]]:
    children = yield from _first(session, info, "blocked", reading.PAGE)
    ids = list(dict.fromkeys(parent for child in children for parent in child.after))
    parents = yield from _statuses(session, ids[:MAX_PARENTS])
    return [parent for parent in parents if parent.state != "succeeded"]


def _first(session: Session, info: QueueInfo, state: State, most: int) -> Steps[list[Status]]:
    if not getattr(info, state):
        return []
    page = yield from reading.Pages(session, info.queue, state).next()
    return (yield from _statuses(session, [task.id for task in page[:most]]))


def _statuses(session: Session, ids: list[str]) -> Steps[list[Status]]:
    return [shown.status for shown in (yield from reading.show(session, ids)) if shown]


def _since(moment: datetime) -> float:
    return (datetime.now(UTC) - moment).total_seconds()


awhy = awaitable(why)
