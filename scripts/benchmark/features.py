"""What each feature costs, as a share of the plain rate."""

from benchmark.figures import figure, medians
from benchmark.stage import Stage

TASKS = 100_000


def drain(**worker):
    with Stage() as stage:
        stage.fill(TASKS)
        return stage.drain_rate(TASKS, **worker)


def one_round():
    return {
        (kind, style): drain(handler=kind, style=style)
        for kind in ("async", "sync")
        for style in ("handler", "function")
    }


def run(options):
    got = medians(options.runs, one_round)
    for kind in ("async", "sync"):
        figure(f"Drain, {kind} handler", got[kind, "handler"], "/s")
        share = got[kind, "function"] / got[kind, "handler"]
        figure(f"Drain, {kind} @task, of that", share, "x", least=0.85)
