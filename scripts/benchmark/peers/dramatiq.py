"""Dramatiq on Redis: one Worker, default middleware. It acknowledges after the handler."""

import contextlib
import os
import threading

from benchmark.peers import Client


def build(url, hit=None):
    import dramatiq  # imported late: it reads its prefetch setting on import
    from dramatiq.brokers.redis import RedisBroker

    broker = RedisBroker(url=url)
    dramatiq.set_broker(broker)

    @dramatiq.actor(broker=broker)
    def noop(task):
        hit(task["n"])

    return broker, noop


@contextlib.asynccontextmanager
async def client(url):
    broker, noop = build(url)
    yield Client(push=noop.send, left=lambda: broker.client.hlen("dramatiq:default.msgs"))


def work(url, options, hit):
    os.environ["dramatiq_queue_prefetch"] = str(options["prefetch"])  # noqa: SIM112
    from dramatiq import Worker

    broker, _ = build(url, hit)
    broker.emit_after("process_boot")
    Worker(broker, worker_threads=options["threads"], worker_timeout=options["poll_ms"]).start()
    threading.Event().wait()
