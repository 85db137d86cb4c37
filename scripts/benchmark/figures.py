"""Taking and printing figures."""

import math
import statistics
import time

clock = time.monotonic  # system-wide, so stamps from two processes can be compared


def seconds(action):
    start = clock()
    action()
    return clock() - start


def percentile(values, share):
    return sorted(values)[math.ceil(share * len(values)) - 1]


def medians(runs, measure):
    """`measure` returns figures by name. It takes all of a ratio's sides in each run."""
    results = [measure() for _ in range(runs)]
    return {name: statistics.median(result[name] for result in results) for name in results[0]}


def interleaved(times, **actions):
    """The median seconds of each action, taken in turns so that noise hits all alike."""
    return medians(times, lambda: {name: seconds(action) for name, action in actions.items()})


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def figure(what, value, unit="", *, least=None, most=None):
    verdict = ""
    if least is not None or most is not None:
        met = value >= least if most is None else value <= most
        bound = f"at least {least}" if most is None else f"at most {most}"
        verdict = f"  (target: {bound}, {'met' if met else 'MISSED'})"
    print(f"{what:<66}{number(value):>9} {unit}{verdict}")


def table(header, rows):
    print(f"| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for name, *cells in rows:
        print(f"| {name} | {' | '.join('-' if c is None else number(c) for c in cells)} |")
    print()
