"""The control thread's line to the server: it notices outages, and waits them out."""

import logging
import random
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from pbqueue.errors import RequestTooLarge, ServerError, ServerUnavailable
from pbqueue.wire.drivers import run
from pbqueue.wire.session import TIMEOUT, Throttled
from pbqueue.wire.steps import Steps
from pbqueue.worker.source import Source

if TYPE_CHECKING:
    from pbqueue.worker.loop import Worker

T = TypeVar("T")

CALM_AFTER = 1.0


class Abandoned(ServerUnavailable):
    """Every consumer has stopped, and the server did not come back in time."""


class Link:
    def __init__(self, worker: "Worker") -> None:
        self._worker = worker
        self._failures = 0
        self._timeouts = 0
        self._retry_at = 0.0
        self.calm_at = 0.0
        """When the last outage has been over long enough for all workers to have renewed."""

    @property
    def is_up(self) -> bool:
        return not self._failures

    def persist(
        self, operation: Callable[..., Steps[T]], *args: Any, shrinks: bool = False, **how: Any
    ) -> T:
        """Repeat an operation until the server answers it.

        Raises `RequestTooLarge` only to a caller that `shrinks` its request then.
        """
        while True:
            self._worker.sit_out(self._retry_at)
            self._worker.reporter.renew_if_due()
            try:
                return self._try(operation, *args, **how)
            except (ServerUnavailable, ServerError) as error:
                if shrinks and isinstance(error, RequestTooLarge):
                    raise
                self._went_down(error)

    def attempt(self, operation: Callable[..., Steps[T]], *args: Any, **how: Any) -> T | None:
        """For what may be left undone. None if it was."""
        if time.monotonic() < self._retry_at:
            return None
        self._worker.reporter.renew_if_due()
        try:
            return self._try(operation, *args, **how)
        except (ServerUnavailable, ServerError) as error:
            self._went_down(error)
            self._worker.ring("", look=True)  # an exchange persists, so it finds the outage's end
            return None

    def _try(self, operation: Callable[..., Steps[T]], *args: Any, **how: Any) -> T:
        # A call that hangs must be given up in time to renew, yet a slow link must get through.
        shortest = min((feed.lease for feed in self._worker.feeds), default=10)
        usual = max(1, shortest / 4)
        timeout = min(usual * 2**self._timeouts, 4 * TIMEOUT)
        start = time.monotonic()
        try:
            result = run(
                operation(self._worker.session, *args, patient=False, timeout=timeout, **how)
            )
        except ServerUnavailable:
            self._timeouts += time.monotonic() - start >= timeout and self._timeouts < 7
            raise
        if time.monotonic() - start < usual / 4:  # patience lasts for as long as the server is slow
            self._timeouts = 0
        if self._failures:
            self._came_up()
        return result

    def _went_down(self, error: Exception) -> None:
        if not self._failures:
            for source in self._sources():
                source.report(error, "Lost PocketBase, and trying again", logging.WARNING)
                source.listeners.emit("disconnected", error)
        self._failures += 1
        # Reaping waits only a moment for the holders of locks to come back.
        longest = 0.2 if self._worker.holds_locks and not isinstance(error, ServerError) else 2
        wait = min(longest, 0.02 * 2 ** min(self._failures, 10)) * random.uniform(0.7, 1)
        self._retry_at = time.monotonic() + (error.wait if isinstance(error, Throttled) else wait)

    def _came_up(self) -> None:
        self._failures = 0
        self._retry_at = 0
        self.calm_at = time.monotonic() + CALM_AFTER
        self._worker.hear_reconnect()
        for source in self._sources():
            source.log.info("Reached PocketBase again", extra={"queue": source.name})
            source.listeners.emit("connected", source.name)

    def _sources(self) -> list[Source]:
        return list({feed.source.name: feed.source for feed in self._worker.feeds}.values())
