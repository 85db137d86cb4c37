"""Numbers, times and lists as they stand in a sentence."""

import shlex
from collections.abc import Sequence
from contextvars import ContextVar
from datetime import datetime, tzinfo

zone: ContextVar[tzinfo | None] = ContextVar("pbqueue_zone", default=None)
"""The reader's, if it is not this machine's."""

_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(seconds: float) -> str:
    """In its two largest units, as in `2h 5m`."""
    rest, parts = max(0, int(seconds)), list[str]()
    for unit, size in _UNITS:
        amount, rest = divmod(rest, size)
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return " ".join(parts[:2]).strip() or "0s"


def fine_span(seconds: float) -> str:
    """As `span`, with fractions below a minute."""
    if seconds < 1:
        return f"{max(0, seconds) * 1000:.{2 if seconds < 0.01 else 3}g}ms"
    return f"{seconds:.1f}s" if seconds < 60 else span(seconds)


def clock(moment: datetime) -> str:
    """With the date unless it is today."""
    local, today = moment.astimezone(zone.get()), datetime.now(zone.get()).date()
    return local.strftime("%H:%M %Z" if local.date() == today else "%F %H:%M %Z")


def pause_of(until: datetime | None) -> str:
    return f"paused until {clock(until)}" if until else "paused"


def some(names: Sequence[str], most: int = 3) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def command(*words: str) -> str:
    """A command line that can be pasted, whatever is in a queue's name."""
    return f"`pbqueue {shlex.join(words)}`"
