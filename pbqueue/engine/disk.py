"""A server that can store nothing. Each call is a write, so a full disk stops reads too."""

import contextlib

from pbqueue.errors import PBQueueError
from pbqueue.wire.calls import Refused
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

_A_WRITE = "REPLACE INTO _queue_admission (id, holder) VALUES (1, hex(randomblob(50000)))"
"""To a row of working figures, which its next user replaces."""


class CannotWrite(Refused):
    """Even the smallest call is refused."""


def why_nothing_is_stored(session: Session) -> Steps[CannotWrite]:
    """A refused create does not tell its cause. SQL does, to a superuser."""
    said = ""
    if session.login.is_superuser:
        with contextlib.suppress(PBQueueError):
            response = yield from session.impatient().send("POST", "/api/sql", {"query": _A_WRITE})
            said = response.explain()
    where = f"PocketBase at {session.settings.url} can store nothing"
    if "disk" in said:
        return CannotWrite(f"{where}, because its disk is full or failing. Free some space there.")
    return CannotWrite(
        f"{where}. Its disk is probably full: free some space there. If not, its log has the cause."
    )
