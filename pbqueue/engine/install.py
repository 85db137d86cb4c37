"""Installing, upgrading and removing the engine over HTTP. These need a superuser."""

from typing import Any

from pbqueue.engine import calls, schema, triggers
from pbqueue.engine.triggers import BINDING_PREFIX, PREFIX, REQUEST_BYTES, Build
from pbqueue.errors import SchemaError, ServerError, UnsupportedServer
from pbqueue.wire.session import Session, segment
from pbqueue.wire.steps import Steps

SLOW = 600  # seconds for a request that may index millions of rows
ACCOUNTS, ACCOUNTS_ID = "queue_accounts", "pbq_accounts"


def sql(session: Session, statements: str) -> Steps[list[list[Any]]]:
    """Rows come back as text. Statements that start with a write are one transaction."""
    response = yield from session.send("POST", "/api/sql", {"query": statements}, timeout=SLOW)
    if response.status == 404:
        raise UnsupportedServer(
            f"{session.settings.url} cannot install triggers over HTTP, which takes PocketBase "
            "0.39 or later. Upgrade it, or pass `--migration pb_migrations` and restart it."
        )
    if response.status != 200:
        raise ServerError(f"PocketBase refused the queue's SQL: {response.explain()}")
    rows: list[list[Any]] = response.json()["rows"]
    return rows


def live_collections(session: Session) -> Steps[list[schema.Collection]]:
    found: list[schema.Collection] = []
    while len(found) % 500 == 0:
        path = f"/api/collections?perPage=500&skipTotal=1&page={len(found) // 500 + 1}"
        if not (page := (yield from session.fetch("GET", path))["items"]):
            break
        found += page
    return found


def names_of(session: Session, kind: str) -> Steps[set[str]]:
    """The engine's tables or triggers, those of bindings included."""
    query = f"SELECT name FROM sqlite_schema WHERE type = '{kind}' AND name GLOB '{PREFIX}*'"
    return {name for (name,) in (yield from sql(session, query))}


def install(session: Session, *, dry_run: bool, build: Build | None = None) -> Steps[list[str]]:
    """Bring the server up to date, and return a line for each change."""
    build = build or triggers.build()
    present = yield from names_of(session, "trigger")
    active = yield from _active_build(session)
    live = yield from live_collections(session)
    changed = schema.changes(live)
    existing = {collection["name"] for collection in live}
    done = [f"{'update' if c['name'] in existing else 'create'} {c['name']}" for c in changed]
    ours = {name for name in present if not name.startswith(BINDING_PREFIX)}
    stale = active != build.id or ours != build.names
    if stale:
        done.append(f"{'replace' if ours else 'install'} the engine's triggers")
    if dry_run:
        return done
    if changed:
        yield from import_collections(session, changed)
    if stale:
        for request in packed(trigger_statements(build)):
            yield from sql(session, request)
        # An upgrade finds every row in order, and recounting would hold up the writer.
        if not build.rows.keys() <= ours or (yield from _has_strays(session)):
            yield from sql(session, build.adopt)
        yield from _drop(session, "TRIGGER", ours - build.names)
    yield from calls.query(session, "ping")
    return done


def trigger_statements(build: Build) -> list[str]:
    """Workers carry on with the old build until the last statement, which switches."""
    verbs = [f"DROP TRIGGER IF EXISTS {name};{create}" for name, create in build.verbs.items()]
    return [*build.tables, *verbs, build.switch]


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
        # A failed import rolls back the database but not the server's cache. Any save reloads it.
        yield from session.send("PATCH", "/api/collections/_superusers", {})
        raise SchemaError(f"Nothing was changed. {error}") from None


def _active_build(session: Session) -> Steps[str]:
    if "_queue_engine" not in (yield from names_of(session, "table")):
        return ""
    for version, build_id in (yield from sql(session, "SELECT version, build FROM _queue_engine")):
        if int(version) > calls.VERSION:
            raise SchemaError(f"The server has a newer engine ({version}). Upgrade pbqueue.")
        return str(build_id)
    return ""


def _has_strays(session: Session) -> Steps[bool]:
    """Whether an earlier install stopped before it adopted the rows that it found."""
    return bool((yield from sql(session, "SELECT 1 FROM queue_tasks WHERE state = '' LIMIT 1")))


def _drop(session: Session, kind: str, names: set[str]) -> Steps[None]:
    for request in packed([f'DROP {kind} IF EXISTS "{name}";' for name in sorted(names)]):
        yield from sql(session, request)


def uninstall(session: Session) -> Steps[list[str]]:
    """Remove all that the queue added, with every task. Returns the collections' names."""
    live = yield from live_collections(session)
    by_name = {collection["name"]: collection for collection in live}
    ours = [
        by_name[wanted["name"]]
        for wanted in reversed(schema.collections())
        if wanted["name"] in by_name and schema.is_ours(by_name[wanted["name"]], wanted)
    ]
    ours += [c for c in live if c["id"] == ACCOUNTS_ID]
    _refuse_if_needed(live, ours)
    # Triggers go first, so that none is ever left naming a missing table.
    yield from _drop(session, "TRIGGER", (yield from names_of(session, "trigger")))
    for collection in ours:
        path = f"/api/collections/{segment(collection['id'])}"
        yield from session.fetch("DELETE", path, timeout=SLOW)
    yield from _drop(session, "TABLE", (yield from names_of(session, "table")))
    return [collection["name"] for collection in ours]


def empty(session: Session) -> Steps[None]:
    """Delete every task, setting and binding, and keep the engine. For throwaway servers."""
    present = yield from names_of(session, "trigger")
    yield from _drop(session, "TRIGGER", {n for n in present if n.startswith(BINDING_PREFIX)})
    held = [c["name"] for c in reversed(schema.collections()) if c["type"] != "view"]
    private = (yield from names_of(session, "table")) - {"_queue_engine"}
    steps = [f"DELETE FROM {table};" for table in (*held, *private)]
    steps.insert(held.index("queue_counts"), "UPDATE queue_counts SET tasks = 0;")
    yield from sql(session, "".join(steps))


def _refuse_if_needed(live: list[schema.Collection], ours: list[schema.Collection]) -> None:
    for other in (collection for collection in live if collection not in ours):
        targets = {field.get("collectionId") for field in other["fields"]}
        for collection in ours:
            if collection["id"] in targets or collection["name"] in other.get("viewQuery", ""):
                raise SchemaError(
                    f"Your collection {other['name']} refers to {collection['name']}. "
                    "Remove that reference first. Nothing was changed."
                )
