import json
import os
import signal
import socket
from pathlib import Path

import psutil
import pytest

from support import until

NOTE = Path(".pbqueue/server.json")


@pytest.fixture
def serve(programs, bare_cli):
    """Returns the process and what it wrote into its note."""
    servers = []

    def start():
        process = programs.start("-m", "pbqueue", "serve", "--port", "0")
        until(lambda: "Ctrl-C" in process.output() or process.poll() is not None, 60)
        note = json.loads(NOTE.read_text())
        servers.append(psutil.Process(note["pid"]))
        return process, note

    yield start
    for server in filter(psutil.Process.is_running, servers):
        server.kill()


def test_commands_in_its_folder_find_it_and_the_tasks_outlive_it(serve, bare_cli):
    process, note = serve()
    assert note["url"] in process.output()
    assert note["password"] not in process.output()
    assert NOTE.stat().st_mode & 0o077 == 0
    assert (NOTE.parent / ".gitignore").read_text() == "*\n"
    task_id = bare_cli("push", "jobs", "1").strip()
    assert "served already" in bare_cli.error("serve", "--port", "0")

    for number in (signal.SIGINT, signal.SIGTERM):
        assert task_id in bare_cli("tasks", "jobs")
        process.send_signal(number)
        assert process.wait(30) == 0
        assert not NOTE.exists()
        assert not psutil.pid_exists(note["pid"])
        if number == signal.SIGINT:
            process, note = serve()


def test_it_replaces_a_broken_note_and_ends_with_its_server(serve):
    NOTE.parent.mkdir()
    NOTE.write_text("{")
    process, note = serve()
    os.kill(note["pid"], signal.SIGKILL)
    assert process.wait(30) == 1
    assert process.output().splitlines()[-1].startswith("Error: PocketBase ended")
    assert not NOTE.exists()


def test_a_taken_port_is_one_line(programs):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        process = programs.start("-m", "pbqueue", "serve", "--port", str(port))
        assert process.wait(60) == 1
    (line,) = process.output().splitlines()
    assert line.startswith(f"Error: Cannot use port {port}")
