import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from pbqueue import LocalServer, Queue
from support import Api, Programs, Proxy
from support.releases import FORMAT_1, unpack

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell has its background jobs ignore SIGINT, which the tests' programs would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# No test may reach a server that the developer's own environment names.
for name in ("URL", "EMAIL", "PASSWORD", "TOKEN", "AUTH_COLLECTION", "BUDGET"):
    os.environ.pop(f"POCKETBASE_{name}", None)


@pytest.fixture
def server(pbqueue_server, connection):
    """The shared server, emptied. A test that restarts it or changes its schema takes its own."""
    return pbqueue_server


@pytest.fixture
def connection(pbqueue_connection):
    return pbqueue_connection


@pytest.fixture
def queue(connection):
    """Plain JSON tasks whose results are not kept."""
    return Queue("jobs", connection=connection)


@pytest.fixture
def api(server):
    with Api(server) as client:
        yield client


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The data folder of a fresh install. Copying it is faster than installing."""
    with LocalServer(tmp_path_factory.mktemp("installed") / "pb_data") as server:
        return server.dir


@pytest.fixture
def own_server(installed):
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalServer(shutil.copytree(installed, Path(folder, "pb_data"))) as server,
    ):
        yield server


@pytest.fixture
def own_api(own_server):
    with Api(own_server) as client:
        yield client


@pytest.fixture
def proxy(server):
    with Proxy(server) as proxy:
        yield proxy


@pytest.fixture
def programs(tmp_path):
    with Programs(tmp_path) as programs:
        yield programs


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The folder of the first release's code and docs."""
    try:
        return unpack(FORMAT_1, tmp_path_factory.mktemp("released"))
    except LookupError as error:
        pytest.skip(str(error))
