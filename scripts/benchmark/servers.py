"""Throwaway servers on loopback. Each context manager yields what a peer connects with.

Redis and PostgreSQL are set as near as they go to PocketBase's SQLite: a crash of the
process loses nothing, and a power cut may lose the last moment.
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from pbqueue import LocalServer
from support import until

HOST = "127.0.0.1"


def free_port():
    with socket.create_server((HOST, 0)) as probe:
        return str(probe.getsockname()[1])


def program(name):
    found = shutil.which(name)
    if not found:
        raise SystemExit(f"{name} is not on PATH. The peers need PostgreSQL and Redis.")
    return found


@contextlib.contextmanager
def running(command, probe, **how):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, **how)
    try:
        until(lambda: subprocess.run(probe, capture_output=True).returncode == 0)
        yield
    finally:
        process.send_signal(signal.SIGINT)
        process.wait()


@contextlib.contextmanager
def pocketbase():
    with LocalServer() as server:
        yield {"url": server.url, "email": server.email, "password": server.password}


@contextlib.contextmanager
def redis():
    port = free_port()
    command = [program("redis-server"), "--bind", HOST, "--port", port, "--save", ""]
    command += ["--appendonly", "yes", "--appendfsync", "everysec"]
    probe = [program("redis-cli"), "-h", HOST, "-p", port, "ping"]
    with tempfile.TemporaryDirectory() as folder, running(command, probe, cwd=folder):
        yield f"redis://{HOST}:{port}/0"


@contextlib.contextmanager
def postgres():
    tools = Path(subprocess.check_output([program("pg_config"), "--bindir"], text=True).strip())
    port = free_port()
    user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL will not run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        init = [tools / "initdb", "-D", folder, "-U", "postgres", "-A", "trust", "-E", "UTF8"]
        init += ["--no-locale", "--no-sync"]
        subprocess.run(init, check=True, stdout=subprocess.DEVNULL, user=user, cwd=folder)
        command = [tools / "postgres", "-D", folder, "-h", HOST, "-p", port, "-k", ""]
        command += ["-c", "synchronous_commit=off", "-c", "log_min_messages=panic"]
        probe = [tools / "pg_isready", "-h", HOST, "-p", port, "-U", "postgres"]
        with running(command, probe, user=user, cwd=folder):
            yield f"postgresql://postgres@{HOST}:{port}/postgres"
