"""What a worker needs to know of a queue, and how often it does what."""

import contextlib
import logging
import math
from dataclasses import dataclass
from functools import partial
from typing import Any

from pbqueue.engine.schedules import Declared
from pbqueue.errors import PBQueueError
from pbqueue.model.codec import Codec
from pbqueue.model.text import users_frames
from pbqueue.wire.budget import pool_size
from pbqueue.wire.session import Session
from pbqueue.worker.events import Listeners, default_logger


@dataclass(frozen=True, eq=False)
class QueueConfig:
    name: str
    version: int
    session: Session
    codec: Codec[Any]
    result_codec: Codec[Any]
    keeps_results: bool
    failed_ttl: float
    result_ttl: float
    listeners: Listeners
    logger: logging.Logger | None
    schedules: Declared

    def log(
        self,
        level: int,
        line: str,
        *args: object,
        error: BaseException | None = None,
        **fields: object,
    ) -> None:
        """The user's logging set-up may raise, which must harm no task."""
        trace = None if error is None else (type(error), error, users_frames(error))
        logger = self.logger or default_logger()
        with contextlib.suppress(Exception):
            try:
                logger.log(level, line, *args, exc_info=trace, extra={"queue": self.name} | fields)
            except KeyError:  # a record factory has taken one of the fields' names
                logger.log(level, line, *args, exc_info=trace)

    def is_logged(self, level: int) -> bool:
        """This takes none of logging's locks, and does not make the default logger."""
        known = self.logger or logging.root.manager.loggerDict.get("pbqueue")
        logger = (
            known if isinstance(known, logging.Logger | logging.LoggerAdapter) else logging.root
        )
        return logger.getEffectiveLevel() <= level

    def log_later(
        self, level: int, line: str, *args: object, error: BaseException | None = None
    ) -> None:
        """For the worker's own threads: log handlers are the user's code, and may be slow."""
        self.listeners.defer(partial(self.log, level, line, *args, error=error))

    def report(self, error: BaseException, message: str, level: int = logging.ERROR) -> None:
        """Tell of trouble that is no single task's."""
        self.log_later(level, "%s: %s", message, error)
        self.listeners.emit("error", error)


@dataclass(frozen=True)
class ClaimOptions:
    """How one consumer holds the tasks of a queue."""

    lease: float
    max_stalls: int
    timeout: float = math.inf
    pulled: bool = False
    """Whether the user's own loop asks for each job, and no handler runs it."""
    renews: bool = True


@dataclass(frozen=True)
class Intervals:
    """In seconds. With realtime's reconnects, an idle worker makes under 150 requests an hour."""

    poll: float = 45
    """The net under realtime events, and the sign that a worker is alive."""
    sweep: float = 600
    """The longest time between two sweeps."""
    busy_after: float = 3
    """With a backlog for this long, a worker stops listening for pushes."""
    linger: float = 5
    """With no consumer, in case another `reserve` follows."""
    flush: float = 3
    """How long a stop waits past its deadline for the server to take the outcomes."""
    calm: float = 1
    """After an outage, for all workers to renew before any reaps."""
    stats: float = 1
    """The least time between two `stats` events."""
    pace: float = 0
    """Under a budget, about how long a routine call may have to wait."""

    @property
    def silence(self) -> float:
        """For how long a worker may make no claim before it counts as gone."""
        return max(100, 2 * self.poll + 10 + 5 * self.pace)

    @property
    def progress(self) -> float:
        """The least time between two reports that only tell of progress."""
        return max(0.1, 4 * self.pace)

    def lease_for(self, lease: float) -> float:
        """Renewals then take at most a tenth of the worker's part of a budget."""
        return max(lease, min(40 * self.pace, 20 * self.pace + 10))

    @classmethod
    def of(cls, session: Session) -> "Intervals":
        """Those of a session's worker, unless `Session.set_local` has given it others."""
        budget, size = None, pool_size()
        with contextlib.suppress(PBQueueError):  # faulty settings are told of by the first call
            budget = session.server.budget
        pace = budget.gap * size if budget else 0
        poll = max(cls.poll * min(size, 2), 6 * pace)  # in a pool, any process's poll serves all
        return cls(
            poll=poll, sweep=max(cls.sweep, 60 * pace), stats=max(cls.stats, 4 * pace), pace=pace
        )
