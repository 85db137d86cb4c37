"""That a newcomer waits for one round, and that a claim's cost ignores the number of tenants."""

from benchmark.figures import figure, interleaved, seconds
from benchmark.peers import payload
from benchmark.peers.pbqueue import Email
from benchmark.stage import Stage
from pbqueue import Entry

TASKS = 100_000


def run(options):
    with Stage() as few, Stage() as many:
        for stage, tenants in ((few, 10), (many, TASKS)):
            stage.spoil_statistics()
            stage.queue.push_many(
                Entry(Email(**payload(n)), tenant=str(n % tenants)) for n in range(TASKS)
            )
        took = interleaved(
            500, few=lambda: few.queue.reserve(5).ack(), many=lambda: many.queue.reserve(5).ack()
        )
        what = f"A claim among {TASKS:,} tenants, over one among 10"
        figure(what, took["many"] / took["few"], "x", most=1.2)

    with Stage() as stage:
        stage.spoil_statistics()
        took = seconds(lambda: stage.fill(options.backlog, tenant="large"))
        figure(
            f"push_many of {options.backlog:,} for one tenant", options.backlog / took, "tasks/s"
        )
        newcomer, ahead = stage.queue.push(Email(**payload(0)), tenant="small"), 0
        while stage.queue.reserve(5).id != newcomer.id:
            ahead += 1
        figure("  tasks that start before a new tenant's first", ahead, most=1)
