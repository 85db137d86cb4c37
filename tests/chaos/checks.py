"""The guarantees, each as a function from the evidence to a finding."""

import bisect
import itertools
import math
from collections import Counter, defaultdict
from statistics import median
from typing import NamedTuple

from chaos.evidence import Run
from chaos.plan import (
    CHUNKS,
    COSTS,
    GROUPS,
    KEYS,
    MAX_RUNNING,
    PARENTS,
    RATE,
    RATE_PERIOD,
    SHARED_RATE,
    SHARING_SLOTS,
    TENANT_CAP,
    TENANTS,
)

LEAST_SHARE = 0.95
MOST_GROWTH = 10  # MiB


class Finding(NamedTuple):
    title: str
    summary: str
    violations: list[str]


def examine(evidence):
    checks = (processes, none_lost, reruns, memory, max_running, rate, groups, parents, records)
    checks += (tenant_cap, shared_slots, shared_rate, debounce, steps, children, signals, output)
    return [Finding(check.__name__.replace("_", " "), *check(evidence)) for check in checks]


def processes(evidence):
    facts = evidence.facts
    kinds = Counter(kind.replace("_", " ") for kind, _ in facts["faults"])
    summary = (
        f"{evidence.plan.processes} workers, {facts['ended'] - facts['began']:.0f} s, "
        f"{kinds.total()} faults: {', '.join(f'{n} {kind}' for kind, n in kinds.items())}; "
        f"{facts['dropped']} responses dropped"
    )
    if evidence.starved or evidence.timeouts:
        summary += f"; OVERLOADED: {evidence.timeouts} timeouts, {evidence.starved} workers starved"
    statuses = facts["statuses"]
    exited_well = {statuses["pool"], *statuses["producers"]} == {0}
    return summary, evidence.complaints + ([] if exited_well else [f"exit statuses: {statuses}"])


def none_lost(evidence):
    sizes, violations = evidence.plan.sizes, []
    for queue, size in sizes.items():
        if queue == "plain":
            done = {number for number, _, _ in evidence.plain_starts()}
        else:
            done = {run.number for run in evidence.side[queue] if run.end < math.inf}
        violations += [f"{queue} {n} never ran to its end" for n in range(size) if n not in done]
    for info in evidence.facts["queues"]:
        if any(info[state] for state in ("pending_tasks", "failed", "cancelled", "expired")):
            violations.insert(0, f"left over: { ({k: v for k, v in info.items() if v}) }")
    return f"{sizes['plain']:,} plain tasks, {sum(sizes.values()):,} in all", violations


def _repeated(evidence):
    """The runs of each task that had more than one."""
    counts = Counter(number for number, _, _ in evidence.plain_starts())
    plain = [Run(*start) for start in evidence.plain_starts() if counts[start[0]] > 1]
    by_task = defaultdict(list)
    for queue, runs in {"plain": plain, **evidence.side}.items():
        for run in sorted(runs, key=lambda run: run.start):
            by_task[queue, run.number].append(run)
    return {task: runs for task, runs in by_task.items() if len(runs) > 1}


def reruns(evidence):
    """A strike excuses a second run only if it fell between the two."""
    repeated, violations, back_after = _repeated(evidence), [], {}
    for (queue, number), runs in repeated.items():
        for run, later in itertools.pairwise(r for r in runs if not evidence.is_ghost(r)):
            if not (strike := evidence.strike_between(run, later)):
                violations.append(f"{queue} {number} ran again for no reason: {run}, {later}")
            elif strike.kind == "kill":
                back_after[strike] = max(back_after.get(strike, 0), later.start - strike.at)
    summary = f"{len(repeated):,} tasks ran again, {len(violations):,} without a kill or a freeze"
    if waits := back_after.values():
        summary += f"; after a kill in {median(waits):.2f} s (median), {max(waits):.2f} s at most"
    return summary, violations


def memory(evidence):
    """The first quarter of the time is left for warming up."""
    samples, spared = evidence.facts["memory"], evidence.facts["spared"]
    if not (quarter := len(samples) // 4):
        return "the trial was too short to tell", []
    early, late = median(samples[quarter : 2 * quarter]), median(samples[-quarter:])
    tasks = sum(pid == spared for _, pid, _ in evidence.plain_starts())
    summary = (
        f"the spared worker ran {tasks:,} plain tasks: {early:.1f} MiB in the second quarter, "
        f"{late:.1f} in the last, {max(samples):.1f} at most"
    )
    return summary, [f"it grew by {late - early:.1f} MiB"] if late - early > MOST_GROWTH else []


def _at_once(runs, most):
    edges = sorted([(run.start, 1) for run in runs] + [(run.end, -1) for run in runs])
    levels = list(itertools.accumulate(step for _, step in edges))
    violations = [
        f"{level} ran at {at}" for (at, _), level in zip(edges, levels, strict=True) if level > most
    ]
    return max(levels, default=0), violations


def max_running(evidence):
    most, violations = _at_once(evidence.with_locks("narrow"), MAX_RUNNING)
    return f"at most {most} at once, of {MAX_RUNNING}", violations


def shared_slots(evidence):
    runs = [run for name in SHARING_SLOTS for run in evidence.with_locks(name)]
    most, violations = _at_once(runs, MAX_RUNNING)
    return f"at most {most} at once in {len(SHARING_SLOTS)} queues, of {MAX_RUNNING}", violations


def _each_apart(runs, parts, most):
    found = [_at_once([r for r in runs if r.number % parts == n], most) for n in range(parts)]
    return max(level for level, _ in found), [one for _, some in found for one in some]


def tenant_cap(evidence):
    most, violations = _each_apart(evidence.with_locks("tenants"), TENANTS, TENANT_CAP)
    return f"at most {most} at once for each of {TENANTS} tenants, of {TENANT_CAP}", violations


def debounce(evidence):
    runs, pushes = evidence.side["debounced"], evidence.plan.debounced
    _, violations = _each_apart(evidence.with_locks("debounced"), KEYS, 1)
    ended = {run.number for run in runs if run.end < math.inf}
    lost = set(range(pushes - KEYS, pushes)) - ended
    violations += [f"the last payload, {number}, never ran" for number in lost]
    return f"{pushes:,} pushes made {len(runs):,} runs of {KEYS} keys", violations


def shared_rate(evidence):
    began, lifted = evidence.facts["began"], evidence.facts["rate_lifted"]
    claims = {
        name: [run.claimed for run in evidence.side[name] if run.claimed < lifted] * cost
        for name, cost in COSTS.items()
    }
    most = _busiest(itertools.chain(*claims.values()))
    parts = [len(some) / ((lifted - began) * SHARED_RATE / RATE_PERIOD) for some in claims.values()]
    violations = [f"a cost of {most} in one period"] if most > SHARED_RATE else []
    if evidence.plan.limits and (sum(parts) < LEAST_SHARE or min(parts) < 0.4):
        violations.append("too little of the rate was reached, or it was shared unevenly")
    summary = (
        f"a cost of at most {most} in {RATE_PERIOD} s, of {SHARED_RATE}; {sum(parts):.1%} reached: "
        + ", ".join(f"{part:.1%} {name}" for name, part in zip(claims, parts, strict=True))
    )
    return summary, violations


def _busiest(times):
    """The most that fall into one period of the rate."""
    times = sorted(times)
    counts = (bisect.bisect_left(times, at + RATE_PERIOD) - n for n, at in enumerate(times))
    return max(counts, default=0)


def rate(evidence):
    """The limit is on claims. A lost answer or a freeze delays a start, which bunches starts."""
    began, lifted = evidence.facts["began"], evidence.facts["rate_lifted"]
    runs = [run for run in evidence.side["paced"] if run.claimed < lifted]
    claims, starts = _busiest(r.claimed for r in runs), _busiest(r.start for r in runs)
    share = len(runs) / ((lifted - began) * RATE / RATE_PERIOD)
    violations = [f"{claims} claims in one period"] if claims > RATE else []
    if evidence.plan.limits and starts > RATE:
        violations.append(f"{starts} starts in one period")
    if evidence.plan.limits and share < LEAST_SHARE:
        violations.append(f"less than {LEAST_SHARE:.0%} of the rate was reached")
    summary = (
        f"at most {claims} claims and {starts} starts in {RATE_PERIOD} s, of {RATE}; "
        f"{share:.1%} of the rate reached, outages included"
    )
    return summary, violations


def groups(evidence):
    runs, violations = evidence.with_locks("grouped"), []
    for group in range(GROUPS):
        for run, later in itertools.pairwise(r for r in runs if r.number % GROUPS == group):
            if later.number < run.number or later.start < run.end:
                violations.append(f"out of turn: {run}, {later}")
    return f"{len(runs):,} runs in {GROUPS} groups, checked for order and overlap", violations


def parents(evidence):
    """A parent must have run to its end, and not be running again."""
    first_end, last_end = defaultdict(lambda: math.inf), defaultdict(float)
    for run in evidence.side["parents"]:
        first_end[run.number] = min(first_end[run.number], run.end)
    for run in evidence.with_locks("parents"):
        last_end[run.number] = max(last_end[run.number], run.end)
    violations = [
        f"{child} started before parent {parent} had ended"
        for child in evidence.side["children"]
        for parent in range(child.number * PARENTS, (child.number + 1) * PARENTS)
        if child.start < max(first_end[parent], last_end[parent])
    ]
    return f"{len(evidence.side['children']):,} runs of children with {PARENTS} each", violations


def records(evidence):
    by_count = {int(count): many for count, many in evidence.facts["write_backs"].items()}
    created, written = sum(by_count.values()), sum(c * many for c, many in by_count.items())
    violations = [f"{many} records have {c} write-backs" for c, many in by_count.items() if c != 1]
    if created != evidence.plan.records:
        violations.append(f"{evidence.plan.records:,} were to be created")
    return f"{created:,} created, {written:,} write-backs", violations


def steps(evidence):
    """A ghost may call a function that another has stored meanwhile, but cannot store it."""
    calls, violations = evidence.workflow["called"], []
    for name, returns in evidence.workflow["returned"].items():
        stored_at = min(run.start for _, run in returns)
        if len({token for token, _ in returns}) > 1:
            violations.append(f"step {name} gave different results")
        if any(run.start > stored_at and not evidence.is_ghost(run) for _, run in calls[name]):
            violations.append(f"step {name} ran again after it was stored")
    ended = sorted(result[0] for result, _ in evidence.facts["runs"])
    if ended != list(range(evidence.plan.runs)):
        violations.append(f"{len(ended):,} of {evidence.plan.runs:,} runs have succeeded")
    replays = sum(len(returns) - 1 for returns in evidence.workflow["returned"].values())
    cut_off = sum(len(some) - 1 for some in calls.values())
    summary = f"{len(ended):,} runs: {replays:,} steps replayed, {cut_off:,} cut off and run again"
    return summary, violations


def children(evidence):
    made = {name: {id for id, _ in runs} for name, runs in evidence.workflow["child"].items()}
    violations = [f"child {name} has the ids {ids}" for name, ids in made.items() if len(ids) > 1]
    for (number, _, _, results, _), _ in evidence.facts["runs"]:
        if results != [f"{number}-a", f"{number}-b"]:
            violations.append(f"run {number} joined {results}")
    return f"{len(made):,} children", violations


def signals(evidence):
    violations = [
        f"run {number} received {received}"
        for (number, *_, received), _ in evidence.facts["runs"]
        if received != [f"{number}-early", f"{number}-late"]
    ]
    return f"{2 * len(evidence.facts['runs']):,} received", violations


def output(evidence):
    violations = []
    for (number, first, last, *_), chunks in evidence.facts["runs"]:
        before, after = ([f"{token}-{n}" for n in range(CHUNKS)] for token in (first, last))
        if chunks != [*before, "between", *after]:
            violations.append(f"run {number} with {first} and {last} has the output {chunks}")
    return f"{sum(len(chunks) for _, chunks in evidence.facts['runs']):,} chunks", violations
