"""The commands that change tasks and queues."""

import functools
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pbqueue.cli.common import (
    QueueName,
    TaskId,
    Url,
    Yes,
    confirm,
    connect,
    duration_option,
    open_queue,
    point_to_export,
    selected,
    task_by_id,
)
from pbqueue.cli.output import counter, progress, say
from pbqueue.cli.stats import limits
from pbqueue.errors import InvalidOption, PBQueueError

if TYPE_CHECKING:
    from pbqueue.client.connection import Connection
    from pbqueue.client.queue import Queue

commands = typer.Typer()


Error = Annotated[
    str | None,
    typer.Option(metavar="TEXT", help="Only those whose error has this text."),
]
Limit = Annotated[int | None, typer.Option(min=0, metavar="N", help="At most so many.")]
OlderThan = Annotated[float | None, duration_option(help="Only those so long in their state.")]
NewerThan = Annotated[float | None, duration_option(help="Only those at most so long in it.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only count them.")]
OneQueue = Annotated[str | None, typer.Argument(metavar="QUEUE", help="The queue's name.")]
All = Annotated[bool, typer.Option("--all", help="Every queue.")]


@commands.command()
def retry(
    queue: QueueName,
    error: Error = None,
    cause: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only this cause, as `errors` prints it.")
    ] = None,
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help="Only this task.")] = None,
    from_step: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --id: drop this step and later ones.")
    ] = None,
    limit: Limit = None,
    older_than: OlderThan = None,
    newer_than: NewerThan = None,
    spread: Annotated[float, duration_option(help="Scatter their starts over this time.")] = 0,
    dry_run: DryRun = False,
    url: Url = None,
) -> None:
    """Start failed tasks afresh, oldest first.

    \b
    Examples:
      pbqueue retry emails --error timeout --newer-than 2h --dry-run
      pbqueue retry emails --cause 'KeyError: *' --spread 10m
      pbqueue retry ingest --id mye5bx7l2h1i700 --from-step ocr
    """
    from pbqueue import admin
    from pbqueue.admin.phrases import count

    target = open_queue(queue, url)
    given: dict[str, Any] = {"limit": limit, "older_than": older_than, "newer_than": newer_than}
    if id is not None:
        if spread or dry_run or {error, cause, *given.values()} != {None}:
            raise InvalidOption("--id names one task, and takes no other option but --from-step.")
        _retry_one(target, id, from_step)
        return
    if from_step is not None:
        raise InvalidOption("--from-step is for one task. Name it with --id.")
    if error is not None and cause is not None:
        raise InvalidOption("Give only one of --error and --cause.")
    with progress("Tasks found" if dry_run else "Tasks retried") as advance:
        given |= {"spread": spread, "dry_run": dry_run, "progress": advance}
        if cause is None:
            done = target.retry(error=error, **given)
        else:
            done = admin.retry_cause(target.connection, queue, cause, **given)
    say(f"{'Would retry' if dry_run else 'Retried'} {count(done, 'failed task')} of {queue}.")


def _retry_one(queue: "Queue", id: str, from_step: str | None) -> None:
    from pbqueue.model.values import ENDED

    task = queue.get(id)
    state = task.status().state
    if from_step is None and state != "failed":
        raise PBQueueError(f"Task {id} is {state}. Only a failed task can be retried.")
    if state not in ENDED:
        raise PBQueueError(f"Task {id} is {state}. Cancel it first, or wait for its end.")
    if not task.retry(from_step=from_step):
        raise PBQueueError(f"Task {id} was not retried: a newer task holds its key.")
    say(f"Retried {id}{f' from the step {from_step}' if from_step else ''}.")


@commands.command(context_settings={"ignore_unknown_options": True})  # the value may be -1
def send(
    id: TaskId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name that it waits for.")],
    value: Annotated[str, typer.Argument(metavar="JSON", help="Default: null.")] = "null",
    url: Url = None,
) -> None:
    """Send a task a signal, for its `job.receive`.

    One that comes before the wait is kept.

    \b
    Example:
      pbqueue send mye5bx7l2h1i700 approval true
    """
    from pbqueue.cli import payloads
    from pbqueue.engine import workflows
    from pbqueue.model import options
    from pbqueue.model.values import ENDED
    from pbqueue.wire.drivers import run

    name, text = options.name("name", name), payloads.checked(value, "signal")
    connection = connect(url)
    task = task_by_id(connection, id)
    if not run(workflows.send(connection.session, task.queue, id, name, text)):
        raise PBQueueError(f"Task {id} has succeeded, so nothing was sent.")
    awaited = [wait.name for wait in task.waits_for if wait.kind == "receive"]
    say(f"Sent {name} to {id}.")
    if task.state in ENDED:
        say(f"The task is {task.state}. It gets the signal only if it is retried.", err=True)
    elif awaited and name not in awaited:
        say(f"It is kept for later: the task waits for {', '.join(awaited)}.", err=True)


@commands.command()
def cancel(
    ids: Annotated[list[str], typer.Argument(metavar="ID", help="The tasks' ids.")],
    url: Url = None,
) -> None:
    """End tasks that wait, and tell running ones to stop. Their children end too.

    \b
    Example:
      pbqueue cancel mye5bx7l2h1i700
    """
    from pbqueue.client.queue import Queue

    connection, too_late = connect(url), []
    for task in [task_by_id(connection, id) for id in dict.fromkeys(ids)]:
        if not Queue(task.queue, connection=connection).get(task.id).cancel():
            too_late.append(task.id)
        elif task.state == "running":
            say(f"Told the handler of {task.id} to stop.")
        else:
            say(f"Cancelled {task.id}.")
    if too_late:
        raise PBQueueError(f"Not cancelled, having ended already: {', '.join(too_late)}.")


@commands.command()
def purge(
    queue: QueueName,
    state: Annotated[
        str, typer.Option("--state", metavar="STATE", help="Any state but running.")
    ] = "failed",
    error: Error = None,
    limit: Limit = None,
    older_than: OlderThan = None,
    newer_than: NewerThan = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    url: Url = None,
) -> None:
    """Delete a queue's tasks in one state.

    \b
    Example:
      pbqueue purge emails --state failed --older-than 7d
    """
    from pbqueue.admin.phrases import count

    given: dict[str, Any] = {"error": error, "older_than": older_than, "newer_than": newer_than}
    wanted: Any = state
    delete = functools.partial(open_queue(queue, url).purge, wanted, **given)
    if dry_run or not yes:
        with counter("Tasks found") as advance:
            # The count becomes the limit, so that no more go than the user agreed to.
            limit = delete(limit=limit, dry_run=True, progress=advance)
        found = f"{count(limit, f'{state} task')} of {queue}"
        if dry_run:
            say(f"Would delete {found}.")
            return
        confirm(f"Delete {found}?", yes=not limit)
    with progress("Tasks deleted") as advance:
        done = delete(limit=limit, progress=advance)
    say(f"Deleted {count(done, f'{state} task')} of {queue}.")


@commands.command()
def pause(
    queue: OneQueue = None,
    all: All = False,
    for_: Annotated[float | None, duration_option("--for", help="Resume after this.")] = None,
    url: Url = None,
) -> None:
    """Have every worker start no more tasks.

    Running tasks finish, and pushes are still stored.

    \b
    Examples:
      pbqueue pause emails --for 10m
      pbqueue pause --all
    """
    from pbqueue.admin.phrases import span

    _one_or_all(queue, all, url).pause(for_=for_)
    say(f"Paused {queue or 'every queue'}{f' for at least {span(for_)}' if for_ else ''}.")


@commands.command()
def resume(queue: OneQueue = None, all: All = False, url: Url = None) -> None:
    """End a pause.

    \b
    Example:
      pbqueue resume emails
    """
    _one_or_all(queue, all, url).resume()
    say(f"Resumed {queue or 'every queue'}.")


def _one_or_all(queue: str | None, all: bool, url: str | None) -> "Queue | Connection":
    if all == (queue is not None):
        raise InvalidOption("Give either a queue's name or --all.")
    return connect(url) if queue is None else open_queue(queue, url)


@commands.command()
def configure(
    queue: QueueName,
    max_running: Annotated[
        str | None, typer.Option(metavar="N", help="The most tasks at once, or none.")
    ] = None,
    rate: Annotated[
        str | None, typer.Option("--rate", metavar="RATE", help="Such as 100/m, or none.")
    ] = None,
    url: Url = None,
) -> None:
    """Set or show the limits that bind all workers together.

    \b
    Examples:
      pbqueue configure emails --max-running 10 --rate 100/m
      pbqueue configure emails --rate none
    """
    target = open_queue(queue, url)
    given = {"max_running": max_running, "rate": rate}
    if changes := {name: _setting(text) for name, text in given.items() if text is not None}:
        target.configure(**changes)
    (info,) = selected(target.connection, queue)
    say(f"{queue}: {', '.join(limits(info)) or 'no limits'}")
    if changes:
        point_to_export()


def _setting(text: str) -> Any:
    if text.lower() == "none":
        return None
    return int(text) if text.isdecimal() else text


@commands.command()
def unschedule(
    queue: QueueName,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The schedule's name.")],
    url: Url = None,
) -> None:
    """Delete a stored schedule.

    One that a worker's code declares comes back when that worker starts.

    \b
    Example:
      pbqueue unschedule reports nightly
    """
    if not open_queue(queue, url).unschedule(name):
        raise InvalidOption(f"{queue} has no schedule {name}. `pbqueue schedules` lists them.")
    say(f"Deleted the schedule {name} of {queue}.")


@commands.command()
def maintain(url: Url = None) -> None:
    """Reap stale locks and delete what has expired.

    Any running worker does this unasked.

    \b
    Example:
      pbqueue maintain
    """
    with counter("Steps taken") as advance:
        connect(url).maintain(progress=advance)
    say("Stale locks are reaped, and what has expired is deleted.")
