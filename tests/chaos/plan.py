"""The size of a trial. Its processes read it from the folder that they run in."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

MAX_RUNNING = 3
RATE, RATE_PERIOD = 250, 5
GROUPS = 3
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
        }

    def save(self, folder):
        (folder / "plan.json").write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, folder=Path()):
        return cls(**json.loads((folder / "plan.json").read_text()))
