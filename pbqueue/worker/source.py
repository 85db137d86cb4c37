"""What a worker needs to know of a queue."""

import logging
from dataclasses import dataclass
from typing import Any

from pbqueue.engine.acting import Schedule
from pbqueue.model.codec import Codec
from pbqueue.wire.session import Session
from pbqueue.worker.events import Listeners


@dataclass(frozen=True)
class Source:
    name: str
    session: Session
    codec: Codec[Any]
    result_codec: Codec[Any]
    keeps_results: bool
    failed_ttl: float
    result_ttl: float
    listeners: Listeners
    log: logging.Logger
    unsaved_schedules: dict[str, Schedule]

    def report(self, error: BaseException, message: str, level: int = logging.ERROR) -> None:
        """Tell of trouble that is no single task's."""
        self.log.log(level, "%s: %s", message, error, extra={"queue": self.name})
        self.listeners.emit("error", error)
