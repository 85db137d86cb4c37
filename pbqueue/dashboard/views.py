"""The data of each of the page's views."""

from dataclasses import astuple, dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import BaseModel, Field

from pbqueue import admin
from pbqueue.admin import diagnosis, runs
from pbqueue.client.connection import Connection
from pbqueue.dashboard.recent import Recent
from pbqueue.engine import calls
from pbqueue.engine.tasks import PAGE, Pages, show, show_some
from pbqueue.errors import TaskNotFound
from pbqueue.model import options
from pbqueue.model.values import STATES, QueueInfo, State, Status, Throughput, WorkerInfo
from pbqueue.wire.drivers import arun
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

View = dict[str, Any]

SPANS = (15, 60, 360, 1440)  # minutes that a chart can show
MOST_POINTS = 60
PING_TIMEOUT = 10
PREVIEW = 200  # characters of a payload or an error in a list
LONG_WAIT = 60  # seconds for which a task may be ready before its queue looks slow
LONG_WAIT_UNCLAIMED = 10  # likewise when nothing runs: a dead worker counts as alive for a while
MOST_CAUSES = 20
MOST_HELD = 50
MOST_STEPS = 200
MOST_EXPLAINED = 10
TONES = ("bad", "warn", "good", "idle")


class Query(BaseModel, frozen=True):
    """All that a view can be asked."""

    name: str = ""
    id: str = ""
    state: State | None = None
    limit: int = Field(25, ge=1, le=PAGE)
    minutes: int = 60


async def server_time(connection: Connection) -> datetime:
    """It raises at once in an outage, which other calls would wait out."""
    ping = calls.ping(connection.session.impatient(PING_TIMEOUT))
    return datetime.fromtimestamp((await arun(ping))["clock"], UTC)


@dataclass(frozen=True)
class Views:
    """The views as of one moment. Each of `NAMES` is a method."""

    NAMES = ("queues", "queue", "task", "workers", "schedules")

    connection: Connection
    recent: Recent
    query: Query
    now: datetime

    async def queues(self) -> View:
        """A sentence can cost requests, so only the queues most in need of attention get one."""
        infos, crew, history = await self._standing(None)
        tones = {info: _tone(info, crew) for info in infos}
        held_up = [i for i in infos if tones[i] != "good" and (i.pending_tasks or i.paused)]
        held_up.sort(key=lambda info: TONES.index(tones[info]))
        whys = {info: await self._why(info, crew) for info in held_up[:MOST_EXPLAINED]}
        return {
            "queues": [vars(info) | {"tone": tones[info], "why": whys.get(info)} for info in infos],
            "workers": sum(worker.alive for worker in crew),
            "history": history,
        }

    async def queue(self) -> View:
        name, limit = options.name("A queue's name", self.query.name), self.query.limit
        infos, crew, history = await self._standing(name)
        info = next((info for info in infos if info.queue == name), QueueInfo(name))
        state = self.query.state or _most_telling_state(info)
        return {
            "queue": vars(info) | {"tone": _tone(info, crew), "why": await self._why(info, crew)},
            "history": history,
            "causes": await self._recent_causes(info) if info.failed else [],
            "state": state,
            "tasks": await arun(_tasks(self.connection.session, name, state, limit)),
            "more": min(limit * 4, PAGE) if limit < PAGE else None,
        }

    async def task(self) -> View:
        """The payload stays the text that was stored: parsing it could change its numbers."""
        id = options.name("A task's id", self.query.id)
        (shown,) = await arun(show(self.connection.session, [id], payloads=True))
        if not shown:
            raise TaskNotFound(
                f"No task has the id {id}. One that succeeds is deleted, unless its result is kept."
            )
        run = await admin.arun_info(self.connection, id) if shown.is_durable else admin.RunInfo()
        return vars(run) | {
            "task": shown.status,
            "payload": shown.payload,
            "steps": run.steps[-MOST_STEPS:],
            "earlier_steps": max(0, len(run.steps) - MOST_STEPS),
            "waits": list(map(runs.awaited, shown.status.waits_for)),
        }

    async def workers(self) -> View:
        def row(worker: WorkerInfo) -> View:
            oldest = sorted(worker.held, key=lambda task: task.since)[:MOST_HELD]
            return vars(worker) | {"held": oldest, "holds": len(worker.held)}

        crew = await self.connection.aworkers()
        return {"workers": [row(w) for w in sorted(crew, key=lambda w: (w.host, w.started))]}

    async def schedules(self) -> View:
        return {"schedules": await self.connection.aschedules()}

    async def _standing(
        self, queue: str | None
    ) -> tuple[list[QueueInfo], list[WorkerInfo], list[View]]:
        history = await _history(self.connection, queue, self.query.minutes)
        return await self.connection.aqueues(), await self.connection.aworkers(), history

    async def _why(self, info: QueueInfo, crew: list[WorkerInfo]) -> str:
        return await arun(diagnosis.explain(self.connection.session, info, crew, self.now))

    async def _recent_causes(self, info: QueueInfo) -> list[View]:
        """Grouping reads every failed task, so the more there are, the longer a reading serves."""
        pages = info.failed // PAGE
        key = ("causes", info.queue, None if pages else info.failed)
        return await self.recent.get(key, min(30 + pages, 300), lambda: self._causes(info.queue))

    async def _causes(self, queue: str) -> list[View]:
        return [
            {
                "pattern": cause.pattern,
                "count": cause.count,
                "example": cause.example_id,
                "latest": self.now - timedelta(seconds=cause.last_age),
            }
            for cause in await admin.acauses(self.connection, queue, MOST_CAUSES)
        ]


def _tone(info: QueueInfo, crew: list[WorkerInfo]) -> str:
    if info.paused:
        return "warn"
    if not (info.ready or info.running):
        return "idle"
    if not any(worker.alive and info.queue in worker.queues for worker in crew):
        return "bad"
    patience = LONG_WAIT if info.running or info.rate else LONG_WAIT_UNCLAIMED
    return "warn" if info.oldest_ready > patience else "good"


def _most_telling_state(info: QueueInfo) -> State:
    states: tuple[State, ...] = ("failed", "running", *STATES)
    return next((state for state in states if getattr(info, state)), "ready")


async def _history(connection: Connection, queue: str | None, minutes: int) -> list[View]:
    if minutes not in SPANS:
        raise options.invalid("minutes", minutes, f"one of {SPANS}")
    history = await connection.ahistory(queue, minutes=minutes)
    moments, figures = list(history), list(map(astuple, history.values()))
    step = max(1, minutes // MOST_POINTS)
    return [
        {"at": moments[first], "minutes": step}
        | vars(Throughput(*map(sum, zip(*figures[first : first + step], strict=True))))
        for first in range(0, minutes, step)
    ]


def _tasks(session: Session, queue: str, state: State, limit: int) -> Steps[list[View]]:
    """Payloads are read only as far as one call holds them, however large they are."""
    ids = [task.id for task in (yield from Pages(session, queue, state).next())][:limit]
    found = yield from show_some(session, ids, payloads=True)
    found += yield from show(session, ids[len(found) :])
    return [_summary(shown.status, shown.payload) for shown in found if shown]


def _summary(status: Status, payload: str | None) -> View:
    fields = "id queue state attempts updated due progress message cancel_requested"
    return {field: getattr(status, field) for field in fields.split()} | {
        "preview": payload and _shortened(payload),
        "reason": _shortened(status.failed_reason.partition("\n")[0]),
    }


def _shortened(text: str) -> str:
    return text if len(text) <= PREVIEW else f"{text[:PREVIEW]}…"
