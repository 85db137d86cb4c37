"""The pytest fixtures."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

from pbqueue.testing.server import connection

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
    """A connection to that server with no tasks or settings in it: see `testing.connection`."""
    for name, value in pbqueue_server.environment.items():
        monkeypatch.setenv(name, value)  # so that the test's own changes are undone in order
    with connection(pbqueue_server) as made:
        yield made
