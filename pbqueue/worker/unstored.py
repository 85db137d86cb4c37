"""Saying so when a declared schedule has not reached the server, and so will never tick."""

import contextlib
import functools
import logging

from pbqueue.engine import schedules
from pbqueue.errors import PBQueueError
from pbqueue.wire.drivers import run
from pbqueue.wire.session import Session
from pbqueue.worker import registry
from pbqueue.worker.children import is_a_workers_child
from pbqueue.worker.registry import Registration


def warn_of_unstored_schedules(*, without_handlers_only: bool = False) -> None:
    """A web process imports its workers' schedules too, so the server is asked if possible."""
    stored_at = functools.cache(_stored_at)
    for one in [] if is_a_workers_child() else registry.with_unstored_schedules():
        if one.handler and without_handlers_only:
            continue
        with contextlib.suppress(PBQueueError):
            config = one.config()
            names, one.schedules.never_stored = one.schedules.never_stored, set()
            if (stored := stored_at(config.session)) is None and _may_have_a_worker(one):
                continue
            if missing := sorted(name for name in names if (one.name, name) not in (stored or ())):
                config.log(
                    logging.WARNING,
                    "The schedule %s of %s was declared but not stored, so it does not tick. "
                    "Run a worker for the queue where it is declared, or call save_schedules().",
                    ", ".join(map(repr, missing[:5])),
                    one.name,
                )


def _stored_at(session: Session) -> set[tuple[str, str]] | None:
    with contextlib.suppress(PBQueueError):
        if session.login.token:
            return {(one.queue, one.name) for one in run(schedules.listed(session.impatient(1)))}
    return None


def _may_have_a_worker(registration: Registration) -> bool:
    function = registration.handler and registration.handler.function
    return bool(function) and getattr(function, "__module__", "") != "__main__"
