"""A task's checkpoints, signals and children, and the calls that change them."""

import json
from collections import Counter
from typing import Any, Literal, NamedTuple

from pbqueue.engine import calls, commands
from pbqueue.engine.calls import CALL_BYTES, wire_size
from pbqueue.errors import InvalidOption, RequestTooLarge, TaskNotFound
from pbqueue.model.values import STATES, ChildCount, Signal, State, Step, moment
from pbqueue.wire.calls import Call, Refused
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

STEPS_PER_CALL = 500
IDS_PER_CALL = 1000
FEW, MANY = 1, 2
"""The values of a task's `durable`: see steps.sql."""

Kind = Literal["step", "sleep", "receive", "spawn", "join", "failed_join", "result"]
Fence = dict[str, str]
"""The `task` and the `claim` of a job."""


class Checkpoint(NamedTuple):
    """Times are on the server's clock. One that has not ended is a wait, or half of a spawn."""

    name: str
    """A backslash starts the part that only pbqueue reads."""
    kind: Kind
    value: str | None
    started: float
    ended: float | None
    until: float | None = None
    number: int = 0


class History(NamedTuple):
    checkpoints: list[Checkpoint]
    has_output: bool


def load(session: Session, task_id: str, *, with_values: bool = True) -> Steps[History]:
    verb, found = "steps" if with_values else "step_times", list[Checkpoint]()
    while True:
        after = found[-1].name if found else ""
        params = {"task": task_id, "after": after}
        rows, has_more, has_output = yield from calls.query(session, verb, params=params)
        found += (Checkpoint(*row) for row in rows)
        if not has_more:
            return History(found, bool(has_output))


def steps(session: Session, task_id: str) -> Steps[list[Step]]:
    """Those that have ended, in the order in which they were stored."""
    stored, _ = yield from load(session, task_id, with_values=False)
    return [
        Step(one.name.partition("\\")[0], one.kind, moment(one.started), moment(one.ended))
        for one in sorted(stored, key=lambda one: one.number)
        if one.ended and not one.name.startswith("\\")
    ]


class Checkpoints:
    """The checkpoints that one call stores, all or none. It is refused if a lease is lost."""

    errors_of_others = (Refused, RequestTooLarge)

    def __init__(self) -> None:
        self._rows: list[tuple[Any, ...]] = []
        self._durable: dict[str, int] = {}
        self._size = 0

    def add(self, fence: Fence, checkpoint: Checkpoint, durable: int) -> bool:
        size = self._size + 1000 + wire_size(checkpoint.value or "")
        if self._rows and (size > CALL_BYTES or len(self._rows) == STEPS_PER_CALL):
            return False
        task = fence["task"]
        self._rows.append((task, fence["claim"], *checkpoint[:-1]))
        if durable:
            self._durable[task] = max(durable, self._durable.get(task, 0))
        self._size = size
        return True

    def call(self) -> Call:
        return calls.prepare("checkpoint", params={"steps": self._rows, "durable": self._durable})

    def store(self, session: Session) -> Steps[list[None]]:
        yield from calls.make(session, self.call())
        return [None] * len(self._rows)


class Misfit(NamedTuple):
    """A signal that the wait has got, and sets aside."""

    reason: str
    received: float


def receive(
    session: Session,
    fence: Fence,
    step: str,
    name: str,
    timeout: float | None,
    misfit: Misfit | None,
) -> Steps[Checkpoint]:
    params: dict[str, Any] = {**fence, "step": step, "name": name, "timeout": timeout}
    params |= {"misfit": misfit and misfit.reason, "misfit_at": misfit and misfit.received}
    return Checkpoint(*(yield from calls.query(session, "receive", params=params)))


def send(session: Session, queue: str, task_id: str, name: str, value: str) -> Steps[bool]:
    params = {"task": task_id, "name": name, "value": value}
    state, has_no_room = yield from commands.run(session, "send", queue, params)
    if state is None:
        raise TaskNotFound(
            f"Queue {queue!r} has no task {task_id!r}. It has ended and was deleted, "
            "or the id is wrong."
        )
    if has_no_room:
        raise InvalidOption(f"Task {task_id} has 10,000 signals that it has not received.")
    return bool(state != "succeeded")


def signals(session: Session, task_id: str) -> Steps[list[Signal]]:
    rows = yield from calls.query(session, "signals", params={"task": task_id})
    return [Signal(name, moment(sent), misfit) for name, sent, misfit in rows]


def would_deadlock(
    session: Session, task_id: str, queue: str, groups: list[str], keys: list[str], after: list[str]
) -> Steps[bool]:
    params = {"task": task_id, "groups": groups, "keys": keys, "after": after}
    return bool((yield from calls.query(session, "would_deadlock", queue, params)))


def join(session: Session, fence: Fence, name: str, ids: list[str]) -> Steps[bool]:
    """Returns whether any of the tasks has not ended. The job's task is woken when all have."""
    params = {**fence, "name": name, "ids": ids}
    return bool((yield from calls.query(session, "join", params=params)))


def results(session: Session, task_id: str, ids: list[str]) -> Steps[list[list[Any]]]:
    """[state, result or reason] for each. The state of a task that is missing is None."""
    found: list[list[Any]] = []
    while len(found) < len(ids):
        params = {"task": task_id, "ids": ids[len(found) :]}
        found += yield from calls.query(session, "results", params=params)
    return found


class Child(NamedTuple):
    id: str
    queue: str
    state: State


def children(session: Session, task_id: str) -> Steps[list[Child]]:
    """In the order in which they were spawned."""
    found: list[Child] = []
    while True:
        params = {"task": task_id, "after": found[-1].id if found else ""}
        rows = yield from calls.query(session, "children", params=params)
        found += (Child(*row) for row in rows)
        if len(rows) < 2500:
            return found


def count_children(session: Session, task_id: str) -> Steps[list[ChildCount]]:
    counts, first_ids, after = Counter[tuple[str, State]](), dict[tuple[str, State], str](), ""
    while True:
        rows = yield from calls.query(
            session, "count_children", params={"task": task_id, "after": after}
        )
        for queue, state, tasks, first_id, last_id in rows:
            counts[queue, state] += tasks
            first_ids.setdefault((queue, state), first_id)
            after = max(after, last_id)
        if sum(row[2] for row in rows) < 10_000:
            in_order = sorted(counts, key=lambda key: (key[0], STATES.index(key[1])))
            return [ChildCount(*key, counts[key], first_ids[key]) for key in in_order]


def spawned_ids(checkpoint: Checkpoint) -> list[tuple[str, int, dict[str, str]]]:
    """For each call of a spawn: the start of its ids, how many, and the holders of their keys."""
    return [(start, count, holders) for start, count, holders in json.loads(checkpoint.value or "")]
