"""Why a queue is not moving, in a sentence, and what is wrong with its bindings."""

from datetime import UTC, datetime

from pbqueue.admin import bindings, health
from pbqueue.admin.names import suggestion
from pbqueue.admin.phrases import clock, command, count, pause_of, some, span
from pbqueue.admin.runs import awaited
from pbqueue.client.connection import Connection
from pbqueue.engine import calls, limits, queues, tasks, workflows
from pbqueue.engine.disk import CannotWrite
from pbqueue.engine.workers import listed as list_workers
from pbqueue.errors import SchemaError
from pbqueue.model import options
from pbqueue.model.values import ENDED, HeldTask, LimitInfo, QueueInfo, State, Status, WorkerInfo
from pbqueue.wire.drivers import awaitable, blocking
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

NOTICE_AFTER = 5  # seconds after which a wait or a run is worth pointing at
MAX_PARENTS = 1000  # that are read in search of a failed one


@blocking
def why(connection: Connection, queue: str | None = None) -> Steps[str]:
    """What holds the queue up and what frees it. With no queue, a line for each."""
    session = connection.session
    name = None if queue is None else options.name("A queue's name", queue)
    try:
        known = {info.queue: info for info in (yield from queues.all_infos(session))}
        workers = yield from list_workers(session)
        now = datetime.fromtimestamp((yield from calls.ping(session))["clock"], UTC)
        checkup = yield from health.check(session, list(known.values()))
    except (SchemaError, CannotWrite) as error:
        cause = (
            str(error) if isinstance(error, CannotWrite) else str(error)[0].lower() + str(error)[1:]
        )
        return f"{name or 'Nothing'} {'cannot' if name else 'can'} move: {cause}"
    if name is not None and name not in known:
        return f"{name} has never had a task. {suggestion('queue', name, list(known))}"
    lines = []
    for info in [known[name]] if name else known.values():
        lines.append((yield from explain(session, info, workers, checkup.of(info.queue), now)))
    note = [checkup.all_paused_note] if checkup.all_paused_note and not name else []
    return "\n".join(lines + note) or "No queue has had a task yet."


def explain(
    session: Session,
    info: QueueInfo,
    workers: list[WorkerInfo],
    problems: list[health.Problem],
    now: datetime,
) -> Steps[str]:
    """`why`, for a caller who has read the queues, the workers and the server's time."""
    verdict = yield from _Case(session, info, workers, now).verdict()
    overdue = [one for one in problems if one.kind in ("lease", "schedule")]
    if overdue and not info.pending_tasks:
        verdict = "has no worker that answers"
    faults = [one for one in (yield from bindings.faults(session)) if one.queue == info.queue]
    more = [f"{one.message} {one.fix}" for one in overdue]
    if "pbqueue worker" in verdict:
        more = [one.replace(f" {health.START_ONE}", "") for one in more]
    more += (f"{one.message} {one.fix}" for one in faults)
    return " ".join([f"{info.queue} {verdict}.", *more])


class _Case:
    def __init__(
        self, session: Session, info: QueueInfo, workers: list[WorkerInfo], now: datetime
    ) -> None:
        self._session = session
        self._info = info
        self._now = now
        self._known = [worker for worker in workers if info.queue in worker.queues]
        self._crew = [worker for worker in self._known if worker.alive]
        held = (task for worker in workers for task in worker.held if task.queue == info.queue)
        self._held = sorted(held, key=lambda task: task.since)
        self._process = {
            task.id: f"{worker.host} pid {worker.pid}" for worker in workers for task in worker.held
        }
        self._stopping = {task.id for task in self._held if task.cancel_requested}

    def verdict(self) -> Steps[str]:
        info = self._info
        if info.paused:
            ready, resume = count(info.ready, "ready task"), command("resume", info.queue)
            return f"is {pause_of(info.paused_until)}, with {ready}: {resume} ends the pause"
        known = (yield from limits.shared(self._session)) if info.limit else []
        shared = next((one for one in known if one.name == info.limit), None)
        if shared and shared.paused:
            resume = command("resume", "--limit", shared.name)
            paused = f"{shared.name}, which is {pause_of(shared.paused_until)}"
            return f"shares the limit {paused}: {resume} ends the pause"
        if (info.ready or info.running) and not self._crew:
            return (yield from self._unattended())
        holdups = yield from calls.query(self._session, "holdups", info.queue)
        newest = max((worker.versions.get(info.queue, 0) for worker in self._crew), default=0)
        if (version := int(holdups["newest_version"] or 0)) > newest:
            return (
                f"has tasks of version {version}, which wait for a newer worker: "
                f"the newest that runs has version {newest}"
            )
        if info.ready and shared and holdups["limit_wait"]:
            return self._behind_limit(shared, holdups["limit_wait"])
        if info.ready:
            return self._queued_up(throttled=bool(holdups["throttled"]))
        return (yield from self._nothing_ready())

    def _behind_limit(self, shared: LimitInfo, part: str) -> str:
        used = f"run {shared.running:,} of max_running={shared.max_running}"
        if part == "rate":
            used = f"have spent {shared.spent:,.10g} of {shared.rate}"
        return (
            f"has {count(self._info.ready, 'ready task')} behind the limit {shared.name}, whose "
            f"queues ({some(shared.queues)}) {used}: wait, or raise it with `pbqueue limit`"
        )

    def _unattended(self) -> Steps[str]:
        """A worker that said goodbye leaves no trace but the minutes in which it did something."""
        history = yield from queues.history(self._session, self._info.queue, 1440)
        signs = [minute for minute, did in history.items() if did.started or did.succeeded]
        signs += (worker.last_seen for worker in self._known)
        lack = f"has had no worker since {clock(max(signs))}" if signs else "has no worker"
        stranded = count(self._info.ready + self._info.running, "task")
        return f"{lack}, with {stranded} to run: start one with `pbqueue worker MODULE`"

    def _queued_up(self, *, throttled: bool) -> str:
        info, workers = self._info, count(len(self._crew), "worker")
        backlog = f"{count(info.ready, 'ready task')}, the oldest for {span(info.oldest_ready)}"
        if info.max_running and info.running >= info.max_running:
            return (
                f"is at its limit of max_running={info.max_running}, held by {self._holders()}, "
                f"with {backlog}: {self._to_free_one()}, "
                "or raise the limit with `pbqueue configure`"
            )
        if info.running >= sum(worker.queues[info.queue] for worker in self._crew):
            full = f"has every slot of its {workers} held by {self._holders()}, with {backlog}"
            if self._held and self._since(self._held[0].since) > NOTICE_AFTER:
                return f"{full}: {self._to_free_one()}, or add workers or concurrency"
            return f"is moving, but {full}: add workers or concurrency"
        if throttled:
            return (
                f"is rate-limited to {info.rate}, with {backlog}: "
                "wait, or raise the rate with `pbqueue configure`"
            )
        seen = max(worker.last_seen for worker in self._crew)
        if min(self._since(seen), info.oldest_ready) > NOTICE_AFTER:
            hosts = some([f"{worker.host} pid {worker.pid}" for worker in self._crew])
            return (
                f"has heard from no worker since {clock(seen)}, with {backlog}: "
                f"see whether {hosts} still runs"
            )
        return f"is moving: {workers} for {backlog}"

    def _nothing_ready(self) -> Steps[str]:
        info, first_blocked = self._info, (yield from self._first("blocked", tasks.PAGE))
        parents = yield from self._awaited_parents(first_blocked)
        blocked = f"has {count(info.blocked, 'blocked task')}, waiting on the"
        where = "in groups"
        if info.tenant_max_running:
            where = f"in groups or under tenant_max_running={info.tenant_max_running}"
        behind = f", and {count(info.waiting, 'task')} waiting {where}" if info.waiting else ""
        if failed := next((parent for parent in parents if parent.state == "failed"), None):
            reason = failed.failed_reason.partition("\n")[0]
            return (
                f"{blocked} failed parent {failed.id} in {failed.queue} ({reason}): "
                f"{command('retry', failed.queue, '--id', failed.id)} runs it again"
            )
        if info.running:
            return f"has nothing ready: it is running {self._holders()}{behind}"
        if parent := next(iter(parents), None):
            advice = "" if parent.queue == info.queue else f": ask {command('why', parent.queue)}"
            return f"{blocked} {parent.state} parent {parent.id} in {parent.queue}{advice}"
        if parked := next((task for task in first_blocked if task.waits_for), None):
            return f"has {count(info.blocked, 'blocked task')}: {(yield from self._parked(parked))}"
        if soonest := (yield from self._first("scheduled", 1)):
            scheduled = count(info.scheduled, "scheduled task")
            if soonest[0].waits_for:
                waiting = yield from self._parked(soonest[0])
                return f"has nothing ready: of {scheduled}{behind}, {waiting}"
            return f"has nothing ready: of {scheduled}{behind}, {self._due(soonest[0])}"
        if info.failed:
            failures = count(info.failed, "failed task")
            return f"has nothing to run, and {failures}: see {command('errors', info.queue)}"
        return f"has nothing ready{behind}" if info.pending_tasks else "is empty"

    def _parked(self, task: Status) -> Steps[str]:
        wait = task.waits_for[0]
        waiting = f"{task.id} waits for {awaited(wait)}"
        if wait.kind == "receive":
            signals = yield from workflows.signals(self._session, task.id)
            misfits = [one.misfit for one in signals if one.name == wait.name and one.misfit]
            aside = f", and has set one aside ({misfits[-1].rstrip('.')})" if misfits else ""
            return f"{waiting}{aside}: {command('send', task.id, wait.name, 'JSON')} sends it"
        children = yield from workflows.count_children(self._session, task.id)
        if wait.kind == "join" and (left := [one for one in children if one.state not in ENDED]):
            counts = some([f"{one.tasks:,} {one.state} in {one.queue}" for one in left])
            others = [one.queue for one in left if one.queue != task.queue]
            advice = ("why", others[0]) if others else ("show", left[0].first_id)
            return f"{waiting}, and of its children has {counts}: ask {command(*advice)}"
        return waiting if self._crew else f"{waiting}, but the queue has no worker"

    def _due(self, task: Status) -> str:
        when = f"at {clock(task.due)}, in {span(-self._since(task.due))}" if task.due else "later"
        alone = "" if self._crew else ", but it has no worker"
        return f"{'a retry' if task.attempts else 'the first'} is due {when}{alone}"

    def _holders(self) -> str:
        return some([self._holder(task) for task in self._held]) or "a worker that is gone"

    def _holder(self, task: HeldTask) -> str:
        note = f"for {span(self._since(task.since))}"
        if task.id in self._stopping:
            note += f"; cancelled, but its handler in {self._process[task.id]} has not stopped"
        return f"{task.id} ({note})"

    def _to_free_one(self) -> str:
        deaf = [self._process[task.id] for task in self._held if task.id in self._stopping]
        return f"restart {deaf[0]}" if deaf else "cancel a task"

    def _since(self, moment: datetime) -> float:
        return (self._now - moment).total_seconds()

    def _awaited_parents(self, children: list[Status]) -> Steps[list[Status]]:
        ids = list(dict.fromkeys(parent for child in children for parent in child.after))
        parents = yield from self._statuses(ids[:MAX_PARENTS])
        return [parent for parent in parents if parent.state != "succeeded"]

    def _first(self, state: State, most: int) -> Steps[list[Status]]:
        if not getattr(self._info, state):
            return []
        first = yield from tasks.show_first(self._session, self._info.queue, state, most)
        return [shown.status for shown in first]

    def _statuses(self, ids: list[str]) -> Steps[list[Status]]:
        return [shown.status for shown in (yield from tasks.show(self._session, ids)) if shown]


awhy = awaitable(why)
