"""Finding tasks by what they hold, in bounded steps."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from pbqueue.engine import calls
from pbqueue.engine.tasks import PAGE, Listed, Picked
from pbqueue.model import options
from pbqueue.wire.server import dump
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

MAX_TEXT = 4000


class Filter(TypedDict, total=False):
    """A task must match all that are given."""

    key: str
    group: str
    tenant: str
    owner: str
    meta: Mapping[str, str]
    """It has each of these pairs."""
    text: str
    """Its payload's JSON holds this, in any case."""


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """None and blanks, as from an unset variable, are refused: they would match every task."""
    params: dict[str, Any] = {}
    for name, value in given.items():
        if name not in Filter.__annotations__:
            raise options.invalid("A filter", name, f"one of {', '.join(Filter.__annotations__)}")
        if name == "meta":
            if not options.meta(value):
                raise options.invalid(name, value, "at least one pair")
            params[name] = dict(value)
        elif name == "text":
            if not (isinstance(value, str) and value.strip() and value.isprintable()):
                raise options.invalid(name, value, "one line of text to find in the payload")
            if len(value) > MAX_TEXT:
                raise options.invalid(name, value, f"at most {MAX_TEXT:,} characters")
            params |= {"text": _pattern(value), "quoted": _pattern(dump(value)[1:-1])}
        elif name == "tenant" and isinstance(value, str) and value:  # a bound field may hold any
            params[name] = value
        else:
            params[name] = options.name(name, value)
    return params


def _pattern(text: str) -> str:
    """SQLite lowers only ASCII, so other letters match in each of their cases."""
    parts = []
    for one in text:
        cases = {one.lower()} if one.isascii() else {one, one.lower(), one.upper()}
        listed = "".join(sorted(case for case in cases if len(case) == 1))
        parts.append(f"[{listed}]" if len(listed) > 1 or one in "*?[" else listed)
    return f"*{''.join(parts)}*"


class Search:
    """As `Pages`, in the order of their ids. It ends with the tasks that there were at first."""

    def __init__(
        self,
        session: Session,
        queue: str,
        states: Sequence[Picked],
        params: dict[str, Any],
        *,
        reasons: bool = False,
        after: str = "",
    ) -> None:
        """The queue '' stands for all."""
        self._session = session
        self._queue = queue
        self._params = params | {"states": states, "reasons": reasons}
        self.after = after
        self._last: str | None = None
        self.clock = 0.0

    @property
    def is_over(self) -> bool:
        return self._last is not None and self.after >= self._last

    def next(self) -> Steps[list[Listed]]:
        """Empty at the end."""
        while not self.is_over:
            if found := (yield from self.step()):
                return found
        return []

    def step(self) -> Steps[list[Listed]]:
        """One call."""
        params = self._params | {"after": self.after, "last": self._last}
        reply = yield from calls.query(self._session, "search", self._queue, params)
        self.clock, self._last, until, rows = reply
        self.after = rows[-1][0] if len(rows) == PAGE else until or self._last or ""
        return [Listed(task_id, age or 0, reason) for task_id, age, reason in rows]
