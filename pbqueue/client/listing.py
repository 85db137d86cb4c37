"""A queue's tasks as a lazy sequence, for `for` and `async for`."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any, Generic, TypeVar

from pydantic_core import from_json

from pbqueue.engine import queues, search, tasks
from pbqueue.model.codec import Codec
from pbqueue.model.values import STATES, State, Task
from pbqueue.wire.drivers import arun, run
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

T = TypeVar("T")


class Tasks(Generic[T]):
    """Ready tasks come in the order in which they will run, and others by `due`.

    With a filter, all come in the order of their ids, which rise with time.

    It is no snapshot: a task that changes state meanwhile may be missed, or come twice.
    """

    def __init__(
        self,
        session: Session,
        queue: str,
        state: State | None,
        codec: Codec[T] | None,
        given: search.Filter,
    ) -> None:
        self._session = session
        self._queue = queue
        self._state = tasks.checked_state(state) if state is not None else None
        self._codec = codec
        self._filter = search.checked(given)

    def __bool__(self) -> bool:
        return any(True for _ in self)

    def __iter__(self) -> Iterator[Task[T]]:
        pages, ids = self._pages(), list[str]()
        run(queues.infos(self._session, [self._queue], stored=True))
        while some := run(self._next(pages, ids)):
            yield from some

    async def __aiter__(self) -> AsyncIterator[Task[T]]:
        pages, ids = self._pages(), list[str]()
        await arun(queues.infos(self._session, [self._queue], stored=True))
        while some := await arun(self._next(pages, ids)):
            for task in some:
                yield task

    def _pages(self) -> tasks.Pages | search.Search:
        if not self._filter:
            return tasks.Pages(self._session, self._queue, self._state)
        states = [self._state] if self._state else STATES
        return search.Search(self._session, self._queue, states, self._filter)

    def _next(self, pages: tasks.Pages | search.Search, ids: list[str]) -> Steps[list[Task[T]]]:
        """About a megabyte of tasks. `ids` holds the rest of the page."""
        while True:
            ids += [] if ids else [listed.id for listed in (yield from pages.next())]
            if not ids:
                return []
            shown = yield from tasks.show_some(self._session, ids, payloads=bool(self._codec))
            del ids[: len(shown)]
            found = [one for one in shown if one and self._state in (None, one.status.state)]
            if found:
                return [with_payload(one, self._codec) for one in found]


def with_payload(shown: tasks.Shown, codec: Codec[T] | None) -> Task[T]:
    task: Any = _best_reading(shown.payload, codec) if codec else None
    return Task(**vars(shown.status), task=task)


def _best_reading(payload: str, codec: Codec[Any]) -> Any:
    """Those who list tasks often look for the very ones that do not fit."""
    for decode in (codec.decode, from_json):
        with contextlib.suppress(Exception):
            return decode(payload)
    return payload
