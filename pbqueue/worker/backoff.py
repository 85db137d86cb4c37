"""Every push wakes all of a queue's idle workers, and only one of them gets the task.

So that a large fleet does not fill the server with empty claims, a worker that has lost such
a race waits a moment before the next. The last winner does not, which keeps pickup quick.
"""

import random

FEW = 3  # up to this many rivals, nobody waits
SECONDS_PER_RIVAL = 0.02
LONGEST = 1.0


class ClaimBackoff:
    def __init__(self) -> None:
        self.claim_at = 0.0
        """Pushes that come before then share one claim."""
        self._rivals = 0
        self._racing = self._lost = False

    def set_rivals(self, rivals: int) -> None:
        self._rivals = rivals

    def on_push(self, now: float) -> None:
        self._racing = True
        if self._lost and self._rivals > FEW and self.claim_at < now:
            self.claim_at = now + random.uniform(0, min(self._rivals * SECONDS_PER_RIVAL, LONGEST))

    def on_claim(self, *, won: bool) -> bool:
        """Returns whether this claim lost a race."""
        lost, self._racing = self._racing and not won, False
        self._lost = lost or (self._lost and not won)
        if won:
            self.claim_at = 0
        return lost
