"""Printing. All text passes `printable` or a JSON encoder, since the server's is anyone's."""

import contextlib
import dataclasses
import json
import sys
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

import typer

from pbqueue.errors import PBQueueError
from pbqueue.model.text import printable

if TYPE_CHECKING:
    from pbqueue.model.values import QueueInfo

Row = Sequence[str | int]

PROGRESS_GAP = 2.0  # seconds between two lines of progress in a log


def say(*lines: str, err: bool = False) -> None:
    typer.echo("\n".join(map(printable, lines)), err=err)


def as_json(value: object) -> str:
    return json.dumps(value, default=_plain)


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value):
        return vars(value)
    return value.isoformat() if isinstance(value, datetime) else str(value)


def json_list(items: Iterable[object]) -> None:
    """An item a line, printed as it comes."""
    opening = "["
    for item in items:
        sys.stdout.write(f"{opening}{as_json(item)}")
        opening = ",\n "
    typer.echo("[]" if opening == "[" else "]")


def moment(when: datetime | None) -> str:
    return when.astimezone().strftime("%F %T %Z") if when else ""


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def table(headings: Sequence[str], rows: Sequence[Row]) -> list[str]:
    """The lines of a table. A column is aligned right if its heading starts with `>`."""
    cells = [[heading.lstrip(">") for heading in headings]]
    cells += ([printable(c) if isinstance(c, str) else f"{c:,}" for c in row] for row in rows)
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def padded(cell: str, heading: str, width: int) -> str:
        gap = " " * (width - _width(cell))
        return gap + cell if heading.startswith(">") else cell + gap

    return ["  ".join(map(padded, row, headings, widths)).rstrip() for row in cells]


def listing(
    items: Iterable[object], json: bool, headings: Sequence[str], rows: Sequence[Row], empty: str
) -> None:
    """The items as JSON, or else their rows as a table."""
    if json:
        json_list(items)
    else:
        say(*table(headings, rows) if rows else [empty])


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(bool(unicodedata.combining(c)) for c in text)


@contextlib.contextmanager
def counter(what: str) -> Iterator[Callable[[int], None]]:
    """Shows a rising count on stderr, once a job has taken a while."""
    live = sys.stderr.isatty()
    gap, ending = (0.2, "\r") if live else (PROGRESS_GAP, "\n")
    show_at = time.monotonic() + gap

    def advance(count: int) -> None:
        nonlocal show_at
        if time.monotonic() >= show_at:
            typer.echo(f"{what}: {count:,}{ending}", err=True, nl=False)
            show_at = time.monotonic() + gap

    try:
        yield advance
    finally:
        if live:
            typer.echo("\r\x1b[K", err=True, nl=False)


@contextlib.contextmanager
def progress(what: str) -> Iterator[Callable[[int], None]]:
    """A `counter` that also tells where it stood if the job is cut short."""
    reached = 0

    def advance(count: int) -> None:
        nonlocal reached
        show(reached := count)

    try:
        with counter(what) as show:
            yield advance
    except KeyboardInterrupt:
        say(f"Interrupted. {what}: at least {reached:,}.", err=True)
        raise
    except PBQueueError as error:
        if reached:
            error.args = (f"{error} {what}: at least {reached:,}.",)
        raise


def oldest(info: "QueueInfo") -> str:
    from pbqueue.admin.phrases import span

    return span(info.oldest_ready) if info.ready else "-"
