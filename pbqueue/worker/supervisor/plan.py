"""What the command line asked for."""

import importlib.util
from dataclasses import dataclass

from pbqueue.errors import InvalidOption, PBQueueError
from pbqueue.model import options

MAX_PROCESSES = 256


class WorkerError(PBQueueError):
    """Why `pbqueue worker` cannot go on."""


@dataclass(frozen=True)
class Plan:
    targets: list[str]
    processes: int
    grace: float
    burst: bool
    reload: bool
    url: str | None
    log_format: str
    log_level: str

    def __post_init__(self) -> None:
        options.whole("--processes", self.processes, 1, MAX_PROCESSES)
        options.seconds("--grace", self.grace)
        if self.reload and self.burst:
            raise InvalidOption("--burst exits and --reload keeps running. Choose one.")
        if self.reload and not importlib.util.find_spec("watchfiles"):
            raise WorkerError("--reload needs watchfiles: pip install 'pbqueue[reload]'.")
