"""A handler function with its options, checked when it is registered."""

import inspect
import math
import typing
from collections.abc import Callable
from typing import Any, TypedDict

from pbqueue.errors import InvalidOption
from pbqueue.model import annotations, options
from pbqueue.model.options import Duration
from pbqueue.model.retry import Retry
from pbqueue.worker.job import Job
from pbqueue.worker.prefetch import Setting

LEASE = 30
MAX_STALLS = 3
NO_YIELD = "A handler with `yield` in it would never run. Use `return`."


class HandlerOptions(TypedDict, total=False):
    """The keywords of `process` and `handler`, besides `batch`."""

    concurrency: int
    retry: Retry | None
    timeout: Duration | None
    lease: Duration
    prefetch: Setting
    max_stalls: int


def slot_count(concurrency: object) -> int:
    return options.whole("concurrency", concurrency, 1, 10_000)


def lease_seconds(lease: object) -> float:
    return options.seconds("lease", lease, least=0.1, most=7 * 86400)


def prefetch_setting(prefetch: object) -> Setting:
    return (
        "auto"
        if prefetch == "auto"
        else options.whole('prefetch, unless "auto",', prefetch, 0, 10_000)
    )


def stall_limit(max_stalls: object) -> int:
    return options.whole("max_stalls", max_stalls, 1, 1_000_000)


def check_keywords(bare: tuple[object, ...], given: dict[str, Any]) -> None:
    if bare:
        raise InvalidOption("Options go by name, and the brackets stay: @queue.handler().")
    known = [*HandlerOptions.__annotations__, "batch", "batch_wait"]
    for unknown in given.keys() - known:
        raise options.invalid("An option", unknown, f"one of {', '.join(known)}")


class Handler:
    def __init__(
        self,
        function: Callable[..., Any],
        *,
        concurrency: int | None = None,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        lease: Duration = LEASE,
        prefetch: Setting = "auto",
        max_stalls: int = MAX_STALLS,
        batch: int | None = None,
        batch_wait: Duration = 0.05,
        call: tuple[Callable[..., Any], bool] | None = None,
    ) -> None:
        """`call` is what to call in the function's place, and whether that takes the job."""
        if not isinstance(retry, Retry | None):
            raise options.invalid("retry", retry, "like Retry(max_attempts=5)")
        self.function = function
        self.concurrency = None if concurrency is None else slot_count(concurrency)
        """With none, it gets one slot of its own, or all that its worker shares out."""
        self.retry = retry
        self.timeout = options.seconds_or_none("timeout", timeout, least=0.001) or math.inf
        self.lease = lease_seconds(lease)
        self.prefetch = prefetch_setting(prefetch)
        self.max_stalls = stall_limit(max_stalls)
        self.batch = None if batch is None else options.whole("batch", batch, 1, 10_000)
        self.batch_wait = options.seconds("batch_wait", batch_wait)
        self._parameters = [] if call else _positional(function)
        takes_job = len(self._parameters) > 1 and self._is_for_the_job(self._parameters[1])
        self.call, self.takes_job = call or (function, takes_job)
        # A decorator may turn one kind into the other, so only the outermost function counts.
        forms = (function, type(function).__call__)
        self.is_async = any(map(inspect.iscoroutinefunction, forms))
        if any(inspect.isgeneratorfunction(f) or inspect.isasyncgenfunction(f) for f in forms):
            raise InvalidOption(NO_YIELD)

    @property
    def name(self) -> str:
        return getattr(self.function, "__qualname__", type(self.function).__qualname__)

    def task_type(self) -> Any:
        """From the annotation of the first parameter; plain JSON without one."""
        with annotations.naming_what_is_missing(self.function):
            annotation = annotations.resolved(self._parameters[0].annotation, self.function)
        return (typing.get_args(annotation) or (Any,))[0] if self.batch else annotation

    def _is_for_the_job(self, parameter: inspect.Parameter) -> bool:
        is_required = parameter.default is parameter.empty
        if annotations.mentions(parameter.annotation, Job, self.function):
            return True
        if annotations.is_open(parameter.annotation, self.function):
            return is_required or parameter.name in ("job", "jobs")
        if is_required:
            raise InvalidOption(
                f"A handler's second parameter gets the job, so {self.name} cannot take "
                f"`{parameter}`. Put that value into the task, or give it a default."
            )
        return False


def _positional(function: Callable[..., Any]) -> list[inspect.Parameter]:
    unnamed = [inspect.Parameter("task", inspect.Parameter.POSITIONAL_ONLY)]
    try:
        signature = annotations.signature(function)
    except ValueError:  # a built-in, which hides its signature
        return unnamed
    except TypeError:
        raise options.invalid("A handler", function, "a function") from None
    for arguments in ([None], [None, None]):
        try:
            signature.bind(*arguments)
        except TypeError:
            continue
        by_place = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        return [one for one in signature.parameters.values() if one.kind in by_place] or unnamed
    raise InvalidOption(f"A handler takes (task) or (task, job), not {signature}.")
