"""`pbqueue stats` and `pbqueue health`."""

from typing import TYPE_CHECKING, Annotated

import typer

from pbqueue.cli.common import AnyQueue, Json, Url, connect, duration_option, known_queue, selected
from pbqueue.cli.output import Row, json_list, oldest, say, table
from pbqueue.errors import InvalidOption, PBQueueError

if TYPE_CHECKING:
    from pbqueue.client.connection import Connection
    from pbqueue.model.values import QueueInfo, RunTimes

commands = typer.Typer()

MOST_PROBLEMS = 5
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

    MEDIAN and P95 are the running times of the last hour.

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
        connection = known_queue(queue, url).connection if queue else connect(url)
        say(*admin.prometheus(connection, queue).split("\n")[:-1])
    else:
        _count(connect(url), queue, json)


def _count(connection: "Connection", queue: str | None, json: bool) -> None:
    from pbqueue.admin.health import check
    from pbqueue.engine import queues
    from pbqueue.engine.disk import CannotWrite
    from pbqueue.wire.drivers import run

    try:
        infos, took = selected(connection, queue), connection.run_times()
        checkup = run(check(connection.session, []))
        notes = [one.message for one in (checkup.of(queue) if queue else checkup.problems)]
        if checkup.all_paused_note:
            notes.append(f"{checkup.all_paused_note} `pbqueue resume --all` ends it.")
    except CannotWrite as error:
        stored = run(queues.as_stored(connection.session))
        infos, took = [one for one in stored if queue in (None, one.queue)], {}
        notes = [f"{error} These counts may lag, and pauses and limits are not shown."]
    if json:
        json_list(vars(info) | {"run_times": took.get(info.queue)} for info in infos)
    else:
        say(*_table(infos, took))
    if notes:
        say(*notes, err=json)


def _table(infos: list["QueueInfo"], took: dict[str, "RunTimes"]) -> list[str]:
    from pbqueue.admin.phrases import fine_span
    from pbqueue.model.values import STATES

    if not infos:
        return ["No queue has had a task yet."]
    states = [s for s in STATES if s in _ALWAYS_SHOWN or any(getattr(i, s) for i in infos)]
    figures = ("median", "p95") if any(info.queue in took for info in infos) else ()
    rows: list[Row] = [
        [
            info.queue,
            *(getattr(info, state) for state in states),
            oldest(info),
            *(
                fine_span(getattr(took[info.queue], f)) if info.queue in took else "-"
                for f in figures
            ),
            ", ".join(limits(info)),
        ]
        for info in infos
    ]
    headings = [f">{name.upper()}" for name in (*states, "oldest", *figures)]
    return table(["QUEUE", *headings, "LIMITS" if any(map(limits, infos)) else ""], rows)


def limits(info: "QueueInfo") -> list[str]:
    from pbqueue.admin.phrases import pause_of

    notes = {
        pause_of(info.paused_until): info.paused,
        f"max_running={info.max_running}": info.max_running,
        f"rate={info.rate}": info.rate,
        f"tenant_max_running={info.tenant_max_running}": info.tenant_max_running,
        f"limit={info.limit}{' (paused)' * info.limit_paused}": info.limit,
    }
    return [note for note, applies in notes.items() if applies]


@commands.command()
def health(
    queue: AnyQueue = None,
    max_age: Annotated[float, duration_option(help="The longest wait that is healthy.")] = 300,
    url: Url = None,
) -> None:
    """Exit with 1 if a queue has a problem.

    That is a ready task that has waited too long, a lease that nobody has taken over, an overdue
    schedule or a broken binding. It also does if the server or the queue's engine does not answer.

    \b
    Example:
      pbqueue health emails --max-age 10m
    """
    from pbqueue import admin
    from pbqueue.admin.phrases import count, span
    from pbqueue.client.connection import Connection

    connection = Connection(url, retry_for=2)
    if not (found := admin.problems(connection, queue, max_age=max_age)):
        say(f"Healthy: no ready task has waited over {span(max_age)}, and nothing is overdue.")
        return
    first, *others = found
    fix = admin.why(connection, first.queue) if first.kind == "backlog" else first.fix
    more = [one.message for one in others[:MOST_PROBLEMS]]
    if unsaid := len(others) - len(more):
        more.append(f"`pbqueue doctor` lists {count(unsaid, 'more problem')}.")
    raise PBQueueError(" ".join([first.message, fix, *more]))
