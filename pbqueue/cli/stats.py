"""`pbqueue stats` and `pbqueue health`."""

from typing import TYPE_CHECKING, Annotated

import typer

from pbqueue.cli.common import AnyQueue, Json, Url, connect, duration_option, selected
from pbqueue.cli.output import Row, json_list, oldest, say, table
from pbqueue.errors import InvalidOption, PBQueueError

if TYPE_CHECKING:
    from pbqueue.model.values import QueueInfo

commands = typer.Typer()

_ALWAYS_SHOWN = ("ready", "scheduled", "running", "failed")


@commands.command()
def stats(
    queue: AnyQueue = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep refreshing, with rates and sparklines.")
    ] = False,
    interval: Annotated[float, duration_option(help="Between refreshes.")] = 2,
    json: Json = False,
    prometheus: Annotated[
        bool, typer.Option("--prometheus", help="Print Prometheus's text format.")
    ] = False,
    url: Url = None,
) -> None:
    """Count the tasks of each queue by state.

    \b
    Examples:
      pbqueue stats
      pbqueue stats emails --watch
    """
    from pbqueue import admin
    from pbqueue.model import options

    if watch + json + prometheus > 1:
        raise InvalidOption("Give only one of --watch, --json and --prometheus.")
    if watch:
        from pbqueue.cli.watch import watch as keep_watching

        keep_watching(url, queue, options.seconds("--interval", interval, 0.1, 3600))
    elif prometheus:
        say(*admin.prometheus(connect(url), queue).split("\n")[:-1])
    elif json:
        json_list(selected(connect(url), queue))
    else:
        say(*_table(selected(connect(url), queue)))


def _table(infos: list["QueueInfo"]) -> list[str]:
    from pbqueue.model.values import STATES

    if not infos:
        return ["No queue has had a task yet."]
    states = [s for s in STATES if s in _ALWAYS_SHOWN or any(getattr(i, s) for i in infos)]
    rows: list[Row] = [
        [info.queue, *(getattr(info, s) for s in states), oldest(info), ", ".join(limits(info))]
        for info in infos
    ]
    noted = "LIMITS" if any(map(limits, infos)) else ""
    return table(["QUEUE", *(f">{state.upper()}" for state in states), ">OLDEST", noted], rows)


def limits(info: "QueueInfo") -> list[str]:
    from pbqueue.admin.phrases import clock

    until = f" until {clock(info.paused_until)}" if info.paused_until else ""
    notes = {
        f"paused{until}": info.paused,
        f"max_running={info.max_running}": info.max_running,
        f"rate={info.rate}": info.rate,
    }
    return [note for note, applies in notes.items() if applies]


@commands.command()
def health(
    queue: AnyQueue = None,
    max_age: Annotated[float, duration_option(help="The longest wait that is healthy.")] = 300,
    url: Url = None,
) -> None:
    """Exit with 1 if a ready task has waited too long.

    It also does if the server or the queue's engine does not answer.

    \b
    Example:
      pbqueue health emails --max-age 10m
    """
    from pbqueue import admin
    from pbqueue.admin.phrases import some, span
    from pbqueue.client.connection import Connection

    connection = Connection(url, retry_for=2)
    infos = sorted(selected(connection, queue), key=lambda info: -info.oldest_ready)
    if late := [info for info in infos if info.ready and info.oldest_ready > max_age]:
        waits = some([f"{info.queue} ({span(info.oldest_ready)})" for info in late])
        raise PBQueueError(
            f"A ready task has waited over {span(max_age)} in {waits}. "
            f"{admin.why(connection, late[0].queue)}"
        )
    say(f"Healthy: no ready task has waited over {span(max_age)}.")
