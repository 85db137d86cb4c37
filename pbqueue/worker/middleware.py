"""Code that runs around each push and each job of a process, as for tracing."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from pbqueue.errors import InvalidOption, JobTimeout
from pbqueue.worker.claims import ClaimedTask
from pbqueue.worker.job import Job


@dataclass
class Push:
    """One call of `push`, `push_many`, `publish` or `spawn`."""

    queue: str
    """The name of the queue, or of the topic."""
    meta: dict[str, str]
    """What middleware adds here is stored with each of its tasks."""
    ids: list[str] = field(default_factory=list)
    """Those of the tasks, once they are stored. A transaction stores its own later."""


class Middleware:
    """Subclass this, or give any object some of these methods. One serves sync and async code."""

    def around_push(self, push: Push) -> AbstractContextManager[object]:
        return contextlib.nullcontext()

    def around_job(self, job: Job[Any]) -> AbstractContextManager[object]:
        """It gets the handler's exception, and may replace or swallow it, as any `with` may."""
        return contextlib.nullcontext()

    def on_success(self, job: Job[Any], result: Any) -> None:
        """Told of each job whose end counts as a success, just before that is stored."""

    def on_failure(self, job: Job[Any], error: BaseException, retry_in: float | None) -> None:
        """Told of each failed attempt, whatever its cause. `retry_in` is None for the last."""


_added: list[object] = []
around_push: list[Callable[[Push], AbstractContextManager[object]]] = []
around_job: list[Callable[[Job[Any]], AbstractContextManager[object]]] = []
on_failure: list[Callable[[Job[Any], BaseException, float | None], object]] = []
on_success: list[Callable[[Job[Any], Any], object]] = []
_BY_METHOD: dict[str, list[Any]] = {
    "around_push": around_push,
    "around_job": around_job,
    "on_success": on_success,
    "on_failure": on_failure,
}


def add_middleware(middleware: object) -> None:
    """For every queue of this process. The first that is added is the outermost."""
    if isinstance(middleware, type) or not any(hasattr(middleware, name) for name in _BY_METHOD):
        raise InvalidOption(
            "Middleware is an object with a method around_push(push) or around_job(job) that "
            f"returns a context manager, and {middleware!r} is none."
        )
    if middleware not in _added:
        _added.append(middleware)
        _list_methods()


def remove_middleware(middleware: object) -> None:
    _added[:] = [one for one in _added if one is not middleware]
    _list_methods()


def _list_methods() -> None:
    for name, listed in _BY_METHOD.items():
        own = [
            one for one in _added if getattr(type(one), name, None) is not vars(Middleware)[name]
        ]
        listed[:] = [getattr(one, name) for one in own if hasattr(one, name)]


@contextlib.contextmanager
def pushing(queue: str, given: Any) -> Iterator[Push]:
    """Puts the middleware's `meta` into the push options. An error always reaches the caller."""
    meta = given.get("meta")
    push = Push(queue, dict(meta) if isinstance(meta, dict) else {})
    with contextlib.ExitStack() as stack:
        for around in around_push:
            stack.enter_context(around(push))
        if push.meta and isinstance(meta, dict | None):
            given["meta"] = push.meta
        try:
            yield push
            return
        except BaseException as error:
            failure = error
            raise
    raise failure


def enter(task: ClaimedTask) -> None:
    task.middleware = contextlib.ExitStack()
    for around in around_job:
        task.middleware.enter_context(around(Job(task)))
    task.context = contextvars.copy_context()


def leave(task: ClaimedTask, error: BaseException | None) -> BaseException | None:
    """Returns the error that comes out. A failure is logged in the context from inside."""
    stack, task.middleware, task.context = task.middleware, None, contextvars.copy_context()
    assert stack
    error = task.stop if isinstance(task.stop, JobTimeout) else error
    try:
        if error is None:
            stack.close()
            return None
        swallowed = stack.__exit__(type(error), error, error.__traceback__)
    except BaseException as other:
        return other
    return None if swallowed else error


def tell(listeners: list[Any], task: ClaimedTask, *what: object) -> None:
    """In the context that the job had inside the middleware."""
    for listener in listeners:
        try:
            (task.context or contextvars.Context()).copy().run(listener, Job(task), *what)
        except Exception as fault:
            task.queue.report(fault, "Middleware raised an error")
