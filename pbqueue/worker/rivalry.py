"""Every push wakes all of a queue's idle workers, and only one of them gets the task.

So that a large fleet does not fill the server with empty claims, a worker that has lost such
a race hesitates before the next. The last winner does not, which keeps pickup quick.
"""

import random

FEW = 3  # up to this many rivals, nobody hesitates
SECONDS_PER_RIVAL = 0.02
LONGEST = 1.0


class Rivalry:
    def __init__(self) -> None:
        self.rivals = 0
        self._racing = self._lost = False
        self._claim_at = 0.0

    def hear_of_push(self, now: float) -> float:
        """When to claim. Pushes that come meanwhile share that claim."""
        self._racing = True
        if not self._lost or self.rivals <= FEW:
            return now
        if self._claim_at < now:
            self._claim_at = now + random.uniform(0, min(self.rivals * SECONDS_PER_RIVAL, LONGEST))
        return self._claim_at

    def claimed(self, tasks: int) -> bool:
        """Returns whether this claim lost a race."""
        lost, self._racing = self._racing and not tasks, False
        self._lost = lost or (self._lost and not tasks)
        return lost
