"""Record ids that rise with time, which keeps inserts at the end of their index."""

import secrets
import time

_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"
_PAIRS = [first + second for first in _DIGITS for second in _DIGITS]
_NUMBERS = [f"{number:03x}" for number in range(4096)]


def new_id() -> str:
    """Eight digits of milliseconds and seven random ones, in base 36."""
    number = time.time_ns() // 1_000_000 * 36**7 + secrets.randbelow(36**7)
    number, last = divmod(number, 36)
    pairs = [_PAIRS[number // len(_PAIRS) ** place % len(_PAIRS)] for place in range(6, -1, -1)]
    return "".join(pairs) + _DIGITS[last]


def run_of(call_id: str, count: int) -> list[str]:
    """The ids of the first `count` records that a call makes, as `$new_id` has them."""
    prefix = call_id[:12]
    return [prefix + number for number in _NUMBERS[:count]]
