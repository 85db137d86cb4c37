"""Reading an API rule, to tell whether a limited login would pass it."""

import operator
import re
from collections import deque
from collections.abc import Callable

from pbqueue.engine.install.schema import ACCOUNTS, ACCOUNTS_ID

AUTH = "@request.auth."
_TOKEN = re.compile(
    r"""//.* | ( "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' | && | \|\| | [()] | [?!=<>~]+
                 | [\w@.:-]+ (?:\([^()]*\))? )""",
    re.VERBOSE,
)
_UNIQUE = "\uffff"  # stands for a value that equals no other
_LOGIN = {
    "collectionId": ACCOUNTS_ID,
    "collectionName": ACCOUNTS,
    **dict.fromkeys(("id", "email", "name", "created", "updated"), _UNIQUE),
}
_COMPARISONS: dict[str, Callable[[str, str], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "~": operator.contains,
    "!~": lambda text, part: part not in text,
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
}


def opens_to_accounts(rule: str | None) -> bool:
    """Whether a limited login passes where a guest does not.

    What the rule asks of the record cannot be known, so it is tried as met and as unmet.
    """
    tokens = list(filter(None, _TOKEN.findall(rule or "")))
    return bool(tokens) and any(
        _Trial(tokens, _LOGIN, met).any_of() and not _Trial(tokens, {}, met).any_of()
        for met in (True, False)
    )


def may_admit_accounts(rule: str | None) -> bool:
    """Whether a limited login could pass, for some record."""
    tokens = list(filter(None, _TOKEN.findall(rule or "")))
    return rule is not None and (not tokens or _Trial(tokens, _LOGIN, True).any_of())


class _Trial:
    """One evaluation of a rule, for a caller whose auth record has these fields."""

    def __init__(self, tokens: list[str], caller: dict[str, str], record_fits: bool) -> None:
        self._tokens = deque(tokens)
        self._caller = caller
        self._record_fits = record_fits

    def any_of(self) -> bool:
        return any(self._joined("||", self._all_of))

    def _all_of(self) -> bool:
        return all(self._joined("&&", self._term))

    def _joined(self, joint: str, part: Callable[[], bool]) -> list[bool]:
        values = [part()]
        while self._tokens and self._tokens[0] == joint:
            self._take()
            values.append(part())
        return values

    def _term(self) -> bool:
        if (left := self._take()) == "(":
            value = self.any_of()
            self._take()
            return value
        compare, right = _COMPARISONS.get(self._take().lstrip("?")), self._take()
        if not compare or AUTH not in left + right:
            return self._record_fits
        return compare(self._value(left), self._value(right))

    def _value(self, operand: str) -> str:
        if operand.startswith(AUTH):
            return self._caller.get(operand.removeprefix(AUTH).partition(":")[0], "")
        return "" if operand in ("null", "false", "0") else operand.strip("\"'")

    def _take(self) -> str:
        return self._tokens.popleft() if self._tokens else ""
