"""Ids for the application's new records, made as PocketBase would make them.

A task's id tells the time, and an app may count on its own being secret. So these are random.
"""

import asyncio
import contextlib
import math
import time

from rstr.xeger import Xeger

from pbqueue.engine import calls
from pbqueue.errors import InvalidOption, ServerUnavailable
from pbqueue.wire.drivers import run
from pbqueue.wire.session import Session

USUAL = "[a-z0-9]{15}"
REMEMBER_FOR = 300


class RecordIds:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._patterns: dict[str, str] | None = None
        self._asked_at: dict[str, float] = {}

    def learn(self, patterns: dict[str, str]) -> None:
        """A worker is told them as it starts, so an outage leaves its jobs with no guess."""
        self._patterns = patterns

    def new(self, collection: str) -> str:
        if not (pattern := self._pattern(collection.lower())):
            raise InvalidOption(f"{collection} makes no ids of its own. Give the record an id.")
        return Xeger(star_plus_limit=6).xeger(pattern)

    def _pattern(self, collection: str) -> str:
        """The id is wanted at once, so this blocks. An event loop is not held up by an outage."""
        if time.monotonic() > self._asked_at.get(collection, -math.inf) + REMEMBER_FOR:
            can_wait = self._patterns is None and not asyncio._get_running_loop()
            with contextlib.suppress(ServerUnavailable):
                session = self._session if can_wait else self._session.impatient(2)
                self.learn(run(calls.query(session, "id_patterns")))
                self._asked_at[collection] = time.monotonic()
        return (self._patterns or {}).get(collection, USUAL)
