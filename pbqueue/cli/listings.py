"""The commands that list."""

import itertools
import json as jsonlib
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pbqueue.cli import filters
from pbqueue.cli.common import AnyQueue, Json, QueueName, Url, connect, known_queue
from pbqueue.cli.output import Row, counter, cut, json_list, listing, moment, say, table

if TYPE_CHECKING:
    from pbqueue.model.values import Task, WorkerInfo

commands = typer.Typer()

TABLE_ROWS = 50


@commands.command()
def tasks(
    queue: QueueName,
    state: Annotated[
        str | None, typer.Option("--state", metavar="STATE", help="Such as ready or failed.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help=f"Default: {TABLE_ROWS}; with --json, all."),
    ] = None,
    key: filters.Key = None,
    group: filters.Group = None,
    tenant: filters.Tenant = None,
    owner: filters.Owner = None,
    meta: filters.Meta = None,
    text: filters.Text = None,
    json: Json = False,
    url: Url = None,
) -> None:
    """List a queue's tasks, the ready ones in running order.

    \b
    Examples:
      pbqueue tasks emails --state failed
      pbqueue tasks emails --text ann@example.com
    """
    wanted: Any = state
    only = filters.given(meta, key=key, group=group, tenant=tenant, owner=owner, text=text)
    found = iter(known_queue(queue, url).tasks(wanted, **only))
    if json:
        json_list(itertools.islice(found, limit))
        return
    rows = list(map(_task_row, itertools.islice(found, TABLE_ROWS if limit is None else limit)))
    more = next(found, None)
    if not (rows or more):
        say(f"{queue} has no {f'{state} ' if state else ''}tasks{' that match' * bool(only)}.")
        return
    say(*table(["ID", "STATE", ">AGE", ">TRIES", "TASK", "NOTE"], rows))
    if more:
        say("There are more. Raise --limit, or use --json.", err=True)


def _task_row(task: "Task[Any]") -> Row:
    from pbqueue.admin.runs import awaited

    note = task.failed_reason.partition("\n")[0]
    if task.state == "running":
        note = f"{task.progress:.0%} {task.message}" if task.progress or task.message else ""
    elif task.waits_for:
        note = f"waits for {awaited(task.waits_for[0])}"
    elif task.state == "scheduled":
        note = f"at {moment(task.due)} {note}"
    payload = jsonlib.dumps(task.task, ensure_ascii=False)
    return [task.id, task.state, _age(task.created), task.attempts, cut(payload, 40), cut(note, 60)]


def _age(since: datetime) -> str:
    from pbqueue.admin.phrases import span

    return span((datetime.now(UTC) - since).total_seconds())


@commands.command()
def errors(
    queue: AnyQueue = None,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Only the commonest causes.")
    ] = None,
    json: Json = False,
    url: Url = None,
) -> None:
    """Group the failed and the retrying tasks by cause.

    A * stands for an id, a number, an address or a quoted value. `retry --cause` takes a cause.

    \b
    Example:
      pbqueue errors emails
    """
    from pbqueue import admin
    from pbqueue.admin.phrases import span

    with counter("Failures read") as advance:
        connection = connect(url) if queue is None else known_queue(queue, url).connection
        causes = admin.causes(connection, queue, limit, progress=advance)
    columns: dict[str, list[str | int]] = {
        "QUEUE": [c.queue for c in causes] if queue is None else [],
        ">TASKS": [c.count for c in causes],
        ">RETRYING": [c.retrying for c in causes] if any(c.retrying for c in causes) else [],
        ">FIRST": [f"{span(c.first_age)} ago" for c in causes],
        ">LAST": [f"{span(c.last_age)} ago" for c in causes],
        "EXAMPLE": [c.example_id for c in causes],
        "CAUSE": [c.pattern for c in causes],
    }
    shown = {heading: cells for heading, cells in columns.items() if cells}
    none = f"{queue} has no failed tasks" if queue else "No queue has failed tasks"
    rows: list[Row] = list(zip(*shown.values(), strict=True))
    listing(causes, json, list(shown), rows, f"{none}, and none is retrying.")


@commands.command()
def workers(json: Json = False, url: Url = None) -> None:
    """List the workers, with the tasks that each holds.

    \b
    Example:
      pbqueue workers --json
    """
    found = connect(url).workers()
    headings = ["HOST", ">PID", "QUEUES (SLOTS)", ">UP", "SEEN", "HOLDS"]
    listing(found, json, headings, list(map(_worker_row, found)), "No worker runs.")


def _worker_row(worker: "WorkerInfo") -> Row:
    from pbqueue.admin.phrases import some

    held = sorted(worker.held, key=lambda task: task.since)
    return [
        worker.host,
        str(worker.pid),
        some([f"{queue} ({slots})" for queue, slots in worker.queues.items()]),
        _age(worker.started),
        f"{_age(worker.last_seen)} ago{'' if worker.alive else ', gone'}",
        some(
            [
                f"{task.id} ({_age(task.since)}{', asked to stop' * task.cancel_requested})"
                for task in held
            ],
            2,
        ),
    ]


@commands.command()
def schedules(json: Json = False, url: Url = None) -> None:
    """List the stored schedules, with each one's next tick.

    \b
    Example:
      pbqueue schedules
    """
    found = connect(url).schedules()
    rows: list[Row] = [[s.queue, s.name, s.timing, moment(s.next_at)] for s in found]
    headings = ["QUEUE", "NAME", "TIMING", "NEXT"]
    listing(found, json, headings, rows, "No schedule is stored.")
