"""BlitzQ on Redis Streams and uvloop, at least once, with no results stored."""

import contextlib

import redis.asyncio
import uvloop
from blitzq import Queue, Worker

from benchmark.peers import Client


def declare(url, hit):
    queue = Queue(name="noop", redis_url=url, store_results=False)

    @queue.task(name="noop")
    async def noop(task):
        hit(task["n"])

    return queue, noop


@contextlib.asynccontextmanager
async def client(url):
    _, noop = declare(url, None)
    async with redis.asyncio.from_url(url) as server:

        async def left():
            return sum([await server.xlen(key) async for key in server.scan_iter(_type="stream")])

        yield Client(
            push=noop.enqueue,
            bulk=lambda tasks: noop.enqueue_many([(task,) for task in tasks]),
            left=left,
        )


def work(url, options, hit):
    async def main():
        await Worker(declare(url, hit)[0], **options).run()

    uvloop.run(main())
