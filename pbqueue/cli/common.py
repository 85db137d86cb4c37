"""What the commands share."""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pbqueue.cli.output import say
from pbqueue.errors import InvalidOption, TaskNotFound
from pbqueue.model.text import printable as printable

if TYPE_CHECKING:
    from pbqueue.client.connection import Connection
    from pbqueue.client.queue import Queue
    from pbqueue.model.values import QueueInfo, Task

_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_AMOUNT = r"(\d+(?:\.\d+)?|\.\d+) *"
_UNIT = "(ms|[smhdw]) *"

Url = Annotated[
    str | None,
    typer.Option("--url", metavar="URL", help="The PocketBase server. Default: POCKETBASE_URL."),
]
QueueName = Annotated[str, typer.Argument(metavar="QUEUE", help="The queue's name.")]
AnyQueue = Annotated[
    str | None, typer.Argument(metavar="QUEUE", help="One queue. Default: all of them.")
]
TaskId = Annotated[str, typer.Argument(metavar="ID", help="The task's id.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


def duration(text: str | float) -> float:
    """Seconds, from forms like `90`, `5m` and `1h30m`."""
    spelled = str(text).strip()
    if not re.fullmatch(f"{_AMOUNT}|({_AMOUNT}{_UNIT})+", spelled):
        raise typer.BadParameter(f"{text!r} is no duration. Write it like 90, 5m, 2h or 7d.")
    parts = re.findall(f"{_AMOUNT}(?:{_UNIT})?", spelled)
    return sum(float(amount) * _SECONDS[unit] for amount, unit in parts)


def duration_option(*names: str, help: str) -> Any:
    return typer.Option(*names, parser=duration, metavar="TIME", help=help)


def pairs(texts: list[str] | None) -> dict[str, str]:
    for text in (text for text in texts or () if "=" not in text):
        raise InvalidOption(f"--meta takes KEY=TEXT, not {text!r}.")
    return {key: value for key, _, value in (text.partition("=") for text in texts or ())}


def confirm(question: str, yes: bool) -> None:
    """Returns only if the user agrees."""
    if yes:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        raise InvalidOption(f"{question} There is no terminal to ask at. Pass --yes to agree.")
    typer.confirm(printable(question), abort=True, err=True)


def write_migration(dir: Path, write: Callable[[], Path]) -> None:
    """`write` returns an earlier file if that says the same."""
    earlier = set(dir.glob("*.js"))
    path = write()
    if not (new := sorted(set(dir.glob("*.js")) - earlier)):
        say(
            f"Nothing was written: {path} says the same.",
            "A server applies each file only once. To repeat it on one that has, run this "
            "command without --migration, or delete the file and write it again.",
        )
    else:
        applies = f"PocketBase applies {'them' if new[1:] else 'it'} when it next starts."
        say(*(f"Wrote {one}" for one in new), applies)


def point_to_export() -> None:
    say(
        "This changed only this server. `pbqueue export-setup pb_migrations` writes its set-up "
        "as a migration for the others.",
        err=True,
    )


def connect(url: str | None) -> "Connection":
    from pbqueue.client.connection import Connection

    return Connection(url)


def open_queue(name: str, url: str | None, version: int = 0) -> "Queue":
    from pbqueue.client.queue import Queue

    return Queue(name, connection=connect(url), version=version)


def task_by_id(connection: "Connection", id: str) -> "Task[Any]":
    from pbqueue import admin

    if task := admin.find_task(connection, id):
        return task
    raise TaskNotFound(
        f"No task has the id {id!r}. A task is deleted when it succeeds, unless it is kept."
    )


def known_queue(name: str, url: str | None, *, may_be_new: bool = False) -> "Queue":
    queue = open_queue(name, url)
    _check_spelling(queue.connection, name, "If it is a new queue, pass --new." * may_be_new)
    return queue


def _check_spelling(connection: "Connection", name: str, advice: str = "") -> None:
    """An unknown name that is much like a known one is an error. Any other is only told of."""
    from pbqueue.admin.names import require_queue

    if note := require_queue(connection, name, or_new=True, advice=advice):
        say(note, err=True)


def selected(
    connection: "Connection", queue: str | None, *, must_exist: bool = True
) -> list["QueueInfo"]:
    from pbqueue.engine import queues
    from pbqueue.wire.drivers import run

    if queue is None:
        return connection.queues()
    if must_exist:
        _check_spelling(connection, queue)
    return run(queues.infos(connection.session, [queue]))
