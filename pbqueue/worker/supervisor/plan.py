"""What the command line asked for."""

import importlib.util
import sys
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
    log_format: str
    log_level: str
    url: str | None = None
    concurrency: int | None = None
    max_tasks: int | None = None
    max_memory: int | None = None
    """In bytes."""

    def __post_init__(self) -> None:
        options.whole("--processes", self.processes, 1, MAX_PROCESSES)
        options.seconds("--grace", self.grace)
        if self.concurrency is not None:
            options.whole("--concurrency", self.concurrency, 1, 10_000)
        if self.max_tasks is not None:
            options.whole("--max-tasks", self.max_tasks, 1, 10**12)
        if self.max_memory and sys.platform == "win32":
            raise InvalidOption("--max-memory does not work on Windows. Use --max-tasks.")
        if self.reload and self.burst:
            raise InvalidOption("--burst exits and --reload keeps running. Choose one.")
        if self.reload and not importlib.util.find_spec("watchfiles"):
            raise WorkerError("--reload needs watchfiles: pip install 'pbqueue[reload]'.")

    def arguments(self) -> list[str]:
        """Those of `pbqueue worker` that ask for this."""
        size = self.max_memory and f"{self.max_memory / 1024}K"
        given = vars(self) | {"targets": None, "max_memory": size}
        return self.targets + [
            f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
            for name, value in given.items()
            if value is not None and value is not False
        ]
