"""The steps around a handler, for all executors: decode, middleware, call, judge, complete."""

import contextvars
import logging
import math
import os
import random
import time
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from pbqueue.errors import Fail, JobTimeout, LeaseLost, Parked, PayloadError, Snooze, TaskCancelled
from pbqueue.model.retry import Retry
from pbqueue.wire.steps import Steps
from pbqueue.worker import children, middleware, outcomes
from pbqueue.worker.buffer import Buffer
from pbqueue.worker.claims import ClaimedTask, Completion, Tasks
from pbqueue.worker.completer import Completer
from pbqueue.worker.handler import NO_YIELD, Handler
from pbqueue.worker.job import Job


class Pipeline:
    def __init__(self, handler: Handler, buffer: Buffer, completer: Completer) -> None:
        self._handler = handler
        self._buffer = buffer
        self._completer = completer
        self._size = handler.batch or 1
        self._record_time = buffer.capacity.prefetch.record

    def next_tasks(self) -> Tasks:
        """Decoded, and ready for the handler. Empty if there are none."""
        tasks: Tasks = []
        if self._size > 1 and time.monotonic() < self.due_at():
            return tasks
        while task := self._buffer.take(time.monotonic()):
            if decode(task, self._completer, self._handler.retry):
                tasks.append(task)
                if len(tasks) == self._size:
                    break
        return tasks

    def due_at(self) -> float:
        """When the tasks that wait may start. A batch that is not full waits for more."""
        waiting = self._buffer.waiting
        try:
            first = waiting[0]
        except IndexError:
            return math.inf
        full = len(waiting) >= self._size or first.runs_alone
        return 0 if full else first.claim.arrived + self._handler.batch_wait

    def call(self, tasks: Tasks) -> Any:
        handler = self._handler
        if middleware.around_job:
            for task in tasks:
                middleware.enter(task)
        if handler.batch:
            jobs: list[list[Job]] = [list(map(Job, tasks))] if handler.takes_job else []
            return handler.call([task.task for task in tasks], *jobs)
        if handler.takes_job:
            return handler.call(tasks[0].task, Job(tasks[0]))
        return handler.call(tasks[0].task)

    def has_runs(self, tasks: Tasks) -> bool:
        """Whether the handler has used durable steps, so that `close_runs` must come next."""
        return bool(tasks[0].run) or (self._size > 1 and any(task.run for task in tasks))

    def finish(self, tasks: Tasks, result: Any, error: BaseException | None) -> list[Completion]:
        """Judge and complete each task. Returns the successes that have records to `commit`."""
        if os.getpid() != tasks[0].claim.pid:
            children.end_fork(error)
        if result is not None and isinstance(result, GeneratorType | AsyncGeneratorType):
            result, error = None, Fail(NO_YIELD)
        now = time.monotonic()
        took = now - tasks[0].started
        self._record_time(took, now, len(tasks))
        if took > self._handler.timeout:
            for task in tasks:
                task.halt(task.timed_out())
        if not self._handler.batch:
            task = tasks[0]
            return self._finish_one(
                task, result, _leave(task, result, error) if task.middleware else error
            )
        ends = list(zip(tasks, _per_item(len(tasks), result, error), strict=True))
        errors = {task: _leave(task, *end) for task, end in ends[::-1] if task.middleware}
        return [
            one
            for task, end in ends
            for one in self._finish_one(task, end[0], errors.get(task, end[1]))
        ]

    def _finish_one(
        self, task: ClaimedTask, result: Any, error: BaseException | None
    ) -> list[Completion]:
        untouched = task.stop is None and task.chosen is None and task.writes is None
        if error is None and untouched and outcomes.is_plain(task):
            if middleware.on_success:
                middleware.tell(middleware.on_success, task, result)
            self._completer.acknowledge(task)
            return []
        completion = self._judge(task, result, error)
        if completion.outcome["state"] == "succeeded":
            middleware.tell(middleware.on_success, task, completion.result)
        elif completion is task.chosen and completion.error:
            middleware.tell(middleware.on_failure, task, completion.error, None)
        if task.writes and completion.outcome["state"] == "succeeded":
            return [completion]
        self._completer.complete(completion)
        return []

    def _judge(self, task: ClaimedTask, result: Any, error: BaseException | None) -> Completion:
        if task.stop is not None:
            return self._judge_stopped(task, task.stop, error)
        if task.chosen:
            return task.chosen
        try:
            if error is None:
                return Completion(task, outcomes.succeeded(task, result), result)
            if isinstance(error, Snooze):
                return Completion(task, outcomes.released(error.delay))
        except BaseException as unfit:  # a result or a delay; another run would end the same way
            return failure(task, unfit, None)
        if isinstance(error, Parked) or self._is_refused_by_exit(error):  # another of its batch
            return Completion(task, outcomes.given_back(task))
        return failure(task, error, self.retry_in(task, error))

    def _judge_stopped(
        self, task: ClaimedTask, why: Exception, error: BaseException | None
    ) -> Completion:
        if isinstance(why, TaskCancelled):
            task.log(logging.INFO, "cancelled")
            return Completion(
                task, outcomes.ended(task, "cancelled", "It was cancelled as it ran.")
            )
        if not isinstance(why, JobTimeout):
            return Completion(task, outcomes.given_back(task))
        if error is not None and error is not why:  # show where it was interrupted
            why.__traceback__ = error.__traceback__
        if task.overran:  # which has been told already
            return Completion(task, outcomes.failed(task, why, self.retry_in(task, why)), None, why)
        return failure(task, why, self.retry_in(task, why))

    def _is_refused_by_exit(self, error: BaseException) -> bool:
        """An interpreter that is ending starts no threads, which is no fault of the task's."""
        stopping = self._buffer.stop_by is not None and isinstance(error, RuntimeError)
        return stopping and "shutdown" in str(error)

    def retry_in(self, task: ClaimedTask, error: BaseException) -> float | None:
        return _retry_in(task, error, self._handler.retry)

    def commit(self, to_commit: list[Completion]) -> Steps[None]:
        for completion in to_commit:
            task = completion.task
            try:
                yield from self._completer.complete_and_wait(completion)
            except LeaseLost:
                self._buffer.give_back(task)
            except Exception as error:
                self._completer.complete(failure(task, error, self.retry_in(task, error)))

    def abort(self, tasks: Tasks, fault: BaseException) -> None:
        """One of these steps has raised. No task may be left running for it."""
        for task in tasks:
            abort(task, fault, self._completer)


def _leave(task: ClaimedTask, result: Any, error: BaseException | None) -> BaseException | None:
    """Middleware also sees the failures that the handler has not raised, but cannot undo those."""
    unraised = task.chosen.error if task.chosen else None
    if error is None and not task.chosen:
        try:
            outcomes.succeeded(task, result)
        except Exception as unfit:
            unraised = unfit
    left = middleware.leave(task, unraised or error)
    return error if unraised else left


def close_runs(tasks: Tasks, error: BaseException | None) -> Steps[BaseException | None]:
    """Store what the steps have left. Returns the error with which the handler's call ends."""
    if os.getpid() != tasks[0].claim.pid:
        return error
    if any(task.is_parked for task in tasks):
        error = Parked()  # also if it was caught, or is in a group
    for task in tasks:
        try:
            if task.run:
                yield from task.run.close(has_succeeded=error is None and task.stop is None)
        except Exception as unstored:
            error, task.chosen = unstored if isinstance(error, Parked | None) else error, None
    return error


def decode(task: ClaimedTask, completer: Completer, retry: Retry | None = None) -> bool:
    """A payload that does not fit fails its attempt. In a deploy, a newer worker may take it."""
    try:
        task.task = task.claim.queue.codec.decode(task.payload)
    except BaseException as error:  # the type's own validators may raise anything
        try:
            completer.complete(failure(task, error, _retry_in(task, error, retry)))
        except BaseException as fault:
            abort(task, fault, completer)
        return False
    return True


def _retry_in(task: ClaimedTask, error: BaseException, retry: Retry | None) -> float | None:
    if not (retry := task.retry or retry) or isinstance(error, Fail):
        return None
    return retry.wait(task.counted_attempt, error, random.random())


def failure(task: ClaimedTask, error: BaseException, retry_in: float | None) -> Completion:
    outcome = outcomes.failed(task, error, retry_in)
    context = task.context or contextvars.copy_context()
    context.run(tell_of_failure, task, error, outcome["summary"], retry_in)
    return Completion(task, outcome, None, error)


def tell_of_failure(
    task: ClaimedTask, error: BaseException, summary: str, retry_in: float | None
) -> None:
    trace = None if isinstance(error, Fail | PayloadError) else error
    if retry_in is None:
        task.log(logging.ERROR, f"failed: {summary}", trace)
    else:
        task.log(logging.WARNING, f"retry in {retry_in:.1f} s: {summary}", trace)
    middleware.tell(middleware.on_failure, task, error, retry_in)
    task.queue.listeners.emit("error", error)


def abort(task: ClaimedTask, fault: BaseException, completer: Completer) -> None:
    """It relies on as little as it can."""
    reason = (
        f"{type(fault).__name__} was raised while pbqueue was ending the job. See the worker's log."
    )
    outcome = outcomes.ended(task, "failed", reason) | {"summary": reason, "attempts": task.attempt}
    if completer.complete(Completion(task, outcome, None, fault)):
        task.queue.listeners.defer(lambda: task.log(logging.ERROR, f"failed: {reason}", fault))
        task.queue.listeners.emit("error", fault)


def _per_item(
    count: int, results: Any, error: BaseException | None
) -> list[tuple[Any, BaseException | None]]:
    if error is not None or results is None:
        return [(None, error)] * count
    if not isinstance(results, list | tuple) or len(results) != count:
        wrong = Fail(f"A batch handler must return None, or a list with {count} outcomes.")
        return [(None, wrong)] * count
    ends = (Fail(one.__name__) if _is_error_class(one) else one for one in results)
    return [(None, one) if isinstance(one, BaseException) else (one, None) for one in ends]


def _is_error_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, BaseException)
