"""Making a call to the engine, and checking that it is the engine we speak to."""

import contextlib
import json
from collections import deque
from collections.abc import Callable
from typing import Any

from pydantic_core import to_json

from pbqueue.engine import disk, read_ahead, source
from pbqueue.errors import SchemaError, ServerError, ServerUnavailable
from pbqueue.wire.calls import Call, Receipt, Refused
from pbqueue.wire.server import dump
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

VERSION = 2
"""Of the stored format and the calls. It rises only when an older client could do harm."""

TASKS = "queue_tasks"
STATS = "queue_stats"
STATUS = "queue_status"
PUSHES = "queue_pushes"
VARIED_PUSHES = "queue_varied_pushes"
EXCHANGES = "queue_exchanges"
LIMITED_EXCHANGES = "queue_limited_exchanges"
REPORTS = "queue_reports"
COMMANDS = "queue_commands"
ADMISSIONS = "queue_admissions"
LOOKUPS = "queue_lookups"
CHECKPOINTS = "queue_checkpoints"
OUTPUT = "queue_output"
QUERIES = "queue_queries"
CALLS = (
    PUSHES,
    VARIED_PUSHES,
    ADMISSIONS,
    EXCHANGES,
    LIMITED_EXCHANGES,
    REPORTS,
    CHECKPOINTS,
    LOOKUPS,
    COMMANDS,
    QUERIES,
)

CALL_BYTES = 950_000  # by `wire_size`, which passes a proxy's usual 1 MB
LARGE_REPLY = 100_000
FOR_EVER = 1000 * 365 * 86400
_EMPTY_QUERIES = {QUERIES: "ping", LOOKUPS: "done_reading"}

Params = dict[str, Any]


def wire_size(text: str) -> int:
    """The most bytes that text takes in a call, where it is escaped twice."""
    size = len(text) if text.isascii() else len(text.encode())
    return size + 3 * (len(to_json(text)) - size) + 1


def prepare(
    verb: str,
    queue: str = "",
    params: Params | None = None,
    *,
    first: bool = False,
    **fields: object,
) -> Call:
    """The call of a CALL, COMMAND or QUERY in `sql/`, with its arguments checked by name.

    One that is on two collections goes to the second, unless the `first` is asked for.
    """
    definition = source.entry_points()[verb]
    definition.check_arguments(set(params or ()))
    own = {"engine": VERSION, "verb": verb, "queue": queue, "params": dump(params or {})}
    return Call(
        definition.second if definition.second and not first else definition.collection,
        own | fields,
        replies=definition.collection not in (PUSHES, CHECKPOINTS),
    )


def make(session: Session, call: Call, on_sent: Callable[[], object] | None = None) -> Steps[str]:
    """Returns the reply."""
    if (reading := read_ahead.current.get()) and call.collection != QUERIES:
        reading.replies.clear()
    try:
        return reply_text((yield from call.make(session, on_sent)))
    except (Refused, SchemaError):
        yield from ping(session)  # another version, no engine and a full disk look like any refusal
        raise


def reply_text(receipt: Receipt) -> str:
    if receipt.version != VERSION:
        fix = "Upgrade pbqueue." if receipt.version > VERSION else "Run `pbqueue import-schema`."
        raise SchemaError(
            f"The server has version {receipt.version} of the queue's engine, "
            f"and this pbqueue speaks version {VERSION}. {fix}"
        )
    return receipt.reply


class _SpentReplies:
    """The queries whose replies have been read, for the next one to delete."""

    def __init__(self, _: Session) -> None:
        self._ids = {name: deque[str](maxlen=100) for name in (QUERIES, LOOKUPS)}

    def add(self, call: Call) -> None:
        self._ids[call.collection].append(call.id)

    def take(self, collection: str) -> str:
        ids = []
        with contextlib.suppress(IndexError):
            while True:
                ids.append(self._ids[collection].pop())
        return " ".join(ids)


def ping(session: Session) -> Steps[dict[str, Any]]:
    """The server's `clock` and the engine's `build`. Every version answers, format 1 to `op`."""
    spent = session.local(_SpentReplies)
    call = prepare("ping", op="ping", spent=spent.take(QUERIES))
    try:
        reply = reply_text((yield from call.make(session)))
    except Refused:
        raise (yield from disk.why_nothing_is_stored(session)) from None
    spent.add(call)
    return dict(json.loads(reply))


def query(session: Session, verb: str, queue: str = "", params: Params | None = None) -> Steps[Any]:
    spent, reading = session.local(_SpentReplies), read_ahead.current.get()
    call = prepare(verb, queue, params, first=bool(reading))
    reading = reading if call.collection == QUERIES else None
    if reading and (known := reading.ask((verb, queue, call.fields["params"]))):
        return json.loads(known)
    call.fields["spent"] = spent.take(call.collection)
    reply = yield from make(session, call)
    spent.add(call)
    if reading:
        reading.replies[verb, queue, call.fields["params"]] = reply
    elif len(reply) > LARGE_REPLY and verb != "many":  # too much to leave until the next query
        with contextlib.suppress(ServerUnavailable, ServerError):
            yield from query(session.impatient(), _EMPTY_QUERIES[call.collection])
    return json.loads(reply)


def begin_reading(session: Session, like: read_ahead.Reading | None) -> Steps[read_ahead.Reading]:
    """Send the queries of an earlier reading again, in one call."""
    asked, reading = (
        list({("ping", "", "{}"): None} | (like.asked if like else {})),
        read_ahead.Reading(),
    )
    replies = yield from query(session, "many", params={"queries": asked})
    reading.replies = dict(zip(asked, replies, strict=True))
    return reading
