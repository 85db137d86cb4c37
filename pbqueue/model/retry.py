"""When a failed attempt is tried again."""

import math
from dataclasses import dataclass

from pbqueue.model import options
from pbqueue.model.options import Duration

Errors = type[BaseException] | tuple[type[BaseException], ...]


@dataclass(frozen=True)
class Retry:
    """Exponential backoff: `delay`, then `factor` times longer each time, up to `max_delay`.

    `jitter` is the share of each wait that may be cut off at random, so that tasks which
    failed together do not return together. Only errors in `on`, and not in `unless`, count.
    """

    max_attempts: int = 5
    delay: Duration = 1
    factor: float = 2
    max_delay: Duration = 3600
    jitter: float = 0.25
    on: Errors = BaseException
    unless: Errors = ()

    def __post_init__(self) -> None:
        options.whole("max_attempts", self.max_attempts, 1, 1_000_000)
        options.seconds("delay", self.delay)
        options.seconds("max_delay", self.max_delay)
        if not isinstance(self.factor, int | float) or not 1 <= self.factor <= 1000:
            raise options.invalid("factor", self.factor, "a number from 1 to 1000")
        if not isinstance(self.jitter, int | float) or not 0 <= self.jitter <= 1:
            raise options.invalid("jitter", self.jitter, "a number from 0 to 1")
        for what, given in (("on", self.on), ("unless", self.unless)):
            kinds = given if isinstance(given, tuple) else (given,)
            if not all(isinstance(k, type) and issubclass(k, BaseException) for k in kinds):
                raise options.invalid(what, given, "an exception class or a tuple of them")

    def wait(self, attempt: int, error: BaseException, chance: float) -> float | None:
        """Seconds until the attempt after this one, or None. `chance` is from 0 to 1."""
        if attempt >= self.max_attempts:
            return None
        if not isinstance(error, self.on) or isinstance(error, self.unless):
            return None
        try:
            grown = options.seconds("delay", self.delay) * float(self.factor) ** (attempt - 1)
        except OverflowError:
            grown = math.inf if self.delay else 0
        return min(grown, options.seconds("max_delay", self.max_delay)) * (1 - self.jitter * chance)
