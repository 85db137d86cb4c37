"""A real PocketBase on loopback, for development and tests."""

import atexit
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import IO, Any, Self

from pbqueue.client.connection import Connection
from pbqueue.errors import LoginError, SettingsError

if sys.platform != "win32":
    import fcntl

HOST = "127.0.0.1"
START_SECONDS = 60
# PocketBase keeps this folder, where it has its own private keys, out of backups and restores.
LOGIN = Path(".autocert_cache", "pbqueue_login.json")
# Its input ends when this process does, however it dies. A signal would skip `atexit`.
_WATCHDOG = 'read _; kill "$1"; [ -z "$2" ] || { sleep 2; rm -rf "$2"; }'


def find_binary(binary: str | os.PathLike[str] | None = None) -> str:
    """The argument, else POCKETBASE_BIN, else PATH, else this environment's scripts folder."""
    named = binary or os.getenv("POCKETBASE_BIN")
    scripts = sysconfig.get_path("scripts")
    found = shutil.which(named or "pocketbase") or (
        None if named else shutil.which("pocketbase", path=scripts)
    )
    if not found:
        raise SettingsError(
            f"Cannot find {named or 'a pocketbase binary'}. Put one on PATH, name it in "
            "POCKETBASE_BIN, or install pbqueue with its `server` extra."
        )
    return os.path.abspath(found)


def write_private(path: Path, value: object) -> None:
    """Write JSON that only this user can read."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        json.dump(value, file)


class LocalServer:
    """Runs `pocketbase` with its data in `dir`, or in a temporary folder.

    It makes a superuser of its own, whose generated password stays in that folder,
    out of reach of backups.
    Hooks and migrations are read from `pb_hooks` and `pb_migrations` beside it.
    """

    email = "pbqueue@example.com"

    def __init__(
        self,
        dir: str | os.PathLike[str] | None = None,
        *,
        port: int = 0,
        binary: str | os.PathLike[str] | None = None,
        import_schema: bool = True,
    ) -> None:
        self._given_dir = dir
        self._binary = binary
        self._import_schema = import_schema
        self._temporary: str | None = None
        self._owner = os.getpid()
        self._lock: IO[bytes] | None = None
        self._watchdog: subprocess.Popen[bytes] | None = None
        self.dir = Path(dir or "").absolute()
        self.port = port
        self.password = ""
        self.process: subprocess.Popen[bytes] | None = None

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    @property
    def environment(self) -> dict[str, str]:
        """The variables that point another process at this server."""
        return {
            "POCKETBASE_URL": self.url,
            "POCKETBASE_EMAIL": self.email,
            "POCKETBASE_PASSWORD": self.password,
            "POCKETBASE_TOKEN": "",
            "POCKETBASE_BUDGET": "",
            "POCKETBASE_AUTH_COLLECTION": "",
        }

    def connection(self, **options: Any) -> Connection:
        if not self.password:
            raise SettingsError("The server has not started. Use it in a `with` block.")
        return Connection(self.url, email=self.email, password=self.password, **options)

    def start(self) -> Self:
        """After `stop`, this starts it again on the same port with the same data."""
        binary = find_binary(self._binary)
        if self._given_dir is None and self._temporary is None:
            self._temporary = tempfile.mkdtemp(prefix="pbqueue-")
            self.dir = Path(self._temporary, "pb_data")
        self._owner = os.getpid()
        atexit.register(self.close)
        try:
            self._take_port()
            self._take_folder()
            self._make_login(binary)
            self._serve(binary)
            if self._import_schema:
                self._install(binary)
        except BaseException:
            self.close()
            raise
        return self

    def stop(self) -> None:
        """End the process and keep the data."""
        if self.process and os.getpid() == self._owner:
            self.process.terminate()
            try:
                self.process.wait(10)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()
            self.process = None
        if os.getpid() == self._owner:
            self._let_go()

    def _let_go(self) -> None:
        if watchdog := self._watchdog:
            watchdog.kill()
            watchdog.communicate()
        if self._lock and sys.platform != "win32":
            fcntl.flock(self._lock, fcntl.LOCK_UN)  # also for the forks that share it
            self._lock.close()
        self._watchdog = self._lock = None

    def close(self) -> None:
        """End the process, and delete the data if it was temporary."""
        self.stop()
        atexit.unregister(self.close)
        if self._temporary and os.getpid() == self._owner:
            shutil.rmtree(self._temporary, ignore_errors=True)
            self._temporary = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take_port(self) -> None:
        try:
            with socket.create_server((HOST, self.port)) as probe:
                self.port = probe.getsockname()[1]
        except (OSError, OverflowError) as error:
            raise SettingsError(f"Cannot use port {self.port}: {error}. Choose another.") from None

    def _take_folder(self) -> None:
        """Two servers on one database would each miss the other's changes and events."""
        try:
            self.dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.dir / LOGIN).parent.mkdir(mode=0o700, exist_ok=True)
            if sys.platform != "win32":
                self._lock = (self.dir / LOGIN).with_name("pbqueue.lock").open("wb")
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SettingsError(
                f"Another server has {self.dir} open. Stop it, or connect to it by its URL."
            ) from None
        except OSError as error:
            raise SettingsError(f"Cannot keep data in {self.dir}: {error.strerror}.") from None

    def _make_login(self, binary: str) -> None:
        """Only once, since setting a password again revokes the tokens."""
        saved = self.dir / LOGIN
        if not (saved.exists() and (self.dir / "data.db").exists()):
            password = secrets.token_hex(20)
            command = [binary, "superuser", "upsert", self.email, password, "--dir", str(self.dir)]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode or "Success" not in done.stdout:
                output = (done.stderr + done.stdout).replace(password, "***").strip()
                raise SettingsError(f"{binary} must be PocketBase 0.23 or later. It said: {output}")
            write_private(saved, {"email": self.email, "password": password})
        self.password = json.loads(saved.read_bytes())["password"]

    def _install(self, binary: str) -> None:
        try:
            self.connection().import_schema()
        except LoginError:  # a restored backup has brought other superusers
            (self.dir / LOGIN).unlink()
            self._make_login(binary)
            self.connection().import_schema()

    def _serve(self, binary: str) -> None:
        command = [binary, "serve", "--http", f"{HOST}:{self.port}", "--dir", str(self.dir)]
        with open(self.dir / "pbqueue_server.log", "w+b") as log:
            # In a session of its own, it outlives a Ctrl-C until the workers have finished.
            self.process = subprocess.Popen(
                [*command, "--automigrate=false", "--dev=false"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                pass_fds=[self._lock.fileno()] if self._lock else [],
            )
            if sys.platform != "win32":
                self._watchdog = subprocess.Popen(
                    [
                        "/bin/sh",
                        "-c",
                        _WATCHDOG,
                        "sh",
                        str(self.process.pid),
                        self._temporary or "",
                    ],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            self._await_start(self.process, log)

    def _await_start(self, process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex((HOST, self.port)) == 0:
                    return
            time.sleep(0.01)
        log.seek(0)
        raise SettingsError(f"PocketBase did not start: {log.read().decode(errors='replace')}")
