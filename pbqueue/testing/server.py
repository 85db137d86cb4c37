"""Giving one test an empty server."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pbqueue.client.connection import Connection
    from pbqueue.local_server import LocalServer


@contextlib.contextmanager
def connection(server: "LocalServer | None" = None) -> Iterator["Connection"]:
    """A connection to a throwaway server with no tasks or settings in it.

    Inside the block, queues made without a connection use the same server, as do subprocesses.
    Handlers and consumers that it leaves running are stopped. With unittest or Django, call
    `self.enterContext(pbqueue.testing.connection())` in `setUp`.
    """
    from unittest import mock

    from pbqueue.client.connection import default_connection
    from pbqueue.engine.install import live
    from pbqueue.wire.drivers import run
    from pbqueue.wire.settings import UNDER_TEST
    from pbqueue.worker import consumer, control, lifecycle, registry

    environment = (server or _own_server(os.getpid())).environment | {UNDER_TEST: "1"}
    with mock.patch.dict(os.environ, environment), registry.scope():
        made = default_connection()
        run(live.empty(made.session))
        earlier = lifecycle.running()
        try:
            yield made
        finally:
            run(
                lifecycle.close([one for one in lifecycle.running() if one not in earlier], grace=0)
            )
            consumer.close_all()
            control.dismiss_idle()


@functools.cache
def _own_server(pid: int) -> "LocalServer":
    from pbqueue.local_server import LocalServer

    return LocalServer().start()
