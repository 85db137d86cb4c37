"""The data of each of the page's views."""

import asyncio
import functools
from dataclasses import astuple
from datetime import UTC, datetime, timedelta
from typing import Any

from pbqueue import admin, options
from pbqueue.connection import Connection
from pbqueue.dashboard.recent import Recent
from pbqueue.engine import calls, reading
from pbqueue.errors import TaskNotFound
from pbqueue.task import STATES, QueueInfo, State, Status, Throughput, WorkerInfo
from pbqueue.wire.drivers import arun
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

View = dict[str, Any]

POINTS = 60  # of a chart
PREVIEW = 200  # characters of a payload or an error in a list
LONG_WAIT = 60  # seconds for which a task may be ready before its queue looks slow
MOST_CAUSES = 20
MOST_HELD = 50
MOST_EXPLAINED = 20
TONES = ("bad", "warn", "good", "idle")


def server_time(session: Session) -> Steps[datetime]:
    """It raises at once in an outage, which other calls would wait out."""
    reply = yield from calls.query(session, "ping", patient=False)
    return datetime.fromtimestamp(reply["clock"], UTC)


async def queues(connection: Connection, minutes: int) -> View:
    """A sentence can cost requests, so only the queues most in need of attention get one."""
    infos, crew, history = await asyncio.gather(
        connection.aqueues(), connection.aworkers(), _history(connection, None, minutes)
    )
    rows = [vars(info) | {"tone": _tone(info, crew), "why": None} for info in infos]
    busy = [row for row in rows if row["pending_tasks"] or row["paused"]]
    for row in sorted(busy, key=lambda row: TONES.index(row["tone"]))[:MOST_EXPLAINED]:
        row["why"] = await admin.awhy(connection, row["queue"])
    return {"queues": rows, "workers": sum(worker.alive for worker in crew), "history": history}


async def queue(
    connection: Connection, recent: Recent, name: str, state: State | None, limit: int, minutes: int
) -> View:
    options.name("A queue's name", name)
    infos, crew, history = await asyncio.gather(
        connection.aqueues(), connection.aworkers(), _history(connection, name, minutes)
    )
    info = next((info for info in infos if info.queue == name), QueueInfo(name))
    why = await admin.awhy(connection, name)
    state = reading.checked_state(state or _most_telling_state(info))
    listed = getattr(info, state)
    return {
        "queue": vars(info) | {"tone": _tone(info, crew), "why": why},
        "history": history,
        "causes": await _recent_causes(connection, recent, info) if info.failed else [],
        "state": state,
        "tasks": await arun(_tasks(connection.session, name, state, limit)) if listed else [],
        "more": min(limit * 4, reading.PAGE) if limit < reading.PAGE else None,
    }


async def task(connection: Connection, id: str) -> View:
    """The payload stays the text that was stored: parsing it could change its numbers."""
    ids = [options.name("A task's id", id)]
    (shown,) = await arun(reading.show(connection.session, ids, payloads=True))
    if not shown:
        raise TaskNotFound(
            f"No task has the id {id}. One that succeeds is deleted, unless its result is kept."
        )
    return {"task": shown.status, "payload": shown.payload}


async def workers(connection: Connection) -> View:
    def row(worker: WorkerInfo) -> View:
        oldest = sorted(worker.held, key=lambda task: task.since)[:MOST_HELD]
        return vars(worker) | {"held": oldest, "holds": len(worker.held)}

    crew = sorted(await connection.aworkers(), key=lambda worker: (worker.host, worker.started))
    return {"workers": list(map(row, crew))}


async def schedules(connection: Connection) -> View:
    return {"schedules": await connection.aschedules()}


def _tone(info: QueueInfo, crew: list[WorkerInfo]) -> str:
    if info.paused:
        return "warn"
    if not (info.ready or info.running):
        return "idle"
    if not any(worker.alive and info.queue in worker.queues for worker in crew):
        return "bad"
    return "warn" if info.oldest_ready > LONG_WAIT else "good"


def _most_telling_state(info: QueueInfo) -> State:
    states: tuple[State, ...] = ("failed", "running", *STATES)
    return next((state for state in states if getattr(info, state)), "ready")


async def _history(connection: Connection, queue: str | None, minutes: int) -> list[View]:
    if minutes % POINTS:
        raise options.invalid("minutes", minutes, f"a multiple of {POINTS}")
    history = await connection.ahistory(queue, minutes=minutes)
    moments, figures, step = list(history), list(map(astuple, history.values())), minutes // POINTS
    return [
        {"at": moments[first], "minutes": step}
        | vars(Throughput(*map(sum, zip(*figures[first : first + step], strict=True))))
        for first in range(0, minutes, step)
    ]


async def _recent_causes(connection: Connection, recent: Recent, info: QueueInfo) -> list[View]:
    """Grouping reads every failed task, so the more there are, the longer a reading serves."""
    pages = info.failed // reading.PAGE
    key = ("causes", info.queue, None if pages else info.failed)
    read = functools.partial(_causes, connection, info.queue)
    return await recent.get(key, min(30 + pages, 300), read)


async def _causes(connection: Connection, queue: str) -> list[View]:
    now = await arun(server_time(connection.session))
    return [
        {
            "pattern": cause.pattern,
            "count": cause.count,
            "example": cause.example_id,
            "latest": now - timedelta(seconds=cause.last_age),
        }
        for cause in await admin.acauses(connection, queue, MOST_CAUSES)
    ]


def _tasks(session: Session, queue: str, state: State, limit: int) -> Steps[list[View]]:
    """Payloads are read only as far as one call holds them, however large they are."""
    ids = [task.id for task in (yield from reading.Pages(session, queue, state).next())][:limit]
    found = yield from reading.show_some(session, ids, payloads=True)
    found += yield from reading.show(session, ids[len(found) :])
    return [_summary(shown.status, shown.payload) for shown in found if shown]


def _summary(status: Status, payload: str | None) -> View:
    fields = "id queue state attempts updated due progress message cancel_requested"
    return {field: getattr(status, field) for field in fields.split()} | {
        "preview": payload and _shortened(payload),
        "reason": _shortened(status.failed_reason.partition("\n")[0]),
    }


def _shortened(text: str) -> str:
    return text if len(text) <= PREVIEW else f"{text[:PREVIEW]}…"
