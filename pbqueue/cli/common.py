"""What the commands share."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from pbqueue.connection import Connection

Url = Annotated[
    str | None,
    typer.Option("--url", metavar="URL", help="The PocketBase server. Default: POCKETBASE_URL."),
]


def connect(url: str | None) -> "Connection":
    from pbqueue.connection import Connection

    return Connection(url)


def printable(text: str) -> str:
    """One line that cannot steer a terminal: control characters appear as escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
