"""`pbqueue show`."""

import json as jsonlib
from typing import TYPE_CHECKING, Any

import typer

from pbqueue.cli.common import Json, TaskId, Url, connect, task_by_id
from pbqueue.cli.output import Row, as_json, moment, say, table

if TYPE_CHECKING:
    from pbqueue.admin import RunInfo
    from pbqueue.model.values import Step, Task

commands = typer.Typer()

MOST_STEPS = 200


@commands.command()
def show(id: TaskId, json: Json = False, url: Url = None) -> None:
    """Show a task with its payload, traceback, history, steps and children.

    \b
    Example:
      pbqueue show mye5bx7l2h1i700
    """
    from pbqueue import admin

    connection = connect(url)
    task, run = task_by_id(connection, id), admin.run_info(connection, id)
    if json:
        typer.echo(as_json(vars(task) | vars(run)))
        return
    sections = {
        "Payload": jsonlib.dumps(task.task, ensure_ascii=False, indent=2).split("\n"),
        "Result": [task.result_json] if task.result_json else [],
        "Reason": task.failed_reason.rstrip().split("\n") if task.failed_reason else [],
        "History": [f"{moment(e.at)}  attempt {e.attempt}  {e.error}" for e in task.errors],
        "Steps": _steps(run.steps),
        "Children": _children(run),
        "Signals not received": [
            f"{moment(one.sent)}  {one.name}{f'  set aside: {one.misfit}' if one.misfit else ''}"
            for one in run.signals
        ],
    }
    say(*(f"{name:<9} {value}" for name, value in _facts(task).items() if value))
    for title, lines in sections.items():
        if lines:
            say("", f"{title}:", *(f"  {part}" for line in lines for part in line.split("\n")))


def _facts(task: "Task[Any]") -> dict[str, object]:
    from pbqueue.admin.runs import awaited
    from pbqueue.model.values import ENDED

    due = "deleted" if task.state in ENDED else "due"
    return {
        "id": task.id,
        "queue": task.queue,
        "state": task.state + (", asked to stop" if task.cancel_requested else ""),
        "waits for": "; ".join(map(awaited, task.waits_for)),
        "worker": task.worker,
        "progress": task.state == "running" and f"{task.progress:.0%} {task.message}",
        "priority": task.priority,
        "attempts": task.attempts,
        "stalls": task.stalls,
        "key": task.key,
        "group": task.group,
        "after": " ".join(task.after),
        "child of": task.spawned_by,
        "tenant": task.tenant,
        "cost": task.cost != 1 and f"{task.cost:g}",
        "owner": task.owner,
        "version": task.version,
        "meta": ", ".join(f"{key}={value}" for key, value in task.meta.items()),
        "created": moment(task.created),
        "started": moment(task.started),
        "failed" if task.failed else "ended": moment(task.failed or task.ended),
        "expires": moment(task.expires),
        due: moment(task.due),
    }


def _steps(steps: list["Step"]) -> list[str]:
    from pbqueue.admin.phrases import count, fine_span

    rows: list[Row] = [
        [one.name, one.kind, moment(one.started), fine_span(one.seconds)]
        for one in steps[-MOST_STEPS:]
    ]
    lines = table(["NAME", "KIND", "STARTED", ">TOOK"], rows) if rows else []
    if earlier := len(steps) - len(rows):
        lines.insert(0, f"{count(earlier, 'earlier step')} left out. --json has all.")
    return lines


def _children(run: "RunInfo") -> list[str]:
    rows: list[Row] = [[one.queue, one.state, one.tasks, one.first_id] for one in run.children]
    return table(["QUEUE", "STATE", ">TASKS", "FIRST"], rows) if rows else []
