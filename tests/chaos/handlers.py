"""What the workers run. Each start and end is written down unbuffered, to outlive a kill."""

import asyncio
import os
import secrets
import time

from chaos.evidence import PLAIN_START
from chaos.plan import CHUNKS, COSTS, SHARING_SLOTS, Plan
from pbqueue import Queue, RecordEvent

APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND
plain_log = os.open(f"plain-{os.getpid()}.bin", APPEND)
side_log = os.open(f"side-{os.getpid()}.txt", APPEND)
workflow_log = os.open(f"workflow-{os.getpid()}.txt", APPEND)

# Faults may hit one task many times, which must not count against it.
OPTIONS = {"lease": Plan.load().lease, "max_stalls": 1000}


@Queue("plain").handler(concurrency=32, **OPTIONS)
async def plain(number: int):
    os.write(plain_log, PLAIN_START.pack(number, time.time()))


def side_handler(queue, seconds):
    @Queue(queue).handler(concurrency=4, **OPTIONS)
    async def handle(number: int, job):
        claim = job._claimed.claim
        claimed = claim.arrived + claim.clock_offset  # by the server's clock
        run = f"{queue} {number} {claimed} {time.time()}"
        os.write(side_log, f"{run}\n".encode())
        await asyncio.sleep(seconds)
        os.write(side_log, f"{run} {time.time()}\n".encode())


side_handler("narrow", 0.15)
side_handler("paced", 0)
side_handler("grouped", 0.1)
side_handler("parents", 0.05)
side_handler("children", 0)
side_handler("tenants", 0.15)
side_handler("debounced", 0.2)
for name in SHARING_SLOTS:
    side_handler(name, 0.15)
for name in COSTS:
    side_handler(name, 0)


@Queue("uploads").handler(concurrency=4, **OPTIONS)
def write_back(event: RecordEvent, job):
    job.update_record(event.collection, event.id, {"count+": 1})


def note(event, name, token):
    os.write(workflow_log, f"{event} {name} {token} {time.time()}\n".encode())


parts = Queue[str, str]("parts")


@parts.handler(concurrency=8, **OPTIONS)
async def part(name, job):
    note("child", name, job.id)
    return name


@Queue("runs", result_type=list).handler(concurrency=8, **OPTIONS)
async def workflow(number: int, job):
    """Each call of a step's function has a token of its own, which it emits and returns."""

    async def work(name):
        note("called", name, token := secrets.token_hex(6))
        for place in range(CHUNKS):
            await job.aemit(f"{token}-{place}")
            await asyncio.sleep(0.03)
        return token

    async def step(name):
        note("returned", name, token := await job.astep(name, work, name))
        return token

    first = await step(f"{number}-first")
    children = await job.aspawn_many("spawn", parts, [f"{number}-a", f"{number}-b"])
    results = await job.ajoin(children)
    await job.aemit("between")
    signals = [await job.areceive("go", str) for _ in range(2)]
    await job.asleep("nap", 0.2)
    return [number, first, await step(f"{number}-last"), results, signals]
