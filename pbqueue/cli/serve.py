"""`pbqueue serve`."""

import contextlib
import json
import os
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pbqueue.cli.output import say
from pbqueue.errors import PBQueueError, ServerUnavailable, SettingsError

if TYPE_CHECKING:
    from pbqueue.local_server import LocalServer

commands = typer.Typer()


@commands.command()
def serve(
    dir: Annotated[
        Path, typer.Option("--dir", metavar="DIR", help="PocketBase's data folder.")
    ] = Path(".pbqueue", "pb_data"),
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="0 takes a free one.")
    ] = 8090,
) -> None:
    """Run a local PocketBase with the queue in it.

    Programs and commands started in this folder find it with no settings.

    \b
    Example:
      pbqueue serve --dir pb_data --port 8090
    """
    from pbqueue.local_server import LocalServer
    from pbqueue.wire.settings import SERVED

    _refuse_a_second(SERVED)
    _exit_on_signals()
    with LocalServer(dir, port=port) as server, _advertised(server, SERVED):
        say(
            f"PocketBase runs at {server.url}, with its data in {dir}.",
            f"Programs started in this folder find it through {SERVED}, which also",
            f"holds the login for its own dashboard at {server.url}/_/. Ctrl-C stops it.",
        )
        if os.getenv("POCKETBASE_URL", "").rstrip("/") not in ("", server.url):
            say("POCKETBASE_URL names another server, and wins wherever it is set.", err=True)
        status = server.process and server.process.wait()
        raise ServerUnavailable(
            f"PocketBase ended with status {status}. Its output is in {dir / 'pbqueue_server.log'}."
        )


def _refuse_a_second(note: Path) -> None:
    """A note whose login no server takes was left by a `serve` that was killed."""
    from pbqueue.client.connection import Connection

    try:
        saved = json.loads(note.read_bytes())
        url, pid = saved["url"], saved["pid"]
        Connection(url, email=saved["email"], password=saved["password"], retry_for=0).workers()
    except (OSError, ValueError, KeyError, TypeError, PBQueueError):
        with contextlib.suppress(OSError):
            note.unlink()
    else:
        raise SettingsError(f"This folder is served already, at {url}. Stop process {pid} first.")


def _exit_on_signals() -> None:
    numbers = [n for n in signal.Signals if n.name in ("SIGINT", "SIGTERM", "SIGHUP")]

    def stop(*_: object) -> None:
        for number in numbers:  # a second signal must not cut the clean-up short
            signal.signal(number, signal.SIG_IGN)
        raise SystemExit(0)

    for number in numbers:
        if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, stop)


@contextlib.contextmanager
def _advertised(server: "LocalServer", note: Path) -> Iterator[None]:
    from pbqueue.local_server import write_private

    note.parent.mkdir(mode=0o700, exist_ok=True)
    (note.parent / ".gitignore").write_text("*\n")
    login = {"url": server.url, "email": server.email, "password": server.password}
    pid = server.process.pid if server.process else None
    try:
        # Readers must never see it half written.
        write_private(draft := note.with_suffix(".new"), login | {"pid": pid})
        draft.replace(note)
        yield
    finally:
        note.unlink(missing_ok=True)
