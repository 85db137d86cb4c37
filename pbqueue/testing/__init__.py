"""For your own tests: a real throwaway PocketBase, and jobs that need none.

pytest loads this as a plugin in every project that has pbqueue installed, so it imports lazily.
"""

import importlib.util
from typing import TYPE_CHECKING, Any, TypeVar

from pbqueue.testing.server import connection

if TYPE_CHECKING:
    from pbqueue.testing.jobs import OfflineJob

if importlib.util.find_spec("pytest"):
    from pbqueue.testing.fixtures import pbqueue_connection as pbqueue_connection
    from pbqueue.testing.fixtures import pbqueue_server as pbqueue_server

T = TypeVar("T")

__all__ = ["connection", "job"]


def job(task: T | None = None, **facts: Any) -> "OfflineJob[T]":
    """A `Job` for calling a handler with no server. `OfflineJob` lists the keywords."""
    from pbqueue.testing.jobs import OfflineJob

    return OfflineJob(task, **facts)
