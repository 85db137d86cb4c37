import re
import signal
import socket
import sys

import httpx
import psutil
import pytest
from typer.testing import CliRunner

from pbqueue import LoginError, SettingsError
from pbqueue.cli import app as cli
from support import until


def run(*arguments):
    return CliRunner().invoke(cli, ["dashboard", *arguments], catch_exceptions=False)


def start(programs, *arguments):
    process = programs.start("-m", "pbqueue", "dashboard", "--port", "0", *arguments)
    until(lambda: "link" in process.output() or process.poll() is not None)
    return process, re.search(r"is at (\S+)", process.output())[1]


def test_it_serves_on_loopback_with_a_link_that_logs_in_and_stops_on_ctrl_c(programs, queue):
    queue.push(1)
    process, url = start(programs, "--link")

    sockets = psutil.Process(process.pid).net_connections()
    assert [one.laddr.ip for one in sockets if one.status == "LISTEN"] == ["127.0.0.1"]
    with httpx.Client(base_url=url, timeout=60, verify=False, trust_env=False) as site:
        assert site.get("api/queues").status_code == 401
        site.post("api/login", json={"link": re.search(r"code=(\S+)", process.output())[1]})
        assert site.get("api/queues").json()["queues"][0]["ready"] == 1
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 0
    assert len(process.output().splitlines()) == 2


def test_output_that_goes_to_a_log_holds_no_login(programs, server):
    process, _ = start(programs)
    assert "code=" not in process.output() and server.password not in process.output()


def test_its_help_has_an_example():
    assert "pbqueue dashboard --port" in run("--help").output


def test_a_taken_port_is_named(server):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(SettingsError, match=f"port {port}.*in use.*--port"):
            run("--port", str(port))


def test_a_wrong_login_ends_it_at_the_start(server, monkeypatch):
    monkeypatch.setenv("POCKETBASE_PASSWORD", "wrong")
    with pytest.raises(LoginError, match="refused the login"):
        run("--port", "0")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(SettingsError, match=r"pbqueue\[dashboard\]"):
        run()
