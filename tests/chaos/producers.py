"""`python -m chaos.producers plain|side|runs` pushes a share of its tasks in each round.

A task is its number. The producers go through the same faulty network as the workers.
"""

import random
import sys
import time

from chaos.plan import GROUPS, KEYS, PARENTS, SHARING_SLOTS, TENANTS, Plan
from pbqueue import Connection, Entry, Queue, Transaction

RECORDS_PER_BATCH = 40

plan = Plan.load()
connection = Connection(retry_for=120)
chance = random.Random(plan.seed)


def queue(name):
    return Queue(name, connection=connection)


def push_plain(share):
    queue("plain").push_many(share(plan.tasks))


def push_side(share):
    sizes = plan.sizes
    queue("narrow").push_many(share(sizes["narrow"]))
    queue("grouped").push_many(  # priorities that would reorder a group, if they could
        Entry(number, group=str(number % GROUPS), priority=chance.randrange(3))
        for number in share(sizes["grouped"])
    )
    queue("tenants").push_many(Entry(n, tenant=str(n % TENANTS)) for n in share(sizes["tenants"]))
    for name in SHARING_SLOTS:
        queue(name).push_many(share(sizes[name]))
    for number in share(plan.debounced):
        queue("debounced").push(number, key=str(number % KEYS), debounce=0.01)
    for child in share(sizes["children"]):
        numbers = range(child * PARENTS, (child + 1) * PARENTS)
        queue("children").push(child, after=queue("parents").push_many(numbers, keep=True))
    records = share(plan.records)
    for first in range(0, len(records), RECORDS_PER_BATCH):
        with Transaction(connection) as transaction:
            for _ in records[first : first + RECORDS_PER_BATCH]:
                transaction.create_record("uploads", {"count": 0})


unanswered = []


def push_runs(share):
    """A run gets one signal before it waits, and the other a round later."""
    pushed = list(zip(share(plan.runs), queue("runs").push_many(share(plan.runs)), strict=True))
    for number, ref in unanswered:
        ref.send("go", f"{number}-late")
    for number, ref in pushed:
        ref.send("go", f"{number}-early")
    unanswered[:] = pushed


def main(push):
    queue("plain").size()  # a first contact, without which an outage reads as a wrong URL
    print("connected")
    rounds, start = plan.faults + 1, time.monotonic()
    for done in range(rounds):
        time.sleep(max(0, start + done * plan.gap - time.monotonic()))
        push(lambda size, done=done: range(size * done // rounds, size * (done + 1) // rounds))


main({"plain": push_plain, "side": push_side, "runs": push_runs}[sys.argv[1]])
push_runs(lambda size: range(0))
