"""Record ids that rise with time, which keeps inserts at the end of their index."""

import secrets
import time

_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"
_PAIRS = [first + second for first in _DIGITS for second in _DIGITS]
_PLACES = [36**power for power in range(13, 0, -2)]
_NUMBERS = [f"{number:03x}" for number in range(4096)]


def new_id() -> str:
    """Eight digits of milliseconds and seven random ones, in base 36."""
    number = time.time_ns() // 1_000_000 * 36**7 + secrets.randbelow(36**7)
    return "".join([_PAIRS[number // place % 36**2] for place in _PLACES]) + _DIGITS[number % 36]


def run_of(call_id: str, count: int) -> list[str]:
    """The ids of the first `count` records that a call makes, as `$new_id` has them."""
    prefix = call_id[:12]
    return [prefix + number for number in _NUMBERS[:count]]
