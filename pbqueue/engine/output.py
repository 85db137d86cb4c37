"""A task's output: a log of chunks, and of withdrawals of earlier ones. Each takes one position."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from pbqueue.engine import calls
from pbqueue.engine.workflows import Fence
from pbqueue.model.values import State
from pbqueue.wire.calls import Refused
from pbqueue.wire.server import dump
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

OUTSIDE_STEPS = ""


class Record(NamedTuple):
    """Some chunks, or one withdrawal."""

    position: int
    steps: list[tuple[str, int]]
    """For each run of chunks: a digest of the name of the step that emitted them, and how many."""
    chunks: str
    """JSON, with a chunk on each line."""
    withdrawn: str = ""
    """JSON: [first position, the one after the last] for each range."""

    @property
    def end(self) -> int:
        return self.position + (sum(count for _, count in self.steps) or 1)

    def withdrawn_positions(self) -> Iterator[int]:
        return _positions(json.loads(self.withdrawn or "[]"))


def _positions(ranges: list[list[int]]) -> Iterator[int]:
    return (position for first, end in ranges for position in range(first, end))


def append(session: Session, fence: Fence, owner: str, record: Record) -> Steps[None]:
    """Safe to repeat. It is refused if the lease is lost."""
    body = {**fence, **record._asdict(), "owner": owner, "steps": dump(record.steps)}
    path = f"/api/collections/{calls.OUTPUT}/records?fields=id"
    response = yield from session.send("POST", path, body)
    if response.status != 200:
        raise Refused(f"PocketBase refused a write to {calls.OUTPUT}: {response.explain()}")


class Page(NamedTuple):
    queue: str | None
    """None if there is no such task."""
    state: State
    is_kept: bool
    reason: str
    records: list[Record]
    has_more: bool
    withdrawals: list[list[list[int]]]
    """All from the asked position on, also those of later pages."""

    def withdrawn_positions(self) -> set[int]:
        return {position for ranges in self.withdrawals for position in _positions(ranges)}


def read(session: Session, task_id: str, position: int) -> Steps[Page]:
    params = {"task": task_id, "position": position}
    reply = yield from calls.query(session, "output", params=params)
    missing: list[Any] = [None, "ready", False, ""]
    queue, state, is_kept, reason = reply["task"] or missing
    records = [Record(*row) for row in reply["records"]]
    has_more = bool(records) and records[-1].position < reply["last_position"]
    return Page(queue, state, bool(is_kept), reason, records, has_more, reply["withdrawals"])
