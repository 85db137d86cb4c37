"""Time pbqueue, alone and beside its peers. Run nothing else on the machine meanwhile."""

import argparse
import logging
import sys

from benchmark import (
    backlogs,
    features,
    latency,
    rationed,
    released,
    sharing,
    tenants,
    versus,
    wide,
    workflows,
)

SUITES = {
    "versus": versus.run,
    "released": released.run,
    "features": features.run,
    "workflows": workflows.run,
    "latency": latency.run,
    "sharing": sharing.run,
    "backlogs": backlogs.run,
    "tenants": tenants.run,
    "wide": wide.run,
    "huge": backlogs.huge,
    "requests": rationed.run,
}
QUICK = ["versus", "features", "latency", "sharing"]

parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)}; default: {' '.join(QUICK)}")
parser.add_argument("--runs", type=int, default=3, help="take the median of this many (default: 3)")
parser.add_argument("--backlog", type=int, default=1_000_000, help="tasks in a large backlog")
parser.add_argument("--minutes", type=float, default=20, help="for which `requests` counts")
parser.add_argument(
    "--chart", metavar="SVG", help="draw the drain rates of `versus` into this file"
)
options = parser.parse_args()
if unknown := set(options.suites) - SUITES.keys():
    parser.error(f"no suite is named {', '.join(unknown)}")

logging.getLogger("pbqueue").addHandler(logging.NullHandler())
sys.stdout.reconfigure(line_buffering=True)
for name in options.suites or QUICK:
    print(f"\n## {name}\n")
    SUITES[name](options)
