"""The commands that change tasks."""

from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from pbqueue.cli import filters
from pbqueue.cli.common import (
    QueueName,
    TaskId,
    Url,
    Yes,
    confirm,
    connect,
    duration_option,
    known_queue,
    open_queue,
    task_by_id,
)
from pbqueue.cli.output import counter, progress, say
from pbqueue.errors import InvalidOption, PBQueueError

if TYPE_CHECKING:
    from pbqueue.client.connection import Connection
    from pbqueue.client.queue import Queue
    from pbqueue.engine.actions import Selection

commands = typer.Typer()


@commands.command()
def retry(
    queue: QueueName,
    state: Annotated[
        str, typer.Option("--state", metavar="STATE", help="failed or cancelled.")
    ] = "failed",
    now: Annotated[
        bool, typer.Option("--now", help="Instead, end the backoffs of the retrying tasks.")
    ] = False,
    error: filters.Error = None,
    cause: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only this cause, as `errors` prints it.")
    ] = None,
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help="Only this task.")] = None,
    from_step: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --id: drop this step and later ones.")
    ] = None,
    spread: Annotated[float, duration_option(help="Scatter their starts over this time.")] = 0,
    key: filters.Key = None,
    group: filters.Group = None,
    tenant: filters.Tenant = None,
    owner: filters.Owner = None,
    meta: filters.Meta = None,
    text: filters.Text = None,
    limit: filters.Limit = None,
    older_than: filters.OlderThan = None,
    newer_than: filters.NewerThan = None,
    dry_run: filters.DryRun = False,
    url: Url = None,
) -> None:
    """Start failed tasks afresh, oldest first.

    \b
    Examples:
      pbqueue retry emails --error timeout --newer-than 2h --dry-run
      pbqueue retry emails --cause 'HTTPError: HTTP 503' --now --spread 10m
      pbqueue retry ingest --id mye5bx7l2h1i700 --from-step ocr
    """
    from pbqueue import admin
    from pbqueue.admin.phrases import count
    from pbqueue.engine.actions import Selection

    given = filters.given(meta, key=key, group=group, tenant=tenant, owner=owner, text=text)
    given |= filters.given(None, limit=limit, older_than=older_than, newer_than=newer_than)
    wanted = cast(Any, state)
    Selection.parse(wanted, None, error, None, None)  # which checks them before any request
    target = known_queue(queue, url)
    if id is not None:
        if spread or dry_run or given or {error, cause} != {None}:
            raise InvalidOption("--id names one task, and takes no other option that picks tasks.")
        _retry_one(target, id, from_step, now)
        return
    if from_step is not None:
        raise InvalidOption("--from-step is for one task. Name it with --id.")
    if cause is not None and (error is not None or state != "failed"):
        raise InvalidOption("Give only one of --error and --cause, and --cause with no --state.")
    with progress("Tasks found" if dry_run else "Tasks retried") as advance:
        given |= {"now": now, "spread": spread, "dry_run": dry_run, "progress": advance}
        if cause is None:
            done = target.retry(wanted, error=error, **given)
        else:
            done = admin.retry_cause(target.connection, queue, cause, **given)
    tasks = count(done, "retrying task" if now else f"{state} task")
    say(f"{'Would retry' if dry_run else 'Retried'} {tasks} of {queue}.")
    if done and state == "cancelled":
        say("Any that were cancelled because of those start again too.")


def _retry_one(queue: "Queue", id: str, from_step: str | None, now: bool) -> None:
    from pbqueue.engine import actions
    from pbqueue.model.values import ENDED
    from pbqueue.wire.drivers import run

    task, session = queue.get(id), queue.connection.session
    state = task.status().state
    if now:
        if not run(actions.retry_now(session, queue.name, [id], 0)):
            raise PBQueueError(f"Task {id} is {state}, and in no backoff.")
    elif from_step is not None and state not in ENDED:
        raise PBQueueError(f"Task {id} is {state}. Cancel it first, or wait for its end.")
    elif from_step is None and state not in ("failed", "cancelled"):
        raise PBQueueError(f"Task {id} is {state}. Only a failed or cancelled task can be retried.")
    elif not (
        run(actions.retry(session, queue.name, [id], states=[state]))
        if from_step is None
        else task.retry(from_step=from_step)
    ):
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
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID", help="The tasks' ids.")] = None,
    queue: Annotated[
        str | None, typer.Option(metavar="NAME", help="Instead, this queue's tasks that match.")
    ] = None,
    state: Annotated[
        str | None, typer.Option("--state", metavar="STATE", help="Only those in this state.")
    ] = None,
    key: filters.Key = None,
    group: filters.Group = None,
    tenant: filters.Tenant = None,
    owner: filters.Owner = None,
    meta: filters.Meta = None,
    text: filters.Text = None,
    limit: filters.Limit = None,
    older_than: filters.OlderThan = None,
    newer_than: filters.NewerThan = None,
    dry_run: filters.DryRun = False,
    yes: Yes = False,
    url: Url = None,
) -> None:
    """End tasks that wait, and ask running ones to stop.

    The tasks that wait for them, and those that they have spawned, end too.

    \b
    Examples:
      pbqueue cancel mye5bx7l2h1i700
      pbqueue cancel --queue embeds --tenant acme
    """
    from pbqueue.engine.actions import Selection

    only = filters.given(meta, key=key, group=group, tenant=tenant, owner=owner, text=text)
    selection = Selection.parse(cast(Any, state), limit, None, older_than, newer_than, only)
    if queue is not None and not ids:
        _end_many(known_queue(queue, url), "cancel", selection, dry_run, yes)
    elif ids and queue is None and selection == Selection(None, filter={}):
        _cancel_each(connect(url), list(dict.fromkeys(ids)), dry_run)
    else:
        raise InvalidOption("Give either the tasks' ids, or --queue with its filters.")


def _cancel_each(connection: "Connection", ids: list[str], dry_run: bool) -> None:
    from pbqueue.admin import consequences
    from pbqueue.admin.phrases import count
    from pbqueue.client.queue import Queue
    from pbqueue.engine.actions import UNFINISHED
    from pbqueue.wire.drivers import run

    tasks, too_late = [task_by_id(connection, id) for id in ids], []
    unfinished = [task.id for task in tasks if task.state in UNFINISHED]
    also = run(consequences.of_ids(connection.session, unfinished))
    if dry_run:
        say(f"Would cancel {count(also.tasks, 'task')}. {also.sentence()}".strip())
        return
    for task in tasks:
        if not Queue(task.queue, connection=connection).get(task.id).cancel():
            too_late.append(task.id)
        elif task.state == "running":
            say(f"Told the handler of {task.id} to stop.")
        else:
            say(f"Cancelled {'the children of ' * (task.state == 'failed')}{task.id}.")
    if also.sentence():
        say(also.sentence())
    if too_late:
        raise PBQueueError(f"Not cancelled, having ended already: {', '.join(too_late)}.")


@commands.command()
def purge(
    queue: QueueName,
    state: Annotated[
        str, typer.Option("--state", metavar="STATE", help="Any state but running, or all.")
    ] = "failed",
    error: filters.Error = None,
    key: filters.Key = None,
    group: filters.Group = None,
    tenant: filters.Tenant = None,
    owner: filters.Owner = None,
    meta: filters.Meta = None,
    text: filters.Text = None,
    limit: filters.Limit = None,
    older_than: filters.OlderThan = None,
    newer_than: filters.NewerThan = None,
    dry_run: filters.DryRun = False,
    yes: Yes = False,
    url: Url = None,
) -> None:
    """Delete a queue's tasks in one state.

    \b
    Examples:
      pbqueue purge emails --state failed --older-than 7d
      pbqueue purge embeds --state all --tenant acme
    """
    from pbqueue.engine.actions import Selection

    only = filters.given(meta, key=key, group=group, tenant=tenant, owner=owner, text=text)
    wanted: Any = None if state == "all" else state
    selection = Selection.parse(wanted, limit, error, older_than, newer_than, only)
    _end_many(known_queue(queue, url), "delete", selection, dry_run, yes)


def _end_many(queue: "Queue", verb: str, selection: "Selection", dry_run: bool, yes: bool) -> None:
    """Only the tasks that were counted end, since the user has agreed to those."""
    from pbqueue.admin import consequences
    from pbqueue.admin.phrases import count
    from pbqueue.engine import actions
    from pbqueue.wire.drivers import run

    session, noun = queue.connection.session, f"{selection.state or ''} task".strip()
    act, any_state, past = {
        "cancel": (actions.cancel_all, actions.UNFINISHED, "Cancelled"),
        "delete": (actions.purge_all, actions.PURGEABLE, "Deleted"),
    }[verb]
    run(act(session, queue.name, selection._replace(limit=0), True, None))  # which checks the state
    with counter("Tasks found") as advance:
        also = run(consequences.of_selection(session, queue.name, selection, any_state, advance))
    found = f"{count(also.tasks, noun)} of {queue.name}"
    if dry_run:
        say(f"Would {verb} {found}. {also.sentence()}".strip())
        return
    confirm(f"{verb.capitalize()} {found}? {also.sentence()}".strip(), yes or not also.tasks)
    with progress(f"Tasks {past.lower()}") as advance:
        agreed = selection._replace(limit=also.tasks, was_counted=also.ids.__contains__)
        done = run(act(session, queue.name, agreed, False, advance))
    said = [f"{past} {count(done, noun)} of {queue.name}.", also.sentence("cancelled")]
    if verb == "cancel" and queue.stats().running:
        said.insert(1, "Any that run were only asked to stop.")
    say(" ".join(filter(None, said)))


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
