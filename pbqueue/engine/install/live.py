"""Installing, upgrading and removing the engine on a running server."""

from typing import Any

from pbqueue.engine import calls
from pbqueue.engine.install import build, plans, schema
from pbqueue.engine.install.steps import Step, carry_out, column, packed, sql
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
    present = yield from column(session, query)
    return [name for name in schema.index_names() if name not in present]


def applied_migrations(session: Session) -> Steps[list[str]]:
    """The files of pbqueue's that this server has run, and so will not run again."""
    query = "SELECT file FROM _migrations WHERE file GLOB '*_pbqueue_*.js' ORDER BY file"
    return (yield from column(session, query))


def edit_before_the_engine(session: Session) -> Steps[str | None]:
    """A file of automigrate's for a queue collection, with none of the engine before it."""
    engine = "SELECT min(file) FROM _migrations WHERE file GLOB '*_pbqueue_engine.js'"
    ours = " OR ".join(
        f"file GLOB '*_updated_{name}.js'" for name in [*schema.IDS, schema.ACCOUNTS]
    )
    query = f"SELECT min(file) FROM _migrations WHERE ({ours}) AND file < coalesce(({engine}), 'z')"
    (file,) = yield from column(session, query)
    return str(file) if file else None


def empty(session: Session) -> Steps[None]:
    """Delete every task, setting and binding, and keep the engine. For throwaway servers."""
    names = "SELECT name FROM sqlite_schema WHERE"
    bindings = yield from column(session, f"{names} {plans.BINDING_TRIGGERS}")
    kept = "('_queue_engine', '_queue_migrations')"
    private = yield from column(session, f"{names} {plans.TABLES} AND name NOT IN {kept}")
    first = [name for name in schema.IDS if name not in (schema.COUNTS, calls.STATS)]
    statements = [
        *(f"DELETE FROM {table};" for table in first),
        f"UPDATE {schema.COUNTS} SET tasks = 0;",
        *(f"DELETE FROM {table};" for table in [schema.COUNTS, *private]),
    ]
    drops = [f'DROP TRIGGER "{name}";' for name in bindings]
    for request in packed([*drops, "".join(statements)]):
        yield from sql(session, request)
