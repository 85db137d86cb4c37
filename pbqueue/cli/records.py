"""The commands that connect a queue to the application's records and to its users."""

from pathlib import Path
from typing import Annotated

import typer

from pbqueue.cli.common import (
    QueueName,
    Url,
    connect,
    duration_option,
    open_queue,
    point_to_export,
    write_migration,
)
from pbqueue.cli.output import say
from pbqueue.errors import InvalidOption

commands = typer.Typer()

Collection = Annotated[str, typer.Argument(metavar="COLLECTION", help="A collection of your app.")]
Migration = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Write a JS migration into DIR, and use no server."),
]


@commands.command()
def bind(
    queue: QueueName,
    collection: Collection,
    on: Annotated[
        list[str] | None,
        typer.Option(metavar="ACTIONS", help="Any of create,update,delete. Default: create."),
    ] = None,
    changed: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELDS", help="Count an update only if one of these changed."),
    ] = None,
    owner: Annotated[
        str | None,
        typer.Option(metavar="FIELD", help="The field with the id of the user who may watch."),
    ] = None,
    tenant: Annotated[
        str | None, typer.Option(metavar="FIELD", help="The field with the task's tenant.")
    ] = None,
    debounce: Annotated[
        float | None, duration_option(help="Make one task of a record's changes, after this quiet.")
    ] = None,
    max_wait: Annotated[float | None, duration_option(help="But wait no longer than this.")] = None,
    backfill: Annotated[
        bool, typer.Option("--backfill", help="Also enqueue the records that exist.")
    ] = False,
    migration: Migration = None,
    url: Url = None,
) -> None:
    """Enqueue a task whenever a record changes.

    \b
    Example:
      pbqueue bind transcribe uploads --on create,update --changed audio --owner owner
    """
    from pbqueue.engine.install import bindings
    from pbqueue.engine.install.binding_sql import Binding
    from pbqueue.wire.drivers import run

    actions = _listed(on) or ["create"]
    binding = Binding.parse(
        queue, collection, actions, _listed(changed), owner, backfill, tenant, debounce, max_wait
    )
    if migration:
        write_migration(migration, lambda: bindings.write_bind(migration, binding))
        return
    count = run(bindings.bind(connect(url).session, binding))
    say(f"Bound {collection} to {queue}, on {', '.join(binding.on)}.")
    if backfill:
        say(f"Existing records enqueued: {count:,}.")
    point_to_export()


@commands.command()
def unbind(
    queue: QueueName, collection: Collection, migration: Migration = None, url: Url = None
) -> None:
    """Stop enqueuing a collection's changes. Its tasks so far stay.

    \b
    Example:
      pbqueue unbind transcribe uploads
    """
    from pbqueue.engine.install import bindings

    if migration:
        write_migration(migration, lambda: bindings.write_unbind(migration, queue, collection))
    elif open_queue(queue, url).unbind(collection):
        say(f"Unbound {collection} from {queue}.")
        point_to_export()
    else:
        say(f"{collection} was not bound to {queue}.")


@commands.command()
def allow_users(
    queue: QueueName,
    cap: Annotated[
        int, typer.Option(metavar="N", help="The most unfinished tasks that a user may have.")
    ] = 10,
    collection: Annotated[
        str, typer.Option(metavar="NAME", help="The auth collection that they log in to.")
    ] = "users",
    url: Url = None,
) -> None:
    """Let logged-in users push to a queue from a browser.

    They push only as themselves, and set only the payload. forbid-users undoes it.

    \b
    Example:
      pbqueue allow-users reports --cap 3
    """
    open_queue(queue, url).allow_users(collection, cap=cap)
    say(f"Members of {collection} may push to {queue}. Unfinished tasks for each: {cap:,}.")
    point_to_export()


@commands.command()
def forbid_users(queue: QueueName, url: Url = None) -> None:
    """Stop users from pushing to a queue. Their tasks so far stay.

    \b
    Example:
      pbqueue forbid-users reports
    """
    open_queue(queue, url).forbid_users()
    say(f"Users may not push to {queue}.")
    point_to_export()


@commands.command()
def browser_module(
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="A file, or a folder for pbqueue.js.")
    ] = Path("pb_public"),
) -> None:
    """Write the ES module with which a page pushes, watches and streams.

    \b
    Example:
      pbqueue browser-module pb_public
    """
    from importlib.resources import files

    module = files("pbqueue").joinpath("browser", "pbqueue.js").read_bytes()
    target = path if path.suffix in (".js", ".mjs") else path / "pbqueue.js"
    if target.exists() and b"`pbqueue browser-module`" not in target.read_bytes():
        raise InvalidOption(f"{target} is some other file. Name another path.")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(module)
    say(f"Wrote {target}")


def _listed(values: list[str] | None) -> list[str]:
    """An option may be repeated, or hold commas."""
    return [part.strip() for value in values or [] for part in value.split(",")]
