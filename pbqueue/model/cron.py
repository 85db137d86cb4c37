"""When a schedule ticks. Times are Unix seconds on the server's clock."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from pbqueue.errors import InvalidOption
from pbqueue.model import options

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_NEVER = float(options.CENTURY * 70)
_WEEK = 7 * 86400  # no zone changes its clocks twice in one


@dataclass(frozen=True)
class Timing:
    """A cron line in a time zone, or else an interval, counted from the Unix epoch."""

    cron: str | None = None
    tz: str = "UTC"
    every: float | None = None

    @classmethod
    def parse(cls, cron: str | None, tz: object, every: object) -> "Timing":
        if (cron is None) == (every is None):
            raise InvalidOption('A schedule takes either cron="0 3 * * *" or every=60.')
        try:
            zone = ZoneInfo(str(tz)).key
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise options.invalid("tz", tz, 'a zone such as "Europe/Helsinki"') from None
        if cron is None:
            return cls(every=round(options.seconds("every", every, least=0.1) * 1000) / 1000)
        cron = _SHORTHANDS.get(str(cron), cron)
        try:
            next(CronSim(str(cron), datetime(2028, 1, 1)))
        except (CronSimError, StopIteration):
            raise options.invalid("cron", cron, 'a line such as "0 3 * * *"') from None
        return cls(cron, zone)

    def next_after(self, now: float) -> float:
        if self.every:
            return _multiple(self.every, now, 1)
        fields = str(self.cron).split()
        if len(fields) > 5 or any(field.startswith("*") for field in fields[:2]):
            return self._next_by_the_real_clock(math.floor(now))
        # In the hour that a clock change repeats, cronsim may answer from its first pass.
        ticks = CronSim(str(self.cron), datetime.fromtimestamp(now, ZoneInfo(self.tz)))
        stamps = (tick.timestamp() for tick in ticks)
        return next((stamp for stamp in stamps if stamp > now), _NEVER)

    def _next_by_the_real_clock(self, second: int) -> float:
        """cronsim misses ticks around some clock changes, so it is asked only between two."""
        zone = ZoneInfo(self.tz)

        def offset_at(moment: int) -> int:
            return int(
                (datetime.fromtimestamp(moment, zone).utcoffset() or timedelta()).total_seconds()
            )

        while True:
            offset = offset_at(second + 1)
            ticks = CronSim(str(self.cron), datetime.fromtimestamp(second + offset, UTC))
            if not (found := next(ticks, None)):
                return _NEVER
            tick = int(found.timestamp()) - offset
            while second < tick and offset_at(ahead := min(tick, second + _WEEK)) == offset:
                second = ahead
            if second == tick:
                return tick
            week = range(second + 1, ahead + 1)
            second += bisect_left(week, True, key=lambda moment: offset_at(moment) != offset)

    def latest(self, due: float, now: float) -> float:
        """The last of the ticks from `due` to `now`: missed ticks collapse into it."""
        if self.every:
            return max(due, _multiple(self.every, now, 0))
        # Searching forwards, because in reverse cronsim errs or hangs at some clock changes.
        seconds = range(math.floor(due), math.floor(now) + 1)
        return max(due, seconds.start + bisect_right(seconds, now, key=self.next_after))

    def skips_ticks(self, next_at: float, now: float) -> bool:
        """Whether waiting for `next_at` would miss a tick, as after the clock was set back.

        A tick within the next minute may have been made just before a small correction.
        """
        first = self.next_after(now)
        return next_at > (self.next_after(first) if first < now + 60 else first)

    def __str__(self) -> str:
        return f"every {self.every:g} s" if self.every else f"{self.cron} ({self.tz})"


def _multiple(interval: float, now: float, ahead: int) -> float:
    """The last multiple up to `now`, or a later one. Whole milliseconds keep it exact."""
    step = round(interval * 1000)
    return (round(now * 1000) // step + ahead) * step / 1000
