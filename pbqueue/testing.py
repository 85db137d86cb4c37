"""A pytest plugin: a real throwaway PocketBase, and a clean connection to it for each test.

pytest loads this in every project that has pbqueue installed, so it imports lazily.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pbqueue.client.connection import Connection
    from pbqueue.local_server import LocalServer


@pytest.fixture(scope="session")
def pbqueue_server() -> Iterator["LocalServer"]:
    """One server for the whole run, with the schema in it."""
    from pbqueue.local_server import LocalServer

    with LocalServer() as server:
        yield server


@pytest.fixture
def pbqueue_connection(
    pbqueue_server: "LocalServer", monkeypatch: pytest.MonkeyPatch
) -> Iterator["Connection"]:
    """A connection to that server with no tasks or settings in it.

    Queues made without a connection use the same server during the test, as do subprocesses.
    Handlers and consumers that the test leaves running are stopped.
    """
    from pbqueue.client.connection import default_connection
    from pbqueue.engine.install import live
    from pbqueue.wire.drivers import run
    from pbqueue.worker import consumer, control, lifecycle, registry

    for name, value in pbqueue_server.environment.items():
        monkeypatch.setenv(name, value)
    connection = default_connection()
    run(live.empty(connection.session))
    earlier = lifecycle.running()
    with registry.scope():
        yield connection
    run(lifecycle.close([one for one in lifecycle.running() if one not in earlier], grace=0))
    consumer.close_all()
    control.dismiss_idle()
