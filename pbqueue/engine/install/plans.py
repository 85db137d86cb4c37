"""The steps that install or upgrade the engine, and those that remove it.

Until the switch an upgrade only adds, so the old build goes on working wherever it is cut off.
"""

from typing import Any

from pbqueue.engine import calls
from pbqueue.engine.install import access, schema
from pbqueue.engine.install.build import (
    REQUEST_BYTES,
    TRIGGER_PREFIX,
    Build,
    Migration,
    literal,
    script,
)
from pbqueue.engine.install.compiler import Trigger
from pbqueue.engine.install.steps import Step

TABLES = "type = 'table' AND name GLOB '_queue_*'"
BINDING_TRIGGERS = "type = 'trigger' AND name GLOB '_queue_bound_*'"
TRIGGERS = f"type = 'trigger' AND (name GLOB '_queue_*' OR name GLOB '{TRIGGER_PREFIX}*')"

NEWER_FORMAT = (
    "SELECT 'The server has a newer engine (' || version || '). Upgrade pbqueue.' AS value "
    f"FROM _queue_engine WHERE version > {calls.VERSION}"
)


def install(build: Build) -> list[Step]:
    tables = schema.tables(build)
    newer_release = (
        "SELECT 'Kept the engine of a newer release.' AS value "
        f"FROM _queue_engine WHERE release > {build.release}"
    )
    return [
        Step("stop", [NEWER_FORMAT, newer_release]),
        Step("refuse", _conflicts([*tables, schema.view()])),
        Step("sql", [script("unanswered_pushes")]),
        Step("import", [script("merge", collection=_with_targets(table)) for table in tables]),
        Step("sql", [script("lost_indexes", names=schema.index_names())]),
        *_migrations(build, "before"),
        _triggers(build),
        *_switches(build),
        access.INHERITING_RULES,
        Step("import", [script("merge_view", collection=schema.view())]),
        _drop("TRIGGER", f"{TRIGGERS} AND NOT ({BINDING_TRIGGERS}) AND {_is_spare()}"),
        *_migrations(build, "after"),
        Step("sql", [script("retired_indexes")], reloads=True),
    ]


def uninstall() -> list[Step]:
    """Triggers go first, so that none is ever left naming a missing table."""
    accounts = {"id": schema.ACCOUNTS_ID, "name": schema.ACCOUNTS, "type": "auth"}
    kinds = {calls.STATS: "view"}
    ours = [{"id": id, "name": n, "type": kinds.get(n, "base")} for n, id in schema.IDS.items()]
    collections = list(map(_outline, [accounts, *ours]))
    return [
        Step("refuse", [script("references", collections=collections)]),
        _drop("TRIGGER", TRIGGERS),
        Step("sql", [script("removals", collections=collections)], reloads=True),
        _drop("TABLE", TABLES),
    ]


def _outline(collection: schema.Collection) -> dict[str, Any]:
    fields = {field["name"]: field["type"] for field in collection.get("fields", ())}
    known = {key: collection[key] for key in ("id", "name", "type")}
    return known | {"fields": fields, "adopts": schema.NPM_FIELDS.get(collection["name"], [])}


def _conflicts(collections: list[schema.Collection]) -> list[str]:
    """In as few queries as will hold them."""
    query = script("conflicts", collections=list(map(_outline, collections)))
    if len(query) <= REQUEST_BYTES:
        return [query]
    half = len(collections) // 2
    return _conflicts(collections[:half]) + _conflicts(collections[half:])


def _with_targets(table: schema.Collection) -> schema.Collection:
    """As merge.sql takes it. Leaving out `system` keeps the largest within one request."""
    names = {id: name for name, id in schema.IDS.items()}
    fields = [
        field | {"target": names[field["collectionId"]]} if "collectionId" in field else field
        for field in table["fields"]
    ]
    return table | {"fields": [{k: v for k, v in one.items() if k != "system"} for one in fields]}


def _drop(kind: str, condition: str) -> Step:
    statement = f"""'DROP {kind} IF EXISTS "' || name || '";'"""
    query = f"SELECT json_object('sql', {statement}) AS value FROM sqlite_schema WHERE {condition}"
    return Step("sql", [query])


def _is_spare() -> str:
    """Whether a trigger belongs neither to the active build nor to one that is being installed."""
    return (
        "NOT EXISTS (SELECT 1 FROM _queue_engine "
        "WHERE name GLOB '*_' || build OR name GLOB '*_' || installing)"
    )


# Migrations.


def _is_applied(migration: Migration) -> str:
    return f"SELECT number AS value FROM _queue_migrations WHERE number = {migration.number}"


def _applying(migration: Migration) -> str:
    return (
        "CREATE TABLE IF NOT EXISTS _queue_migrations (number INTEGER PRIMARY KEY);"
        f"INSERT INTO _queue_migrations VALUES ({migration.number});{migration.sql}"
    )


def _migrations(build: Build, phase: str) -> list[Step]:
    """One that would break a trigger, of the old build or the new, is rolled back."""
    return [
        Step("unless", [_is_applied(one)], (_applying(one) + _compiling(build.triggers),))
        for one in build.migrations
        if one.phase == phase
    ]


def _compiling(triggers: list[Trigger]) -> str:
    """Statements that change nothing, but make SQLite compile all that these events can fire.

    It takes any names in CREATE TRIGGER, and one that is wrong breaks the application's own
    schema changes.
    """
    statements = []
    for trigger in triggers:
        table, (_, action, *columns) = trigger.collection, trigger.event.split()[:-2]
        statements.append(
            {
                "INSERT": f"INSERT INTO {table}(id) SELECT 0 WHERE 0;",
                "UPDATE": f"UPDATE {table} SET {(columns or ['id'])[-1]}=0 WHERE 0;",
                "DELETE": f"DELETE FROM {table} WHERE 0;",
            }[action]
        )
    return "".join(dict.fromkeys(statements))


# The new build, and the switch to it.


def _has_all_triggers(build: Build) -> str:
    ours = f"type = 'trigger' AND name GLOB '{TRIGGER_PREFIX}*_{build.id}'"
    return f"(SELECT count(*) FROM sqlite_schema WHERE {ours}) = {len(build.triggers)}"


def _is_active(build: Build) -> str:
    return (
        f"SELECT build AS value FROM _queue_engine WHERE build = {literal(build.id)} "
        f"AND installing = '' AND {_has_all_triggers(build)}"
    )


def _triggers(build: Build) -> Step:
    begin = (
        f"UPDATE _queue_engine SET installing = '{build.id}', "
        f"release = max(release, {build.release});"
    )
    creations = (build.creation(one) + _compiling([one]) for one in build.triggers)
    return Step("unless", [_is_active(build)], (begin, *creations), "install the engine's triggers")


def _switches(build: Build) -> list[Step]:
    """One transaction, with the migrations of the switch that the server still lacks.

    It fails, on a null, if another installer has taken triggers away or is of a newer release.
    """
    may_switch = f"{_has_all_triggers(build)} AND release <= {build.release}"
    switch = script("adopt") + (
        f"UPDATE _queue_engine SET version = {calls.VERSION}, installing = '', "
        f"build = iif({may_switch}, '{build.id}', NULL);"
    )
    migrations = [one for one in build.migrations if one.phase == "switch"]
    steps = [
        Step("unless", [_is_applied(one)], ("".join(map(_applying, migrations[first:])) + switch,))
        for first, one in enumerate(migrations)
    ]
    return [*steps, Step("unless", [_is_active(build)], (switch,))]
