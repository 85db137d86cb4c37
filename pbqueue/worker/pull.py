"""Pull style: the caller asks for each job, and settles it."""

import contextlib
import math
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future, InvalidStateError
from typing import Generic, Protocol, Self, TypeVar

from pbqueue import options
from pbqueue.codec import Codec
from pbqueue.engine import calls
from pbqueue.errors import InvalidOption, PayloadError, ServerUnavailable
from pbqueue.options import Duration
from pbqueue.wire.drivers import arun, awaitable, blocking, run
from pbqueue.wire.steps import Steps, Wait
from pbqueue.worker import direct, handler, outcomes
from pbqueue.worker.claim import Held, Settled
from pbqueue.worker.feed import FLUSH, Feed
from pbqueue.worker.handling import decode, failure
from pbqueue.worker.job import Job
from pbqueue.worker.loop import Worker
from pbqueue.worker.prefetch import Prefetch, Setting
from pbqueue.worker.source import Source

T = TypeVar("T")


class Pullable(Protocol[T]):
    """What a consumer needs of a queue."""

    name: str

    @property
    def codec(self) -> Codec[T]: ...
    def source(self) -> Source: ...


class Bell:
    """Wakes the one caller who waits for a job."""

    def __init__(self) -> None:
        self.future: Future[None] = Future()

    def ring(self) -> None:
        with contextlib.suppress(InvalidStateError):
            self.future.set_result(None)


class PullFeed(Feed):
    """Its capacity is 1 only while the caller waits, so that a slow caller hoards nothing."""

    def __init__(
        self, source: Source, bell: Bell, lease: float, max_stalls: int, prefetch: Setting
    ) -> None:
        worker = source.session.local(Worker)
        super().__init__(source, worker, 0, lease, max_stalls, Prefetch(prefetch, 1))
        self._bell = bell
        self.give_up_at = math.inf

    def offer(self) -> None:
        self._bell.ring()

    def found_nothing(self) -> bool:
        """Whether the server has been asked, and nothing is on its way."""
        asked = not self.rung and self.dry_at >= self.turned_at > -math.inf and self.look_at > 0
        return asked and not self.count and not self.worker.keeper.due

    def tend(self, now: float) -> float:
        if now >= self.give_up_at and self.found_nothing():
            self._bell.ring()
        return super().tend(now)

    def finish(self, error: BaseException | None) -> None:
        super().finish(error)
        self._bell.ring()


def _next_job(
    feeds: dict[str, PullFeed], bell: Bell, timeout: float | None, is_open: list[bool]
) -> Steps[Held | None]:
    """The queues take turns. Even with no time to wait, each is asked once."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    try:
        while is_open[0]:
            bell.future = Future()
            for name, feed in list(feeds.items()):
                if feed.closed.done():
                    feed.closed.result()
                while held := feed.take():
                    if decode(held):
                        if feeds.pop(name, None):
                            feeds[name] = feed
                        return held
                if not feed.capacity:
                    feed.capacity, feed.give_up_at = 1, deadline
                    feed.worker.wake()
            left = deadline - time.monotonic()
            if left <= 0 and all(feed.found_nothing() for feed in list(feeds.values())):
                break
            if left < -FLUSH and not all(feed.worker.link.is_up for feed in list(feeds.values())):
                raise ServerUnavailable("PocketBase is not answering, so there may be tasks.")
            yield Wait(bell.future, None if timeout is None else left if left > 0 else 0.05)
        return None
    finally:
        for feed in list(feeds.values()):
            feed.capacity, feed.give_up_at = 0, math.inf


def _check_login(source: Source) -> Steps[None]:
    if not source.session.token:
        yield from calls.query(source.session, "ping")


def reserve(
    source: Source, timeout: float | None, lease: float, max_stalls: int
) -> Steps[Held | None]:
    yield from _check_login(source)
    bell = Bell()
    feed = PullFeed(source, bell, lease, max_stalls, prefetch=0)
    feed.renews = False
    feed.worker.attach(feed)
    try:
        held = yield from _next_job({source.name: feed}, bell, timeout, [True])
        if held:
            feed.claims.pop(held.claim.id, None)  # from here on it is the caller's alone
        return held
    finally:
        feed.stop(0)


class Consumer(Generic[T]):
    """An iterator, sync or async, of the jobs of some queues. Their leases renew themselves.

    Asking for the next job acknowledges the last, unless it was settled. Leaving the loop
    gives it back. The loop ends after `timeout` with no job, or on `close`.
    """

    def __init__(
        self,
        *queues: Pullable[T],
        timeout: Duration | None = None,
        lease: Duration = handler.LEASE,
        prefetch: Setting = "auto",
        max_stalls: int = handler.MAX_STALLS,
    ) -> None:
        self._timeout = options.seconds_or_none("timeout", timeout)
        self._lease = handler.lease_seconds(lease)
        self._prefetch = handler.prefetch_setting(prefetch)
        self._max_stalls = handler.stall_limit(max_stalls)
        self._bell = Bell()
        self._feeds: dict[str, PullFeed] = {}
        self._leaving: list[PullFeed] = []
        self._unopened = {queue.name: queue for queue in queues}
        self._is_open = [True]
        self._started = False
        self._current: Held | None = None

    def add(self, queue: Pullable[T]) -> None:
        """Take from this queue too. Safe from any thread."""
        if not self._is_open[0]:
            raise InvalidOption("This consumer has ended. Make another with consume().")
        if not self._started:
            self._unopened[queue.name] = queue
        elif queue.name not in self._feeds:
            feed = PullFeed(
                queue.source(), self._bell, self._lease, self._max_stalls, self._prefetch
            )
            self._feeds[queue.name] = feed
            feed.worker.attach(feed)
            self._bell.ring()

    def remove(self, queue: Pullable[T]) -> None:
        """Take no more from this queue. A job of its that is under way stays good."""
        self._unopened.pop(queue.name, None)
        if feed := self._feeds.pop(queue.name, None):
            self._leaving = [*(old for old in self._leaving if not old.closed.done()), feed]
            feed.stop(options.CENTURY)

    def _next(self) -> Steps[Job[T] | None]:
        if not self._started and self._is_open[0]:
            for queue in list(self._unopened.values()):
                yield from _check_login(queue.source())
            self._started = True
            while self._unopened:
                self.add(self._unopened.popitem()[1])
        held, self._current = self._current, None
        if held:
            yield from _acknowledge(held)
        self._current = yield from _next_job(self._feeds, self._bell, self._timeout, self._is_open)
        if self._current is None:
            yield from self._close()
            return None
        return Job(self._current)

    @blocking
    def close(self) -> Steps[None]:
        """End the loop, and give back the jobs that are not settled. Safe from any thread."""
        return self._close()

    aclose = awaitable(close)

    def _close(self) -> Steps[None]:
        self._is_open[0] = False
        self._current = None
        self._bell.ring()
        feeds = [*self._feeds.values(), *self._leaving]
        for feed in feeds:
            feed.stop(0)
        for feed in feeds:
            yield Wait(feed.closed, 2 * FLUSH)

    def __next__(self) -> Job[T]:
        if (job := run(self._next())) is None:
            raise StopIteration
        return job

    async def __anext__(self) -> Job[T]:
        if (job := await arun(self._next())) is None:
            raise StopAsyncIteration
        return job

    def __iter__(self) -> Iterator[Job[T]]:
        with self:
            while job := run(self._next()):
                yield job

    async def __aiter__(self) -> AsyncIterator[Job[T]]:
        async with self:
            while job := await arun(self._next()):
                yield job

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _acknowledge(held: Held) -> Steps[None]:
    """The control thread sends it, so a slow consumer delays no acknowledgement."""
    feed, now = held.claim.feed, time.monotonic()
    feed.prefetch.record(now - held.started, now)
    if held.chosen:
        return
    if held.stop:
        feed.settle(held, outcomes.given_back())  # the server turns this into a cancel
    elif feed.is_plain(held):
        feed.acknowledge(held)
    else:
        try:
            settled = Settled(held, outcomes.succeeded(held, None))
        except PayloadError as error:
            settled = failure(held, PayloadError(f"{error} Call job.ack(result)."), None)
        if held.writes:
            yield from direct.settle(settled)
        else:
            feed.settle(*settled)
        held.chosen = settled
    held.chosen = held.chosen or Settled(held, {"state": "succeeded"})


consume = Consumer
"""`consume(emails, texts)` reads better at the head of a loop."""
