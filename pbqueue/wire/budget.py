"""Staying within the requests that a host allows.

Every request counts in a window of the last period. A worker's own calls also take a token from a
bucket, which paces them to half of the budget, and leaves the rest to the program's calls.
"""

import contextlib
import functools
import glob
import hashlib
import mmap
import os
import secrets
import tempfile
from collections.abc import Iterator

from pbqueue.errors import SettingsError
from pbqueue.model import options
from pbqueue.model.options import Rate

POOL = "PBQUEUE_POOL"
"""In a supervised pool: its size, and how the names of its budgets' files start."""

PARTS = 100
WORKERS_SHARE = 0.5
BURST = 0.1
RESERVE = 0.1  # of the window, for renewals and outcomes
_SIZE = 8 * (2 * (PARTS + 1) + 1)


def pool_size() -> int:
    return int(os.getenv(POOL, "1").partition(" ")[0])


def _temporary_folder() -> str:
    """A container may have none, which matters only if a budget is used."""
    with contextlib.suppress(OSError):
        return tempfile.gettempdir()
    return os.getcwd()


@contextlib.contextmanager
def shared_by_pool(size: int) -> Iterator[None]:
    """The processes that start inside the block share each budget."""
    prefix = os.path.join(_temporary_folder(), f"pbqueue-{secrets.token_hex(12)}-")
    os.environ[POOL] = f"{size} {prefix}"
    try:
        yield
    finally:
        del os.environ[POOL]
        for path in glob.glob(f"{glob.escape(prefix)}*"):
            os.unlink(path)


class Budget:
    """Its figures are in shared memory, with no lock: a frozen process must hold up no other."""

    def __init__(self, rate: Rate, memory: mmap.mmap) -> None:
        self._amount = rate.amount
        self._part = rate.period / PARTS
        self.gap = rate.period / (rate.amount * WORKERS_SHARE)
        """Between two paced requests, once the bucket is empty."""
        self._capacity = max(4, rate.amount * BURST)
        figures = memoryview(memory)[:_SIZE].cast("d")
        self._parts, self._counts = figures[: PARTS + 1], figures[PARTS + 1 : -1]
        self._empty_at = figures[-1:]

    def room_at(self, now: float, *, may_use_reserve: bool) -> float:
        """When the window has room for another request."""
        room = self._amount * (0.98 if may_use_reserve else 1 - RESERVE)
        current = int(now / self._part)
        for part in range(current, current - PARTS - 1, -1):
            if self._parts[slot := part % (PARTS + 1)] == part:
                room -= self._counts[slot]
                if room < 1:
                    return (part + PARTS + 1) * self._part
        return 0

    def paced_at(self, now: float, *, is_urgent: bool, turn: float = 0) -> float:
        """When a worker may call. Routine calls leave a part of the bucket to urgent ones."""
        tokens = 1 if is_urgent else 2 + self._capacity / 5 + turn
        has_tokens_at = self._empty_at[0] + tokens * self.gap if self._empty_at[0] else 0
        return max(has_tokens_at, self.room_at(now, may_use_reserve=is_urgent))

    def spend(self, now: float, *, is_paced: bool) -> None:
        slot = (part := int(now / self._part)) % (PARTS + 1)
        if self._parts[slot] != part:
            self._counts[slot], self._parts[slot] = 0, part
        self._counts[slot] += 1
        if is_paced:
            full_since = now - self._capacity * self.gap
            self._empty_at[0] = max(self._empty_at[0] or full_since, full_since) + self.gap


def parse(text: object) -> Rate:
    rate = Rate.parse(text, "budget")
    if rate.amount < 100:
        raise options.invalid("budget", text, 'at least 100 requests, as in "1000/h"')
    return rate


@functools.cache
def budget_for(url: str, text: str) -> Budget:
    """One for all of a process's connections to a server, and for its forks."""
    if not (prefix := os.getenv(POOL, "").partition(" ")[2]):
        return Budget(parse(text), mmap.mmap(-1, _SIZE))
    path = prefix + hashlib.sha256(f"{url} {text}".encode()).hexdigest()[:16]
    try:
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            file.truncate(_SIZE)
            return Budget(parse(text), mmap.mmap(file.fileno(), _SIZE))
    except OSError as error:
        raise SettingsError(
            f"A pool shares its budget in a file: {error}. Set TMPDIR to a writable folder."
        ) from None
