"""The commands that list."""

import itertools
import json as jsonlib
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pbqueue.cli.common import Json, QueueName, Url, connect, open_queue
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
    json: Json = False,
    url: Url = None,
) -> None:
    """List a queue's tasks, the ready ones in running order.

    \b
    Example:
      pbqueue tasks emails --state failed
    """
    wanted: Any = state
    found = iter(open_queue(queue, url).tasks(wanted))
    if json:
        json_list(itertools.islice(found, limit))
        return
    rows = list(map(_task_row, itertools.islice(found, TABLE_ROWS if limit is None else limit)))
    more = next(found, None)
    if not (rows or more):
        say(f"{queue} has no {f'{state} ' if state else ''}tasks.")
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
    queue: QueueName,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Only the commonest causes.")
    ] = None,
    json: Json = False,
    url: Url = None,
) -> None:
    """Group a queue's failed tasks by cause.

    A * stands for an id, a number, an address or a quoted value. `retry --cause` takes a cause.

    \b
    Example:
      pbqueue errors emails
    """
    from pbqueue import admin
    from pbqueue.admin.phrases import span

    with counter("Failures read") as advance:
        causes = admin.causes(connect(url), queue, limit, progress=advance)
    rows: list[Row] = [
        [c.count, f"{span(c.first_age)} ago", f"{span(c.last_age)} ago", c.example_id, c.pattern]
        for c in causes
    ]
    headings = [">TASKS", ">FIRST", ">LAST", "EXAMPLE", "CAUSE"]
    listing(causes, json, headings, rows, f"{queue} has no failed tasks.")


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
        some([f"{task.id} ({_age(task.since)})" for task in held], 2),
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
