"""The view of `pbqueue stats --watch`."""

import shutil
import sys
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from datetime import UTC, datetime
from math import ceil

import typer

from pbqueue.cli.common import selected
from pbqueue.cli.output import Row, cut, moment, oldest, say, table
from pbqueue.client.connection import Connection
from pbqueue.errors import ServerUnavailable
from pbqueue.model.text import printable
from pbqueue.model.values import QueueInfo, Throughput

BARS = "▁▂▃▄▅▆▇█"
SPARK = 10  # characters
RATE_SAMPLES = 6
HISTORY_GAP = 20  # seconds
_HEADINGS = ["QUEUE", ">READY", "TREND", ">RUNNING", ">FAILED", ">OLDEST", ">DONE/S", ">FAIL/S"]
# The alternate screen, with no cursor and no wrapping of long lines; and back.
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"


def sparkline(values: Sequence[float]) -> str:
    """From zero to the largest. Only zero gets the lowest bar."""
    top = max(values, default=0) or 1
    return "".join(BARS[ceil(max(0, value) / top * (len(BARS) - 1))] for value in values)


class View:
    """Each frame is a new sample, from which the rates and the trend grow."""

    def __init__(self, connection: Connection, queue: str | None) -> None:
        self._connection = connection
        self._queue = queue
        self._totals: deque[tuple[float, dict[str, Throughput]]] = deque(maxlen=RATE_SAMPLES)
        self._ready: dict[str, deque[int]] = defaultdict(lambda: deque(maxlen=SPARK))
        self._minutes: dict[str, tuple[float, str]] = {}

    def frame(self, room: int) -> list[str]:
        """At most `room` lines. If not all queues fit, the busiest are shown."""
        infos = selected(self._connection, self._queue, must_exist=not self._totals)
        self._totals.append((time.monotonic(), self._connection.totals()))
        for info in infos:
            self._ready[info.queue].append(info.ready)
        fit = len(infos) if len(infos) < room else max(1, room - 2)
        busiest = sorted(infos, key=lambda info: -info.ready - info.running)[:fit]
        rows = [self._row(info) for info in sorted(busiest, key=lambda info: info.queue)]
        rest = [f"and {len(infos) - fit:,} more"] if len(infos) > fit else []
        return table([*_HEADINGS, f"DONE {SPARK}m"], rows) + rest

    def _row(self, info: QueueInfo) -> Row:
        name = info.queue
        return [
            cut(name, 30) + (" (paused)" if info.paused else ""),
            info.ready,
            sparkline(self._ready[name]).ljust(SPARK),
            info.running,
            info.failed,
            oldest(info),
            self._rate(name, "succeeded"),
            self._rate(name, "failed"),
            self._done_by_minute(name),
        ]

    def _rate(self, queue: str, figure: str) -> str:
        (start, before), (end, after) = self._totals[0], self._totals[-1]
        if end == start:
            return "-"
        then, now = (getattr(t.get(queue, Throughput()), figure) for t in (before, after))
        rate = max(0, now - then) / (end - start)
        return f"{rate:,.0f}" if rate >= 100 else f"{rate:.1f}"

    def _done_by_minute(self, queue: str) -> str:
        if queue not in self._minutes or time.monotonic() > self._minutes[queue][0]:
            minutes = self._connection.history(queue, minutes=SPARK).values()
            line = sparkline([minute.succeeded for minute in minutes])
            self._minutes[queue] = (time.monotonic() + HISTORY_GAP, line)
        return self._minutes[queue][1]


def watch(url: str | None, queue: str | None, interval: float) -> None:
    """Until Ctrl-C. Once it has started, an outage is shown above the last figures."""
    connection = Connection(url, retry_for=1)
    view, on_screen = View(connection, queue), sys.stdout.isatty()

    def frame() -> list[str]:
        room = shutil.get_terminal_size().lines - 2 if on_screen else sys.maxsize
        return [f"{connection.url} at {moment(datetime.now(UTC))}", "", *view.frame(room)]

    lines = frame()
    typer.echo(_ENTER if on_screen else "", nl=False)
    try:
        while True:
            if on_screen:
                body = "\x1b[K\n".join(map(printable, lines))
                typer.echo(f"\x1b[H{body}\x1b[J", nl=False)
            else:
                say(*lines, "")
            time.sleep(interval)
            try:
                lines = frame()
            except ServerUnavailable as error:
                lines[1] = f"Not current: {error}"
    except KeyboardInterrupt:
        pass
    finally:
        typer.echo(_LEAVE if on_screen else "", nl=False)
