"""A connection to one PocketBase, and what concerns all of its queues."""

import functools
import os
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Self

from pbqueue.engine import limits, queues, schedules, workers
from pbqueue.engine.install import access, live
from pbqueue.engine.queues import Progress
from pbqueue.engine.run_times import by_queue as run_times_by_queue
from pbqueue.errors import LoginError
from pbqueue.model import options
from pbqueue.model.options import Duration
from pbqueue.model.values import (
    LimitInfo,
    QueueInfo,
    RunTimes,
    ScheduleInfo,
    Throughput,
    WorkerInfo,
)
from pbqueue.wire.budget import parse as parse_budget
from pbqueue.wire.drivers import awaitable, blocking
from pbqueue.wire.session import Session
from pbqueue.wire.settings import SERVED, Settings
from pbqueue.wire.steps import Steps

if TYPE_CHECKING:
    from pocketbase import PocketBase


class Connection:
    """Making one does no I/O. It is safe across threads, event loops and `fork`.

    What is not given comes from POCKETBASE_URL, with POCKETBASE_EMAIL and POCKETBASE_PASSWORD
    or with POCKETBASE_TOKEN; else from the `pbqueue serve` of the current folder.
    A call waits out an outage for `retry_for` seconds, by default 30. Workers wait for as long as
    it takes. With a `budget` such as "1000/h", or POCKETBASE_BUDGET, it makes no more requests.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        email: str | None = None,
        password: str | None = None,
        token: str | None = None,
        auth_collection: str | None = None,
        retry_for: Duration | None = None,
        budget: str | None = None,
    ) -> None:
        if budget is not None:
            parse_budget(budget)
        given = Settings(url or "", email or "", password or "", token or "", auth_collection or "")
        settings = replace(given, budget=budget or "").over(Settings.from_environment())
        self.session = _session(settings, retry_for)
        """The protocol layer, for pbqueue's own use."""

    @classmethod
    def from_client(
        cls, client: "PocketBase", *, retry_for: Duration | None = None, budget: str | None = None
    ) -> Self:
        """Use the URL and the login of a client of the `pocketbase` SDK."""
        if not client.auth_store.token:
            raise LoginError("The client is not logged in. Call auth_with_password on it first.")
        connection = cls(budget=budget)
        settings = Settings(
            client.base_url, budget=budget or "", borrow_token=lambda: client.auth_store.token
        )
        connection.session = _session(settings, retry_for)
        return connection

    @property
    def url(self) -> str:
        return self.session.settings.url

    def client(self) -> "PocketBase":
        """A client of the `pocketbase` SDK, for your own queries. Its login is kept fresh."""
        from pbqueue.client import sdk

        return sdk.client(self.session)

    @blocking
    def import_schema(
        self, *, dry_run: bool = False, enable_batch: bool = False
    ) -> Steps[list[str]]:
        """Install or upgrade the queue. It never deletes. Returns a line for each change."""
        changes = yield from live.install(self.session, dry_run=dry_run)
        self.session.local(access.Owners).admitted = False  # a fresh install has no rules
        if enable_batch:
            changes += yield from access.enable_batch(self.session, dry_run=dry_run)
        return changes

    @blocking
    def uninstall(self) -> Steps[list[str]]:
        """Remove the queue with all of its tasks. Returns the names of the collections."""
        return live.uninstall(self.session)

    @blocking
    def queues(self) -> Steps[list[QueueInfo]]:
        """Every queue's counts and settings, by name."""
        return queues.all_infos(self.session)

    @blocking
    def workers(self) -> Steps[list[WorkerInfo]]:
        """The workers that have not said goodbye, each with the tasks that it holds."""
        return workers.listed(self.session)

    @blocking
    def limits(self) -> Steps[list[LimitInfo]]:
        """The limits that queues share, by name."""
        return limits.shared(self.session)

    @blocking
    def schedules(self) -> Steps[list[ScheduleInfo]]:
        return schedules.listed(self.session)

    @blocking
    def history(
        self, queue: str | None = None, *, minutes: int = 60
    ) -> Steps[dict[datetime, Throughput]]:
        """What one queue, or all, did in each of the last minutes. A day is kept."""
        span = options.whole("minutes", minutes, 1, 1440)
        return queues.history(self.session, queue or "", span)

    @blocking
    def run_times(self, *, minutes: int = 60) -> Steps[dict[str, RunTimes]]:
        """How long the jobs of the last minutes took, for each queue that had any."""
        return run_times_by_queue(self.session, options.whole("minutes", minutes, 1, 1440))

    @blocking
    def totals(self) -> Steps[dict[str, Throughput]]:
        """What each queue has done since the schema was imported."""
        return queues.totals(self.session)

    @blocking
    def pause(self, *, for_: Duration | None = None) -> Steps[None]:
        """Pause every queue, also those that do not exist yet."""
        return queues.pause(self.session, "", for_)

    @blocking
    def resume(self) -> Steps[None]:
        """End every pause."""
        return queues.resume(self.session, "")

    @blocking
    def maintain(self, *, progress: Progress | None = None) -> Steps[None]:
        """Reap stale locks and delete what has expired, as any running worker does."""
        return queues.maintain(self.session, progress)

    aimport_schema = awaitable(import_schema)
    auninstall = awaitable(uninstall)
    aqueues = awaitable(queues)
    aworkers = awaitable(workers)
    alimits = awaitable(limits)
    aschedules = awaitable(schedules)
    ahistory = awaitable(history)
    arun_times = awaitable(run_times)
    atotals = awaitable(totals)
    apause = awaitable(pause)
    aresume = awaitable(resume)
    amaintain = awaitable(maintain)


def _session(settings: Settings, retry_for: Duration | None) -> Session:
    given = 30 if retry_for is None else retry_for
    session = Session(settings, options.seconds("retry_for", given, most=600))
    session.was_told_to_wait = retry_for is not None
    return session


def default_connection() -> Connection:
    """The connection of the queues that were given none. It follows the environment.

    With no URL there, it follows the folder too, but only to one that `pbqueue serve` serves.
    """
    settings = Settings.from_environment()
    if not settings.url and SERVED.exists():
        _served_folder[0] = os.getcwd()
    return _default(settings, "" if settings.url else _served_folder[0])


_served_folder = [""]


@functools.lru_cache(maxsize=1)
def _default(settings: Settings, folder: str) -> Connection:
    return Connection()
