import sys
from typing import NamedTuple

import pytest

from pbqueue import Fail
from pbqueue.cli import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str


class Cli:
    """Runs `pbqueue` in this process. A call expects success, and returns what it printed."""

    def __init__(self, monkeypatch, capsys, folder):
        self._monkeypatch, self._capsys, self._input = monkeypatch, capsys, folder / "stdin"

    def run(self, *arguments, stdin=b"", terminal=False):
        self._input.write_bytes(stdin)
        self._capsys.readouterr()
        with self._input.open() as source, self._monkeypatch.context() as patch:
            source.isatty = lambda: terminal
            patch.setattr(sys, "stdin", source)
            patch.setattr(sys, "argv", ["pbqueue", *map(str, arguments)])
            patch.setattr(sys, "excepthook", sys.excepthook)  # typer replaces it
            with pytest.raises(SystemExit) as end:
                main()
        return Ran(end.value.code, *self._capsys.readouterr())

    def __call__(self, *arguments, **how):
        ran = self.run(*arguments, **how)
        assert ran.status == 0, ran.err
        return ran.out

    def error(self, *arguments, **how):
        """Expects a failure that is one line, and returns the line."""
        ran = self.run(*arguments, **how)
        lines = [line for line in ran.err.splitlines() if not line.startswith("Tasks ")]
        assert (ran.status, len(lines)) == (1, 1), ran
        assert lines[0].startswith("Error: ")
        return lines[0].removeprefix("Error: ")


@pytest.fixture
def bare_cli(monkeypatch, capsys, tmp_path):
    """With no server in its environment."""
    monkeypatch.chdir(tmp_path)
    return Cli(monkeypatch, capsys, tmp_path)


@pytest.fixture
def cli(bare_cli, connection, monkeypatch):
    """At the shared server. A token spares each command the hashing of a password."""
    monkeypatch.setenv("POCKETBASE_TOKEN", connection.session.login.token)
    return bare_cli


@pytest.fixture
def fail(queue):
    """Makes a failed task for each reason, and returns their references."""

    @queue.handler()
    def refuse(reason):
        raise Fail(reason)

    def make(*reasons, **options):
        refs = queue.push_many(reasons, **options)
        queue.drain()
        return refs

    return make
