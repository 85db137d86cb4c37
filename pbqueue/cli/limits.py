"""The commands that pause and limit queues, and that list shared limits and tenants."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from pbqueue.cli.common import (
    Json,
    QueueName,
    Url,
    connect,
    duration_option,
    known_queue,
    open_queue,
    point_to_export,
    selected,
)
from pbqueue.cli.output import Row, listing, say
from pbqueue.cli.stats import limits as settings_of
from pbqueue.errors import InvalidOption

if TYPE_CHECKING:
    from pbqueue.client.connection import Connection
    from pbqueue.client.limit import Limit
    from pbqueue.client.queue import Queue
    from pbqueue.model.values import LimitInfo

commands = typer.Typer()

OneQueue = Annotated[str | None, typer.Argument(metavar="QUEUE", help="The queue's name.")]
All = Annotated[bool, typer.Option("--all", help="Every queue, and those that come later.")]
Shared = Annotated[
    str | None, typer.Option("--limit", metavar="NAME", help="All queues of this shared limit.")
]
New = Annotated[
    bool, typer.Option("--new", help="It is a new queue, though its name is like another's.")
]
MaxRunning = Annotated[
    str | None, typer.Option(metavar="N", help="The most tasks at once, or none.")
]
Rate = Annotated[str | None, typer.Option("--rate", metavar="RATE", help="Such as 100/m, or none.")]


@commands.command()
def pause(
    queue: OneQueue = None,
    all: All = False,
    limit: Shared = None,
    for_: Annotated[float | None, duration_option("--for", help="Resume after this.")] = None,
    new: New = False,
    url: Url = None,
) -> None:
    """Have every worker start no more tasks.

    Running tasks finish, and pushes are still stored.

    \b
    Examples:
      pbqueue pause emails --for 10m
      pbqueue pause --all
    """
    from pbqueue.admin.phrases import span

    target, name = _target(queue, all, limit, url, new)
    target.pause(for_=for_)
    say(f"Paused {name}{f' for at least {span(for_)}' if for_ else ''}.")


@commands.command()
def resume(queue: OneQueue = None, all: All = False, limit: Shared = None, url: Url = None) -> None:
    """End a pause.

    \b
    Example:
      pbqueue resume emails
    """
    from pbqueue.admin.names import require_queue
    from pbqueue.admin.phrases import command

    target, name = _target(queue, all, limit, url, new=True)
    if queue is not None:
        require_queue(connection := connect(url), queue)
    target.resume()
    say(f"Resumed {name}.")
    if queue is not None and (info := selected(connection, queue)[0]).limit and info.limit_paused:
        say(f"Its limit is still paused: {command('resume', '--limit', info.limit)} ends that.")


def _target(
    queue: str | None, all: bool, limit: str | None, url: str | None, new: bool
) -> "tuple[Queue | Connection | Limit, str]":
    from pbqueue.admin.names import require_limit
    from pbqueue.client.limit import Limit

    if all + (queue is not None) + (limit is not None) != 1:
        raise InvalidOption("Give either a queue's name or --all or --limit.")
    if queue is not None:
        return open_queue(queue, url) if new else known_queue(queue, url, may_be_new=True), queue
    connection = connect(url)
    if limit is None:
        return connection, "every queue"
    require_limit(connection, limit)
    return Limit(limit, connection=connection), f"the limit {limit}"


@commands.command()
def configure(
    queue: QueueName,
    max_running: MaxRunning = None,
    rate: Rate = None,
    tenant_max_running: Annotated[
        str | None, typer.Option(metavar="N", help="The most at once for each tenant, or none.")
    ] = None,
    limit: Annotated[
        str | None, typer.Option(metavar="NAME", help="A limit to share with others, or none.")
    ] = None,
    new: New = False,
    url: Url = None,
) -> None:
    """Set or show the limits that bind all workers together.

    \b
    Examples:
      pbqueue configure emails --max-running 10 --rate 100/m
      pbqueue configure emails --rate none
    """
    from pbqueue.admin.names import require_limit

    target = open_queue(queue, url) if new else known_queue(queue, url, may_be_new=True)
    changes = _changes(max_running=max_running, rate=rate, tenant_max_running=tenant_max_running)
    if limit is not None:
        changes["limit"] = None if limit.lower() == "none" else limit
    if changes.get("limit"):
        require_limit(target.connection, changes["limit"])
    if changes:
        target.configure(**changes)
    infos = selected(target.connection, queue, must_exist=False)
    say(f"{queue}: {', '.join(settings_of(infos[0])) or 'no limits'}")
    if changes:
        point_to_export()


def _changes(**given: str | None) -> dict[str, Any]:
    return {
        name: None if text.lower() == "none" else int(text) if text.isdecimal() else text
        for name, text in given.items()
        if text is not None
    }


@commands.command()
def limit(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="One limit. Default: all of them.")
    ] = None,
    max_running: MaxRunning = None,
    rate: Rate = None,
    json: Json = False,
    url: Url = None,
) -> None:
    """Set or show the limits that several queues share.

    The rate counts each task's cost. A queue joins with `configure --limit`.

    \b
    Example:
      pbqueue limit openai --rate 30000/m --max-running 8
    """
    from pbqueue.admin.names import require_limit
    from pbqueue.client.limit import Limit

    connection = connect(url)
    if changes := _changes(max_running=max_running, rate=rate):
        if name is None:
            raise InvalidOption("Name the limit to set.")
        Limit(name, connection=connection).configure(**changes)
        point_to_export()
    elif name is not None:
        require_limit(connection, name)
    found = [one for one in connection.limits() if name in (None, one.name)]
    headings = ["LIMIT", ">RUNNING", ">SPENT", "QUEUES", ""]
    listing(found, json, headings, list(map(_limit_row, found)), "No limit is shared.")


def _limit_row(one: "LimitInfo") -> Row:
    from pbqueue.admin.phrases import pause_of, some

    return [
        one.name,
        f"{one.running:,} of {one.max_running:,}" if one.max_running else one.running,
        f"{one.spent:,.10g} of {one.rate}" if one.rate else "-",
        some(one.queues, 5) or "-",
        pause_of(one.paused_until) if one.paused else "",
    ]


@commands.command()
def tenants(
    queue: QueueName,
    limit: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="At most so many.")] = 20,
    json: Json = False,
    url: Url = None,
) -> None:
    """List a queue's tenants with the most unfinished tasks.

    `cancel --queue` and `purge` take --tenant.

    \b
    Example:
      pbqueue tenants embeds
    """
    found = known_queue(queue, url).tenants(limit)
    rows: list[Row] = [[one.name, one.pending_tasks, one.running] for one in found]
    headings = ["TENANT", ">UNFINISHED", ">RUNNING"]
    listing(found, json, headings, rows, f"No unfinished task of {queue} has a tenant.")
