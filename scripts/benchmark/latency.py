"""How long single things take, and what an idle worker costs."""

import itertools
import os
import signal
import statistics
import tempfile
import time
from pathlib import Path

from benchmark.figures import clock, figure, interleaved, medians
from benchmark.peers import payload
from benchmark.peers.pbqueue import Email
from benchmark.stage import Stage
from pbqueue import Queue
from support import Programs, until

APP = """
import os, time
from pbqueue import Queue

stamps = Queue[str, float]("stamps")

@stamps.handler(lease=2)
def stamp(task):
    if task == "hang":
        with open("starts", "a") as file:
            print(os.getpid(), time.monotonic(), file=file)
        time.sleep(60)
    return time.monotonic()

if __name__ == "__main__":
    stamps.wait()
"""


def run(options):
    with Stage() as stage:
        email = Email(**payload(1))
        keys = map(str, itertools.count())
        took = interleaved(
            2000,
            push=lambda: stage.queue.push(email),
            bare=stage.create_record,
            keyed=lambda: stage.queue.push(email, key=next(keys)),
        )
        figure("One blocking push", took["push"] * 1000, "ms")
        figure("  over a bare httpx record create", took["push"] / took["bare"], "x", most=1.2)
        figure("  one with a key, over it", took["keyed"] / took["push"], "x", most=1.5)
        stage.add_collection("bound")
        Queue("events", connection=stage.connection).bind("bound")
        took = interleaved(
            2000, bound=lambda: stage.create_record("bound"), bare=stage.create_record
        )
        figure("Record create, bound over unbound", took["bound"] / took["bare"], "x", most=1.2)
        took = interleaved(11, help=lambda: stage.cli("--help"))
        figure("pbqueue --help", took["help"] * 1000, "ms", most=200)

    got = medians(options.runs, results_and_delays)
    figure("Push to start of a task with a result, median", got["pickup"] * 1000, "ms")
    figure("Push to result, over that", got["result"] / got["pickup"], "x", most=2)
    figure("A delayed task's start after its time, median", got["late"] * 1000, "ms")
    figure("  the worst of 30", got["latest"] * 1000, "ms", most=50)

    got = medians(options.runs, lambda: recovery("-m", "pbqueue", "worker", "app"))
    figure("kill -9 to restart of the task, supervised", got["restart"], "s", most=1)
    got = medians(options.runs, lambda: recovery("app.py", workers=2))
    figure("kill -9 to restart by another worker, lease=2", got["restart"], "s", most=3)


def start_app(stage, *arguments, workers=1):
    programs = stage.enter_context(
        Programs(Path(stage.enter_context(tempfile.TemporaryDirectory())))
    )
    programs.write("app.py", APP)
    for _ in range(workers):
        programs.start(*arguments, env=stage.server.environment)
    until(lambda: len(stage.connection.workers()) == workers)
    return programs, Queue[str, float]("stamps", connection=stage.connection)


def results_and_delays():
    with Stage() as stage:
        _, stamps = start_app(stage, "app.py")
        pickups, results, lates = [], [], []
        for _ in range(100):
            time.sleep(0.03)
            sent = clock()
            pickups.append(stamps.push("now").result(10) - sent)
            results.append(clock() - sent)
        for _ in range(30):
            sent = clock()
            lates.append(stamps.push("later", delay=0.1).result(10) - sent - 0.1)
    middle = statistics.median
    return {
        "pickup": middle(pickups),
        "result": middle(results),
        "late": middle(lates),
        "latest": max(lates),
    }


def recovery(*arguments, workers=1):
    with Stage() as stage:
        programs, stamps = start_app(stage, *arguments, workers=workers)
        stamps.push("hang")
        pid, _ = until(lambda: programs.lines("starts"))[0].split()
        time.sleep(2)
        os.kill(int(pid), signal.SIGKILL)
        killed = clock()
        _, again = until(lambda: programs.lines("starts")[1:])[0].split()
        return {"restart": float(again) - killed}
