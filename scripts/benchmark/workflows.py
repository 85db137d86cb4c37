"""Durable steps beside Absurd and DBOS: many short runs at once, and one long run alone."""

import importlib
import json
import os
import subprocess
import sys
import time

from benchmark import servers
from benchmark.figures import clock, figure, medians, table
from support import until

PEERS = {
    "pbqueue-async": ("pbqueue_steps", servers.pocketbase, {"is_async": True}),
    "pbqueue-sync": ("pbqueue_steps", servers.pocketbase, {"is_async": False}),
    "absurd-async": ("absurd", servers.postgres, {"is_async": True, "clients": 1}),
    "absurd-4-clients": ("absurd", servers.postgres, {"is_async": False, "clients": 4}),
    "dbos": ("dbos", servers.postgres, {}),
}
RUNS, STEPS, LONG_RUN, AT_ONCE = 1000, 10, 100, 32
COLUMNS = ["Steps/s", "One run of 100 steps, ms"]


def measure(peer, address, options):
    """In a process of its own. A step only notes when it was called."""
    stamps = []
    flows = importlib.import_module(f"benchmark.peers.{peer}").Flows(
        address, lambda: stamps.append(clock()) or 1, **options
    )
    times = []
    for _ in range(6):
        began = clock()
        flows.run_one(LONG_RUN)
        times.append(clock() - began)
    assert len(stamps) == 6 * LONG_RUN
    flows.enqueue(RUNS, STEPS)
    stamps.clear()
    flows.start(AT_ONCE)
    while len(stamps) < RUNS * STEPS:
        time.sleep(0.01)
    until(lambda: not flows.left())
    took = clock() - stamps[0]
    assert len(stamps) == RUNS * STEPS
    return [len(stamps) / took, sorted(times[1:])[2] * 1000]


def one_round():
    figures = {}
    for name, (peer, server, options) in PEERS.items():
        with server() as address:
            command = [sys.executable, "-m", __name__, json.dumps([peer, address, options])]
            got = json.loads(subprocess.check_output(command, timeout=120))
        figures |= {(name, column): value for column, value in zip(COLUMNS, got, strict=True)}
    return figures


def run(options):
    got = medians(options.runs, one_round)
    table(["Queue", *COLUMNS], [[name, *(got[name, c] for c in COLUMNS)] for name in PEERS])
    rate, one = ([got[n, c] for n in PEERS if not n.startswith("pbqueue")] for c in COLUMNS)
    for ours in ("pbqueue-async", "pbqueue-sync"):
        figure(
            f"Steps/s: {ours} over the best peer", got[ours, COLUMNS[0]] / max(rate), "x", least=4
        )
        figure(
            f"One run: {ours} over the best peer", got[ours, COLUMNS[1]] / min(one), "x", most=2.5
        )


if __name__ == "__main__":
    print(json.dumps(measure(*json.loads(sys.argv[1]))), flush=True)
    os._exit(0)  # the peers' threads would keep it
