"""When to ask the server for a queue's tasks. These rules take the time, and do no I/O."""

import math

from pbqueue.engine.claim import ClaimReply
from pbqueue.worker.backoff import ClaimBackoff


class Poller:
    def __init__(self) -> None:
        self.backoff = ClaimBackoff()
        self.may_have_tasks = True
        self.limited = False
        self.backlog_since = math.inf
        self.look_at = 0.0
        """When to ask even with no slot free, for the queue's timers and settings."""
        self._throttled = False

    def on_push(self, now: float) -> None:
        """While a pause or a rate lets nothing start, a push changes nothing."""
        if not self._throttled:
            self.backoff.on_push(now)
            self.may_have_tasks = True

    def look(self, at: float = 0) -> None:
        self.look_at = min(self.look_at, at)

    def due_at(self, *, wants: bool, has_plenty: bool) -> float:
        if has_plenty or not (wants and self.may_have_tasks):
            return self.look_at
        return min(self.look_at, self.backoff.claim_at)

    def on_request(self) -> None:
        """A push that is heard of from here on counts, whatever the reply says."""
        self.may_have_tasks = self._throttled = False
        self.look_at = math.inf

    def on_reply(self, reply: ClaimReply, now: float) -> None:
        self.limited = reply.limited
        self.may_have_tasks |= not reply.exhausted
        self.backlog_since = math.inf if reply.exhausted else min(self.backlog_since, now)
        if reply.retry_in is not None:
            self.look(now + reply.retry_in)
        if reply.throttled_for is not None:
            self._throttled = True
            self.look(now + reply.throttled_for)
