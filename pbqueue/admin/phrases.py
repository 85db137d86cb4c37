"""Numbers, times and lists as they stand in a sentence."""

import shlex
from collections.abc import Sequence
from datetime import datetime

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
        return f"{max(0, seconds) * 1000:.0f}ms"
    return f"{seconds:.1f}s" if seconds < 60 else span(seconds)


def clock(moment: datetime) -> str:
    """In this machine's zone, with the date unless it is today."""
    local = moment.astimezone()
    return local.strftime("%H:%M %Z" if local.date() == datetime.now().date() else "%F %H:%M %Z")


def some(names: Sequence[str], most: int = 3) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def command(*words: str) -> str:
    """A command line that can be pasted, whatever is in a queue's name."""
    return f"`pbqueue {shlex.join(words)}`"
