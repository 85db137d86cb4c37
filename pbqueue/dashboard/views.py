"""The data of each of the page's views."""

import functools
from dataclasses import astuple, dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import BaseModel, Field

from pbqueue import admin
from pbqueue.admin import diagnosis, health, runs
from pbqueue.admin.health import Checkup
from pbqueue.admin.names import check_queue
from pbqueue.client.connection import Connection
from pbqueue.dashboard import search
from pbqueue.dashboard.recent import Recent
from pbqueue.engine import calls, limits, read_ahead, run_times
from pbqueue.engine.tasks import PAGE, Pages, show, show_first, show_some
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
MOST_TENANTS = 10
SEARCH_KEPT = 120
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
    words: str = Field("", max_length=1000)
    after: str = Field("", max_length=100)
    zone: str = Field("", max_length=100)
    """The reader's time zone, for the times in sentences."""


async def server_time(connection: Connection) -> datetime:
    """It raises at once in an outage, which other calls would wait out."""
    ping = calls.query(connection.session.impatient(PING_TIMEOUT), "ping")
    return datetime.fromtimestamp((await arun(ping))["clock"], UTC)


@dataclass(frozen=True)
class Views:
    """The views as of one moment. Each of `NAMES` is a method."""

    NAMES = ("queues", "queue", "task", "search", "workers", "schedules")

    connection: Connection
    recent: Recent
    query: Query
    now: datetime

    async def queues(self) -> View:
        """A sentence can cost requests, so only the queues most in need of attention get one."""
        infos, crew, checkup = await self._standing()
        tones = {info: _tone(info, crew, checkup) for info in infos}
        held_up = [
            info
            for info in infos
            if tones[info] != "good" and (info.pending_tasks or tones[info] != "idle")
        ]
        held_up.sort(key=lambda info: TONES.index(tones[info]))
        whys = {info: await self._why(info, crew, checkup) for info in held_up[:MOST_EXPLAINED]}
        return {
            "queues": [vars(info) | {"tone": tones[info], "why": whys.get(info)} for info in infos],
            "workers": sum(worker.alive for worker in crew),
            "limits": await self.connection.alimits(),
            "all_paused": checkup.all_paused_note,
            "history": await _history(self.connection, None, self.query.minutes),
        }

    async def queue(self) -> View:
        name, limit = options.name("A queue's name", self.query.name), self.query.limit
        await arun(check_queue(self.connection, name))
        infos, crew, checkup = await self._standing()
        info = next((info for info in infos if info.queue == name), QueueInfo(name))
        session, state = self.connection.session, self.query.state or _most_telling_state(info)
        why = await self._why(info, crew, checkup)
        return {
            "queue": vars(info) | {"tone": _tone(info, crew, checkup), "why": why},
            "history": await _history(self.connection, name, self.query.minutes),
            "causes": await self._recent_causes(info),
            "tenants": await arun(limits.tenants(session, name, MOST_TENANTS)),
            "state": state,
            "tasks": await arun(_tasks(session, name, state, limit, getattr(info, state))),
            "more": min(limit * 4, PAGE) if limit < PAGE else None,
        }

    async def search(self) -> View:
        """The search is made once. A refresh only reads its tasks again."""
        session, words, after = self.connection.session, self.query.words, self.query.after
        with read_ahead.using(None):
            ids, further = await self.recent.get(
                ("search", words, after),
                SEARCH_KEPT,
                lambda: arun(search.find(session, words, after)),
            )
        found = await arun(show_some(session, ids, payloads=True))
        found += await arun(show(session, ids[len(found) :]))
        tasks = [_summary(shown.status, shown.payload) for shown in found if shown]
        return {"words": words, "tasks": tasks, "further": further}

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

    async def _standing(self) -> tuple[list[QueueInfo], list[WorkerInfo], Checkup]:
        infos, crew = await self.connection.aqueues(), await self.connection.aworkers()
        return infos, crew, await arun(health.check(self.connection.session, infos))

    async def _why(self, info: QueueInfo, crew: list[WorkerInfo], checkup: Checkup) -> str:
        problems = checkup.of(info.queue)
        return await arun(
            diagnosis.explain(self.connection.session, info, crew, problems, self.now)
        )

    async def _recent_causes(self, info: QueueInfo) -> list[View]:
        """Grouping reads every failing task, so the more there are, the longer a reading serves."""
        retrying = await arun(Pages(self.connection.session, info.queue, "retrying").next())
        pages = (info.failed + (info.scheduled if len(retrying) == PAGE else 0)) // PAGE
        if not pages:
            return await self._causes(info.queue) if info.failed or retrying else []
        with read_ahead.using(None):
            read = functools.partial(self._causes, info.queue)
            return await self.recent.get(("causes", info.queue), min(30 + pages, 300), read)

    async def _causes(self, queue: str) -> list[View]:
        return [
            {
                "pattern": cause.pattern,
                "count": cause.count,
                "retrying": cause.retrying,
                "example": cause.example_id,
                "latest": self.now - timedelta(seconds=cause.last_age),
            }
            for cause in await admin.acauses(self.connection, queue, MOST_CAUSES)
        ]


def _tone(info: QueueInfo, crew: list[WorkerInfo], checkup: Checkup) -> str:
    if checkup.of(info.queue):
        return "bad"
    if info.paused or info.limit_paused:
        return "warn"
    if not (info.ready or info.running):
        return "idle"
    if not any(worker.alive and info.queue in worker.queues for worker in crew):
        return "bad"
    patience = LONG_WAIT if info.running or info.rate or info.limit else LONG_WAIT_UNCLAIMED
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
    took = await arun(run_times.by_time(connection.session, queue or "", minutes, step))
    return [
        {"at": moments[first], "minutes": step, "took": took.get(moments[first])}
        | vars(Throughput(*map(sum, zip(*figures[first : first + step], strict=True))))
        for first in range(0, minutes, step)
    ]


def _tasks(session: Session, queue: str, state: State, limit: int, tasks: int) -> Steps[list[View]]:
    """Payloads are read only as far as one call holds them, however large they are."""
    found = yield from show_first(session, queue, state, limit, payloads=True)
    if len(found) < min(limit, tasks):
        found += (yield from show_first(session, queue, state, limit))[len(found) :]
    return [_summary(shown.status, shown.payload) for shown in found]


def _summary(status: Status, payload: str | None) -> View:
    fields = "id queue state attempts updated due progress message cancel_requested"
    return {field: getattr(status, field) for field in fields.split()} | {
        "preview": payload and _shortened(payload),
        "reason": _shortened(status.failed_reason.partition("\n")[0]),
    }


def _shortened(text: str) -> str:
    return text if len(text) <= PREVIEW else f"{text[:PREVIEW]}…"
