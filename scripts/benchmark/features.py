"""What each feature costs, as a share of the plain rate."""

import time

from benchmark.figures import figure, medians, seconds
from benchmark.peers import payload
from benchmark.peers.pbqueue import Email
from benchmark.stage import Stage
from pbqueue import Entry, Queue

TASKS = 100_000
DRAINS = {  # the options of each task and of the worker, and the least share
    "plain": (None, {}, None),
    "as a @task": (None, {"style": "function"}, 0.85),
    "kept results": (None, {"style": "results"}, 0.7),
    "1,000 groups": (lambda n, parent: {"group": str(n % 1000)}, {}, 0.4),
    "delays": (lambda n, parent: {"delay": 0.001}, {}, 0.4),
    "a parent": (lambda n, parent: {"after": [parent]}, {}, 0.4),
    "1,000 tenants": (lambda n, parent: {"tenant": str(n % 1000)}, {}, 0.4),
    "a sync handler": (None, {"handler": "sync"}, None),
}
PUSHES = {
    "plain": None,
    "a key each": lambda n: {"key": f"user:{n}"},
    "a priority each": lambda n: {"priority": n % 100},
    "an expiry each": lambda n: {"expires": 3600 + n},
}


def drain(options_of, worker):
    with Stage() as stage:
        parents = Queue[int, None]("parents", connection=stage.connection)
        parent = parents.push(0)
        if options_of:
            entries = (Entry(Email(**payload(n)), **options_of(n, parent)) for n in range(TASKS))
            stage.queue.push_many(entries)
        else:
            stage.fill(TASKS, keep=worker.get("style") == "results")
        parents.reserve().ack()  # it is left to the worker to tell the children
        time.sleep(0.1)
        return stage.drain_rate(TASKS, **worker)


def push(options_of):
    tasks = (Email(**payload(n)) for n in range(TASKS))
    if options_of:
        tasks = (Entry(task, **options_of(task.n)) for task in tasks)
    with Stage() as stage:
        return TASKS / seconds(lambda: stage.queue.push_many(tasks))


def run(options):
    got = medians(options.runs, lambda: {name: drain(*how[:2]) for name, how in DRAINS.items()})
    figure("Drain, plain", plain := got.pop("plain"), "tasks/s")
    for name, rate in got.items():
        figure(f"  {name}, of that", rate / plain, "x", least=DRAINS[name][2])

    got = medians(options.runs, lambda: {name: push(how) for name, how in PUSHES.items()})
    figure("Bulk push, plain", plain := got.pop("plain"), "tasks/s")
    for name, rate in got.items():
        figure(f"  {name}, of that", rate / plain, "x", least=0.4)
