"""That cost follows the batch and never the backlog. SQLite's statistics are always spoiled."""

import statistics

from benchmark.figures import figure, interleaved, medians, percentile, seconds
from benchmark.peers.pbqueue import Email
from benchmark.stage import Stage
from pbqueue import Fail, Queue

DRAINED = 20_000


def run(options):
    drains(options, options.backlog)
    for kind in ("paused", "grouped", "blocked"):
        claims(kind, options.backlog)
    failures(options.backlog // 10)


def huge(options):
    drains(options, 5 * options.backlog)


def drains(options, backlog):
    with Stage() as small, Stage() as ready, Stage() as delayed:
        for stage in (small, ready, delayed):
            stage.spoil_statistics()
        took = seconds(lambda: ready.fill(backlog))
        figure(f"push_many of {backlog:,}", backlog / took, "tasks/s")
        delayed.fill(backlog, delay=86400)

        def measure():
            small.fill(DRAINED)
            delayed.fill(DRAINED)
            stages = {"small": small, "ready": ready, "delayed": delayed}
            return {name: stage.drain_rate(DRAINED) for name, stage in stages.items()}

        got = medians(options.runs, measure)
        figure(f"Drain behind {DRAINED:,}", got["small"], "tasks/s")
        for kind in ("ready", "delayed"):
            figure(
                f"  behind {backlog:,} {kind}, over that", got[kind] / got["small"], "x", least=0.8
            )
        took = interleaved(
            21, stats=ready.queue.stats, page=lambda: next(iter(ready.queue.tasks()))
        )
        figure(f"stats() at {backlog:,}, both requests whole", took["stats"] * 1000, "ms", most=100)
        figure("The first page of tasks()", took["page"] * 1000, "ms")


def claims(kind, backlog):
    """A claim and its acknowledgement, behind tasks that cannot run."""

    def prepare(stage, count):
        stage.spoil_statistics()
        if kind == "paused":
            other = Queue[Email]("other", connection=stage.connection)
            other.pause()
            stage.fill(count, other)
        else:
            head = stage.queue.push(Email(to="head", n=0), delay=86400, keep=True, group="g")
            stage.fill(count, **({"group": "g"} if kind == "grouped" else {"after": [head]}))
        stage.fill(1000)

    with Stage() as small, Stage() as large:
        prepare(small, 1000)
        took = seconds(lambda: prepare(large, backlog))
        figure(f"push_many of {backlog:,} {kind}", backlog / took, "tasks/s")
        took = interleaved(
            500,
            small=lambda: small.queue.reserve(5).ack(),
            large=lambda: large.queue.reserve(5).ack(),
        )
        figure(
            "  a claim behind them, over one behind 1,000",
            took["large"] / took["small"],
            "x",
            most=1.2,
        )


def failures(count):
    def fail(email):
        raise Fail(f"No such user: {email.to}")

    with Stage() as stage:
        stage.spoil_statistics()
        stage.fill(count)
        stage.queue.handler(concurrency=4)(fail)
        for action in ("retry", "purge"):
            figure(f"Failing {count:,}", count / seconds(stage.queue.drain), "tasks/s")
            with stage.application_writing() as writes:
                figure(f"  {action} of them", seconds(getattr(stage.queue, action)), "s")
            figure(
                "  the application's creates meanwhile, median",
                statistics.median(writes) * 1000,
                "ms",
            )
            figure("  p99", percentile(writes, 0.99) * 1000, "ms")
