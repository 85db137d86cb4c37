"""`pbqueue push`."""

import itertools
import sys
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from pbqueue.cli.common import QueueName, Url, duration_option, open_queue, pairs
from pbqueue.cli.output import counter, say
from pbqueue.errors import InvalidOption, PayloadError, PBQueueError

if TYPE_CHECKING:
    from pbqueue.client.queue import Queue
    from pbqueue.engine.bulk import BulkPush

commands = typer.Typer()


def _moment(text: str) -> datetime:
    try:
        if (moment := datetime.fromisoformat(text)).tzinfo:
            return moment
    except ValueError:
        pass
    raise typer.BadParameter(f"{text!r} is no date with a zone, like 2030-01-31T09:00+02:00.")


@commands.command()
def push(
    queue: QueueName,
    task: Annotated[str | None, typer.Argument(metavar="JSON", help="One task.")] = None,
    file: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="JSON Lines or one JSON array. - is standard input."),
    ] = None,
    lines: Annotated[
        bool, typer.Option("--lines", help="Read JSON Lines even if the only line is an array.")
    ] = False,
    skip: Annotated[
        int, typer.Option(min=0, metavar="N", help="Leave out the file's first N tasks.")
    ] = 0,
    priority: Annotated[int, typer.Option(metavar="N", help="Higher runs first.")] = 0,
    delay: Annotated[float | None, duration_option(help="Run no sooner than this.")] = None,
    run_at: Annotated[
        datetime | None,
        typer.Option(parser=_moment, metavar="DATE", help="Or than this: 2030-01-31T09:00Z."),
    ] = None,
    expires: Annotated[
        float | None, duration_option(help="Drop it if not started by then.")
    ] = None,
    key: Annotated[
        str | None, typer.Option(metavar="TEXT", help="One unfinished task per key.")
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="TEXT", help="One at a time, in push order.")
    ] = None,
    after: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Wait for this task. Repeatable.")
    ] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Keep the result.")] = False,
    owner: Annotated[
        str | None, typer.Option(metavar="ID", help="The user who may watch its status.")
    ] = None,
    meta: Annotated[
        list[str] | None, typer.Option(metavar="KEY=TEXT", help="Stored beside it. Repeatable.")
    ] = None,
    tenant: Annotated[str | None, typer.Option(metavar="TEXT", help="Whose turn it takes.")] = None,
    cost: Annotated[
        float | None, typer.Option(metavar="N", help="What it spends of a shared rate.")
    ] = None,
    debounce: Annotated[
        float | None, duration_option(help="Run the key's last payload after this much quiet.")
    ] = None,
    max_wait: Annotated[float | None, duration_option(help="But wait no longer than this.")] = None,
    unique_for: Annotated[
        float | None, duration_option(help="Keep the key so long after a success.")
    ] = None,
    version: Annotated[int, typer.Option(metavar="N", help="Older workers leave it alone.")] = 0,
    url: Url = None,
) -> None:
    """Store one task and print its id, or store a file of tasks.

    A bad line ends the command, with all the tasks before it stored.

    \b
    Examples:
      pbqueue push emails '{"to": "a@example.com"}' --delay 5m
      pbqueue push emails --file emails.jsonl
    """
    from pbqueue.cli import payloads

    target = open_queue(queue, url, version)
    given: Any = {"priority": priority, "delay": delay, "run_at": run_at, "expires": expires}
    given |= {"key": key, "group": group, "after": after, "keep": keep, "owner": owner}
    given |= {"meta": pairs(meta), "tenant": tenant, "cost": cost}
    given |= {"debounce": debounce, "max_wait": max_wait, "unique_for": unique_for}
    options = target.checked(given)
    if task is not None and file is None and not (skip or lines):
        _push_one(target, payloads.checked(task), options)
    elif task is not None or file is None:
        raise InvalidOption("Give either one task as JSON, or --file with its options.")
    elif key:
        raise InvalidOption("With one --key for all, only the file's first task would be stored.")
    else:
        with _opened(file) as text:
            _push_file(target, payloads.in_file(text, always_lines=lines), options, skip)


def _push_one(queue: "Queue", payload: str, options: dict[str, Any]) -> None:
    from pbqueue.engine.push import push as store
    from pbqueue.wire.drivers import run

    stored = run(store(queue.connection.session, queue.name, payload, options))
    say(stored.id)
    if not stored.created:
        done = "and now has this payload" if "debounce" in options else "so nothing was stored"
        say(f"That task has the key already, {done}.", err=True)


def _opened(path: str) -> TextIO:
    """Bytes that are not UTF-8 are let through here, to be refused with their line's number."""
    if path == "-" and sys.stdin is None:
        raise InvalidOption("Standard input is closed. Pipe the tasks in, or name a file.")
    source = sys.stdin.fileno() if path == "-" else path
    return open(source, encoding="utf-8-sig", errors="surrogateescape", closefd=path != "-")


def _push_file(queue: "Queue", payloads: Iterable[str], options: dict[str, Any], skip: int) -> None:
    from pbqueue.admin.phrases import count
    from pbqueue.engine.bulk import BulkPush
    from pbqueue.wire.drivers import run

    bad_lines: list[PayloadError] = []

    def rows() -> Iterator[tuple[str, dict[str, Any]]]:
        """A bad line ends the rows quietly, so that the chunk before it is stored too."""
        try:
            for payload in itertools.islice(payloads, skip, None):
                yield payload, options
        except PayloadError as error:
            bad_lines.append(error)

    push = BulkPush(queue.connection.session, queue.name)
    try:
        with counter("Tasks stored") as advance:
            run(push.run(rows(), lambda *_: advance(push.stored)))
        if bad_lines:
            raise bad_lines[0]
    except KeyboardInterrupt:
        say(f"Interrupted. {_account(push, skip)}", err=True)
        raise
    except (PBQueueError, OSError) as error:
        raise PBQueueError(f"{error} {_account(push, skip)}") from None
    say(f"Stored {count(push.stored, 'task')} in {queue.name}.")


def _account(push: "BulkPush", skip: int) -> str:
    from pbqueue.admin.phrases import count

    if not (push.stored or push.in_doubt):
        return "Nothing was stored."
    perhaps = f", and perhaps the next {push.in_doubt:,}" if push.in_doubt else ""
    return (
        f"Stored: the first {count(push.stored, 'task')}{perhaps}. "
        f"Go on with --skip {skip + push.stored}."
    )
