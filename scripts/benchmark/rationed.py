"""What things cost in requests, counted by a proxy. The cases run side by side, mostly idle."""

import contextlib
import tempfile
import time
from pathlib import Path

from benchmark.figures import figure
from benchmark.stage import Stage
from pbqueue import Queue
from support import Programs, Proxy, until

APP = """
import os, time
from pbqueue import Queue

jobs = Queue[str, None]("jobs")
if os.environ["CASE"] == "schedule":
    jobs.schedule("minute", "tick", cron="* * * * *")

@jobs.handler()
def work(task, job):
    while task in ("long", "progress") and not job.cancelled:
        if task == "progress":
            job.progress(time.time() % 1)
        time.sleep(0.01)

if __name__ == "__main__":
    jobs.get(os.environ["TASK"]).result()
"""
WORKER = ["-m", "pbqueue", "worker", "app"]
CASES = {
    "idle": ("An idle worker", WORKER),
    "pool": ("Four idle processes of `pbqueue worker`", [*WORKER, "--processes", "4"]),
    "long": ("A worker with one long task", WORKER),
    "progress": ("The same with a progress bar, which an owner watches", WORKER),
    "schedule": ("A worker with a schedule of once a minute", WORKER),
    "waiter": ("A `result()` that waits", ["app.py"]),
}


def start(stack, case):
    stage = stack.enter_context(Stage())
    proxy = stack.enter_context(Proxy(stage.server))
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    programs = stack.enter_context(Programs(folder))
    programs.write("app.py", APP)
    jobs = Queue[str, None]("jobs", connection=stage.connection)
    ref = jobs.push(case, owner="ann" if case == "progress" else None)
    programs.start(*CASES[case][1], env=proxy.environment | {"CASE": case, "TASK": ref.id})
    until(lambda: proxy.count("realtime") if case == "waiter" else ref.status().state != "ready")
    if case == "progress":
        before = proxy.count()
        time.sleep(20)
        figure("Requests in a progress bar's first 20 s", proxy.count() - before)
    return proxy


def run(options):
    with contextlib.ExitStack() as stack:
        proxies = {case: start(stack, case) for case in CASES}
        time.sleep(10)
        before = {case: proxy.count() for case, proxy in proxies.items()}
        time.sleep(options.minutes * 60)
        for case, proxy in proxies.items():
            hourly = (proxy.count() - before[case]) * 60 / options.minutes
            figure(CASES[case][0], hourly, "an hour", most=150 if case == "idle" else None)
