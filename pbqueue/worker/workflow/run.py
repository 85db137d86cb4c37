"""One run of a handler that uses durable steps: what is stored, and what is under way."""

import contextvars
import threading
import time
from typing import Any, TypeVar

from pbqueue.engine import report, workflows
from pbqueue.engine.group_commit import GroupCommit
from pbqueue.engine.workflows import FEW, MANY, Checkpoint, Checkpoints, Kind
from pbqueue.errors import AlreadySettled, Fail, InvalidOption, LeaseLost, Parked
from pbqueue.model import options
from pbqueue.wire import records
from pbqueue.wire.calls import Refused
from pbqueue.wire.session import on_behalf_of
from pbqueue.wire.steps import Pause, SingleFlight, Steps, caller
from pbqueue.worker import heartbeat, write_back
from pbqueue.worker.claims import ClaimedTask
from pbqueue.worker.control import ControlLoop
from pbqueue.worker.workflow.output import Output

T = TypeVar("T")

MAX_STEPS = 50_000
FEW_STEPS, FEW_BYTES = 100, 100_000  # so few are deleted together with their task's row
LOOK_GAP = 0.01


class Misuse(InvalidOption, Fail):
    """Another attempt would end the same way."""


class Activity:
    """What a run knows of one of its steps."""

    waits = 0
    """How many waits inside it are holding it up."""
    writes: records.Writes | None = None

    def __init__(self, run: "Run", name: str) -> None:
        self.run = run
        self.name = name
        self.began = time.monotonic()
        self.started = self.began + run.task.claim.clock_offset
        """On the server's clock. A step began no later than what it replays inside it."""
        self.outer = run.current_step()
        self.chunks: list[int] = []
        """The positions of what it has emitted."""
        self.inner_names: list[str] = []


in_step: contextvars.ContextVar[Activity | None] = contextvars.ContextVar("step", default=None)


class Run:
    def __init__(self, task: ClaimedTask) -> None:
        self.task = task
        self.session = task.queue.session
        self.fence = {"task": task.id, "claim": task.claim.id}
        self.stored: dict[str, Checkpoint] = {}
        self.names: dict[str, Kind] = {}
        """Those that this run has used."""
        self.counts: dict[str, dict[str, int]] = {}
        """Of receives, by the step that they are in and their name."""
        self.threads: set[int] = set()
        """Those that have begun a step."""
        self.longest_step = 0.0
        self.failed_joins: dict[str, Checkpoint] = {}
        """They are stored only if the handler carries on. If not, its next attempt looks again."""
        self.children = 0
        self.active: set[Activity] = set()
        self.calls: set[Steps[Any]] = set()
        """Those under way. The task parks only once no call is, and no step is running."""
        self.waiting: dict[object, tuple[str, str, float | None]] = {}
        self.changed_at = time.monotonic()
        self.output: Output | None = None
        self._is_loaded = not task.details.durable
        self._loading = SingleFlight()
        self._sharing = self.session.local(GroupCommit)
        self._unstored: dict[str, tuple[Checkpoint, records.Writes | None]] = {}
        self._durable = task.details.durable
        self._bytes = 0
        self._is_over = False

    @property
    def clock(self) -> float:
        return time.monotonic() + self.task.claim.clock_offset

    def current_step(self) -> Activity | None:
        step = in_step.get()
        return step if step and step.run is self and step in self.active else None

    def step_at_work(self) -> Activity | None:
        """Also for a thread that a step's function has started, which has none of its context."""
        is_helper = (
            threading.get_ident() not in self.threads and on_behalf_of.get() is not self.task
        )
        if (step := self.current_step()) or not is_helper:
            return step
        return max(list(self.active), key=lambda one: one.began, default=None)

    def check(self) -> None:
        """Nothing new begins in a run that is ending."""
        task = self.task
        if task.stop:
            raise task.stop
        if self._is_over or (task.chosen and task.is_parked):
            raise Parked
        if task.chosen:
            raise AlreadySettled(f"Task {task.id} was settled before.")

    def call(self, steps: Steps[T]) -> Steps[T]:
        """A call that the claim fences."""
        self.calls.add(steps)
        try:
            return (yield from self.task.patiently(steps))
        except Refused:
            yield from self.task.patiently(heartbeat.touch(self.task))
            if self.task.stop:
                raise self.task.stop from None
            raise
        finally:
            self.changed_at = time.monotonic()
            self.calls.discard(steps)

    # Reading what is stored.

    def load(self) -> Steps[None]:
        while not self._is_loaded:
            yield from self._loading.run(caller(), self._load)

    def _load(self) -> Steps[None]:
        found, has_output = yield from self.call(workflows.load(self.session, self.task.id))
        stored = {one.name: one for one in found if one.kind != "result"}
        output = Output(self.task)
        if has_output:
            yield from self.call(output.load(name for name, one in stored.items() if one.ended))
        if not self._is_loaded:
            self.stored, self.output, self._is_loaded = stored, output, True
            self._bytes = sum(len(one.value or "") for one in found)
            took = (one.ended - one.started for one in found if one.kind == "step" and one.ended)
            self.longest_step = max(took, default=0)

    @property
    def is_ready(self) -> bool:
        """Whether the next step can begin without `get_ready`, as nearly all can."""
        is_held = time.monotonic() <= self.task.claim.good_until
        return is_held and self._is_loaded and not self.failed_joins

    def get_ready(self) -> Steps[None]:
        self.check()
        yield from self.load()
        yield from self.store_failed_joins()
        if time.monotonic() > self.task.claim.good_until:  # another worker may be running it
            yield from self.call(heartbeat.touch(self.task))

    def open(self, name: object, kind: Kind) -> Steps[Checkpoint | None]:
        yield from self.get_ready()
        return self.take_name(name, kind)

    def take_name(self, name: object, kind: Kind) -> Checkpoint | None:
        """Take a name for this run. Returns what is stored under it, if that is of this kind."""
        self.check()
        checked = options.name("A step's name", name)
        if checked in self.names and not kind == self.names[checked] == "receive":
            raise Misuse(
                f"The name {checked!r} is used twice in one run. "
                'Give each step its own, as in f"page-{number}".'
            )
        self.names[checked] = kind
        if outer := self.current_step():
            outer.inner_names.append(checked)
        return self.find(checked, kind)

    def find(self, name: str, *kinds: Kind) -> Checkpoint | None:
        stored = self.stored.get(name)
        if not stored and len(self.stored) >= MAX_STEPS:
            raise Misuse(
                f"A task holds at most {MAX_STEPS:,} steps. Have it push a new task to carry on."
            )
        if not (stored and stored.kind in kinds):
            return None
        outer = self.current_step()
        while outer:
            outer.started, outer = min(outer.started, stored.started), outer.outer
        return stored

    def forget(self, step: Activity) -> None:
        """It has raised, and the handler may try it again, with all that it has begun."""
        names = {step.name, *step.inner_names}
        for name in names:
            self.names.pop(name, None)
            self.counts.pop(name, None)
        if self.output:
            self.output.abandon(step.chunks)

    # Storing.

    def store_failed_joins(self) -> Steps[None]:
        while self.failed_joins:
            yield from self.store(self.failed_joins.popitem()[1])

    def store(self, checkpoint: Checkpoint, writes: records.Writes | None = None) -> Steps[None]:
        """If this is interrupted, `close` stores it."""
        self._unstored[checkpoint.name] = checkpoint, writes
        self._bytes += len(checkpoint.value or "")
        size = FEW if len(self.stored) < FEW_STEPS and self._bytes < FEW_BYTES else MANY
        durable = 0 if size <= self._durable and self.task.progressed else size
        try:
            if self.output:
                yield from self.call(self.output.flush())
            yield from self.call(self._send(checkpoint, durable, writes))
        except Exception:
            self._unstored.pop(checkpoint.name, None)
            raise
        self._unstored.pop(checkpoint.name, None)
        if durable > self._durable:
            self._durable = durable
        self.note_progress(checkpoint)

    def _send(
        self, checkpoint: Checkpoint, durable: int, writes: records.Writes | None
    ) -> Steps[None]:
        if writes and writes.items:
            return self._send_with(writes, checkpoint, durable)
        return self._sharing.submit(Checkpoints, Checkpoints, self.fence, checkpoint, durable)

    def _send_with(
        self, writes: records.Writes, checkpoint: Checkpoint, durable: int
    ) -> Steps[None]:
        """The receipt of an empty report makes a repeat of the batch harmless."""
        (alone := Checkpoints()).add(self.fence, checkpoint, durable)
        first = writes.first_call = writes.first_call or report.prepare([], [])
        last = write_back.skipping_own_changes(self.task, first, writes)
        made = [first, alone.call()]
        (receipt, _) = yield from records.commit(self.session, made, [*writes.items, *last])
        self.session.local(ControlLoop).pass_on(report.read(receipt.reply).notifications)

    def note_progress(self, checkpoint: Checkpoint) -> None:
        """The attempts and the stalls before a new checkpoint no longer count."""
        self.stored[checkpoint.name] = checkpoint
        self.task.progressed = True

    def close(self, *, has_succeeded: bool) -> Steps[None]:
        """The handler has ended. Steps that are still running store their results first."""
        self._is_over = True
        while (self.active or self.calls) and not self.task.stop:
            yield Pause(LOOK_GAP)
        if isinstance(self.task.stop, LeaseLost):
            return
        for checkpoint, writes in list(self._unstored.values()):
            yield from self.store(checkpoint, writes)
        if self.output:
            if has_succeeded:
                self.output.finish()
            yield from self.call(self.output.flush())


_making = threading.Lock()


def run_of(task: ClaimedTask) -> Run:
    if not isinstance(run := task.run, Run):
        with _making:
            run = task.run if isinstance(task.run, Run) else Run(task)
            task.run = run
    return run
