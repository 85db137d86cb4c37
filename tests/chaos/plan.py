"""The size of a trial. Its processes read it from the folder that they run in."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

MAX_RUNNING = 3
RATE, RATE_PERIOD = 250, 5
GROUPS = 3
TENANTS, TENANT_CAP = 4, 2
SHARED_RATE = 500
COSTS = {"cheap": 1, "costly": 7}
"""Of the queues that share that rate."""
SHARING_SLOTS = ("left", "right")
KEYS = 3
PARENTS = 2
CHUNKS = 2


@dataclass(frozen=True)
class Plan:
    tasks: int = 1_000_000
    faults: int = 200
    seed: int = 1
    records: int = 10_000
    runs: int = 1000
    processes: int = 4
    lease: float = 3
    gap: float = 1
    limits: bool = False

    @property
    def seconds(self):
        """The faults and the pushes are spread over this time."""
        return (self.faults + 1) * self.gap

    @property
    def sizes(self):
        """How many tasks each queue gets. A child has `PARENTS` parents of its own."""
        side = int(self.seconds * 2)
        return {
            "plain": self.tasks,
            "narrow": side * 4,
            "paced": int((self.seconds + 5) * RATE / RATE_PERIOD),  # more than its rate lets by
            "grouped": side * 4,
            "parents": side * PARENTS,
            "children": side,
            "tenants": side * 8,
            **dict.fromkeys(SHARING_SLOTS, side * 2),
            **{name: int(self.shared_cost / 1.5 / cost) for name, cost in COSTS.items()},
        }

    @property
    def shared_cost(self):
        """More than the shared rate lets by."""
        return (self.seconds + 5) * SHARED_RATE / RATE_PERIOD

    @property
    def debounced(self):
        return int(self.seconds * 4) * KEYS

    def save(self, folder):
        (folder / "plan.json").write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, folder=Path()):
        return cls(**json.loads((folder / "plan.json").read_text()))
