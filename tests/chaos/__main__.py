import argparse
import shutil
import signal
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from chaos import checks
from chaos.evidence import Evidence
from chaos.plan import Plan
from chaos.trial import run_trial

LIMITS = Plan(tasks=0, faults=60, records=0, runs=0, processes=8, limits=True)
WORKFLOWS = Plan(tasks=0, records=0, runs=10_000, gap=2, lease=5)
NUMBERS = {
    "tasks": (int, 0, "plain tasks"),
    "faults": (int, 0, "faults"),
    "seed": (int, 0, "seed of the faults' kinds, times and victims"),
    "records": (int, 0, "records to create in a bound collection"),
    "runs": (int, 0, "runs of a workflow"),
    "processes": (int, 2, "worker processes, of which one is spared to watch its memory"),
    "lease": (float, 1, "seconds of each lease"),
    "gap": (float, 0.1, "seconds between faults, on average"),
}


def parse():
    parser = argparse.ArgumentParser(
        "scripts/chaos", description="Run the queue through faults, and check its guarantees."
    )
    for name, (kind, _, what) in NUMBERS.items():
        parser.add_argument(f"--{name}", type=kind, help=f"{what} ({getattr(Plan, name):,})")
    parser.add_argument(
        "--limits",
        action="store_true",
        help="eight processes, side queues and kills alone; 95%% of the rate must be reached",
    )
    parser.add_argument("--workflows", action="store_true", help="10,000 runs, and no plain tasks")
    parser.add_argument("--keep", action="store_true", help="keep the evidence of a good run too")
    args = parser.parse_args()
    given = {name: value for name in NUMBERS if (value := getattr(args, name)) is not None}
    for name, value in given.items():
        if not value >= (least := NUMBERS[name][1]):
            parser.error(f"--{name} must be at least {least}")
    plan = LIMITS if args.limits else WORKFLOWS if args.workflows else Plan()
    return replace(plan, **given), args.keep


def main():
    plan, keep = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that everything is ended
    folder = Path(tempfile.mkdtemp(prefix="pbqueue-chaos-"))
    print(f"Seed {plan.seed}: about {plan.seconds:.0f} s of faults, in {folder}", flush=True)
    run_trial(plan, folder)

    violations = []
    for finding in checks.examine(Evidence(folder)):
        print(f"{'FAIL' if finding.violations else 'ok':<5}{finding.title:<14}{finding.summary}")
        for violation in finding.violations[:5]:
            print(f"{'':<19}{violation}")
        violations += finding.violations
    if violations or keep:
        print(f"{len(violations):,} violations. The evidence is in {folder}")
    else:
        shutil.rmtree(folder)
    return bool(violations)


sys.exit(main())
