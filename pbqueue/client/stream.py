"""Reading a task's output as it is emitted."""

import contextlib
import math
import time
import weakref
from collections import deque
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from pbqueue.engine import output
from pbqueue.engine.calls import OUTPUT, REPORTS
from pbqueue.engine.notifications import COMMAND_TOPIC, ENDS_NOTHING, OUTCOME_TOPIC
from pbqueue.errors import TaskNotFound, WaitTimeout, ending
from pbqueue.model import options
from pbqueue.model.codec import Codec
from pbqueue.model.values import ENDED
from pbqueue.wire import realtime
from pbqueue.wire.drivers import arun, run
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Pause, Steps, Wait
from pbqueue.worker.config import Intervals

T = TypeVar("T")

POLL = 60.0  # the net under a realtime stream that has died silently
LEAST_GAP = 0.02
_TOPICS = COMMAND_TOPIC | OUTCOME_TOPIC | {OUTPUT: "task"}


@dataclass(frozen=True)
class Withdrawn:
    """Stands in a stream where chunks that the reader has got turn out not to count.

    Their step did not finish, and runs again. Unless steps run at once, they are the latest.
    """

    offsets: tuple[int, ...]

    @property
    def count(self) -> int:
        return len(self.offsets)


class _Hints:
    """Tells one reader that its task may have changed."""

    def __init__(self, task_id: str) -> None:
        self._task_id = task_id
        self.next = Future[None]()

    def on_event(self, collection: str, action: str, record: dict[str, Any]) -> None:
        if collection in (OUTPUT, REPORTS):
            if self._task_id in (record.get("task") or record.get("ended", "")):
                self.on_subscribed()
        elif record["verb"] not in ENDS_NOTHING:
            self.on_subscribed()

    def on_subscribed(self) -> None:
        with contextlib.suppress(InvalidStateError):
            self.next.set_result(None)


class Stream(Generic[T]):
    """For `for` and `async for`. It ends with the task, and raises if that did not succeed."""

    def __init__(
        self,
        session: Session,
        queue: str,
        task_id: str,
        codec: Codec[T],
        *,
        offset: int,
        wait: float,
        is_kept: bool,
    ) -> None:
        self._session = session
        self._queue = queue
        self._task_id = task_id
        self._codec = codec
        self._timeout = wait
        self._is_kept = is_kept
        self.offset = offset
        """Where a new stream would go on from here."""
        self._read_until = offset
        self._unread: deque[tuple[int, str | Withdrawn]] = deque()
        self._skipped: set[int] = set()
        """Positions that were withdrawn before this reader came to them."""
        self._page: output.Page | None = None
        self._hints = _Hints(task_id)
        leave = session.local(realtime.Stream).leave
        self._stop_listening = weakref.finalize(self, leave, self._hints)

    def __iter__(self) -> "Stream[T]":
        return self

    def __next__(self) -> T | Withdrawn:
        if not self._unread:
            run(self._fetch())
        if not self._unread:
            raise StopIteration
        return self._take()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T | Withdrawn:
        if not self._unread:
            await arun(self._fetch())
        if not self._unread:
            raise StopAsyncIteration
        return self._take()

    def _take(self) -> T | Withdrawn:
        position, item = self._unread.popleft()
        self.offset = position + 1
        return item if isinstance(item, Withdrawn) else self._codec.decode(item, "chunk")

    def _fetch(self) -> Steps[None]:
        """Until there is something to take, or the output has ended."""
        give_up_at = time.monotonic() + self._timeout
        while not self._unread:
            if (page := self._page) and not page.has_more:
                if page.state in ENDED:
                    self._stop_listening()
                    if page.state == "succeeded":
                        return
                    raise ending(self._task_id, page.state, page.reason)
                yield from self._wait(page, give_up_at)
            self._hints.next = Future()
            self._accept((yield from output.read(self._session, self._task_id, self._read_until)))

    def _wait(self, page: output.Page, give_up_at: float) -> Steps[None]:
        if (left := give_up_at - time.monotonic()) <= 0:
            raise WaitTimeout(
                f"Task {self._task_id} is {page.state}, and has emitted nothing new "
                f"for {self._timeout:g} s."
            )
        self._session.local(realtime.Stream).listen(self._hints, _TOPICS)
        yield Pause(min(left, max(LEAST_GAP, self._session.local(Intervals.of).pace)))
        yield Wait(self._hints.next, max(0, min(left, POLL)))

    def _accept(self, page: output.Page) -> None:
        if page.queue != self._queue:
            raise TaskNotFound(f"Queue {self._queue!r} has no task {self._task_id!r}.")
        if not (self._is_kept or page.is_kept or page.state in ENDED):
            raise options.not_kept(self._task_id)
        self._page, withdrawn = page._replace(records=[]), page.withdrawn_positions()
        for record in page.records:
            if record.withdrawn and record.position >= self._read_until:
                if seen := [p for p in record.withdrawn_positions() if p not in self._skipped]:
                    self._unread.append((record.position, Withdrawn(tuple(seen))))
            elif not record.withdrawn:
                for position, chunk in enumerate(record.chunks.split("\n"), record.position):
                    if position >= self._read_until and position in withdrawn:
                        self._skipped.add(position)
                    elif position >= self._read_until:
                        self._unread.append((position, chunk))
            self._read_until = max(self._read_until, record.end)


def timeout_of(timeout: object) -> float:
    seconds = options.seconds_or_none("timeout", timeout)
    return math.inf if seconds is None else seconds
