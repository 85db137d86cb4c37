"""Every feature through each interface, with large payloads, many queues and many workers."""

import asyncio
import contextlib
import itertools
import json
import tempfile
import time

from benchmark.figures import clock, figure, interleaved, seconds, table
from benchmark.peers import payload
from benchmark.peers.pbqueue import Email
from benchmark.stage import Stage
from pbqueue import Entry, Queue, Topic
from support import until

SIZES = {"1 KB": (1000, 10_000), "100 KB": (100_000, 500), "1 MB": (1_000_000, 50)}


def run(options):
    for part in (calls, features, payloads, many_queues, many_workers):
        with Stage() as stage:
            part(stage)


def calls(stage):
    queue = Queue[int, int]("calls", connection=stage.connection)
    topic = Topic[int]("topic", connection=stage.connection)
    topic.subscribe(queue)
    ref = queue.push(1)
    queue.reserve().ack(1)
    keys = map(str, itertools.count())
    cases = {
        "push": (queue, "push", lambda: ([1], {}), ["push", "calls", "1"]),
        "push with a key": (queue, "push", lambda: ([1], {"key": next(keys)}), None),
        "publish": (topic, "publish", lambda: ([1], {}), None),
        "status": (ref, "status", None, ["show", ref.id]),
        "result, when ready": (ref, "result", None, None),
        "cancel": (ref, "cancel", None, None),
        "reserve": (queue, "reserve", lambda: ([0], {}), None),
        "stats": (queue, "stats", None, ["stats", "calls"]),
        "queues": (stage.connection, "queues", None, ["stats"]),
        "workers": (stage.connection, "workers", None, ["workers"]),
        "resume": (queue, "resume", None, ["resume", "calls"]),
    }
    with asyncio.Runner() as loop:

        def times(owner, method, arguments, command):
            def call(name):
                given, named = arguments() if arguments else ([], {})
                return getattr(owner, name)(*given, **named)

            took = interleaved(
                51, sync=lambda: call(method), aio=lambda: loop.run(call(f"a{method}"))
            )
            cli = command and interleaved(3, cli=lambda: stage.cli(*command))["cli"] * 1000
            return took["sync"] * 1000, took["aio"] * 1000, cli

        rows = [[name, *times(*case)] for name, case in cases.items()]
    table(["Call", "Sync ms", "Async ms", "CLI ms"], rows)


async def nothing(task):
    pass


def features(stage, count=10_000):
    parent = Queue[int, None]("parents", connection=stage.connection)
    cases = {
        "plain": (lambda n: {}, {}),
        "priority, each its own": (lambda n: {"priority": n}, {}),
        "delay": (lambda n: {"delay": 0.001}, {}),
        "key": (lambda n: {"key": str(n)}, {}),
        "expires": (lambda n: {"expires": 3600}, {}),
        "kept result": (lambda n: {"keep": True}, {}),
        "1,000 groups": (lambda n: {"group": str(n % 1000)}, {}),
        "one parent": (lambda n: {"after": [first]}, {}),
        "batch=100": (lambda n: {}, {"batch": 100}),
        "timeout": (lambda n: {}, {"timeout": 60}),
    }
    rows = []
    for name, (given, how) in cases.items():
        row = [name]
        for handler in (lambda task: None, nothing):
            queue, first = Queue[int](name, connection=stage.connection), parent.push(0)
            pushing = seconds(lambda: queue.push_many(Entry(n, **given(n)) for n in range(count)))  # noqa: B023
            parent.reserve().ack()
            queue.handler(concurrency=32, **how)(handler)
            row.append(count / seconds(queue.drain))
        rows.append([*row, count / pushing])
    queue = Queue[int]("pull", connection=stage.connection)

    async def consume():
        async for _ in queue.consume(timeout=0):
            pass

    row = ["consume()"]
    for pull in (lambda: sum(1 for _ in queue.consume(timeout=0)), lambda: asyncio.run(consume())):
        queue.push_many(range(count))
        row.append(count / seconds(pull))
    table(["Tasks a second", "Sync drain", "Async drain", "push_many"], [*rows, [*row, None]])


def payloads(stage):
    rows = []
    for name, (size, count) in SIZES.items():
        emails = [Email(to=f"{n}".ljust(size, "x"), n=n) for n in range(count)]
        with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
            file.writelines(json.dumps(email.model_dump()) + "\n" for email in emails)
            file.flush()
            pushes = {
                "sync": lambda: stage.queue.push_many(emails),  # noqa: B023
                "async": lambda: asyncio.run(stage.queue.apush_many(emails)),  # noqa: B023
                "cli": lambda: stage.cli("push", "noop", "--file", file.name),
            }
            rates, drains, memory = [], [], 0
            for kind, push in pushes.items():
                rates.append(count / seconds(push))
                with stage.worker(count, handler="sync" if kind == "sync" else "async") as worker:
                    drains.append(worker.rate())
                    memory = max(memory, worker.mebibytes)
        rows.append([name, *rates, *drains[:2], memory])
    header = ["push_many", "apush_many", "push --file", "Sync drain", "Async drain", "Worker MiB"]
    table(["Tasks a second", *header], rows)


def many_queues(stage, count=500, each=100):
    names = [f"q{n}" for n in range(count)]
    for place, name in enumerate(names):
        tasks = (Email(**payload(place * each + n)) for n in range(each))
        Queue[Email](name, connection=stage.connection).push_many(tasks)
    took = interleaved(5, queues=stage.connection.queues)
    figure(f"connection.queues() with {count} queues", took["queues"] * 1000, "ms")
    with stage.worker(count * each, queues=names) as worker:
        figure(
            f"Drain of {count} queues by one worker, as it starts them", worker.rate(), "tasks/s"
        )
        until(lambda: not any(queue.pending_tasks for queue in stage.connection.queues()))
        last = Queue[Email](names[-1], connection=stage.connection)
        took = seconds(lambda: emptied(stage, last, 20_000))
        figure("  filling and draining one of them", 20_000 / took, "tasks/s")


def emptied(stage, queue, count):
    stage.fill(count, queue)
    until(lambda: not queue.size(), timeout=300)


def many_workers(stage, count=100_000):
    with contextlib.ExitStack() as workers:
        for started, wanted in ((0, 1), (1, 50)):
            for _ in range(started, wanted):
                workers.enter_context(stage.worker(1))
            until(lambda: len(stage.connection.workers()) == wanted, timeout=300)  # noqa: B023
            stage.queue.pause()
            stage.fill(count)
            time.sleep(2)
            start = clock()
            stage.queue.resume()
            until(lambda: not stage.queue.size(), timeout=300)
            figure(f"Drain by {wanted} worker processes", count / (clock() - start), "tasks/s")
            for _ in range(100):  # a trickle of tasks, from which workers learn of their rivals
                stage.fill(1)
                time.sleep(0.1)
            took = interleaved(20, one=lambda: emptied(stage, stage.queue, 1))
            figure("  one task, from push until it is gone", took["one"] * 1000, "ms")
