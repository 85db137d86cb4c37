"""Pull style: the caller asks for each job, and settles it."""

import atexit
import contextlib
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any, Generic, Protocol, Self, TypeVar

from pbqueue.errors import InvalidOption, LeaseLost, PayloadError, RecordError
from pbqueue.model import options
from pbqueue.model.options import Duration
from pbqueue.wire.drivers import arun, awaitable, blocking, run
from pbqueue.wire.process import PerProcess
from pbqueue.wire.steps import Pause, Steps
from pbqueue.worker import handler, outcomes
from pbqueue.worker.claims import ClaimedTask, Completion
from pbqueue.worker.config import ClaimOptions, QueueConfig
from pbqueue.worker.job import Job, completer_of
from pbqueue.worker.pipeline import failure
from pbqueue.worker.prefetch import Setting
from pbqueue.worker.puller import ENDED, Puller
from pbqueue.worker.registry import Registration

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_under_way = PerProcess(set["Consumer[Any]"])


class Decoded(Protocol[T_co]):
    @property
    def task(self) -> T_co: ...


class Pullable(Protocol[T_co]):
    """What a consumer needs of a queue. It only reads, so queues of several types can mix."""

    def consume(self) -> Iterable[Decoded[T_co]]: ...
    @property
    def registration(self) -> Registration: ...


def reserve(
    queue: QueueConfig, timeout: object, lease: object, max_stalls: object
) -> Steps[Job | None]:
    wait = options.seconds_or_none("timeout", timeout)
    puller = Puller(_options(lease, max_stalls, renews=False), prefetch=0)
    puller.add(queue)
    try:
        task = yield from puller.next(wait)
    finally:
        puller.stop()
    return Job(task) if task else None


def _options(lease: object, max_stalls: object, *, renews: bool) -> ClaimOptions:
    checked = handler.lease_seconds(lease), handler.stall_limit(max_stalls)
    return ClaimOptions(*checked, pulled=True, renews=renews)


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
        self._puller = Puller(
            _options(lease, max_stalls, renews=True), handler.prefetch_setting(prefetch)
        )
        self._last: ClaimedTask | None = None
        self._was_left = False
        for queue in queues:
            self.add(queue)

    def add(self, queue: Pullable[T]) -> None:
        """Take from this queue too. Safe from any thread."""
        self._puller.add(_config_of(queue))

    def remove(self, queue: Pullable[T]) -> None:
        """Take no more from this queue. A job of its that is under way stays good."""
        self._puller.remove(_config_of(queue))

    @blocking
    def close(self) -> Steps[None]:
        """End the loop, and give back the jobs that are not settled. Safe from any thread."""
        return self._close()

    aclose = awaitable(close)

    def _next(self, *, on_loop: bool = False) -> Steps[Job[T] | None]:
        _under_way.get().add(self)
        last, self._last = self._last, None
        if last and not self._puller.stopped:
            self._puller.done_with(last)
            last.chosen = last.chosen or (yield from _acknowledge(last))
        if on_loop:  # prefetched jobs need no wait, which would starve the loop's other tasks
            yield Pause(0)
        self._last = yield from self._puller.next(self._timeout)
        if self._last:
            return Job(self._last)
        yield from self._close()
        return None

    def _close(self) -> Steps[None]:
        self._puller.stop()
        yield from self._puller.flush()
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
            self._was_left = not self._puller.stopped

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


def _config_of(queue: Pullable[object]) -> QueueConfig:
    if not hasattr(queue, "registration"):
        raise options.invalid("What is consumed", queue, "a Queue, as in consume(emails, texts)")
    return queue.registration.config()


def _acknowledge(task: ClaimedTask) -> Steps[Completion]:
    """The control thread sends it, so a slow consumer delays no acknowledgement."""
    completer = completer_of(task)
    completion = Completion(
        task, outcomes.given_back(task)
    )  # if it was cancelled, the server says so
    try:
        if task.stop is None:
            success = Completion(task, outcomes.succeeded(task, None))
            if task.writes:
                yield from completer.complete_and_wait(success)
            completion = success
    except PayloadError as error:
        completion = failure(task, PayloadError(f"{error} Call job.ack(result)."), None)
    except RecordError as error:
        completion = failure(task, error, None)
    except LeaseLost:
        pass
    finally:
        completer.complete(completion)  # does nothing after a commit
    return completion


@atexit.register
def close_all() -> None:
    """Close every consumer of this process whose loop is still open."""
    for consumer in list(_under_way.get()):
        consumer.close()
