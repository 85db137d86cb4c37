"""What `INSTALLED_APPS` turns on: closing stale database connections around jobs."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

from asgiref.sync import async_to_sync, sync_to_async
from django.apps import AppConfig
from django.db import connections

from pbqueue.worker import inline_executor
from pbqueue.worker.job import Job
from pbqueue.worker.middleware import Middleware, add_middleware


class PBQueueConfig(AppConfig):
    name = "pbqueue.contrib.django"
    label = "pbqueue"

    def ready(self) -> None:
        add_middleware(_CLOSING)
        inline_executor.blocking_on[:] = [async_to_sync]
        with contextlib.suppress(ImportError):  # which registers the back ends' system checks
            import django.tasks  # noqa: F401


class _ClosingConnections(Middleware):
    """As Django does around each request."""

    def __init__(self) -> None:
        self._closing: set[asyncio.Future[None]] = set()

    @contextlib.contextmanager
    def around_job(self, job: Job[Any]) -> Iterator[None]:
        self._close()
        try:
            yield
        finally:
            self._close()

    def _close(self) -> None:
        if asyncio._get_running_loop():  # its queries run on a thread of asgiref's
            self._closing.add(closing := asyncio.ensure_future(sync_to_async(_close_stale)()))
            closing.add_done_callback(self._closing.discard)
        else:
            _close_stale()


def _close_stale() -> None:
    """One that is inside a transaction is a `TestCase`'s, which runs the handler inline."""
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:
            connection.close_if_unusable_or_obsolete()


_CLOSING = _ClosingConnections()
