import pytest

from pbqueue import LocalServer
from support.engine import Engine, faults
from support.host import Host


@pytest.fixture
def engine(connection, api):
    """Calls by hand to the queue "jobs". Whatever the test does, the rows must stay sound."""
    yield Engine(connection)
    assert faults(api) == []


@pytest.fixture(scope="session")
def _spare_server():
    with LocalServer(import_schema=False) as server, Host(server) as host:
        yield host, host.collections()


@pytest.fixture
def host(_spare_server):
    """A server without the queue. Its schema is put back after the test."""
    host, original = _spare_server
    yield host
    for kind in ("trigger", "table"):
        mine = f"SELECT name FROM sqlite_schema WHERE type = '{kind}' AND name GLOB '_*queue_*'"
        names = host.sql(mine)
        for first in range(0, len(names), 40):  # a request holds 5,000 bytes
            host.sql("".join(f"DROP {kind} `{name}`;" for (name,) in names[first : first + 40]))
    kept = [collection for collection in original.values() if not collection["system"]]
    host.ok("PUT", "/collections/import", {"collections": kept, "deleteMissing": True})
