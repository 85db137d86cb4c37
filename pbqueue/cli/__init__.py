"""The command line: parsing and printing only.

Commands import the library inside their bodies, so that `--help` stays quick.
"""

import io
import sys
from typing import Annotated, Any, NoReturn

import typer

from pbqueue.cli import (
    account,
    actions,
    dashboard,
    diagnose,
    install,
    limits,
    listings,
    push,
    records,
    serve,
    show,
    stats,
    worker,
)
from pbqueue.cli.output import say
from pbqueue.errors import PBQueueError

_UsageError: Any = typer.BadParameter.__base__  # typer does not export it

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)
_IN_HELP_ORDER = (
    serve,
    install,
    worker,
    push,
    stats,
    listings,
    show,
    diagnose,
    actions,
    limits,
    dashboard,
    records,
    account,
)
for module in _IN_HELP_ORDER:
    app.add_typer(module.commands)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"pbqueue {version('pbqueue')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A typed task queue that lives in a stock PocketBase.

    Commands find the server in POCKETBASE_URL, and log in with POCKETBASE_EMAIL and
    POCKETBASE_PASSWORD or with POCKETBASE_TOKEN. Without those, they use the `pbqueue serve`
    of the current folder. Times are written like 90, 5m, 2h or 7d.

    \b
    Example:
      pbqueue push emails '{"to": "a@example.com"}'
      pbqueue why emails
    """


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = app(prog_name="pbqueue", standalone_mode=False)
    except _UsageError as error:
        _misused(error)
    except typer.Abort:
        _fail("Aborted.")
    except PBQueueError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    raise SystemExit(status or 0)


def _misused(error: Any) -> NoReturn:
    message = error.format_message()
    if message.startswith("Usage:"):  # a group that was given no command answers with its help
        say(*message.splitlines(), err=True)
        raise SystemExit(2) from None
    path = error.ctx.command_path if error.ctx else "pbqueue"
    stop = "" if message.endswith((".", "?", "?)")) else "."
    _fail(f"{' '.join(message.split())}{stop} See `{path} --help`.", 2)


def _fail(message: str, status: int = 1) -> NoReturn:
    say(f"Error: {message}", err=True)
    raise SystemExit(status) from None
