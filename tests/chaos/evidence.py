"""Reading what a trial left in its folder."""

import json
import math
import re
import struct
from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from chaos.plan import Plan

PLAIN_START = struct.Struct("<Id")
"""A plain task's number, and the time."""
AFTERSHOCK = 0.5


class Strike(NamedTuple):
    kind: str
    at: float
    until: float


class Run(NamedTuple):
    number: int
    pid: int
    start: float
    end: float = math.inf
    claimed: float = 0


class Evidence:
    def __init__(self, folder):
        self._folder = folder
        self.plan = Plan.load(folder)
        self.facts = json.loads((folder / "facts.json").read_text())
        self.strikes = defaultdict(list)
        """By pid."""
        for pid, *strike in self.facts["strikes"]:
            self.strikes[pid].append(Strike(*strike))
        self.starved = self.timeouts = 0
        """Both tell of a machine that was too busy for the lease."""
        self.complaints = []
        """What the pool logged as an error, though no fault explains it."""
        for line in (folder / "pool.log").read_text().splitlines():
            self._read_log(line)
        self.side = defaultdict(list)
        """The runs of each side queue, in the order of their starts."""
        for path in folder.glob("side-*.txt"):
            self._read_side(path)
        for runs in self.side.values():
            runs.sort(key=lambda run: run.start)
        self.workflow = defaultdict(lambda: defaultdict(list))
        """By event and by the name of a step or a child: each token, with when it was noted."""
        for path in folder.glob("workflow-*.txt"):
            for line in path.read_text().split("\n")[:-1]:
                event, name, token, at = line.split()
                self.workflow[event][name].append((token, Run(0, _pid(path), float(at))))

    def _read_log(self, line):
        entry = json.loads(line) if line.startswith("{") else {"level": "error", "message": line}
        self.timeouts += "timed out" in entry["message"]
        if entry["level"] not in ("error", "critical"):
            return
        death = re.match(r"Process (\d+) ", entry["message"])
        if death and int(death[1]) in self.strikes:
            return
        if death and "frozen" in entry["message"]:  # by a machine with no CPU to spare
            at = datetime.fromisoformat(entry["time"]).timestamp()
            self.strikes[int(death[1])].append(Strike("freeze", at - 2 * self.plan.lease, at))
            self.starved += 1
        else:
            self.complaints.append(entry["message"])

    def _read_side(self, path):
        ends = {}
        for line in path.read_text().split("\n")[:-1]:
            queue, number, claimed, start, *end = line.split()
            ends[queue, int(number), float(claimed), float(start)] = end
        for (queue, number, claimed, start), end in ends.items():
            run = Run(number, _pid(path), start, float(end[0]) if end else math.inf, claimed)
            self.side[queue].append(run)

    def plain_starts(self):
        """(number, pid, time) for each. There are too many to keep as objects."""
        for path in self._folder.glob("plain-*.bin"):
            pid, whole = _pid(path), path.read_bytes()
            whole = whole[: len(whole) - len(whole) % PLAIN_START.size]  # a kill may tear a write
            for number, start in PLAIN_START.iter_unpack(whole):
                yield number, pid, start

    def is_ghost(self, run):
        """Whether it was about to start as its process was struck, and so had no lock by then."""
        return any(s.at <= run.start <= s.until + AFTERSHOCK for s in self.strikes[run.pid])

    def strike_between(self, run, later):
        return next((s for s in self.strikes[run.pid] if run.start <= s.at <= later.start), None)

    def with_locks(self, queue):
        """The runs of a side queue, each only up to the moment that its process was struck."""
        return [
            run._replace(
                end=min([run.end, *(s.at for s in self.strikes[run.pid] if s.at > run.start)])
            )
            for run in self.side[queue]
            if not self.is_ghost(run)
        ]


def _pid(path):
    return int(path.stem.partition("-")[2])
