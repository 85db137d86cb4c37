"""`pbqueue worker`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from pbqueue.cli.common import Url

commands = typer.Typer()


class LogFormat(StrEnum):
    text = "text"
    json = "json"


class LogLevel(StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"
    critical = "critical"


def _size(text: str) -> int:
    from pbqueue.model.options import memory_size

    try:
        return memory_size(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


@commands.command()
def worker(
    targets: Annotated[
        list[str],
        typer.Argument(
            metavar="MODULE[:QUEUE]...",
            help="A module, package or file with tasks. QUEUE is a queue's or a variable's name.",
        ),
    ],
    processes: Annotated[int, typer.Option(metavar="N", help="How many processes to run.")] = 1,
    concurrency: Annotated[
        int | None, typer.Option(metavar="N", help="The most jobs at once in each process.")
    ] = None,
    grace: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long running tasks get at a stop.")
    ] = 30,
    burst: Annotated[
        bool, typer.Option("--burst", help="Exit when no task is ready or running.")
    ] = False,
    reload: Annotated[
        bool, typer.Option("--reload", help="Restart when a Python file changes.")
    ] = False,
    max_tasks: Annotated[
        int | None, typer.Option(metavar="N", help="Replace a process after so many tasks.")
    ] = None,
    max_memory: Annotated[
        int | None,
        typer.Option(parser=_size, metavar="SIZE", help="Or once it uses more, as in 500M or 2G."),
    ] = None,
    url: Url = None,
    log_format: Annotated[
        LogFormat, typer.Option(case_sensitive=False, help="Of the log, on standard error.")
    ] = LogFormat.text,
    log_level: Annotated[
        LogLevel, typer.Option(case_sensitive=False, help="The least that is logged.")
    ] = LogLevel.info,
) -> None:
    """Run handlers, in processes that are replaced if they die or hang.

    The first Ctrl-C or SIGTERM lets running tasks finish. The second gives them back.

    \b
    Example:
      pbqueue worker app.tasks reports.py:nightly --processes 4
    """
    from pbqueue.worker.supervisor.plan import Plan
    from pbqueue.worker.supervisor.pool import Pool

    logging = {"log_format": log_format.value, "log_level": log_level.value}
    limits = {"concurrency": concurrency, "max_tasks": max_tasks, "max_memory": max_memory}
    given: dict[str, Any] = {**logging, **limits, "url": url}
    Pool(Plan(targets, processes, grace, burst, reload, **given)).run()
