"""`pbqueue why` and `pbqueue doctor`."""

import contextlib

import typer

from pbqueue.cli.common import AnyQueue, Json, Url, connect
from pbqueue.cli.output import Row, listing, say
from pbqueue.errors import SchemaError

commands = typer.Typer()


@commands.command()
def why(queue: AnyQueue = None, url: Url = None) -> None:
    """Say in a sentence why a queue is not moving.

    \b
    Example:
      pbqueue why emails
    """
    from pbqueue import admin
    from pbqueue.admin.names import require_queue
    from pbqueue.engine.disk import CannotWrite

    connection = connect(url)
    if queue is not None:
        with contextlib.suppress(SchemaError, CannotWrite):  # which the sentence tells of
            require_queue(connection, queue, or_new=True)
    say(*admin.why(connection, queue).split("\n"))


@commands.command()
def doctor(json: Json = False, url: Url = None) -> None:
    """Check the server and the schema, and name each fix.

    It exits with 1 on a problem, and with 0 if there are only warnings.

    \b
    Example:
      pbqueue doctor
    """
    from pbqueue import admin

    findings = admin.doctor(connect(url))
    rows: list[Row] = []
    for finding in findings:
        rows.append([finding.check, finding.level, finding.message])
        if finding.fix:
            rows.append(["", "fix", finding.fix])
    listing(findings, json, ["CHECK", "RESULT", ""], rows, "")
    if any(finding.level == "problem" for finding in findings):
        raise typer.Exit(1)
