"""Sending the output that running jobs have emitted, a moment after they have."""

import math
from typing import Final, Protocol

from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps
from pbqueue.worker.mailbox import Mailbox

TASK_GAP = 0.05  # between two requests for one task, since each is a realtime event for its owner
LEAST_GAP = 0.005  # between any two, which leaves the writer to the application


class Unsent(Protocol):
    sent_at: float

    @property
    def has_unsent(self) -> bool: ...

    def send_some(self, session: Session) -> Steps[bool]:
        """Returns whether it has more."""


class Flusher:
    urgency: Final = "routine"

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self._waiting: dict[Unsent, None] = {}
        self._may_run_at = 0.0

    def add(self, output: Unsent) -> None:
        """From any thread."""
        if output not in self._waiting:
            self._waiting[output] = None
            self._mailbox.wake()

    def due_at(self, now: float) -> float:
        """Jobs also flush their own output, which must then take no turn from the others."""
        for output in [output for output in list(self._waiting) if not output.has_unsent]:
            del self._waiting[output]
            if output.has_unsent:  # it has just emitted, and found itself still here
                self._waiting[output] = None
        sent_at = min((output.sent_at for output in list(self._waiting)), default=math.inf)
        return max(self._may_run_at, sent_at + TASK_GAP)

    def run(self, session: Session, now: float) -> Steps[None]:
        output, has_more = min(list(self._waiting), key=lambda output: output.sent_at), True
        del self._waiting[output]
        try:
            has_more = yield from output.send_some(session)
        finally:
            output.sent_at, self._may_run_at = now, now + LEAST_GAP
            if has_more:
                self._waiting[output] = None
