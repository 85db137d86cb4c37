"""Whole queues: their counts, settings and history, and the upkeep that no worker has done."""

import itertools
from collections.abc import Callable
from dataclasses import fields
from datetime import datetime
from typing import Any

from pbqueue.engine import calls, commands, limits
from pbqueue.engine.calls import FOR_EVER
from pbqueue.engine.commands import QUEUES_PER_UPKEEP
from pbqueue.engine.disk import CannotWrite
from pbqueue.model.values import ENDED, QueueInfo, Stats, Throughput, moment
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Pause, Steps

PAGE = 250

Progress = Callable[[int], object]
"""Told how much has been dealt with so far."""


def names(session: Session) -> Steps[list[str]]:
    found: list[str] = []
    while True:
        params = {"after": found[-1] if found else ""}
        found += (some := (yield from calls.query(session, "known_queues", params=params)))
        if len(some) < PAGE:
            return found


def stats(session: Session, queue: str) -> Steps[Stats]:
    try:
        return _stats((yield from infos(session, [queue]))[0])
    except CannotWrite:
        known = yield from as_stored(session)
        return _stats(next((one for one in known if one.queue == queue), QueueInfo(queue)))


def as_stored(session: Session) -> Steps[list[QueueInfo]]:
    """The counts of the view queue_stats, which takes no write. They lack the settings."""
    rows = yield from session.fetch_all(f"/api/collections/{calls.STATS}/records")
    counts = [field.name for field in fields(Stats) if field.name != "queue"]
    return [QueueInfo(row["id"], **{name: row[name] for name in counts}) for row in rows]


def counted(session: Session, queues: list[str]) -> Steps[list[Stats]]:
    """The counts of up to PAGE queues as they stand, with no upkeep first."""
    reply = yield from calls.query(session, "queues", params={"names": queues})
    return [_stats(_info(queue, reply)) for queue in reply["queues"]]


def with_work(session: Session, versions: dict[str, int], worker: str) -> Steps[dict[str, bool]]:
    """The queues with tasks running, or to run for a worker of these versions.

    Each comes with whether that worker should look at it.
    """
    found, names = {}, list(versions)
    for first in range(0, len(names), PAGE):
        reply = yield from calls.query(
            session, "queues", params={"names": names[first : first + PAGE], "worker": worker}
        )
        for queue in reply["queues"]:
            info = _info(queue, reply)
            fits = (
                queue["changes"]
                or queue["due"]
                or (queue["least_version"] or 0) <= versions[info.queue]
            )
            is_paused = info.paused or info.limit_paused
            looks = bool(info.ready and fits and not is_paused) or not queue["is_counted"]
            looks |= bool(queue["tick_is_due"])
            if looks or info.running:
                found[info.queue] = looks
    return found


def _stats(info: QueueInfo) -> Stats:
    return Stats(**{field.name: getattr(info, field.name) for field in fields(Stats)})


def all_infos(session: Session) -> Steps[list[QueueInfo]]:
    return (yield from infos(session, (yield from names(session))))


def infos(session: Session, queues: list[str], *, stored: bool = False) -> Steps[list[QueueInfo]]:
    """True with no worker up. With `stored`, each task that is counted has a row in that state."""
    found: list[QueueInfo] = []
    for first in range(0, len(queues), PAGE):
        params = {"names": queues[first : first + PAGE]}
        reply = yield from calls.query(session, "queues", params=params)
        unready = [queue["name"] for queue in reply["queues"] if queue["changes"] or queue["due"]]
        lagging = [queue["name"] for queue in reply["queues"] if not queue["is_counted"]]
        if lagging := [*dict.fromkeys(lagging + unready)] if stored else lagging:
            yield from commands.catch_up(session, lagging, counts_only=not stored)
            reply = yield from calls.query(session, "queues", params=params)
        elif unready or reply["has_backlog"]:  # one step, for other clients' view of the tasks
            step = yield from commands.upkeep(session, unready[:QUEUES_PER_UPKEEP])
            yield from step.notifications.send(session)
        found += (_info(queue, reply) for queue in reply["queues"])
    return found


def _info(queue: dict[str, Any], reply: dict[str, Any]) -> QueueInfo:
    settings = reply["settings"][queue["name"]]
    counts, until, clock = queue["counts"], settings["paused_until"], reply["clock"]
    counts["running"] = reply["running"].get(queue["name"], 0)
    counts["ready"] += queue["changes"] + queue["due"]
    counts["scheduled"] -= queue["due"]
    return QueueInfo(
        queue["name"],
        **counts,
        pending_tasks=sum(tasks for state, tasks in counts.items() if state not in ENDED),
        failed_tasks=counts["failed"],
        oldest_ready=queue["oldest_ready"],
        paused=until > clock,
        paused_until=moment(until) if clock < until < FOR_EVER else None,
        max_running=settings["max_running"],
        rate=settings["rate"],
        tenant_max_running=settings["tenant_max_running"],
        limit=settings["limit"],
        limit_paused=settings["limit_paused_until"] > clock,
    )


def history(session: Session, queue: str, minutes: int) -> Steps[dict[datetime, Throughput]]:
    now, rows = yield from calls.query(session, "history", queue, {"minutes": minutes})
    figures = {minute: Throughput(*counts) for minute, _, *counts in rows}
    span = range(now - minutes + 1, now + 1)
    return {moment(minute * 60): figures.get(minute, Throughput()) for minute in span}


def totals(session: Session) -> Steps[dict[str, Throughput]]:
    _, rows = yield from calls.query(session, "history", params={"minutes": 0})
    return {queue: Throughput(*counts) for _, queue, *counts in rows}


def pause(session: Session, queue: str, for_: object) -> Steps[None]:
    return commands.run(session, "pause", queue, {"seconds": limits.pause_seconds(for_)})


def resume(session: Session, queue: str) -> Steps[None]:
    return commands.run(session, "resume", queue)


def maintain(session: Session, progress: Progress | None = None) -> Steps[None]:
    """All that workers do unasked, schedules aside: reap, promote, expire and sweep."""
    steps = itertools.count(1)

    def count_step() -> None:
        if progress:
            progress(next(steps))

    while True:
        step = yield from commands.upkeep(session, [], reap=True)
        yield from step.notifications.send(session)
        count_step()
        if step.reap_in is None and not step.notifications.upkeep_due:
            break
        yield Pause(0 if step.notifications.upkeep_due else step.reap_in or 0)
    yield from infos(session, (yield from names(session)), stored=True)
    after: str | None = ""
    while after is not None:
        swept = yield from commands.sweep(session, after)
        yield from swept.notifications.send(session)
        count_step()
        after = after if swept.due_in <= -1 else swept.next
        cascading = swept.notifications.upkeep_due
        while cascading:  # what the deleted tasks have left
            step = yield from commands.upkeep(session, [])
            yield from step.notifications.send(session)
            cascading = step.cascading
