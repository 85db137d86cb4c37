"""Failed tasks, grouped by cause."""

import functools
import re
from dataclasses import dataclass, replace

from pbqueue.client.connection import Connection
from pbqueue.engine import actions
from pbqueue.engine.calls import FOR_EVER
from pbqueue.engine.queues import Progress
from pbqueue.engine.tasks import Listed, Pages
from pbqueue.model import options
from pbqueue.model.options import Duration
from pbqueue.wire.drivers import awaitable, blocking
from pbqueue.wire.steps import Steps

MAX_LINE = 300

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
_DIGITS = re.compile(r"\d+")
_LISTS = re.compile(r"\*(?:[,:]? ?\*)+")


@dataclass(frozen=True)
class Cause:
    """The failed tasks of a queue whose errors differ only in their values."""

    pattern: str
    """The error's first line, with a `*` for each value."""
    count: int
    example_reason: str
    """Of the latest failure, with its traceback."""
    example_id: str
    first_age: float
    """Seconds since the earliest of these failures."""
    last_age: float


def pattern_of(reason: str) -> str:
    """What is left of a failure's reason without ids, numbers, addresses and quoted values."""
    line = reason.strip().partition("\n")[0][:MAX_LINE]
    name = _EXCEPTION_NAME.findall(line)[0]
    # With its numbers made alike, a message is usually in the cache.
    message = _without_values(_DIGITS.sub("0", line.removeprefix(name)))
    return " ".join(f"{name}{message}".split()) or "(no reason)"


@functools.lru_cache(maxsize=1024)
def _without_values(message: str) -> str:
    unquoted = _JSON_WORDS.sub(r"\1\3: \2", message)
    return _LISTS.sub("*", _VARYING.sub("*", unquoted))


@blocking
def causes(
    connection: Connection,
    queue: str,
    limit: int | None = None,
    *,
    progress: Progress | None = None,
) -> Steps[list[Cause]]:
    """Why a queue's failed tasks failed: the `limit` commonest causes, the commonest first."""
    most = None if limit is None else options.whole("limit", limit, 0, FOR_EVER)
    name = options.name("A queue's name", queue)
    pages = Pages(connection.session, name, "failed", reasons=True)
    found: dict[str, Cause] = {}
    read = 0
    while page := (yield from pages.next()):
        groups: dict[str, list[Listed]] = {}
        for task in page:
            groups.setdefault(pattern_of(task.reason), []).append(task)
        for pattern, tasks in groups.items():
            found[pattern] = _merged(found.get(pattern), _cause(pattern, tasks))
        if progress:
            progress(read := read + len(page))
    return sorted(found.values(), key=lambda cause: (-cause.count, cause.last_age))[:most]


def _cause(pattern: str, tasks: list[Listed]) -> Cause:
    latest, *_ = by_age = sorted(tasks, key=lambda task: task.age)
    return Cause(pattern, len(tasks), latest.reason, latest.id, by_age[-1].age, latest.age)


def _merged(known: Cause | None, new: Cause) -> Cause:
    if known is None:
        return new
    latest = min(known, new, key=lambda cause: cause.last_age)
    first_age = max(known.first_age, new.first_age)
    return replace(latest, count=known.count + new.count, first_age=first_age)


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
    limit: int | None = None,
    older_than: Duration | None = None,
    newer_than: Duration | None = None,
    spread: Duration = 0,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Steps[int]:
    """As `Queue.retry`, for the failed tasks of the cause that has this pattern."""
    name = options.name("A queue's name", queue)
    selection = _OfCause.parse("failed", limit, pattern, older_than, newer_than)
    return actions.retry_all(connection.session, name, selection, spread, dry_run, progress)


acauses = awaitable(causes)
aretry_cause = awaitable(retry_cause)
