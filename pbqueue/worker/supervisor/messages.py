"""What a child tells its supervisor.

The other way goes only a number, to stop with this grace, or None, to make way for a new child.
"""

from typing import NamedTuple

from pbqueue.wire.settings import Settings

BEAT_GAP = 0.2


class Ready(NamedTuple):
    """It has started, and is about to claim. From here on a task may be what kills it."""

    queues: list[str]
    shortest_lease: float


class Logins(NamedTuple):
    """How to reach the servers where it holds locks. Sent again when a token changes."""

    settings: list[Settings]
    renewed_tokens: dict[tuple[str, str], str]


class Beat(NamedTuple):
    """Its interpreter still runs."""

    lingers_on: frozenset[str] = frozenset()
    """If it has been making way for a while: the queues whose jobs keep it from ending."""


class Stuck(NamedTuple):
    """A handler is far past its timeout, so it has begun to stop."""


class Finished(NamedTuple):
    """It is about to exit. An exit with no such word is a death, whatever its status."""

    replace: bool = False
    recycled: str = ""
    """Why it makes way for a new process, if it has reached a limit."""


class Failed(NamedTuple):
    """It is about to exit, and cannot work."""

    reason: str
    in_code: bool = False
    """Whether an edit of the user's code may be the cure."""
    outage: bool = False


Message = Ready | Logins | Beat | Stuck | Finished | Failed
