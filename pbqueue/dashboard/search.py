"""What the search box takes, and one bounded part of the search."""

import re
from typing import Any

from pbqueue.engine import search
from pbqueue.model.values import STATES
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

MOST_FOUND = 50
MOST_CALLS = 40

_TERM = re.compile(r'(?<!\S)(key|group|tenant|owner|meta):(?:"([^"]*)"|(\S*))')


def filter_of(words: str) -> dict[str, Any]:
    """As in `tenant:acme key:"a b" meta:request_id=r1 some text`."""
    given: dict[str, Any] = {}
    for name, quoted, bare in _TERM.findall(words):
        if name == "meta":
            key, _, value = (quoted or bare).partition("=")
            given.setdefault("meta", {})[key] = value
        else:
            given[name] = quoted or bare
    if (text := _TERM.sub("", words).strip()) or not given:
        given["text"] = text
    return given


def find(session: Session, words: str, after: str) -> Steps[tuple[list[str], str | None]]:
    """The first matches, and the id after which to go on if there may be more."""
    searching = search.Search(session, "", STATES, search.checked(filter_of(words)), after=after)
    found: list[str] = []
    for _ in range(MOST_CALLS):
        found += (task.id for task in (yield from searching.step()))
        if len(found) > MOST_FOUND:
            return found[:MOST_FOUND], found[MOST_FOUND - 1]
        if searching.is_over:
            return found, None
    return found, searching.after
