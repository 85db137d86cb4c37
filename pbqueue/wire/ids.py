"""Record ids that rise with time, which keeps inserts at the end of their index."""

import secrets
import time

_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"
_PAIRS = [first + second for first in _DIGITS for second in _DIGITS]
MAX_RUN = len(_PAIRS)


def new_id() -> str:
    """Eight digits of milliseconds and seven random ones, in base 36."""
    number = time.time_ns() // 1_000_000 * 36**7 + secrets.randbelow(36**7)
    number, last = divmod(number, 36)
    pairs = [_PAIRS[number // MAX_RUN**place % MAX_RUN] for place in range(6, -1, -1)]
    return "".join(pairs) + _DIGITS[last]


def run_of(first: str, count: int) -> list[str]:
    """Up to MAX_RUN ids that differ from `first` only in the last two digits."""
    prefix = first[:13]
    return [prefix + pair for pair in _PAIRS[:count]]
