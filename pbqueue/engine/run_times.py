"""How long jobs take: a histogram that workers add to with the calls that they make anyway."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import datetime

from pbqueue.engine import calls
from pbqueue.model.values import RunTimes, moment
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

BUCKETS_PER_DOUBLING = 4  # so a figure is right within a tenth
SHORTEST = 1e-5
MOST_SAMPLES = 64

Rows = list[tuple[str, int, float]]
"""Each is a queue, a bucket, and how many runs fell into it."""


def histogram(queue: str, seconds: list[float]) -> Rows:
    """Of many, an even sample stands for all, which keeps a fast drain's cost flat."""
    sample = seconds[:: math.ceil(len(seconds) / MOST_SAMPLES)]
    buckets = Counter(round(math.log2(max(one, SHORTEST)) * BUCKETS_PER_DOUBLING) for one in sample)
    return [(queue, bucket, runs * len(seconds) / len(sample)) for bucket, runs in buckets.items()]


def summary(runs: Mapping[int, float]) -> RunTimes:
    """`runs` is by bucket."""
    total = sum(runs.values())

    def quantile(share: float) -> float:
        left = total * share - 1e-9
        return next(
            2 ** (bucket / BUCKETS_PER_DOUBLING)
            for bucket in sorted(runs)
            if (left := left - runs[bucket]) <= 0
        )

    return RunTimes(round(total), quantile(0.5), quantile(0.95))


def by_queue(session: Session, minutes: int) -> Steps[dict[str, RunTimes]]:
    runs = defaultdict[str, dict[int, float]](dict)
    for queue, bucket, count in (
        yield from calls.query(session, "run_times", "", {"minutes": minutes})
    ):
        runs[queue][bucket] = count
    return {queue: summary(some) for queue, some in runs.items()}


def by_time(
    session: Session, queue: str, minutes: int, step: int
) -> Steps[dict[datetime, RunTimes]]:
    """For each `step` minutes, by their start. The queue '' stands for all."""
    runs = defaultdict[int, dict[int, float]](dict)
    params = {"minutes": minutes, "step": step}
    for minute, bucket, count in (
        yield from calls.query(session, "run_time_history", queue, params)
    ):
        runs[minute][bucket] = count
    return {moment(minute * 60): summary(some) for minute, some in runs.items()}
