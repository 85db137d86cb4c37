"""Complete: every outcome and note goes through here on its way to the server."""

import itertools
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Container
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from pbqueue.engine import report, run_times
from pbqueue.engine.calls import CALL_BYTES, wire_size
from pbqueue.engine.claim import TASKS_PER_CALL, Correction
from pbqueue.engine.report import OUTCOMES_PER_CALL, SUCCESSES_PER_CALL, Note, Outcome, ReportReply
from pbqueue.errors import AlreadySettled, PBQueueError, RequestTooLarge, ServerUnavailable
from pbqueue.wire.calls import Call, Refused
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps, Wait
from pbqueue.worker import outcomes
from pbqueue.worker.claims import Claim, ClaimedTask, Completion, take_run_times
from pbqueue.worker.config import QueueConfig
from pbqueue.worker.events import JobEvent
from pbqueue.worker.mailbox import Mailbox
from pbqueue.worker.outcomes import PLAIN_SUCCESS
from pbqueue.worker.reconnector import Reconnector, Urgency
from pbqueue.worker.write_back import commit

ACK_DELAY = 0.1
LONGEST_PROGRESS_GAP = 10
NOTES_PER_CALL = 500
SMALL_CALL = 8000  # bytes; a proxy that refuses so few is broken, which is an outage


class _Report(NamedTuple):
    call: Call
    batch: list[Completion]
    notes: dict[ClaimedTask, Note]


class Completer:
    def __init__(
        self,
        mailbox: Mailbox,
        reconnector: Reconnector,
        progress_gap: float,
        on_stored: Callable[[list[Completion], ReportReply], None],
    ) -> None:
        self._mailbox = mailbox
        self._reconnector = reconnector
        self._on_stored = on_stored
        self._acks: dict[Claim, float] = {}
        """The claims that have plain successes, each with the time of its first."""
        self.corrections: deque[Correction] = deque()
        self._outbox: deque[Completion] = deque()
        self._notes_lock = threading.RLock()
        self._notes: dict[ClaimedTask, Note] = {}
        self._once_noted: dict[ClaimedTask, list[Callable[[], object]]] = {}
        self._progress_gap = progress_gap
        self._notes_at = math.inf
        self._noted_at = -math.inf
        self._report: _Report | None = None
        """The call that is not answered yet. It is repeated as it is."""
        self._call_bytes = CALL_BYTES
        self._left_over = False

    # Any thread.

    def complete(self, completion: Completion) -> bool:
        """End a job. False if it had been ended before."""
        task = completion.task
        if completion.outcome is PLAIN_SUCCESS and not task.awaited:
            return self.acknowledge(task)
        if not task.claim.open.pop(task.id, None):
            return False
        if completion.outcome.get("unstarted"):
            self.correct_cost(task, 0)
        elif task.started < math.inf:
            task.claim.run_times.append(time.monotonic() - task.started)
        if completion.outcome["state"] == "succeeded" and task.claim.logs_successes:
            _log_success(task)
        self._outbox.append(completion)
        self._mailbox.wake()
        return True

    def correct_cost(self, task: ClaimedTask, spent: float) -> None:
        charged, task.spent = task.details.cost if task.spent is None else task.spent, spent
        if (at := task.claim.charged_at) and spent != charged:
            self.corrections.append(Correction(task.queue.name, at, spent - charged))
            self._mailbox.wake()

    def acknowledge(self, task: ClaimedTask) -> bool:
        """`complete`, for a plain success."""
        claim = task.claim
        if not claim.open.pop(task.id, None):
            return False
        now = time.monotonic()
        claim.run_times.append(now - task.started)
        if claim.logs_successes:
            _log_success(task)
        claim.succeeded.append(task.id)
        if claim not in self._acks or not claim.open:
            self._acks.setdefault(claim, now)
            self._mailbox.wake()
        return True

    def complete_and_wait(self, completion: Completion) -> Steps[None]:
        """Return once it is stored, with the record changes of a success. Raises `LeaseLost`."""
        task = completion.task
        if task.writes and completion.outcome["state"] == "succeeded" and not task.awaited:
            return (yield from self._commit(completion))
        if not task.awaited:
            task.awaited = completion, Future()
            if not self.complete(completion):
                task.awaited[1].set_exception(task.lease_lost())
        first, stored = task.awaited
        was_refused = stored.done() and stored.exception()
        if (state := first.outcome["state"]) != completion.outcome["state"] and not was_refused:
            raise AlreadySettled(f"Task {task.id} was settled before, as {state}.")
        give_up_at = time.monotonic() + task.queue.session.retry_for
        while not (yield Wait(stored, 0.1)):
            self._mailbox.wake()
            if time.monotonic() > give_up_at and not self._reconnector.is_up:
                raise ServerUnavailable("PocketBase is not answering. The outcome may yet arrive.")
        stored.result()

    def _commit(self, completion: Completion) -> Steps[None]:
        """On the caller's thread, since files may take long to send."""
        task = completion.task
        took = run_times.histogram(task.queue.name, [time.monotonic() - task.started])
        call = report.prepare([], [_fenced(completion)], in_batch=True, run_times=took)
        reply = yield from commit(task, call, task.writes)
        if task.claim.logs_successes:
            _log_success(task)
        if task.claim.open.pop(task.id, None):
            self._mailbox.post(partial(self._confirm, [completion], reply))

    def note(self, task: ClaimedTask, note: Note, then: Callable[[], object] | None = None) -> None:
        """A newer note replaces one that has not gone yet. With `then`, it goes at once."""
        with self._notes_lock:
            self._notes[task] = self._notes.get(task, Note()) | note
            if then:
                self._once_noted.setdefault(task, []).append(then)
            due_at = self._note_due_at(task)
            is_sooner, self._notes_at = due_at < self._notes_at, min(due_at, self._notes_at)
        if is_sooner:
            self._mailbox.wake()

    def _note_due_at(self, task: ClaimedTask) -> float:
        """The longer a job has run, the less often its progress is sent."""
        if "fallback" in self._notes[task]:
            return 0
        gap = min(max(0, task.noted_at - task.started) / 5, LONGEST_PROGRESS_GAP)
        return max(self._noted_at + self._progress_gap, task.noted_at + gap)

    # The control thread: plain successes and costs, which ride with the next exchange.

    def acks_due_at(self, busy: Container[QueueConfig]) -> float:
        """Those of a busy queue wait for its next claim or its last job, but not for long."""
        return min(
            (
                at + ACK_DELAY if claim.queue in busy else 0
                for claim, at in self._acks.copy().items()
            ),
            default=math.inf,
        )

    def take_acks(self) -> dict[Claim, list[str]]:
        by_claim = {}
        for claim in list(self._acks)[:TASKS_PER_CALL]:
            del self._acks[claim]
            if ids := claim.succeeded[:]:
                by_claim[claim] = ids
                del claim.succeeded[: len(ids)]
        return by_claim

    def take_corrections(self) -> list[Correction]:
        most = min(len(self.corrections), TASKS_PER_CALL)
        return [self.corrections.popleft() for _ in range(most)]

    # The control thread: all else goes in reports.

    @property
    def is_behind(self) -> bool:
        """Whether outcomes are piling up. No more is claimed meanwhile."""
        return self._left_over or self._report is not None

    @property
    def urgency(self) -> Urgency:
        return "outcome" if self._report or self._outbox or not self._notes_at else "routine"

    def due_at(self, now: float) -> float:
        if self._report or self._outbox:
            return 0
        return self._notes_at

    def run(self, session: Session, now: float) -> Steps[None]:
        if not (sent := self._report or self._next_report(now)):
            return
        self._report = sent
        try:
            reply = yield from report.send(session, sent.call)
        except (RequestTooLarge, Refused) as error:
            yield from self._get_around(session, sent, error)
            return
        self._report = None
        self._confirm(sent.batch, reply)
        self._noted(sent.notes)

    def _next_report(self, now: float) -> _Report | None:
        batch, size, others = list[Completion](), 0, 0
        while self._outbox and len(batch) < SUCCESSES_PER_CALL and others < OUTCOMES_PER_CALL:
            if (size := size + _size(self._outbox[0])) > self._call_bytes and batch:
                break
            batch.append(completion := self._outbox.popleft())
            others += completion.outcome["state"] != "succeeded" or bool(
                completion.task.details.owner
            )
        self._left_over = len(self._outbox) >= len(batch) > 0
        with self._notes_lock:
            taken = self._take_notes(now)
        # Of a job that has ended, only the owner or a failure's status can still show a note.
        notes = {task: note for task, note in taken.items() if task.is_open or task.details.owner}
        self._noted({task: note for task, note in taken.items() if task not in notes})
        return _prepared(batch, notes) if batch or notes else None

    def _take_notes(self, now: float) -> dict[ClaimedTask, Note]:
        """Those that are soon due go too, so that many jobs share their reports."""
        self._noted_at = -math.inf
        due = [
            task
            for task in self._notes
            if not task.is_open or self._note_due_at(task) - now <= (now - task.noted_at) / 2
        ]
        taken = {task: self._notes.pop(task) for task in due[:NOTES_PER_CALL]}
        for task in taken:
            task.noted_at = now
        self._noted_at = -math.inf if len(due) > NOTES_PER_CALL else now
        self._notes_at = min(map(self._note_due_at, self._notes), default=math.inf)
        return taken

    def _noted(self, notes: dict[ClaimedTask, Note]) -> None:
        for task in notes:
            if task not in self._notes:
                for then in self._once_noted.pop(task, ()):
                    then()

    def _confirm(self, batch: list[Completion], reply: ReportReply) -> None:
        for completion in batch:
            task = completion.task
            task.claim.unlock(1)
            if (task.id, task.claim.id) not in reply.refused:
                _tell_listeners(completion)
                _answer(
                    task,
                    completion.error
                    if task.awaited and completion is not task.awaited[0]
                    else None,
                )
                continue
            task.halt(lost := task.lease_lost())
            if not _answer(task, lost) and task.started < math.inf:
                task.log_later(logging.WARNING, "its lease was lost, so its outcome was refused")
                task.queue.listeners.emit("error", lost)
        self._on_stored(batch, reply)

    def _get_around(self, session: Session, sent: _Report, error: PBQueueError) -> Steps[None]:
        """Send less at a time, and fail a task whose outcome can never be stored.

        If even a small or an empty report is refused, the fault is the server's, and an outage.
        """
        size = sum(map(_size, sent.batch))
        if isinstance(error, Refused):
            self._on_stored([], (yield from report.send(session, report.prepare([], []))))
        elif len(sent.call.fields["params"]) <= SMALL_CALL:
            raise error
        self._report = None
        if sent.notes and sent.batch:
            self._report = _prepared([], sent.notes)
            self._outbox.extendleft(reversed(sent.batch))
        elif len(sent.notes) > 1:
            half = dict(itertools.islice(sent.notes.items(), len(sent.notes) // 2))
            self._report = _prepared([], half)
            with self._notes_lock:
                for task in sent.notes.keys() - half.keys():
                    self._notes[task] = sent.notes[task] | self._notes.get(task, Note())
                self._notes_at = 0
        elif sent.notes:
            self._noted(sent.notes)
        elif len(sent.batch) > 1:
            half_way = len(sent.batch) // 2
            self._report = _prepared(sent.batch[:half_way], {})
            self._outbox.extendleft(reversed(sent.batch[half_way:]))
            if isinstance(error, RequestTooLarge):
                self._call_bytes = max(size // 2, SMALL_CALL)
        else:
            self._fail(sent.batch[0], error)

    def _fail(self, completion: Completion, error: PBQueueError) -> None:
        task = completion.task
        task.queue.listeners.emit("error", error)
        if (
            isinstance(completion.error, RequestTooLarge | Refused)
            and completion.outcome["state"] == "failed"
        ):
            task.log_later(logging.ERROR, f"left to stall, since no outcome can be stored: {error}")
            task.claim.unlock(1)
            _answer(task, error)
        else:
            task.log_later(logging.ERROR, f"failed, since its outcome cannot be stored: {error}")
            self._outbox.appendleft(Completion(task, outcomes.failed(task, error), None, error))

    def abandon(self, error: BaseException) -> None:
        """The worker cannot go on."""
        unsent, self._report = self._report.batch if self._report else [], None
        while self._outbox:
            unsent.append(self._outbox.popleft())
        for completion in unsent:
            completion.task.claim.unlock(1)
            _answer(completion.task, error)
        self._acks.clear()
        self.corrections.clear()
        self._left_over = False
        with self._notes_lock:
            self._notes.clear()
            self._notes_at = math.inf
            self._once_noted.clear()


def _prepared(batch: list[Completion], notes: dict[ClaimedTask, Note]) -> _Report:
    fenced_notes = [(task.id, task.claim.id, note) for task, note in notes.items()]
    took = take_run_times({completion.task.claim for completion in batch})
    call = report.prepare(fenced_notes, map(_fenced, batch), run_times=took)
    return _Report(call, batch, notes)


def _log_success(task: ClaimedTask) -> None:
    task.log(logging.DEBUG, f"succeeded in {time.monotonic() - task.started:.3f} s")


def _fenced(completion: Completion) -> tuple[str, str, Outcome]:
    return completion.task.id, completion.task.claim.id, completion.outcome


def _size(completion: Completion) -> int:
    """About how many bytes it adds to a report."""
    outcome = completion.outcome
    text = outcome.get("result") or outcome.get("reason", "")
    return 300 + wire_size(text) * (2 if "reason" in outcome else 1)


def _tell_listeners(completion: Completion) -> None:
    task, outcome, result, error = completion
    state = outcome["state"]
    if (state == "succeeded" or state == "failed") and task.queue.listeners.by_name[state]:
        event = JobEvent(task.queue.name, task.id, task.attempt, task.task, result, error)
        task.queue.listeners.emit(state, event)


def _answer(task: ClaimedTask, error: BaseException | None) -> bool:
    """Tell whoever waits for the task's outcome. Returns whether someone does."""
    if task.awaited and not (stored := task.awaited[1]).done():
        stored.set_exception(error) if error else stored.set_result(None)
    return bool(task.awaited)
