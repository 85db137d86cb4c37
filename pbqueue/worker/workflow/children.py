"""Spawning tasks once, and waiting for their results."""

import hashlib
import itertools
import json
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar

from pbqueue.engine import workflows
from pbqueue.engine.bulk import NewChunk
from pbqueue.engine.push import Chunk, Options, Stored
from pbqueue.engine.workflows import IDS_PER_CALL, Checkpoint, Kind
from pbqueue.errors import PBQueueError, TaskNotFound, ending
from pbqueue.model import options
from pbqueue.model.options import Entry, PushOptions
from pbqueue.model.values import ENDED
from pbqueue.wire.ids import run_of
from pbqueue.wire.server import dump
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps
from pbqueue.worker import write_back
from pbqueue.worker.workflow import waits
from pbqueue.worker.workflow.run import Misuse, Run

T_contra = TypeVar("T_contra", contravariant=True)
Ref_co = TypeVar("Ref_co", covariant=True)
R_co = TypeVar("R_co", covariant=True)

MAX_CHILDREN = 1_000_000
SMALL_RESULTS = 20_000  # bytes; so few are stored with the join, which saves each replay a call


class Spawnable(Protocol[T_contra, Ref_co]):
    """A `Queue` or a `@task` function."""

    def store_chunks(
        self, tasks: Iterable[T_contra | Entry[T_contra]], given: PushOptions, new_chunk: NewChunk
    ) -> Steps[object]: ...

    def spawned(self, stored: Stored, session: Session | None) -> Ref_co: ...


class Joinable(Protocol[R_co]):
    """A `TaskRef`."""

    @property
    def id(self) -> str: ...
    @property
    def kept(self) -> bool | None: ...
    def decode(self, result: str) -> R_co: ...


class _Spawn:
    def __init__(self, run: Run, name: str, stored: Checkpoint | None, *, is_single: bool) -> None:
        self.run = run
        self.name = name
        self.is_single = is_single
        self.started = stored.started if stored else run.clock
        self.calls = workflows.spawned_ids(stored) if stored else []

    def children(self) -> list[Stored]:
        return [
            Stored(holders.get(id, id), id not in holders)
            for start, count, holders in self.calls
            for id in run_of(start, count)
        ]

    def checkpoint(self, ended: float | None) -> Checkpoint:
        return Checkpoint(self.name, "spawn", dump(self.calls), self.started, ended)

    def count(self, children: int) -> None:
        self.run.children += children
        if self.run.children > MAX_CHILDREN:
            raise Misuse(f"A task spawns at most {MAX_CHILDREN:,} children. Fan out by stages.")


class _SpawnChunk(Chunk):
    def __init__(self, spawn: _Spawn, queue: str, most_bytes: int) -> None:
        super().__init__(queue, most_bytes)
        task, self._spawn = spawn.run.task, spawn
        self._inherited = {"keep": True, "spawned_by": task.id} | write_back.handed_on(task)
        self._tenant = {"tenant": task.details.tenant} if task.details.tenant else {}

    def add(self, payload: str, given: Options) -> bool:
        return super().add(payload, self._tenant | given | self._inherited)

    def store(
        self, session: Session, on_sent: Callable[[], object] | None = None
    ) -> Steps[list[Stored]]:
        spawn, run = self._spawn, self._spawn.run
        groups, keys = ([o[name] for o in self.options if name in o] for name in ("group", "key"))
        after = list({one for given in self.options for one in given.get("after", ())})
        if (groups or keys or after) and (
            yield from workflows.would_deadlock(
                session, run.task.id, self.queue, groups, keys, after
            )
        ):
            raise Misuse(
                f"Step {spawn.name!r} spawns a task that would wait for this one, or for one above "
                "it, by its group, its key or `after`. Each could wait for the other for ever."
            )
        own = {"step": spawn.name, "number": len(spawn.calls), "started": spawn.started}
        self.spawn = {**run.fence, **own, "is_last": spawn.is_single}
        stored = yield from super().store(session, on_sent)
        ids = self.own_ids()
        holders = {id: one.id for id, one in zip(ids, stored, strict=True) if not one.created}
        spawn.calls.append((ids[0][:12], len(ids), holders))
        spawn.count(len(ids))
        return stored


def spawn(
    run: Run,
    name: str,
    queue: Spawnable[Any, Ref_co],
    tasks: Iterable[Any],
    given: PushOptions,
    *,
    is_single: bool = False,
) -> Steps[list[Ref_co]]:
    """One that was cut off goes on after the children that it had stored."""
    if not hasattr(queue, "store_chunks"):
        raise options.invalid("What a job spawns into", queue, "a Queue or a @task")
    options.many("spawn_many's tasks", tasks)
    queue.spawned(Stored("", True), run.session)  # which refuses another server's queue
    stored = yield from run.open(name, "spawn")
    spawning = _Spawn(run, name, stored, is_single=is_single)
    spawning.count(done := sum(count for _, count, _ in spawning.calls))
    if not (stored and stored.ended):
        rest = itertools.islice(tasks, done, None)
        yield from run.call(
            queue.store_chunks(rest, given, lambda *args: _SpawnChunk(spawning, *args))
        )
        if is_single and spawning.calls and not done:
            run.note_progress(spawning.checkpoint(run.clock))
        else:
            yield from run.store(spawning.checkpoint(run.clock))
    return [queue.spawned(one, run.session) for one in spawning.children()]


def join(run: Run, tasks: Iterable[Joinable[Any]], *, return_exceptions: bool) -> Steps[list[Any]]:
    """Each page of the tasks has a checkpoint, named after their ids, with how they ended."""
    refs = list(options.many("join's tasks", tasks))
    for ref in refs:
        if not hasattr(ref, "decode") or ref.id == run.task.id:
            raise options.invalid("What a job joins", ref, "a list of other tasks' references")
        if ref.kept is False:
            raise options.not_kept(ref.id)
    run.check()
    yield from run.load()
    ids = [ref.id for ref in refs]
    pages = [ids[first : first + IDS_PER_CALL] for first in range(0, len(ids), IDS_PER_CALL)]
    yield from run.store_failed_joins()
    # A retry starts the failed children, and has a join that raised look at them again.
    on_failure: Kind = "join" if return_exceptions else "failed_join"
    while (ends := (yield from _ends(run, pages, on_failure))) is None:
        yield from waits.wait(run, "join", str(len(ids)), None)
    results = [
        ref.decode(text or "null") if state == "succeeded" else _error(ref.id, state, text)
        for ref, (state, text) in zip(refs, ends, strict=True)
    ]
    if not return_exceptions:
        for (state, _), result in zip(ends, results, strict=True):
            if state != "succeeded":
                raise result
    return results


def _ends(run: Run, pages: list[list[str]], on_failure: Kind) -> Steps[list[list[Any]] | None]:
    """[state, result or reason] for each task, or None if some have not ended."""
    names = ["\\join " + hashlib.sha256(dump(page).encode()).hexdigest()[:24] for page in pages]
    whole = hashlib.sha256(dump(names).encode()).hexdigest()[:24]
    must_wait = False
    for name, page in zip(names, pages, strict=True):
        if not run.find(name, "join", "failed_join"):
            must_wait |= yield from run.call(workflows.join(run.session, run.fence, whole, page))
    if must_wait:
        return None
    ends = []
    for name, page in zip(names, pages, strict=True):
        if (some := (yield from _page_of_ends(run, name, page, on_failure))) is None:  # retried
            return (yield from _ends(run, pages, on_failure))
        ends += some
    return ends


def _page_of_ends(
    run: Run, name: str, ids: list[str], on_failure: Kind
) -> Steps[list[list[Any]] | None]:
    stored = run.find(name, "join", "failed_join")
    ends: dict[str, list[Any]] = json.loads(stored.value or "") if stored else {}
    if unread := [id for id in ids if id not in ends]:
        read = yield from run.call(workflows.results(run.session, run.task.id, unread))
        ends |= zip(unread, read, strict=True)
    if not stored:
        if any(state not in (*ENDED, None, "not kept") for state, _ in ends.values()):
            return None
        failures = {id: end for id, end in ends.items() if end[0] != "succeeded"}
        is_small = sum(len(text) + 40 for _, text in ends.values()) < SMALL_RESULTS
        value, now = dump(ends if is_small else failures), run.clock
        if failures:
            run.failed_joins[name] = Checkpoint(name, on_failure, value, now, now)
        else:
            yield from run.store(Checkpoint(name, "join", value, now, now))
    return [ends[id] for id in ids]


def _error(task_id: str, state: str | None, reason: str) -> PBQueueError:
    if state == "not kept":
        return options.not_kept(task_id)
    if state not in ENDED:
        return TaskNotFound(f"Task {task_id} was deleted before it could be joined.")
    return ending(task_id, str(state), reason)
