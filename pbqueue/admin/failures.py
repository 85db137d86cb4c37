"""Failed tasks, grouped by cause."""

import functools
import itertools
import re
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Unpack

from pbqueue.client.connection import Connection
from pbqueue.engine import actions, queues
from pbqueue.engine.calls import FOR_EVER
from pbqueue.engine.queues import Progress
from pbqueue.engine.search import Filter
from pbqueue.engine.tasks import Listed, Pages, Picked
from pbqueue.model import options
from pbqueue.model.options import Duration
from pbqueue.wire.drivers import awaitable, blocking
from pbqueue.wire.steps import Steps

MAX_LINE = 300
_FAILING: tuple[Picked, ...] = ("failed", "retrying")

_EXCEPTION_NAME = re.compile(r"(?:[A-Z][A-Za-z0-9]*[a-z]: )?")
_VARYING = re.compile(
    r"""
      (?<!\w) b? (?: '(?:\\.|[^\\])*?' | "(?:\\.|[^\\])*?" | `.*?` | “.*?” ) (?!\w)  # quoted
    | \b[a-z][a-z0-9+]*://\S*[\w/]                       # a URL
    | [\w.+-]+@[\w.-]*\w                                 # an email address
    | (?<!\w) (?:[A-Z]:\\|[.~]*/)[\w.-][^\s,;:)\]]*      # a path
    | (?<!\w) -?(?:\w+[-.:/])*\w*\d\w*(?:[-.:/,]+\w+)*   # with a digit: a number, an id, a date
    | \b[a-z-]+(?:\.[a-z-]+)*\.(?:com|org|net|io|dev|local|internal)\b  # a host
    | \b[a-f]{8,}\b                                      # hex that happens to have no digit
    | \b(?=[a-z]{15}\b)[a-z]*[^aeiouy\W]{4}[a-z]*        # a record id likewise, unlike a word
    """,
    re.VERBOSE,
)
# In a JSON error, such as PocketBase's, the keys and the message are the cause, not values.
_JSON_WORDS = re.compile(r'"(message)": ?"((?:\\.|[^\\"])*)"?|"([A-Za-z_]\w*)": ?')
_PHRASES = "|".join(re.escape(status.phrase) for status in HTTPStatus if status >= 300)
_AFTER: tuple[str, ...] = (
    "HTTP ",
    "status ",
    "status: ",
    "status=",
    'status":',
    "code ",
    "code: ",
    "code=",
    'code":',
)
_AFTER += ("rror ", "answered ", "returned ", "Response [")
_CODE = (
    rf"(?:{'|'.join(f'(?<={re.escape(one)})' for one in _AFTER)}|^)[3-5]\d\d(?![\w-]|[.,:]\d)"
    rf"|'[3-5]\d\d (?:{_PHRASES})'|(?<![\w'.-])[3-5]\d\d(?=:? (?:{_PHRASES}))|(?<=\[Errno )-?\d+"
)
_CODES = re.compile(f"({_CODE})", re.IGNORECASE)
"""An HTTP status or a system's error number, which tells causes apart."""
_NAMES = re.compile(r"(?<!\w)('[A-Za-z_][A-Za-z_.]*\d?')")
_ABOUT_NAMES = {
    f"{one}Error" for one in ("Key", "Attribute", "Name", "Type", "Import", "ModuleNotFound")
}
"""In their messages a quoted name is the cause, and no value."""
_KEPT = "\N{OBJECT REPLACEMENT CHARACTER}"
_DIGITS = re.compile(r"\d+")
_LISTS = re.compile(r"\*(?:[,:]? ?\*)+")


@dataclass(frozen=True)
class Cause:
    """The failed and retrying tasks of a queue whose errors differ only in their values."""

    pattern: str
    """The error's first line, with a `*` for each value."""
    count: int
    example_reason: str
    """Of the latest failure, with its traceback."""
    example_id: str
    first_age: float
    """Seconds since the earliest of these failures."""
    last_age: float
    retrying: int = 0
    """How many of them wait for their next attempt. The others have failed for good."""
    queue: str = ""


def pattern_of(reason: str) -> str:
    """What is left of a failure's reason without ids, numbers, addresses and quoted values."""
    line = reason.strip().partition("\n")[0][:MAX_LINE]
    name = _EXCEPTION_NAME.findall(line)[0]
    telling = _NAMES if name.removesuffix(": ") in _ABOUT_NAMES else _CODES
    parts = telling.split(line.removeprefix(name))
    # With its numbers made alike, a message is usually in the cache.
    masked = _without_values(_DIGITS.sub("0", _KEPT.join(parts[::2]))).split(_KEPT)
    if len(masked) == len(parts[::2]):  # else a code was part of a value
        parts[::2] = masked
        message = "".join(parts)
    else:
        message = _without_values(_DIGITS.sub("0", line.removeprefix(name)))
    return " ".join(f"{name}{message}".split()) or "(no reason)"


@functools.lru_cache(maxsize=1024)
def _without_values(message: str) -> str:
    unquoted = _JSON_WORDS.sub(r"\1\3: \2", message)
    return _LISTS.sub("*", _VARYING.sub("*", unquoted))


@blocking
def causes(
    connection: Connection,
    queue: str | None = None,
    limit: int | None = None,
    *,
    progress: Progress | None = None,
) -> Steps[list[Cause]]:
    """Why the tasks of a queue, or of all, are failing: the `limit` commonest causes."""
    most = None if limit is None else options.whole("limit", limit, 0, FOR_EVER)
    session, found, read = connection.session, dict[tuple[str, str], Cause](), 0
    if queue is None:
        infos = yield from queues.all_infos(session)
        names = [info.queue for info in infos if info.failed or info.scheduled or info.ready]
    else:
        names = [options.name("A queue's name", queue)]
    for name, state in itertools.product(names, _FAILING):
        pages = Pages(session, name, state, reasons=True)
        while page := (yield from pages.next()):
            groups: dict[str, list[Listed]] = {}
            for task in page:
                groups.setdefault(pattern_of(task.reason), []).append(task)
            for pattern, tasks in groups.items():
                cause = _cause(name, pattern, tasks, is_retrying=state == "retrying")
                found[name, pattern] = _merged(found.get((name, pattern)), cause)
            if progress:
                progress(read := read + len(page))
    return sorted(found.values(), key=lambda cause: (-cause.count, cause.last_age))[:most]


def _cause(queue: str, pattern: str, tasks: list[Listed], *, is_retrying: bool) -> Cause:
    latest, *_ = by_age = sorted(tasks, key=lambda task: task.age)
    ages, retrying = (by_age[-1].age, latest.age), len(tasks) * is_retrying
    return Cause(pattern, len(tasks), latest.reason, latest.id, *ages, retrying, queue)


def _merged(known: Cause | None, new: Cause) -> Cause:
    if known is None:
        return new
    latest = min(known, new, key=lambda cause: cause.last_age)
    first_age = max(known.first_age, new.first_age)
    return replace(
        latest,
        count=known.count + new.count,
        retrying=known.retrying + new.retrying,
        first_age=first_age,
    )


class _OfCause(actions.Selection):
    """Its `error` is a whole pattern, not text to find."""

    def matches(self, task: Listed) -> bool:
        of_any_cause = actions.Selection(*self._replace(error=None))
        return pattern_of(task.reason) == self.error and of_any_cause.matches(task)


@blocking
def retry_cause(
    connection: Connection,
    queue: str,
    pattern: str,
    *,
    now: bool = False,
    limit: int | None = None,
    older_than: Duration | None = None,
    newer_than: Duration | None = None,
    spread: Duration = 0,
    dry_run: bool = False,
    progress: Progress | None = None,
    **filter: Unpack[Filter],
) -> Steps[int]:
    """As `Queue.retry`, for the failed tasks of the cause that has this pattern."""
    name = options.name("A queue's name", queue)
    selection = _OfCause.parse("failed", limit, pattern, older_than, newer_than, filter).in_backoff(
        now
    )
    return actions.retry_all(connection.session, name, selection, spread, dry_run, progress)


acauses = awaitable(causes)
aretry_cause = awaitable(retry_cause)
