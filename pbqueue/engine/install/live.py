"""Installing, upgrading and removing the engine on a running server."""

from typing import Any

from pbqueue.engine import calls
from pbqueue.engine.install import build, plans, schema
from pbqueue.engine.install.steps import Step, carry_out, packed, sql
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps


def install(
    session: Session, *, dry_run: bool = False, engine: build.Build | None = None
) -> Steps[list[str]]:
    """Bring the server up to date, and return a line for each change."""
    steps = [Step("refuse", [plans.NEWER_FORMAT]), *plans.install(engine or build.current())]
    changes = yield from carry_out(session, steps, dry_run=dry_run)
    if not dry_run:
        yield from calls.ping(session)
    return changes


def uninstall(session: Session) -> Steps[list[str]]:
    """Remove all that the queue added, with every task. Returns the collections' names."""
    return carry_out(session, plans.uninstall())


def collections(session: Session) -> Steps[list[dict[str, Any]]]:
    return session.fetch_all("/api/collections")


def missing_indexes(session: Session) -> Steps[list[str]]:
    query = "SELECT name FROM sqlite_schema WHERE type = 'index' AND name GLOB 'queue_*'"
    rows = yield from sql(session, query)
    return [name for name in schema.index_names() if [name] not in rows]


def applied_migrations(session: Session) -> Steps[list[str]]:
    """The files of pbqueue's that this server has run, and so will not run again."""
    query = "SELECT file FROM _migrations WHERE file GLOB '*_pbqueue_*.js' ORDER BY file"
    return [file for (file,) in (yield from sql(session, query))]


def empty(session: Session) -> Steps[None]:
    """Delete every task, setting and binding, and keep the engine. For throwaway servers."""
    names = "SELECT name FROM sqlite_schema WHERE"
    bindings = yield from sql(session, f"{names} {plans.BINDING_TRIGGERS}")
    kept = "('_queue_engine', '_queue_migrations')"
    private = yield from sql(session, f"{names} {plans.TABLES} AND name NOT IN {kept}")
    first = [name for name in schema.IDS if name not in (schema.COUNTS, calls.STATS)]
    statements = [
        *(f"DELETE FROM {table};" for table in first),
        f"UPDATE {schema.COUNTS} SET tasks = 0;",
        *(f"DELETE FROM {table};" for (table,) in [[schema.COUNTS], *private]),
    ]
    drops = [f'DROP TRIGGER "{name}";' for (name,) in bindings]
    for request in packed([*drops, "".join(statements)]):
        yield from sql(session, request)
