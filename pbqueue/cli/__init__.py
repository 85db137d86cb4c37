"""The command line: parsing and printing only.

Commands import the library inside their bodies, so that `--help` stays quick.
"""

import typer

from pbqueue.cli import dashboard, records, worker
from pbqueue.cli.common import printable
from pbqueue.errors import PBQueueError

app = typer.Typer(
    help="A typed task queue that lives in a stock PocketBase.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in (worker, records, dashboard):
    app.add_typer(module.commands)


def main() -> None:
    try:
        app()
    except PBQueueError as error:
        typer.echo(f"Error: {printable(str(error))}", err=True)
        raise SystemExit(1) from None
