"""`pbqueue push`."""

import itertools
import sys
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from pbqueue.cli.common import QueueName, Url, duration_option, open_queue
from pbqueue.cli.output import counter, say
from pbqueue.errors import InvalidOption, PayloadError, PBQueueError, ServerUnavailable

if TYPE_CHECKING:
    from pbqueue.client.queue import Queue
    from pbqueue.engine.pushing import Chunk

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

    target = open_queue(queue, url)
    given: Any = {"priority": priority, "delay": delay, "run_at": run_at, "expires": expires}
    given |= {"key": key, "group": group, "after": after, "keep": keep, "owner": owner}
    options = target.checked(given)
    if task is not None and file is None and not (skip or lines):
        _push_one(target, payloads.checked(task), options)
    elif task is not None or file is None:
        raise InvalidOption("Give either one task as JSON, or --file with its options.")
    elif key:
        raise InvalidOption("With one --key for all, only the file's first task would be stored.")
    else:
        with _opened(file) as text:
            _Load(target, options, skip).run(payloads.in_file(text, always_lines=lines))


def _push_one(queue: "Queue", payload: str, options: dict[str, Any]) -> None:
    from pbqueue.engine.pushing import Pusher
    from pbqueue.wire.drivers import run

    stored = run(queue.connection.session.local(Pusher).push(queue.name, payload, options))
    say(stored.id)
    if not stored.created:
        say("That unfinished task has the key already, so nothing was stored.", err=True)


def _opened(path: str) -> TextIO:
    """Bytes that are not UTF-8 are let through here, to be refused with their line's number."""
    if path == "-" and sys.stdin is None:
        raise InvalidOption("Standard input is closed. Pipe the tasks in, or name a file.")
    source = sys.stdin.fileno() if path == "-" else path
    return open(source, encoding="utf-8-sig", errors="surrogateescape", closefd=path != "-")


class _Load:
    """Stores a file a chunk at a time, and knows at every moment how far it has come."""

    def __init__(self, queue: "Queue", options: dict[str, Any], skip: int) -> None:
        self._queue = queue
        self._options = options
        self._skip = skip
        self._stored = 0
        self._unsure = 0
        self._bad_line: PayloadError | None = None

    def run(self, payloads: Iterable[str]) -> None:
        from pbqueue.admin.phrases import count
        from pbqueue.engine.pushing import chunks

        try:
            with counter("Tasks stored") as advance:
                for chunk in chunks(self._queue.name, self._rows(payloads)):
                    self._store(chunk)
                    advance(self._stored)
            if self._bad_line:
                raise self._bad_line
        except KeyboardInterrupt:
            say(f"Interrupted. {self._account()}", err=True)
            raise
        except (PBQueueError, OSError) as error:
            raise PBQueueError(f"{error} {self._account()}") from None
        say(f"Stored {count(self._stored, 'task')} in {self._queue.name}.")

    def _rows(self, payloads: Iterable[str]) -> Iterator[tuple[str, dict[str, Any]]]:
        """A bad line ends the rows quietly, so that the chunk before it is stored too."""
        try:
            for payload in itertools.islice(payloads, self._skip, None):
                yield payload, self._options
        except PayloadError as error:
            self._bad_line = error

    def _store(self, chunk: "Chunk") -> None:
        from pbqueue.wire.drivers import run

        session, size = self._queue.connection.session, len(chunk.payloads)
        interrupted, self._unsure = False, size
        try:
            try:
                run(chunk.store(session))
            except KeyboardInterrupt:
                interrupted = True
                run(chunk.store(session, patient=False))  # the repeat settles what became of it
        except PBQueueError as error:
            if not (isinstance(error, ServerUnavailable) and session.token):
                self._unsure = 0
            raise
        self._stored, self._unsure = self._stored + size, 0
        if interrupted:
            raise KeyboardInterrupt

    def _account(self) -> str:
        from pbqueue.admin.phrases import count

        if not (self._stored or self._unsure):
            return "Nothing was stored."
        perhaps = f", and perhaps the next {self._unsure:,}" if self._unsure else ""
        return (
            f"Stored: the first {count(self._stored, 'task')}{perhaps}. "
            f"Go on with --skip {self._skip + self._stored}."
        )
