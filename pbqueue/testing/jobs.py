"""A job that needs no server."""

import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar

from pbqueue.client.connection import Connection
from pbqueue.client.queue import Queue
from pbqueue.engine.claim import Details
from pbqueue.errors import RecordError, TaskCancelled
from pbqueue.model.options import PushOptions
from pbqueue.model.values import Record
from pbqueue.testing.workflows import OfflineRun
from pbqueue.wire.ids import new_id
from pbqueue.wire.records import Writes
from pbqueue.wire.server import dump
from pbqueue.wire.steps import Steps, done
from pbqueue.worker.claims import Claim, ClaimedTask
from pbqueue.worker.config import ClaimOptions
from pbqueue.worker.job import Job
from pbqueue.worker.workflow.children import Joinable, Spawnable

T = TypeVar("T")


class OfflineJob(Job[T]):
    """What the handler does with it is noted in `reported`, `writes` and `outcome`.

    `records` holds what `job.record()` finds, by id, and `files` what `download` does, by name.
    `steps` holds the results of steps that count as stored, `signals` what `receive` gets, and
    `child_results` what `join` gives for the children of each spawn.
    """

    def __init__(
        self,
        task: T | None,
        *,
        attempt: int = 1,
        id: str = "",
        queue: str = "test",
        meta: Mapping[str, str] | None = None,
        owner: str | None = None,
        tenant: str | None = None,
        cost: float = 1,
        scheduled_for: datetime | None = None,
        cancelled: bool = False,
        parent_results: list[Any] | None = None,
        records: Mapping[str, Record] | None = None,
        files: Mapping[str, bytes] | None = None,
        steps: Mapping[str, Any] | None = None,
        signals: Mapping[str, Sequence[Any]] | None = None,
        child_results: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        config = Queue(queue, connection=Connection()).registration.config()
        now = time.monotonic()
        claim = Claim("", config, ClaimOptions(lease=30, max_stalls=3), now, now, time.time())
        details = Details(
            attempts=attempt - 1,
            meta=dump(dict(meta or {})),
            tenant_name=tenant or "",
            cost=cost,
            owner=owner or "",
            scheduled_for=scheduled_for.timestamp() if scheduled_for else None,
        )
        super().__init__(claimed := ClaimedTask(claim, id or new_id(), None, details))
        claimed.task, claimed.writes = task, self._new_writes()
        if cancelled:
            claimed.halt(TaskCancelled(f"Task {self.id} was cancelled.", self.id))
        self._results, self._records, self._files = parent_results or [], records or {}, files or {}
        self.reported: list[tuple[float, str]] = []
        """Each call of `progress`."""
        self.writes = claimed.writes.items
        """The record changes, each with a `method`, a `url` and a `body`."""
        run = OfflineRun(claimed, steps or {}, signals or {}, child_results or {})
        claimed.run = self._offline = run
        self.spawned = run.spawned
        """The payloads of each spawn, by its name."""
        self.real_cost: float | None = None
        """What it has told `spent`."""

    @property
    def steps(self) -> list[str]:
        """The names of the steps, waits and spawns that the handler has got through."""
        return [name for name in self._offline.names if name in self._offline.stored]

    @property
    def output(self) -> list[Any]:
        """What it has emitted, without the chunks of steps that raised."""
        run = self._offline
        return [chunk for place, chunk in enumerate(run.chunks) if place not in run.withdrawn]

    @property
    def outcome(self) -> str | None:
        """The state that `ack`, `release` or `fail` has chosen."""
        return self._claimed.chosen.outcome["state"] if self._claimed.chosen else None

    def progress(self, fraction: float, message: str = "") -> None:
        self.reported.append((fraction, message))

    def _spent(self, cost: float) -> None:
        self.real_cost = cost

    def _touch(self) -> Steps[None]:
        return done(None)

    def _new_writes(self) -> Writes:
        return Writes(lambda collection: new_id())

    def _sleep(self, name: str, until: object) -> Steps[None]:
        return self._offline.sleep(name, until)

    def _receive(self, name: str, kind: Any, timeout: object) -> Steps[Any]:
        return self._offline.receive(name, kind, timeout)

    def _spawn(
        self,
        name: str,
        queue: Spawnable[Any, Any],
        tasks: Iterable[Any],
        given: PushOptions,
        is_single: bool,
    ) -> Steps[list[Any]]:
        return self._offline.spawn(name, queue, tasks)

    def _join(self, tasks: Iterable[Joinable[Any]], return_exceptions: bool) -> Steps[list[Any]]:
        return done(self._offline.join(tasks, return_exceptions))

    def _emit(self, chunk: str) -> Steps[None]:
        self._offline.emit(chunk)
        return done(None)

    def _parent_results(self) -> Steps[list[Any]]:
        return done(self._results)

    def _read(self, collection: str, id: str) -> Steps[Record]:
        if id not in self._records:
            raise RecordError(f"Cannot read record {id} of {collection}. Give it in records=.")
        return done({"id": id, **self._records[id]})

    def _download(self, record: Record, name: str) -> Steps[bytes]:
        if name not in self._files:
            raise RecordError(f"Cannot download {name}. Give it in files=.")
        return done(self._files[name])
