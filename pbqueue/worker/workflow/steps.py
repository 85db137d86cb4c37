"""A step: a function whose result is stored, so that it does not run again."""

import threading
import time
import weakref
from collections.abc import Callable
from types import CoroutineType, FunctionType, MethodType
from typing import Any, Self

from pbqueue.engine.workflows import Checkpoint
from pbqueue.errors import Fail, PayloadError
from pbqueue.model import annotations, options
from pbqueue.model.codec import Codec, Loose, codec_for
from pbqueue.wire.steps import Steps
from pbqueue.worker import outcomes
from pbqueue.worker.claims import Completion
from pbqueue.worker.workflow.run import Activity, Misuse, Run, in_step

_LOOSE = Loose()
_codecs = weakref.WeakKeyDictionary[object, Codec[Any]]()


class Unstorable(PayloadError, Fail):
    """Another attempt would pay for the step again, and end the same way."""


class Step(Activity):
    """Its `with` block is the call of the function."""

    def __init__(self, run: Run, name: str, function: Callable[..., Any]) -> None:
        """The run must be ready."""
        self._codec = _codec_of(function)
        stored = run.take_name(name, "step")
        run.threads.add(threading.get_ident())
        if not stored and (stop_by := run.task.claim.stop_by()):
            _give_back_if_late(run, stop_by)
        super().__init__(run, name)
        self.is_stored = stored is not None
        self._text = stored.value if stored else None
        self._has_result = False

    def result(self) -> Any:
        """As it was stored, so that the first run and a replay get the same."""
        return self._codec.decode(self._text or "null", f"stored result of step {self.name!r}")

    def __enter__(self) -> Self:
        self.run.active.add(self)
        self._token = in_step.set(self)
        return self

    def store(self, value: object) -> Steps[None]:
        if type(value) is CoroutineType:
            value.close()
            raise Misuse(f"Step {self.name!r} is async. Use `await job.astep(...)`.")
        try:
            self._text = self._codec.encode(value, f"result of step {self.name!r}")
        except PayloadError as error:
            raise Unstorable(str(error)) from None
        checkpoint = Checkpoint(self.name, "step", self._text, self.started, self.run.clock)
        self._has_result = True
        if self.run.output:
            self.run.output.end_step(self.name)
        return self.run.store(checkpoint, self.writes)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        """A result whose storing was only interrupted is stored when the run closes."""
        run = self.run
        in_step.reset(self._token)
        if not self._has_result or isinstance(error, Exception):
            run.forget(self)
        elif self.outer:
            self.outer.inner_names += self.inner_names
        run.changed_at = time.monotonic()
        run.longest_step = max(run.longest_step, run.changed_at - self.began)
        run.active.discard(self)


def _give_back_if_late(run: Run, stop_by: float) -> None:
    """A step that the worker's grace would cut off would be paid for twice."""
    task, is_late = run.task, time.monotonic() + 1.5 * run.longest_step > stop_by
    if is_late and task.progressed and not (task.claim.options.pulled or run.current_step()):
        task.chosen = Completion(task, outcomes.given_back_between_steps(task))
        run.check()


def _codec_of(function: Callable[..., Any]) -> Codec[Any]:
    plain = function.__func__ if isinstance(function, MethodType) else function
    if isinstance(plain, FunctionType):
        if plain.__name__ == "<lambda>":
            return _LOOSE
        return _codecs.get(plain) or _codecs.setdefault(plain, _by_annotation(plain))
    if not callable(function):
        wanted = 'a function, with its arguments after it, as in job.step("ocr", ocr, doc)'
        raise options.invalid("What a step runs", type(function), wanted)
    return _by_annotation(function)


def _by_annotation(function: Callable[..., Any]) -> Codec[Any]:
    with annotations.naming_what_is_missing(function):
        kind = annotations.returned(function)
    return _LOOSE if kind in (Any, object) else codec_for(kind)
