"""Making a repeated reading with one request.

A page that refreshes makes nearly the same queries each time. So those of its last reading are all
sent at once, and each is then answered from that reply. Only the new ones cost a request.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

MOST_QUERIES = 60

Asked = tuple[str, str, str]
"""A query's verb, queue and JSON of parameters."""


class Reading:
    def __init__(self) -> None:
        self.asked: dict[Asked, None] = {}
        self.replies: dict[Asked, str] = {}

    def ask(self, query: Asked) -> str | None:
        if len(self.asked) < MOST_QUERIES:
            self.asked[query] = None
        return self.replies.get(query)


current: ContextVar[Reading | None] = ContextVar("pbqueue_reading", default=None)


@contextlib.contextmanager
def using(reading: Reading | None) -> Iterator[None]:
    token = current.set(reading)
    try:
        yield
    finally:
        current.reset(token)
        if reading:
            reading.replies.clear()
