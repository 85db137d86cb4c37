"""One claim of a task, as a handler or a pulling consumer sees it."""

import contextlib
import math
import time
from datetime import UTC, datetime
from typing import Any, Generic

from pydantic_core import from_json
from typing_extensions import TypeVar

from pbqueue.engine import reading, working
from pbqueue.engine.working import Outcome
from pbqueue.errors import (
    AlreadySettled,
    Fail,
    InvalidOption,
    JobTimeout,
    RecordError,
    TaskNotFound,
)
from pbqueue.model.options import Duration
from pbqueue.model.values import Record, RecordEvent
from pbqueue.wire import records
from pbqueue.wire.drivers import awaitable, blocking
from pbqueue.wire.steps import Steps
from pbqueue.worker import direct, outcomes
from pbqueue.worker.claim import Held, Settled
from pbqueue.worker.events import JobEvent

T = TypeVar("T", default=Any)

MAX_MESSAGE = 500


def timed_out(held: Held) -> JobTimeout:
    return JobTimeout(f"The handler ran past its timeout of {held.claim.feed.timeout:g} s.")


class Job(Generic[T]):
    __slots__ = ("_feed", "_held")

    def __init__(self, held: Held) -> None:
        self._held = held
        self._feed = held.claim.feed

    @property
    def id(self) -> str:
        """The task's id, the same on every attempt."""
        return self._held.id

    @property
    def queue(self) -> str:
        return self._feed.source.name

    @property
    def task(self) -> T:
        task: T = self._held.task
        return task

    @property
    def attempt(self) -> int:
        """From 1. Stalls, snoozes and releases do not count."""
        return self._held.attempt

    @property
    def owner(self) -> str | None:
        """The id of the user who pushed or owns the task."""
        return self._held.details.owner or None

    @property
    def scheduled_for(self) -> datetime | None:
        """The tick of a schedule that made this task."""
        tick = self._held.details.scheduled_for
        return None if tick is None else datetime.fromtimestamp(tick, UTC)

    @property
    def cancelled(self) -> bool:
        """Whether to give up: the task was cancelled, timed out, or is no longer ours."""
        held = self._held
        if time.monotonic() > held.started + self._feed.timeout:
            held.halt(timed_out(held))
        return held.stop is not None

    def check(self) -> None:
        """Raise `TaskCancelled`, `JobTimeout` or `LeaseLost` if `cancelled`."""
        if self.cancelled and self._held.stop:
            raise self._held.stop

    def progress(self, fraction: float, message: str = "") -> None:
        """Say how far the job is, from 0 to 1. It never blocks or raises."""
        with contextlib.suppress(Exception):
            held, share = self._held, float(fraction)
            share = 0 if math.isnan(share) else min(max(share, 0), 1)
            text = outcomes.shortened(str(message), MAX_MESSAGE)
            self._feed.worker.reporter.note(held, {"progress": share, "message": text})
            if not self._feed.renews:
                self._feed.worker.attach()
            if self._feed.source.listeners.by_name["progress"]:
                event = JobEvent(
                    self.queue, self.id, self.attempt, self.task, None, None, share, text
                )
                self._feed.source.listeners.emit("progress", event)

    @blocking
    def touch(self) -> Steps[None]:
        """Renew the lease, and learn of a cancel. Raises `LeaseLost` if it is too late."""
        self._refuse_if_settled()
        return direct.renew(self._held)

    @blocking
    def ack(self, result: Any = None) -> Steps[None]:
        """End the task as a success."""
        self._refuse_if_settled()
        return self._settle(outcomes.succeeded(self._held, result), result)

    @blocking
    def release(self, *, delay: Duration = 0, priority: int | None = None) -> Steps[None]:
        """Put the task back, with no attempt spent."""
        return self._settle(outcomes.released(delay, priority))

    @blocking
    def fail(self, reason: str | BaseException = "It was failed by its consumer.") -> Steps[None]:
        """End the task as a failure, with no retry."""
        error = reason if isinstance(reason, BaseException) else Fail(reason)
        return self._settle(outcomes.failed(self._held, error), None, error)

    def _settle(self, outcome: Outcome, *told: Any) -> Steps[None]:
        """A handler's choice takes effect as it returns, so that runs never overlap."""
        self._refuse_if_settled()
        settled = Settled(self._held, outcome, *told)
        if self._feed.isolates:
            direct.refuse_if_lost(self._held)
        else:
            yield from direct.settle(settled)
        self._held.chosen = settled

    def _refuse_if_settled(self) -> None:
        if chosen := self._held.chosen:
            raise AlreadySettled(
                f"Task {self.id} was settled before, as {chosen.outcome['state']}."
            )

    @blocking
    def parent_results(self) -> Steps[list[Any]]:
        """The results of the tasks in `after=`, in that order, as plain JSON."""
        ids = working.parent_ids(self._held.details)
        results = []
        for id, shown in zip(
            ids, (yield from reading.show(self._feed.source.session, ids)), strict=True
        ):
            if not shown:
                raise TaskNotFound(f"The parent {id} was purged, and its result with it.")
            results.append(from_json(shown.status.result_json or "null"))
        return results

    @blocking
    def record(self, collection: str | None = None, id: str | None = None) -> Steps[Record]:
        """Read one of the application's records: by default, that of the `RecordEvent`."""
        return self._record(collection, id)

    @blocking
    def download(self, field: str, *, index: int = 0, record: Record | None = None) -> Steps[bytes]:
        """The content of a file in a field of `record`, by default the `RecordEvent`'s."""
        record = record or (yield from self._record(None, None))
        names = record.get(field) or []
        names = [names] if isinstance(names, str) else names
        if not isinstance(names, list) or not 0 <= index < len(names):
            raise RecordError(f"Record {record['id']} has no file number {index} in {field!r}.")
        return (yield from records.download(self._feed.source.session, record, names[index]))

    def _record(self, collection: str | None, id: str | None) -> Steps[Record]:
        if collection is None and id is None and isinstance(self.task, RecordEvent):
            collection, id = self.task.collection, self.task.id
        if collection is None or id is None:
            raise InvalidOption("The task is no RecordEvent. Name a collection and an id.")
        return records.read(self._feed.source.session, collection, id)

    def create_record(self, collection: str, data: Record) -> str:
        """Create a record together with the task's success, or not at all. Returns its id."""
        return self._writes().create(collection, data)

    def update_record(self, collection: str, id: str, data: Record) -> None:
        """Change a record together with the task's success, or not at all."""
        self._writes().update(collection, id, data)

    def delete_record(self, collection: str, id: str) -> None:
        """Delete a record together with the task's success, or not at all."""
        self._writes().delete(collection, id)

    def _writes(self) -> records.Writes:
        self._refuse_if_settled()
        self._held.writes = self._held.writes or records.Writes()
        return self._held.writes

    atouch = awaitable(touch)
    aack = awaitable(ack)
    arelease = awaitable(release)
    afail = awaitable(fail)
    aparent_results = awaitable(parent_results)
    arecord = awaitable(record)
    adownload = awaitable(download)

    def __repr__(self) -> str:
        return f"<Job {self.id} in {self.queue!r}, attempt {self.attempt}>"
