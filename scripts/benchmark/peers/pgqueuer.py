"""PGQueuer on asyncpg and uvloop, with its default (logged) tables."""

import contextlib
import json

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Queries, QueueManager

from benchmark.peers import Client


@contextlib.asynccontextmanager
async def client(url):
    db = await asyncpg.connect(url)
    queries = Queries(AsyncpgDriver(db))
    await queries.install()
    yield Client(
        push=lambda task: queries.enqueue("noop", json.dumps(task).encode()),
        bulk=lambda tasks: queries.enqueue(
            ["noop"] * len(tasks), [json.dumps(t).encode() for t in tasks], [0] * len(tasks)
        ),
        left=lambda: db.fetchval("select count(*) from pgqueuer"),
        settle=lambda: db.execute("analyze pgqueuer"),
    )
    await db.close()


def work(url, options, hit):
    async def main():
        if options.get("pool"):
            driver = AsyncpgPoolDriver(await asyncpg.create_pool(url, min_size=4, max_size=4))
        else:
            driver = AsyncpgDriver(await asyncpg.connect(url))
        manager = QueueManager(Queries(driver))

        @manager.entrypoint("noop")
        async def noop(job):
            hit(json.loads(job.payload)["n"])

        await manager.run(batch_size=options["batch"], max_concurrent_tasks=options["cap"])

    uvloop.run(main())
