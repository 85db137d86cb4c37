"""Pull style: the caller asks for each job, and settles it."""

import atexit
import contextlib
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any, Generic, Protocol, Self, TypeVar

from pbqueue.errors import InvalidOption, LeaseLost, PayloadError, RecordError
from pbqueue.model import options
from pbqueue.model.options import Duration
from pbqueue.wire.drivers import arun, awaitable, blocking, run
from pbqueue.wire.process import PerProcess
from pbqueue.wire.steps import Pause, Steps, Wait
from pbqueue.worker import direct, handler, outcomes
from pbqueue.worker.claim import Held, Settled
from pbqueue.worker.feed import FLUSH
from pbqueue.worker.handling import failure
from pbqueue.worker.job import Job
from pbqueue.worker.prefetch import Setting
from pbqueue.worker.source import Source
from pbqueue.worker.supply import ENDED, Supply

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_under_way = PerProcess(set["Consumer[Any]"])


class Decoder(Protocol[T_co]):
    def decode(self, text: str, /) -> T_co: ...


class Pullable(Protocol[T_co]):
    """What a consumer needs of a queue. It only reads, so queues of several types can mix."""

    @property
    def codec(self) -> Decoder[T_co]: ...
    def source(self) -> Source: ...


def reserve(
    source: Source, timeout: object, lease: object, max_stalls: object
) -> Steps[Job | None]:
    wait = options.seconds_or_none("timeout", timeout)
    supply = Supply(handler.lease_seconds(lease), handler.stall_limit(max_stalls), 0, renews=False)
    supply.add(source)
    try:
        held = yield from supply.next(wait)
    finally:
        supply.stop()
    return Job(held) if held else None


class Consumer(Generic[T]):
    """An iterator, sync or async, of the jobs of some queues. Their leases renew themselves.

    Asking for the next job acknowledges the last, unless it was settled. Leaving the loop
    gives it back. The loop ends after `timeout` with no job, or on `close`.
    Each thread or asyncio task that pulls needs a consumer of its own.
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
        self._supply = Supply(
            handler.lease_seconds(lease),
            handler.stall_limit(max_stalls),
            handler.prefetch_setting(prefetch),
            renews=True,
        )
        self._was_left = False
        for queue in queues:
            self.add(queue)

    def add(self, queue: Pullable[T]) -> None:
        """Take from this queue too. Safe from any thread."""
        self._supply.add(_source_of(queue))

    def remove(self, queue: Pullable[T]) -> None:
        """Take no more from this queue. A job of its that is under way stays good."""
        self._supply.remove(_source_of(queue))

    @blocking
    def close(self) -> Steps[None]:
        """End the loop, and give back the jobs that are not settled. Safe from any thread."""
        return self._close()

    aclose = awaitable(close)

    def _next(self, *, on_loop: bool = False) -> Steps[Job[T] | None]:
        supply = self._supply
        _under_way.get().add(self)
        last, supply.last = supply.last, None
        if last and not supply.stopped:
            supply.took(last)
            last.chosen = last.chosen or (yield from _acknowledge(last))
        if on_loop:  # prefetched jobs need no wait, which would starve the loop's other tasks
            yield Pause(0)
        if held := (yield from supply.next(self._timeout)):
            return Job(held)
        yield from self._close()
        return None

    def _close(self) -> Steps[None]:
        deadline = time.monotonic() + 2 * FLUSH
        for flushed in self._supply.stop():
            yield Wait(flushed, max(0, deadline - time.monotonic()))
        _under_way.get().discard(self)

    def __next__(self) -> Job[T]:
        if (job := run(self._next())) is None:
            raise StopIteration
        return job

    async def __anext__(self) -> Job[T]:
        if (job := await arun(self._next(on_loop=True))) is None:
            raise StopAsyncIteration
        return job

    # These are generators, because only a generator learns that its loop was left.

    def __iter__(self) -> Iterator[Job[T]]:
        with self, self._one_loop():
            while job := run(self._next()):
                yield job

    async def __aiter__(self) -> AsyncIterator[Job[T]]:
        async with self:
            with self._one_loop():
                while job := await arun(self._next(on_loop=True)):
                    yield job

    @contextlib.contextmanager
    def _one_loop(self) -> Iterator[None]:
        """Leaving a loop ends the consumer, so a second loop would silently find nothing."""
        if self._was_left:
            raise InvalidOption(ENDED)
        try:
            yield
        finally:
            self._was_left = not self._supply.stopped

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


consume = Consumer
"""`consume(emails, texts)` reads better at the head of a loop."""


def _source_of(queue: Pullable[object]) -> Source:
    if not hasattr(queue, "source"):
        raise options.invalid("What is consumed", queue, "a Queue, as in consume(emails, texts)")
    return queue.source()


def _acknowledge(held: Held) -> Steps[Settled]:
    """The control thread sends it, so a slow consumer delays no acknowledgement."""
    feed = held.claim.feed
    if held.stop is None and feed.is_plain(held):
        feed.acknowledge(held)
        return Settled(held, {"state": "succeeded"})
    settled = Settled(held, outcomes.given_back())  # if it was cancelled, the server says so
    try:
        if held.stop is None:
            success = Settled(held, outcomes.succeeded(held, None))
            if held.writes:
                yield from direct.settle(success)
            settled = success
    except PayloadError as error:
        settled = failure(held, PayloadError(f"{error} Call job.ack(result)."), None)
    except RecordError as error:
        settled = failure(held, error, None)
    except LeaseLost:
        pass
    finally:
        feed.settle(*settled)  # does nothing if it has been settled directly
    return settled


@atexit.register
def close_all() -> None:
    """Close every consumer of this process whose loop is still open."""
    for consumer in list(_under_way.get()):
        consumer.close()
