"""One run of a task, as a handler or a pulling consumer sees it."""

import contextlib
import math
import time
from datetime import datetime
from typing import Any, Generic

from pydantic_core import from_json
from typing_extensions import TypeVar

from pbqueue.engine import tasks
from pbqueue.engine.record_ids import RecordIds
from pbqueue.engine.report import Note, Outcome
from pbqueue.errors import AlreadySettled, Fail, InvalidOption, LeaseLost, RecordError, TaskNotFound
from pbqueue.model import options
from pbqueue.model.options import Duration
from pbqueue.model.retry import Retry
from pbqueue.model.text import shortened
from pbqueue.model.values import Record, RecordEvent, moment
from pbqueue.wire import records
from pbqueue.wire.drivers import awaitable, blocking
from pbqueue.wire.session import on_behalf_of
from pbqueue.wire.steps import Steps
from pbqueue.worker import heartbeat, outcomes, write_back
from pbqueue.worker.claims import ClaimedTask, Completion
from pbqueue.worker.completer import Completer
from pbqueue.worker.control import ControlLoop
from pbqueue.worker.events import JobEvent
from pbqueue.worker.workflow.face import DurableJob

T = TypeVar("T", default=Any)

MAX_MESSAGE = 500


def completer_of(task: ClaimedTask) -> Completer:
    """That of this process, which after a fork is not the one that claimed the task."""
    return task.queue.session.local(ControlLoop).completer


class Job(DurableJob, Generic[T]):
    __slots__ = ()

    @property
    def id(self) -> str:
        """The task's id, the same on every attempt."""
        return self._claimed.id

    @property
    def queue(self) -> str:
        return self._claimed.queue.name

    @property
    def task(self) -> T:
        task: T = self._claimed.task
        return task

    @property
    def attempt(self) -> int:
        """From 1. Stalls, snoozes and releases do not count."""
        return self._claimed.attempt

    @property
    def owner(self) -> str | None:
        """The id of the user who pushed or owns the task."""
        return self._claimed.details.owner or None

    @property
    def meta(self) -> dict[str, str]:
        """The text pairs that were pushed beside the payload."""
        return dict(from_json(self._claimed.details.meta or "{}"))

    @property
    def tenant(self) -> str | None:
        return self._claimed.details.tenant

    @property
    def cost(self) -> float:
        """The estimate that it was pushed with."""
        return self._claimed.details.cost

    @property
    def worker(self) -> str:
        """The id of this process's worker, as `connection.workers()` has it."""
        return self._claimed.queue.session.local(ControlLoop).worker_id

    @property
    def created(self) -> datetime | None:
        """When it was pushed. Only a task with `meta` or a kept result is sure to tell."""
        at = self._claimed.details.created
        return datetime.fromisoformat(at) if at else None

    @property
    def due(self) -> datetime | None:
        """Since when it had been ready, likewise."""
        at = self._claimed.details.due
        return datetime.fromisoformat(at) if at else None

    @property
    def scheduled_for(self) -> datetime | None:
        """The tick of a schedule that made this task."""
        tick = self._claimed.details.scheduled_for
        return None if tick is None else moment(tick)

    @property
    def cancelled(self) -> bool:
        """Whether to give up: the task was cancelled, timed out, or is no longer ours."""
        claimed = self._claimed
        if time.monotonic() > claimed.started + claimed.claim.options.timeout:
            claimed.halt(claimed.timed_out())
        return claimed.stop is not None

    def check(self) -> None:
        """Raise `TaskCancelled`, `JobTimeout` or `LeaseLost` if `cancelled`."""
        if self.cancelled and self._claimed.stop:
            raise self._claimed.stop

    def use_retry(self, retry: Retry | None) -> None:
        """If this attempt fails, go by this policy and not by the handler's."""
        self._claimed.retry = retry or Retry(max_attempts=1)

    def progress(self, fraction: float, message: str = "") -> None:
        """Say how far the job is, from 0 to 1. It never blocks or raises."""
        with contextlib.suppress(Exception):
            claimed, share = self._claimed, float(fraction)
            share = 0 if math.isnan(share) else min(max(share, 0), 1)
            text = shortened(str(message), MAX_MESSAGE)
            completer_of(claimed).note(claimed, Note(progress=share, message=text))
            if claimed.queue.listeners.by_name["progress"]:
                event = JobEvent(
                    self.queue, self.id, self.attempt, self.task, None, None, share, text
                )
                claimed.queue.listeners.emit("progress", event)

    def spent(self, cost: float) -> None:
        """Say what this run has really cost in all, to correct a shared rate. It never blocks."""
        self._spent(options.cost("What a job has spent", cost, least=0))

    def _spent(self, cost: float) -> None:
        completer_of(self._claimed).correct_cost(self._claimed, cost)

    @blocking
    def touch(self) -> Steps[None]:
        """Renew the lease, and learn of a cancel. Raises `LeaseLost` if it is too late."""
        self._refuse_if_settled()
        return self._claimed.patiently(self._touch())

    def _touch(self) -> Steps[None]:
        return heartbeat.touch(self._claimed)

    @blocking
    def ack(self, result: Any = None) -> Steps[None]:
        """End the task as a success."""
        self._refuse_if_settled()
        return self._settle(outcomes.succeeded(self._claimed, result), result)

    @blocking
    def release(self, *, delay: Duration = 0, priority: int | None = None) -> Steps[None]:
        """Put the task back, with no attempt spent."""
        return self._settle(outcomes.released(delay, priority))

    @blocking
    def fail(self, reason: str | BaseException = "It was failed by its consumer.") -> Steps[None]:
        """End the task as a failure, with no retry."""
        error = reason if isinstance(reason, BaseException) else Fail(reason)
        return self._settle(outcomes.failed(self._claimed, error), None, error)

    def _settle(self, outcome: Outcome, *told: Any) -> Steps[None]:
        """A handler's choice takes effect as it returns, so that runs never overlap."""
        self._refuse_if_settled()
        claimed = self._claimed
        completion = Completion(claimed, outcome, *told)
        if claimed.claim.options.pulled:
            if claimed.run:
                yield from claimed.run.close(has_succeeded=outcome["state"] == "succeeded")
            yield from completer_of(claimed).complete_and_wait(completion)
        elif isinstance(claimed.stop, LeaseLost):
            raise claimed.stop
        claimed.chosen = completion

    def _refuse_if_settled(self) -> None:
        if chosen := self._claimed.chosen:
            raise AlreadySettled(
                f"Task {self.id} was settled before, as {chosen.outcome['state']}."
            )

    @blocking
    def parent_results(self) -> Steps[list[Any]]:
        """The results of the tasks in `after=`, in that order, as plain JSON."""
        return self._claimed.patiently(self._parent_results())

    def _parent_results(self) -> Steps[list[Any]]:
        ids = from_json(self._claimed.details.parents or "[]")
        found = yield from tasks.show(self._claimed.queue.session, ids)
        results = []
        for id, shown in zip(ids, found, strict=True):
            if not shown:
                raise TaskNotFound(f"The parent {id} was purged, and its result with it.")
            results.append(from_json(shown.status.result_json or "null"))
        return results

    @blocking
    def record(self, collection: str | None = None, id: str | None = None) -> Steps[Record]:
        """Read one of the application's records: by default, that of the `RecordEvent`."""
        return self._claimed.patiently(self._record(collection, id))

    @blocking
    def download(self, field: str, *, index: int = 0, record: Record | None = None) -> Steps[bytes]:
        """The content of a file in a field of `record`, by default the `RecordEvent`'s."""
        record = record or (yield from self._claimed.patiently(self._record(None, None)))
        names = record.get(field) or []
        names = [names] if isinstance(names, str) else names
        if not isinstance(names, list) or not 0 <= index < len(names):
            raise RecordError(f"Record {record['id']} has no file number {index} in {field!r}.")
        return (yield from self._claimed.patiently(self._download(record, names[index])))

    def _download(self, record: Record, name: str) -> Steps[bytes]:
        return records.download(self._claimed.queue.session, record, name)

    def _record(self, collection: str | None, id: str | None) -> Steps[Record]:
        if collection is None and id is None and isinstance(self.task, RecordEvent):
            collection, id = self.task.collection, self.task.id
        if collection is None or id is None:
            raise InvalidOption("The task is no RecordEvent. Name a collection and an id.")
        return self._read(collection, id)

    def _read(self, collection: str, id: str) -> Steps[Record]:
        return records.read(self._claimed.queue.session, self._current(collection), id)

    def create_record(self, collection: str, data: Record) -> str:
        """Create a record together with the task's success, or not at all. Returns its id."""
        return self._writes().create(collection, data)

    def update_record(self, collection: str, id: str, data: Record) -> None:
        """Change a record together with the task's success, or not at all."""
        self._writes().update(self._current(collection), id, data)

    def delete_record(self, collection: str, id: str) -> None:
        """Delete a record together with the task's success, or not at all."""
        self._writes().delete(self._current(collection), id)

    def _current(self, collection: str) -> str:
        """The event's collection goes by its id, since it may have been renamed meanwhile."""
        event, bound = self.task, write_back.bound_record(self._claimed)
        if isinstance(event, RecordEvent) and event.collection == collection:
            return bound.collection if bound and bound.record == event.id else collection
        return collection

    def _writes(self) -> records.Writes:
        """Inside a step, they are saved with its checkpoint."""
        if not self._claimed.is_parked:
            self._refuse_if_settled()
        claimed = self._claimed
        holder = (claimed.run and self._run.step_at_work()) or claimed
        holder.writes = holder.writes or self._new_writes()
        return holder.writes

    def _new_writes(self) -> records.Writes:
        return records.Writes(self._claimed.queue.session.local(RecordIds).new)

    atouch = awaitable(touch)
    aack = awaitable(ack)
    arelease = awaitable(release)
    afail = awaitable(fail)
    aparent_results = awaitable(parent_results)
    arecord = awaitable(record)
    adownload = awaitable(download)

    def __repr__(self) -> str:
        return f"<Job {self.id} in {self.queue!r}, attempt {self.attempt}>"


def current_job() -> Job[Any] | None:
    """The job whose handler has called this, in sync or async code. A batch gives its first."""
    task = on_behalf_of.get()
    return Job(task) if isinstance(task, ClaimedTask) else None
