"""The durable methods of a job that needs no server."""

import json
import math
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pbqueue.engine.push import Stored
from pbqueue.engine.workflows import Checkpoint
from pbqueue.errors import InvalidOption, WaitTimeout
from pbqueue.model.codec import codec_for
from pbqueue.model.options import Entry
from pbqueue.wire.ids import new_id
from pbqueue.wire.records import Writes
from pbqueue.wire.steps import Steps, done
from pbqueue.worker.claims import ClaimedTask
from pbqueue.worker.workflow import waits
from pbqueue.worker.workflow.children import Joinable, Spawnable
from pbqueue.worker.workflow.run import Activity, Run

_encode = codec_for(Any).encode


class OfflineRun(Run):
    """Its steps are real, and are stored in memory. Nothing waits."""

    def __init__(
        self,
        task: ClaimedTask,
        steps: Mapping[str, Any],
        signals: Mapping[str, Sequence[Any]],
        child_results: Mapping[str, Sequence[Any]],
    ) -> None:
        super().__init__(task)
        task.claim.good_until = math.inf
        for name, result in steps.items():
            self.stored[name] = Checkpoint(name, "step", _encode(result, "result"), 0, self.clock)
        for name, values in (*signals.items(), *child_results.items()):
            if not isinstance(values, list | tuple):
                raise InvalidOption(f"Give a list for {name!r}, as in {{{name!r}: [{values!r}]}}.")
        self._signals = defaultdict(deque, {name: deque(some) for name, some in signals.items()})
        self._child_results = child_results
        self._results: dict[str, Any] = {}
        self.chunks: list[Any] = []
        self.withdrawn: set[int] = set()
        self.spawned: dict[str, list[Any]] = {}

    def _send(self, checkpoint: Checkpoint, durable: int, writes: Writes | None) -> Steps[None]:
        if writes and self.task.writes:
            self.task.writes.items += writes.items
        return done(None)

    def forget(self, step: Activity) -> None:
        super().forget(step)
        self.withdrawn.update(step.chunks)

    def emit(self, chunk: str) -> None:
        if step := self.step_at_work():
            step.chunks.append(len(self.chunks))
        self.chunks.append(json.loads(chunk))

    def sleep(self, name: str, until: object) -> Steps[None]:
        waits.end_of_sleep(self, until)
        yield from self.open(name, "sleep")
        self.note_progress(Checkpoint(name, "sleep", None, self.clock, self.clock))

    def receive(self, name: str, kind: Any, timeout: object) -> Steps[Any]:
        yield from self.open(name, "receive")
        if not self._signals[name] and timeout is None:
            raise InvalidOption(f"The handler waits for the signal {name!r}. Give it in signals=.")
        self.note_progress(Checkpoint(name, "receive", None, self.clock, self.clock))
        if not self._signals[name]:
            raise WaitTimeout(f"Task {self.task.id} was sent no {name!r} in time.")
        return codec_for(kind).decode(_encode(self._signals[name].popleft(), "signal"), "signal")

    def spawn(
        self, name: str, queue: Spawnable[Any, Any], tasks: Iterable[Any]
    ) -> Steps[list[Any]]:
        yield from self.open(name, "spawn")
        self.note_progress(Checkpoint(name, "spawn", None, self.clock, self.clock))
        self.spawned[name] = [one.task if isinstance(one, Entry) else one for one in tasks]
        ids = [new_id() for _ in self.spawned[name]]
        self._results.update(zip(ids, self._child_results.get(name, ()), strict=False))
        return [queue.spawned(Stored(id, True), None) for id in ids]

    def join(self, refs: Iterable[Joinable[Any]], return_exceptions: bool) -> list[Any]:
        results = []
        for ref in refs:
            if ref.id not in self._results:
                raise InvalidOption("The handler joins a task. Give its result in child_results=.")
            if not isinstance(result := self._results[ref.id], Exception):
                result = ref.decode(_encode(result, "result"))
            elif not return_exceptions:
                raise result
            results.append(result)
        return results
