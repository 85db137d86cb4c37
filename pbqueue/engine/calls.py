"""The engine's five kinds of call, and the check that it is the engine we speak to."""

import json
from typing import Any, NamedTuple

from pbqueue.errors import SchemaError
from pbqueue.wire.calls import Call, Receipt
from pbqueue.wire.session import Session, dump, segment
from pbqueue.wire.steps import Steps

VERSION = 1
"""Of the stored format and the calls. It rises only when an older client could do harm."""

TASKS = "queue_tasks"
STATS = "queue_stats"
STATUS = "queue_status"
PUSHES = "queue_pushes"
EXCHANGES = "queue_exchanges"
REPORTS = "queue_reports"
COMMANDS = "queue_commands"
QUERIES = "queue_queries"

CALL_BYTES = 700_000  # with its escapes, a call of this much text passes a proxy's usual 1 MB
FOR_EVER = 1000 * 365 * 86400


class Errands(NamedTuple):
    """What a call leaves to its caller, because triggers cannot send realtime events."""

    ring: list[str]
    news: list[str]
    behind: bool

    @classmethod
    def of(cls, reply: dict[str, Any]) -> "Errands":
        return cls(reply["ring"], reply["news"], bool(reply["behind"]))

    def along_with(self, later: "Errands") -> "Errands":
        return self._replace(ring=self.ring + later.ring, news=self.news + later.news)

    def run(self, session: Session, **how: Any) -> Steps[None]:
        yield from ring(session, self.ring, **how)
        yield from announce(session, self.news, **how)


def reply_text(receipt: Receipt) -> str:
    if receipt.version != VERSION:
        fix = "Upgrade pbqueue." if receipt.version > VERSION else "Run `pbqueue import-schema`."
        raise SchemaError(
            f"The server has version {receipt.version} of the queue's engine, "
            f"and this pbqueue speaks version {VERSION}. {fix}"
        )
    return receipt.reply


def make(session: Session, call: Call, **how: Any) -> Steps[Any]:
    return json.loads(reply_text((yield from call.make(session, **how))))


def command_call(op: str, queue: str = "", args: Any = None, payload: str = "") -> Call:
    return Call(COMMANDS, op=op, queue=queue, args=dump(args), payload=payload)


def command(
    session: Session, op: str, queue: str = "", args: Any = None, payload: str = "", **how: Any
) -> Steps[tuple[Any, Errands]]:
    reply = yield from make(session, command_call(op, queue, args, payload), **how)
    return reply["value"], Errands.of(reply)


def query(session: Session, op: str, queue: str = "", args: Any = None, **how: Any) -> Steps[Any]:
    return make(session, Call(QUERIES, op=op, queue=queue, args=dump(args)), **how)


def ring_call(queue: str) -> Call:
    return Call(PUSHES, queue=queue, args="{}")


def ring(session: Session, queues: list[str], **how: Any) -> Steps[None]:
    """Wake the idle workers of these queues: of all queues, when there are many."""
    for queue in queues if len(queues) <= 3 else [""]:
        yield from make(session, ring_call(queue), **how)


def announce(session: Session, task_ids: list[str], **how: Any) -> Steps[None]:
    """Send status records to the browsers that watch them."""
    for task_id in task_ids:
        path = f"/api/collections/{STATUS}/records/{segment(task_id)}?fields=id"
        yield from session.send("PATCH", path, {}, **how)
