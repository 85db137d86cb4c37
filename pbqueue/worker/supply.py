"""The feeds of a caller who pulls, and the wait for the next job from any of them."""

import contextlib
import math
import threading
import time
from concurrent.futures import Future, InvalidStateError

from pbqueue.engine import calls
from pbqueue.engine.working import Grant, Turn
from pbqueue.errors import InvalidOption, ServerUnavailable
from pbqueue.model.options import CENTURY
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps, Wait
from pbqueue.worker.claim import Held
from pbqueue.worker.feed import FLUSH, Feed
from pbqueue.worker.handling import decode
from pbqueue.worker.loop import Worker
from pbqueue.worker.prefetch import Prefetch, Setting
from pbqueue.worker.source import Source

ASK_AGAIN = 0.05
ENDED = "This consumer has ended. Make another with consume()."


class PullFeed(Feed):
    """Its capacity is 1 only while the caller waits, so that a slow caller hoards nothing."""

    def __init__(self, source: Source, supply: "Supply") -> None:
        worker = source.session.local(Worker)
        super().__init__(source, worker, 0, supply.lease, supply.max_stalls, supply.prefetch)
        self.renews = supply.renews
        self.attached = False
        self.served_at = -math.inf
        self.empty_at = -math.inf
        """When we last asked the server and it had nothing, unless it has had something since."""
        self._supply = supply

    def offer(self) -> None:
        self._supply.wake()

    def accept(self, turn: Turn, grant: Grant, asked_at: float, clock: float) -> None:
        super().accept(turn, grant, asked_at, clock)
        keeper = self.worker.keeper
        upkeep_may_find_more = grant.upkeep_in <= 0 or keeper.due or asked_at < keeper.reaps_at
        if grant.tasks:
            self.empty_at = -math.inf
        elif turn.want and grant.dry and not (upkeep_may_find_more or self.count):
            self.empty_at = asked_at
            self._supply.wake()

    def give_up(self, held: Held) -> None:
        if held is self._supply.last and not self.renews:
            self.claims.pop(held.claim.id, None)  # a reserved job is the caller's alone
            self.worker.keep_listed_for(held.claim)
        else:
            super().give_up(held)

    def finish(self, error: BaseException | None) -> None:
        super().finish(error)
        self._supply.wake()


class Supply:
    """One caller at a time waits in `next`. Any thread may `add`, `remove` and `stop`."""

    def __init__(self, lease: float, max_stalls: int, prefetch: Setting, *, renews: bool) -> None:
        self.lease = lease
        self.max_stalls = max_stalls
        self.renews = renews
        # The feeds share it, or the one that has prefetched would starve those that have not.
        self.prefetch = Prefetch(prefetch, 1)
        self.last: Held | None = None
        """The job that `next` handed out last."""
        self.stopped = False
        self._lock = threading.RLock()  # a signal handler may `stop` in the middle of `next`
        self._feeds: dict[tuple[Session, str], PullFeed] = {}
        self._attached: list[PullFeed] = []
        self._woken: Future[None] = Future()

    def add(self, source: Source) -> None:
        with self._lock:
            if self.stopped:
                raise InvalidOption(ENDED)
            self._feeds.setdefault((source.session, source.name), PullFeed(source, self))
        self.wake()

    def remove(self, source: Source) -> None:
        """A job that is under way keeps its lease."""
        with self._lock:
            if feed := self._feeds.pop((source.session, source.name), None):
                feed.stop(CENTURY)

    def stop(self) -> list[Future[None]]:
        """Give back what is not settled. Each future is done once the server has a feed's share."""
        with self._lock:
            self.stopped, self._feeds = True, {}
            for feed in self._attached:
                feed.stop(0)
        self.wake()
        return [feed.closed for feed in self._attached]

    def wake(self) -> None:
        with contextlib.suppress(InvalidStateError):
            self._woken.set_result(None)

    def took(self, held: Held) -> None:
        """The caller is done with a job. Each feed's next turn comes after all the others'."""
        now = time.monotonic()
        self.prefetch.record((now - held.started) * max(1, len(self._feeds)), now)

    def next(self, timeout: float | None) -> Steps[Held | None]:
        """The queues take turns. However short the timeout, each is asked before giving up."""
        began = time.monotonic()
        deadline = began + (math.inf if timeout is None else timeout)
        try:
            while True:
                self._woken = Future()
                if self.stopped:
                    return None
                feeds = sorted(self._feeds.copy().values(), key=lambda feed: feed.served_at)
                for feed in feeds:
                    if not feed.attached:
                        yield from self._attach(feed)
                    if held := self._take(feed):
                        return held
                if (left := deadline - time.monotonic()) > 0:
                    yield Wait(self._woken, None if timeout is None else left)
                elif unsure := [feed for feed in feeds if feed.empty_at < began]:
                    _ask_again(unsure, patient=left > -FLUSH)
                    yield Wait(self._woken, ASK_AGAIN)
                else:
                    return None
        finally:
            for feed in self._attached:
                feed.capacity = 0

    def _attach(self, feed: PullFeed) -> Steps[None]:
        if not feed.source.session.token:  # a worker would take a wrong URL for an outage
            yield from calls.query(feed.source.session, "ping")
        with self._lock:
            if feed.stop_by is None and not self.stopped:
                self._attached = [*(f for f in self._attached if not f.closed.done()), feed]
                feed.attached, feed.capacity = True, 1
                feed.worker.attach(feed)

    def _take(self, feed: PullFeed) -> Held | None:
        """A job, or else a standing order for one."""
        if feed.closed.done():
            feed.closed.result()  # raises what ended the worker
        while held := feed.take():
            if decode(held):
                self.last, feed.served_at = held, held.started
                return held
        feed.capacity = 1
        if feed.rung:
            feed.worker.wake()
        return None


def _ask_again(feeds: list[PullFeed], *, patient: bool) -> None:
    for feed in feeds:
        if not (patient or feed.worker.link.is_up):
            raise ServerUnavailable("PocketBase is not answering, so there may be tasks.")
        if not feed.rung:
            feed.worker.ring(feed.source.name, look=True)
