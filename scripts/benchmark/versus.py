"""pbqueue beside its fastest peers: one worker process, a no-op handler, 40-byte tasks."""

import asyncio
import importlib
import inspect
from pathlib import Path

import uvloop

from benchmark import chart, servers
from benchmark.figures import clock, figure, medians, percentile, table
from benchmark.peers import payload
from benchmark.worker import WARM_UP, Worker

DEFAULTS = {"handler": "async", "concurrency": 32}
GRAPHILE = {
    "concurrentJobs": 32,
    "maxPoolSize": 33,
    "localQueue": {"size": 500},
    "completeJobBatchDelay": 0,
    "failJobBatchDelay": 0,
}
PEERS = {
    "pbqueue": ("pbqueue", servers.pocketbase, DEFAULTS),
    "blitzq-32": ("blitzq", servers.redis, {"concurrency": 32}),
    "pgqueuer-32": ("pgqueuer", servers.postgres, {"batch": 16, "cap": 32}),
    "pbqueue-tuned": ("pbqueue", servers.pocketbase, DEFAULTS | {"prefetch": 2000}),
    "blitzq": ("blitzq", servers.redis, {"concurrency": 1000, "batch_size": 500}),
    "graphile": ("graphile", servers.postgres, GRAPHILE),
    "pgqueuer": ("pgqueuer", servers.postgres, {"batch": 1000, "cap": None, "pool": True}),
    "pbqueue-sync": ("pbqueue", servers.pocketbase, DEFAULTS | {"handler": "sync"}),
    "dramatiq": ("dramatiq", servers.redis, {"threads": 32, "prefetch": 1000, "poll_ms": 10}),
}
COLUMNS = ["Push/s", "Bulk/s", "Drain/s", "Pickup p50 ms", "Pickup p99 ms", "Worker MiB"]
TASKS, BULK, SINGLE_PUSHES = 100_000, 1000, 1000
PINGS, PING_GAP = 100, 0.03


async def call(function, *arguments):
    result = function(*arguments)
    return await result if inspect.isawaitable(result) else result


async def pickup_and_push(peer, client, address, options):
    with Worker(peer, address, options, PINGS) as worker:
        await call(client.push, payload(WARM_UP))
        worker.wait_until_warm()
        await asyncio.sleep(0.5)
        sent, start = [], clock()
        for n in range(PINGS):
            await asyncio.sleep(max(0, start + n * PING_GAP - clock()))
            sent.append(clock())
            await call(client.push, payload(n))
        waits = [(began - at) * 1000 for at, began in zip(sent, worker.stamps(), strict=True)]
    assert min(waits) > 0, "the worker's clock differs from ours"
    start = clock()
    for n in range(SINGLE_PUSHES):
        await call(client.push, payload(n))
    return {
        "Push/s": SINGLE_PUSHES / (clock() - start),
        "Pickup p50 ms": percentile(waits, 0.5),
        "Pickup p99 ms": percentile(waits, 0.99),
    }


async def bulk_and_drain(peer, client, address, options):
    tasks, start = [payload(n) for n in range(TASKS)], clock()
    if client.bulk:
        for first in range(0, TASKS, BULK):
            await call(client.bulk, tasks[first : first + BULK])
    else:
        for task in tasks:
            await call(client.push, task)
    figures = {"Bulk/s": TASKS / (clock() - start)} if client.bulk else {}
    if client.settle:
        await call(client.settle)
    assert await call(client.left) == TASKS
    with Worker(peer, address, options, TASKS) as worker:
        rate, deadline = worker.rate(), clock() + 30
        while await call(client.left):
            assert clock() < deadline, "some tasks were never acknowledged"
            await asyncio.sleep(0.005)
        return figures | {"Drain/s": rate, "Worker MiB": worker.mebibytes}


async def on_fresh_server(phase, peer, server, options):
    with server() as address:
        async with importlib.import_module(f"benchmark.peers.{peer}").client(address) as client:
            return await phase(peer, client, address, options)


def one_round():
    return {
        (name, column): value
        for phase in (pickup_and_push, bulk_and_drain)
        for name, spec in PEERS.items()
        for column, value in uvloop.run(on_fresh_server(phase, *spec)).items()
    }


def run(options):
    got = medians(options.runs, one_round)
    table(["Queue", *COLUMNS], [[name, *(got.get((name, c)) for c in COLUMNS)] for name in PEERS])

    def ratio(ours, theirs, column, **target):
        figure(
            f"{column}: {ours} over {theirs}",
            got[ours, column] / got[theirs, column],
            "x",
            **target,
        )

    ratio("pbqueue", "blitzq-32", "Drain/s", least=2)
    for ours in ("pbqueue", "pbqueue-tuned"):
        ratio(ours, "blitzq", "Drain/s", least=2)
        ratio(ours, "graphile", "Drain/s", least=1)
    ratio("pbqueue", "pgqueuer-32", "Drain/s", least=3)
    ratio("pbqueue-sync", "dramatiq", "Drain/s", least=3)
    ratio("pbqueue", "blitzq-32", "Bulk/s", least=1.5)
    ratio("pbqueue", "pgqueuer-32", "Pickup p50 ms", most=1.5)
    figure("Worker memory", got["pbqueue", "Worker MiB"], "MiB", most=80)
    if options.chart:
        Path(options.chart).write_text(chart.bars({name: got[name, "Drain/s"] for name in PEERS}))
