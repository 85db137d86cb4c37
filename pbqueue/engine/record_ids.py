"""Ids for the application's new records, made as PocketBase would make them.

A task's id tells the time, and an app may count on its own being secret. So these are random.
"""

import asyncio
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
        self._patterns: dict[str, tuple[str, float]] = {}

    def new(self, collection: str) -> str:
        if not (pattern := self._pattern(collection)):
            raise InvalidOption(f"{collection} makes no ids of its own. Give the record an id.")
        return Xeger(star_plus_limit=6).xeger(pattern)

    def _pattern(self, collection: str) -> str:
        """The id is wanted at once, so this blocks. An event loop is not held up by an outage."""
        pattern, asked_at = self._patterns.get(collection, (USUAL, None))
        if asked_at is not None and time.monotonic() < asked_at + REMEMBER_FOR:
            return pattern
        can_wait = asked_at is None and not asyncio._get_running_loop()
        session = self._session if can_wait else self._session.impatient(2)
        try:
            found = run(calls.query(session, "id_pattern", params={"collection": collection}))
        except ServerUnavailable:
            return pattern
        if found is not None:  # else the commit will say that there is no such collection
            self._patterns[collection] = (pattern := found), time.monotonic()
        return pattern
