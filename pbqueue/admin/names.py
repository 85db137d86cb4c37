"""Refusing the name of a queue or a limit that the server has never heard of."""

import difflib

from pbqueue.admin.phrases import some
from pbqueue.client.connection import Connection
from pbqueue.engine import limits, queues
from pbqueue.errors import InvalidOption
from pbqueue.model import options
from pbqueue.wire.drivers import blocking
from pbqueue.wire.steps import Steps


class UnknownName(InvalidOption):
    """It is probably misspelt."""


def _closest(name: str, known: list[str]) -> str | None:
    by_lower = {one.lower(): one for one in known}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return by_lower[close[0]] if close else None


def suggestion(kind: str, name: str, known: list[str]) -> str:
    if closest := _closest(name, known):
        return f"Did you mean {closest}?"
    return f"The {kind}s are {some(known, 10)}." if known else f"There is no {kind} yet."


def check_queue(
    connection: Connection, name: str, *, or_new: bool = False, advice: str = ""
) -> Steps[str]:
    """With `or_new`, a name that is like no other passes, and the message is returned."""
    checked = options.name("A queue's name", name)
    if checked in (known := (yield from queues.names(connection.session))):
        return ""
    message = f"{name} has never had a task or a worker. {suggestion('queue', name, known)}"
    if or_new and not _closest(name, known):
        return message
    raise UnknownName(f"{message} {advice}".strip())


require_queue = blocking(check_queue)


@blocking
def require_limit(connection: Connection, name: str) -> Steps[None]:
    known = [one.name for one in (yield from limits.shared(connection.session))]
    if name not in known:
        hint = suggestion("limit", name, known)
        raise UnknownName(f"No limit is named {name}. {hint} `pbqueue limit` makes one.")
