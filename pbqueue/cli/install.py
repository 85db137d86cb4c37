"""The commands that put the queue on a server and take it off."""

from pathlib import Path
from typing import Annotated

import typer

from pbqueue.cli.common import Url, Yes, confirm, connect, point_to_export, write_migration
from pbqueue.cli.output import say
from pbqueue.errors import InvalidOption

commands = typer.Typer()


@commands.command()
def import_schema(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the changes.")] = False,
    migration: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write a JS migration into DIR, and use no server."),
    ] = None,
    enable_batch: Annotated[
        bool,
        typer.Option("--enable-batch", help="Turn on the batch API, which record writes need."),
    ] = False,
    url: Url = None,
) -> None:
    """Install or upgrade the queue. It never deletes.

    \b
    Examples:
      pbqueue import-schema --dry-run
      pbqueue import-schema --migration pb_migrations
    """
    if migration and dry_run:
        raise InvalidOption("--migration changes no server, so it takes no --dry-run.")
    if migration:
        from pbqueue.engine.install.migration_file import write_engine

        write_migration(migration, lambda: write_engine(migration, enable_batch=enable_batch))
        return
    connection = connect(url)
    changes = connection.import_schema(dry_run=dry_run, enable_batch=enable_batch)
    if not changes:
        say(f"The queue at {connection.url} is up to date.")
    elif dry_run:
        say(*(f"Would {change}" for change in changes), "Nothing was changed.")
    else:
        say(*(f"Done: {change}" for change in changes), f"The queue at {connection.url} is ready.")
        point_to_export()


@commands.command()
def export_setup(
    dir: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of migrations.")] = Path(
        "pb_migrations"
    ),
    url: Url = None,
) -> None:
    """Write this server's queue set-up as migrations.

    They hold the engine, bindings, limits, allow-users, subscriptions and saved schedules.

    \b
    Example:
      pbqueue export-setup pb_migrations
    """
    from pbqueue.engine.install import setup
    from pbqueue.wire.drivers import run

    write_migration(dir, lambda: run(setup.export(connect(url).session, dir)))


@commands.command()
def uninstall(yes: Yes = False, url: Url = None) -> None:
    """Remove the queue from the server, with all its tasks.

    \b
    Example:
      pbqueue uninstall --yes
    """
    from pbqueue.engine.install.live import applied_migrations
    from pbqueue.wire.drivers import run

    connection = connect(url)
    confirm(f"Remove the queue from {connection.url}, with every task and limited login?", yes)
    removed = connection.uninstall()
    say(f"Removed {', '.join(removed)}." if removed else f"{connection.url} has no queue.")
    if files := run(applied_migrations(connection.session)):
        say(
            f"If pb_migrations still has {', '.join(files)}, delete them: "
            "a fresh server would install the queue again."
        )
