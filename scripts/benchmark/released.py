"""This checkout beside the first release, on the same work through the same public interface."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmark.figures import clock, figure, medians, table
from benchmark.peers import payload
from benchmark.peers.pbqueue import Email
from benchmark.worker import Worker
from pbqueue import LocalServer, Queue

ROOT = Path(__file__).parents[2]
TASKS = 100_000
LARGE, LARGE_BYTES = 2000, 100_000
TARGETS = {"Drain/s, async": 1.5, "Drain/s, sync": 1.5, "100 KB, push/s": 2, "100 KB, drain/s": 2}


def push_and_drain(tasks, count, handler):
    with LocalServer() as server:
        queue, start = Queue[Email]("noop", connection=server.connection()), clock()
        queue.push_many(tasks)
        pushed = count / (clock() - start)
        address = {"url": server.url, "email": server.email, "password": server.password}
        with Worker("pbqueue", address, {"handler": handler, "concurrency": 32}, count) as worker:
            return pushed, worker.rate()


def measure():
    """In a process of its own, whose path decides which pbqueue it has."""
    figures = {}
    for handler in ("async", "sync"):
        tasks = (Email(**payload(n)) for n in range(TASKS))
        figures["Bulk/s"], figures[f"Drain/s, {handler}"] = push_and_drain(tasks, TASKS, handler)
    tasks = (Email(to=str(n).ljust(LARGE_BYTES, "x"), n=n) for n in range(LARGE))
    figures["100 KB, push/s"], figures["100 KB, drain/s"] = push_and_drain(tasks, LARGE, "async")
    return figures


def measure_in(folder):
    path = os.pathsep.join(map(str, (folder, ROOT / "scripts", ROOT / "tests")))
    command = [sys.executable, "-m", "benchmark.released"]
    return json.loads(
        subprocess.check_output(command, cwd=folder, env=os.environ | {"PYTHONPATH": path})
    )


def run(options):
    from support.releases import FORMAT_1, unpack

    with tempfile.TemporaryDirectory() as folder:
        sides = {"0.1.0": unpack(FORMAT_1, folder), "this checkout": ROOT}
        got = medians(
            options.runs,
            lambda: {
                (side, what): value
                for side, path in sides.items()
                for what, value in measure_in(path).items()
            },
        )
    columns = list(dict.fromkeys(what for _, what in got))
    table(["Release", *columns], [[side, *(got[side, what] for what in columns)] for side in sides])
    for what in columns:
        least = TARGETS.get(what)
        figure(
            f"{what}, over 0.1.0", got["this checkout", what] / got["0.1.0", what], "x", least=least
        )


if __name__ == "__main__":
    print(json.dumps(measure()))
