"""Checks of what callers pass in: names, numbers, durations, rates and push options."""

import math
import re
import reprlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any, Generic, NamedTuple, Protocol, TypedDict, TypeVar, Unpack

from pydantic import BaseModel
from pydantic_core import to_json

from pbqueue.errors import InvalidOption, TaskNotKept

T_co = TypeVar("T_co", covariant=True)
Duration = float | timedelta

CENTURY = 100 * 365 * 86400
MAX_NAME = 200
MAX_META = 16_384
MAX_PARENTS = 10_000
MAX_PRIORITY = 2**32
_UNFIT_FOR_NAMES = re.compile(r"[\x00-\x1f\x7f-\x9f\\\ud800-\udfff]")
_RATE = re.compile(r"\s*(\d{1,9})\s*/\s*(\d{1,6}(?:\.\d+)?)?\s*([a-z]+)\s*")
_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}


def invalid(what: str, value: object, wanted: str) -> InvalidOption:
    return InvalidOption(f"{what} must be {wanted}, not {reprlib.repr(value)}.")


def name(what: str, value: object) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= MAX_NAME:
        raise invalid(what, value, f"a string of 1 to {MAX_NAME} characters")
    if _UNFIT_FOR_NAMES.search(value):
        raise invalid(what, value, "free of backslashes, control characters and lone surrogates")
    return value


def many(what: str, value: Iterable[T_co]) -> Iterable[T_co]:
    """Text, a dict and a model are iterable too, and are surely one task."""
    if isinstance(value, str | bytes | Mapping | BaseModel) or not isinstance(value, Iterable):
        raise invalid(what, type(value), "a list or an iterator")
    return value


def whole(what: str, value: object, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise invalid(what, value, f"a whole number from {least:,} to {most:,}")
    return value


def seconds(what: str, value: object, least: float = 0, most: float = CENTURY) -> float:
    span = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(span, bool) or not isinstance(span, int | float) or not least <= span <= most:
        limit = "100 years" if most == CENTURY else f"{most:g}"
        raise invalid(what, value, f"seconds or a timedelta, from {least:g} to {limit}")
    return span


def seconds_or_none(what: str, value: object, least: float = 0) -> float | None:
    return None if value is None else seconds(what, value, least)


def moment(what: str, value: object) -> float:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise invalid(what, value, "a datetime with a time zone, such as datetime.now(UTC)")
    if value.year > 9000:
        raise invalid(f"The year of {what}", value.year, "at most 9000")
    return max(0, value.timestamp())


def priority(value: object) -> int:
    return whole("priority", value, -MAX_PRIORITY, MAX_PRIORITY)


def cost(what: str, value: object, least: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= 1e12:
        raise invalid(what, value, f"a number from {'a millionth' if least else 0} to a trillion")
    return value


def memory_size(text: str) -> int:
    """In bytes. A bare number is MiB."""
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *(?:([kmg])i?b?)?", text.strip().lower())
    if not found or not float(found[1]):
        raise invalid("A size", text, "like 500M or 2G")
    return math.ceil(float(found[1]) * {"k": 2**10, "m": 2**20, "g": 2**30}[found[2] or "m"])


class Rate(NamedTuple):
    """A token bucket that lets no more than the stated number start in any one period."""

    refill: float
    burst: float
    amount: int
    period: float

    @classmethod
    def parse(cls, text: object, what: str = "rate") -> "Rate":
        found = _RATE.fullmatch(text.lower()) if isinstance(text, str) else None
        spelled = found[3] if found else "?"
        unit = sum(size for word, size in _UNITS.items() if f"{word}s".startswith(spelled))
        if not found or not unit or not int(found[1]) or not float(found[2] or 1):
            raise invalid(what, text, 'like "100/m", "5/s", "1000/h" or "20/10s"')
        count, period = int(found[1]), float(found[2] or 1) * unit
        # The slack lets a worker that wakes late catch up. It comes out of the refill, as
        # does a margin for the time between a claim and its start.
        slack = count * 0.025
        return cls(
            refill=(count - slack) / (period * 1.01), burst=1 + slack, amount=count, period=period
        )


class Parent(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def kept(self) -> bool | None: ...


class PushOptions(TypedDict, total=False):
    """The keywords of `push`, `push_many`, `publish` and `Entry`."""

    priority: int
    delay: Duration | None
    run_at: datetime | None
    expires: Duration | datetime | None
    key: str | None
    group: str | None
    after: Iterable[Parent | str] | None
    keep: bool
    owner: str | None
    meta: Mapping[str, str] | None
    tenant: str | None
    cost: float | None
    debounce: Duration | None
    max_wait: Duration | None
    unique_for: Duration | None


class Entry(Generic[T_co]):
    """A task with options of its own, for `push_many`. They override those of the call."""

    __slots__ = ("options", "task")

    def __init__(self, task: T_co, **options: Unpack[PushOptions]) -> None:
        self.task = task
        self.options = options

    def over(self, common: PushOptions) -> PushOptions:
        """Either way of saying when to run overrides both, and `meta` adds up."""
        if not common:
            return self.options
        if self.options.keys() & {"delay", "run_at"}:
            common = common | {"delay": None, "run_at": None}
        merged = common | self.options
        if (shared := common.get("meta")) and isinstance(own := self.options.get("meta"), Mapping):
            merged["meta"] = {**shared, **own}
        return merged


def reusable(given: PushOptions) -> PushOptions:
    """Options that can be read more than once."""
    return (
        given | {"after": list(after)}
        if isinstance(after := given.get("after"), Iterator)
        else given
    )


def not_kept(task_id: str) -> TaskNotKept:
    return TaskNotKept(
        f"Task {task_id} is deleted when it succeeds, so nothing can wait for it. "
        "Declare a result type, as in Queue[Task, Result], or push it with keep=True."
    )


def push_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options as the engine takes them, without those that are at their defaults."""
    options: dict[str, Any] = {}
    for option, value in given.items():
        if not (check := _CHECKS.get(option)):
            raise invalid("An option", option, f"one of {', '.join(_CHECKS)}")
        if value is None:
            continue
        if option == "expires" and isinstance(value, datetime):
            options["expires_at"] = moment(option, value)
        else:
            options[option] = check(option, value)
    if len(options) > 1 or not _NEEDS_ANOTHER.isdisjoint(options):
        _check_together(options)
    return {option: value for option, value in options.items() if value or option == "expires_at"}


def _check_together(options: dict[str, Any]) -> None:
    if "delay" in options and "run_at" in options:
        raise InvalidOption("delay and run_at both say when to run. Give one of them.")
    if options.get("after") and "group" in options:
        raise InvalidOption("group and after could wait for each other for ever. Give one of them.")
    if not _NEEDS_ANOTHER.isdisjoint(options):
        _check_keyed(options)
    if _expires_before_it_is_due(options):
        raise InvalidOption(
            "The task would expire before it is due. expires counts from the push: make it later."
        )


def _check_keyed(options: dict[str, Any]) -> None:
    for option in options.keys() & {"debounce", "unique_for"} if "key" not in options else ():
        raise InvalidOption(f"{option} needs a key, which says what pushes are the same.")
    debounce_times(options.get("debounce"), options.get("max_wait"))
    for other in ("delay", "run_at", "after", "unique_for") if "debounce" in options else ():
        if options.get(other):
            raise InvalidOption(f"debounce and {other} contradict each other. Give one of them.")


def debounce_times(debounce: object, max_wait: object) -> tuple[float | None, float | None]:
    quiet, most = (
        seconds_or_none("debounce", debounce, 0.001),
        seconds_or_none("max_wait", max_wait),
    )
    if most is not None and (quiet is None or most < quiet):
        raise InvalidOption(
            "max_wait bounds the wait of a debounce. Give a debounce no longer than it."
        )
    return quiet, most


def _expires_before_it_is_due(options: dict[str, Any]) -> bool:
    """Our clock matters only if one of the two is a duration and the other a datetime."""
    now = time.time()
    due: float = options.get(
        "run_at", now + (options.get("delay") or options.get("debounce") or -math.inf)
    )
    expires: float = options.get("expires_at", now + options.get("expires", math.inf))
    return expires <= due


def _flag(what: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise invalid(what, value, "True or False")
    return value


def _duration(what: str, value: object) -> float:
    return seconds(what, value, 0.001)


def meta(pairs: object) -> str:
    if not isinstance(pairs, Mapping) or not all(
        isinstance(t, str) for pair in pairs.items() for t in pair
    ):
        raise invalid("meta", type(pairs), 'a dict of strings, as in {"request_id": "r1"}')
    try:
        text = to_json(dict(pairs)) if pairs else b""
    except ValueError:
        raise InvalidOption("meta holds half of a surrogate pair, which is not text.") from None
    if len(text) > MAX_META:
        raise InvalidOption(f"meta takes at most {MAX_META:,} bytes. Put the rest into the task.")
    return text.decode()


def _parents(parents: object) -> list[str]:
    if isinstance(parents, str) or not isinstance(parents, Iterable):
        raise invalid("after", parents, "a list of task references, as in after=[ref]")
    ids = {}
    for parent in parents:
        if getattr(parent, "kept", None) is False:
            raise not_kept(parent.id)
        ids[name("A parent's id", getattr(parent, "id", parent))] = True
    if len(ids) > MAX_PARENTS:
        raise InvalidOption(f"A task takes at most {MAX_PARENTS:,} parents. Fan in by stages.")
    return list(ids)


_CHECKS: dict[str, Callable[[str, Any], object]] = {
    "priority": lambda _, value: priority(value),
    "delay": seconds,
    "run_at": moment,
    "expires": _duration,
    "key": name,
    "group": name,
    "after": lambda _, value: _parents(value),
    "keep": _flag,
    "owner": name,
    "meta": lambda _, value: meta(value),
    "tenant": name,
    "cost": lambda what, value: cost(what, value, least=1e-6),
    "debounce": _duration,
    "max_wait": _duration,
    "unique_for": _duration,
}
"""For each of `PushOptions`, what gives its value as the engine takes it."""
_NEEDS_ANOTHER = {"debounce", "max_wait", "unique_for"}
