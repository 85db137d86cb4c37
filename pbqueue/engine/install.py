"""Installing, upgrading and removing the engine over HTTP. These need a superuser."""

import re
from typing import Any, NamedTuple

from pbqueue.engine import calls, schema, triggers
from pbqueue.engine.triggers import BINDING_PREFIX, PREFIX, REQUEST_BYTES, Build
from pbqueue.errors import SchemaError, ServerError, UnsupportedServer
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

SLOW = 600  # seconds for a request that may index millions of rows
ACCOUNTS, ACCOUNTS_ID = "queue_accounts", "pbq_accounts"
IN_RULE = r"@collection\.(\w+)|(\w+)_via_"  # the ways in which an API rule names a collection


def sql(session: Session, statements: str) -> Steps[list[list[Any]]]:
    """Rows come back as text. Statements that start with a write are one transaction."""
    response = yield from session.send("POST", "/api/sql", {"query": statements}, timeout=SLOW)
    if response.status == 404:
        raise UnsupportedServer(
            f"{session.settings.url} cannot change triggers over HTTP, which takes PocketBase "
            "0.39 or later. Upgrade it, or use a migration: pass `--migration pb_migrations` "
            "and restart it. `pocketbase migrate down` undoes one."
        )
    if response.status != 200:
        raise ServerError(f"PocketBase refused the queue's SQL: {response.explain()}")
    rows: list[list[Any]] = response.json()["rows"]
    return rows


def live_collections(session: Session) -> Steps[list[schema.Collection]]:
    return session.fetch_all("/api/collections")


def names_of(session: Session, kind: str) -> Steps[set[str]]:
    """The engine's tables or triggers, those of bindings included."""
    query = f"SELECT name FROM sqlite_schema WHERE type = '{kind}' AND name GLOB '{PREFIX}*'"
    return {name for (name,) in (yield from sql(session, query))}


class _Plan(NamedTuple):
    lines: list[str]
    """One for each change."""
    collections: list[schema.Collection]
    statements: list[str]


def install(session: Session, *, dry_run: bool, build: Build | None = None) -> Steps[list[str]]:
    """Bring the server up to date, and return a line for each change."""
    build = build or triggers.build()
    first = plan = yield from _plan(session, build)
    if dry_run:
        return first.lines
    # Processes that start together install together, so each checks what came of its work.
    for tries_left in (2, 1, 0):
        if not plan.lines:
            break
        try:
            yield from _carry_out(session, plan)
        except SchemaError:
            if not tries_left or plan == (yield from _plan(session, build)):
                raise
        plan = yield from _plan(session, build)
    yield from calls.query(session, "ping")
    return first.lines


def _plan(session: Session, build: Build) -> Steps[_Plan]:
    present = yield from names_of(session, "trigger")
    active = yield from _active_build(session)
    live = yield from live_collections(session)
    changed = schema.changes(live)
    existing = {collection["name"] for collection in live}
    lines = [f"{'update' if c['name'] in existing else 'create'} {c['name']}" for c in changed]
    # A collection goes on listing an index that was dropped in SQL, so an import would skip it.
    dropped = {} if changed else (yield from missing_indexes(session))
    lines += (f"restore the index {name}" for name in dropped)
    ours = {name for name in present if not name.startswith(BINDING_PREFIX)}
    if active == build.id and ours == build.names:
        return _Plan(lines, changed, [*dropped.values()])
    lines.append(f"{'replace' if ours else 'install'} the engine's triggers")
    # An upgrade finds every row in order, and recounting would hold up the writer.
    switch = build.switch + ("" if build.rows.keys() <= ours else build.adopt)
    statements = [*build.preparation, switch, *_drops("TRIGGER", ours - build.names)]
    return _Plan(lines, changed, [*dropped.values(), *statements])


def missing_indexes(session: Session) -> Steps[dict[str, str]]:
    rows = yield from sql(session, "SELECT name FROM sqlite_schema WHERE type = 'index'")
    return {name: index for name, index in schema.indexes().items() if [name] not in rows}


def _carry_out(session: Session, plan: _Plan) -> Steps[None]:
    if plan.collections:
        yield from import_collections(session, plan.collections)
    yield from _execute(session, plan.statements)


def _execute(session: Session, statements: list[str]) -> Steps[None]:
    """In as few requests as will hold them. No item is split, so each is atomic."""
    for request in packed(statements):
        yield from sql(session, request)


def packed(statements: list[str]) -> list[str]:
    requests = [""]
    for statement in statements:
        if len(requests[-1]) + len(statement) > REQUEST_BYTES:
            requests.append("")
        requests[-1] += statement
    return list(filter(None, requests))


def import_collections(session: Session, collections: list[schema.Collection]) -> Steps[None]:
    body = {"collections": collections, "deleteMissing": False}
    try:
        yield from session.fetch("PUT", "/api/collections/import", body, timeout=SLOW)
    except ServerError as error:
        yield from _reload(session)  # a failed import rolls back the database, but not the cache
        raise SchemaError(f"Nothing was changed. {error}") from None


def _reload(session: Session) -> Steps[None]:
    """Any save makes the server read its collections again."""
    yield from session.send("PATCH", "/api/collections/_superusers", {})


def _active_build(session: Session) -> Steps[str]:
    if "_queue_engine" not in (yield from names_of(session, "table")):
        return ""
    for version, build_id in (yield from sql(session, "SELECT version, build FROM _queue_engine")):
        if int(version) > calls.VERSION:
            raise SchemaError(f"The server has a newer engine ({version}). Upgrade pbqueue.")
        return str(build_id)
    return ""


def _drops(kind: str, names: set[str]) -> list[str]:
    return [f'DROP {kind} IF EXISTS "{name}";' for name in sorted(names)]


def uninstall(session: Session) -> Steps[list[str]]:
    """Remove all that the queue added, with every task. Returns the collections' names."""
    triggers_present = yield from names_of(session, "trigger")
    live = yield from live_collections(session)
    ours = schema.installed(live)[::-1] + [c for c in live if c["id"] == ACCOUNTS_ID]
    _refuse_if_needed(live, ours)
    tables = yield from names_of(session, "table")
    # Triggers go first, so that none is ever left naming a missing table.
    removals = [*_drops("TRIGGER", triggers_present), *map(_removal, ours)]
    yield from _execute(session, removals + _drops("TABLE", tables))
    yield from _reload(session)
    return [collection["name"] for collection in ours]


def applied_migrations(session: Session) -> Steps[list[str]]:
    """The files of pbqueue's that this server has run, and so will not run again."""
    query = "SELECT file FROM _migrations WHERE file GLOB '*_pbqueue_*.js' ORDER BY file"
    return [file for (file,) in (yield from sql(session, query))]


def _removal(collection: schema.Collection) -> str:
    """In SQL, since the API makes automigrate write files that fail on a fresh server."""
    kind, name = "VIEW" if collection["type"] == "view" else "TABLE", collection["name"]
    return f"DROP {kind} IF EXISTS `{name}`;DELETE FROM _collections WHERE name = '{name}';"


def empty(session: Session) -> Steps[None]:
    """Delete every task, setting and binding, and keep the engine. For throwaway servers."""
    present = yield from names_of(session, "trigger")
    bindings = {name for name in present if name.startswith(BINDING_PREFIX)}
    yield from _execute(session, _drops("TRIGGER", bindings))
    held = [c["name"] for c in reversed(schema.collections()) if c["type"] != "view"]
    private = (yield from names_of(session, "table")) - {"_queue_engine"}
    steps = [f"DELETE FROM {table};" for table in (*held, *private)]
    steps.insert(held.index("queue_counts"), "UPDATE queue_counts SET tasks = 0;")
    yield from sql(session, "".join(steps))


def _refuse_if_needed(live: list[schema.Collection], ours: list[schema.Collection]) -> None:
    for other in (collection for collection in live if collection not in ours):
        for place, names in _references(other).items():
            for collection in ours:
                if names & {collection["id"].lower(), collection["name"].lower()}:
                    raise SchemaError(
                        f"Your collection {other['name']} refers to {collection['name']} in "
                        f"{place}. Remove that reference first. Nothing was changed."
                    )


def _references(collection: schema.Collection) -> dict[str, set[str]]:
    """The names and ids of the collections that each part of this one may need."""
    rules = [rule for key, rule in collection.items() if key.endswith("Rule")]
    rules.append(collection.get("mfa", {}).get("rule"))
    in_rules = re.findall(IN_RULE, " ".join(filter(None, rules)).lower())
    return {
        "a relation": {field.get("collectionId", "").lower() for field in collection["fields"]},
        "its query": set(re.findall(r"\w+", collection.get("viewQuery", "").lower())),
        "an API rule": set(map("".join, in_rules)),
    }
