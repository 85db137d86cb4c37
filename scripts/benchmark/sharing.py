"""Many pushers in one process, slow handlers, and the application beside a busy queue."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from benchmark.figures import figure, medians, percentile, seconds
from benchmark.peers import payload
from benchmark.peers.pbqueue import Email
from benchmark.stage import Stage
from support import Proxy, until

EMAIL = Email(**payload(1))
IDEAL = 100 / 0.01


def run(options):
    got = medians(options.runs, pushers)
    for kind in ("threads", "coroutines"):
        figure(f"64 pushing {kind}", got[kind, 64], "tasks/s")
        figure("  over one", got[kind, 64] / got[kind, 1], "x", least=10)

    got = medians(options.runs, application)
    figure("The application's record create beside a worker, p99", got["busy"] * 1000, "ms")
    figure("  over that on an idle server", got["busy"] / got["idle"], "x", most=15)
    figure("  the drain meanwhile", got["rate"], "tasks/s")

    got = medians(options.runs, slow_handlers)
    share = got["sync"] / IDEAL * 100
    figure("10 ms sync handlers at concurrency=100, of the ideal rate", share, "%", least=90)
    what = "10 ms async handlers at concurrency=100"
    figure(f"{what}, of the ideal rate", got["loopback"] / IDEAL * 100, "%", least=90)
    figure("  with 50 ms of delay in a proxy", got["far"] / IDEAL * 100, "%", least=85)
    figure("  100 bare coroutines that sleep, with no queue", got["bare"] / IDEAL * 100, "%")


def pushers():
    with Stage() as stage:

        def threads(count, each):
            with ThreadPoolExecutor(count) as pool:
                list(
                    pool.map(lambda _: [stage.queue.push(EMAIL) for _ in range(each)], range(count))
                )

        async def pusher(each):
            for _ in range(each):
                await stage.queue.apush(EMAIL)

        def coroutines(count, each):
            asyncio.run(together(count, lambda: pusher(each)))

        return {
            (push.__name__, count): count * each / seconds(lambda: push(count, each))  # noqa: B023
            for push in (threads, coroutines)
            for count, each in ((1, 1000), (64, 200))
        }


async def together(count, coroutine):
    await asyncio.gather(*(coroutine() for _ in range(count)))


def application():
    with Stage() as stage:
        stage.fill(100_000)
        with stage.application_writing() as idle:
            time.sleep(5)
        with stage.worker(90_000) as worker:
            until(lambda: stage.queue.size() < 100_000)
            with stage.application_writing() as busy:
                rate = worker.rate()
        return {"idle": percentile(idle, 0.99), "busy": percentile(busy, 0.99), "rate": rate}


def slow_handlers():
    def rate(count, delay=0, handler="10 ms", **options):
        with Stage() as stage, Proxy(stage.server) as proxy:
            proxy.delay = delay
            stage.fill(count)
            url = proxy.url if delay else None
            return stage.drain_rate(count, url=url, handler=handler, concurrency=100, **options)

    async def sleeper():
        for _ in range(200):
            await asyncio.sleep(0.01)

    return {
        "sync": rate(30_000, handler="10 ms sync"),
        "loopback": rate(30_000),
        "far": rate(100_000, 0.05),
        "bare": 20_000 / seconds(lambda: asyncio.run(together(100, sleeper))),
    }
