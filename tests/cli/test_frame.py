import os
import subprocess
import sys
from importlib.metadata import version

import pytest
import typer

from pbqueue.cli import app, output
from pbqueue.cli.common import duration


def commands(group=None, path=()):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        else:
            yield (*path, name)


def test_every_command_has_an_example_and_takes_a_url(bare_cli):
    for path in commands():
        text = bare_cli(*path, "--help")
        assert f"pbqueue {' '.join(path)}" in text.partition("Example")[2], path
        assert "--url" in text or path in (("serve",), ("browser-module",))


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "pbqueue", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"httpx", "pydantic", "rich", "asyncio", "starlette"}


def test_version(bare_cli):
    assert bare_cli("--version") == f"pbqueue {version('pbqueue')}\n"


def test_with_no_server_both_ways_to_get_one_are_named(bare_cli):
    line = bare_cli.error("stats")
    assert "POCKETBASE_URL" in line
    assert "pbqueue serve" in line


def test_url_wins_over_the_environment(cli, proxy):
    cli("stats", "--url", proxy.url)
    assert proxy.count("queue_queries")
    assert "must look like" in cli.error("stats", "--url", "localhost")


def test_a_wrong_password_is_one_line_without_the_password(cli, monkeypatch):
    monkeypatch.setenv("POCKETBASE_TOKEN", "")
    monkeypatch.setenv("POCKETBASE_PASSWORD", "hunter2hunter2")
    line = cli.error("workers")
    assert "refused the login" in line
    assert "hunter2" not in line


def test_a_closed_pipe_ends_it_quietly(queue):
    queue.push_many(range(300))
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "pbqueue", "tasks", "jobs", "--json"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("0.5", 0.5), ("250ms", 0.25), ("5m", 300), ("1h 30m", 5400), ("7d", 604800)],
)
def test_durations(text, seconds):
    assert duration(text) == seconds


@pytest.mark.parametrize("text", ["", "-5", "soon", "5M", "1h30", "nan", "1e9"])
def test_what_is_no_duration_is_refused_with_examples(bare_cli, text):
    ran = bare_cli.run("pause", "jobs", "--for", text)
    assert ran.status == 2
    assert "like 90, 5m, 2h or 7d" in ran.err


def test_wrong_usage_is_one_line_that_points_to_the_help(bare_cli):
    status, _, err = bare_cli.run("account", "create")
    assert (status, err.count("\n")) == (2, 1)
    assert err.endswith("See `pbqueue account create --help`.\n")
    assert "\nCommands:\n" in bare_cli.run().err


@pytest.mark.parametrize("command", ["purge", "retry"])
def test_an_empty_error_selects_nothing(bare_cli, command):
    assert "text to find in the error" in bare_cli.error(command, "jobs", "--error", "")


def test_a_closed_standard_input_is_one_line(server):
    command = ["sh", "-c", '"$0" -m pbqueue push jobs --file - <&-', sys.executable]
    done = subprocess.run(command, capture_output=True, env=os.environ | server.environment)
    assert done.stderr.startswith(b"Error: Standard input is closed.")


def test_columns_line_up_whatever_is_in_them():
    assert output.table(["A", ">N"], [["日本", 1000], ["a\tb", 7]]) == [
        "A         N",
        "日本  1,000",
        "a\\tb      7",
    ]
