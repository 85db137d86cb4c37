"""The queue's collections. `python -m pbqueue.engine.install.schema` prints them as JSON."""

import json
from typing import Any

from pbqueue.engine import calls
from pbqueue.engine.install import build

Collection = dict[str, Any]
Field = dict[str, Any]

LOCKS, COUNTS = "queue_locks", "queue_counts"
ACCOUNTS, ACCOUNTS_ID = "queue_accounts", "pbq_accounts"
IDS = {
    COUNTS: "pbq_counts",
    calls.TASKS: "qgf0f8rtdk0s6pq",
    calls.STATUS: "pbq_status",
    LOCKS: "v2i9s97ijtkb6as",
    calls.OUTPUT: "pbq_output",
    calls.PUSHES: "pbq_pushes",
    calls.VARIED_PUSHES: "pbq_varied",
    calls.CHECKPOINTS: "pbq_checkpoints",
    calls.LOOKUPS: "pbq_lookups",
    calls.ADMISSIONS: "pbq_admissions",
    calls.EXCHANGES: "pbq_exchanges",
    calls.LIMITED_EXCHANGES: "pbq_limited",
    calls.REPORTS: "pbq_reports",
    calls.QUERIES: "pbq_queries",
    calls.COMMANDS: "pbq_commands",
    calls.STATS: "ronp4q37zviiby1",
}
"""In an order in which each names only earlier ones."""

ACCOUNTS_COLLECTION = {
    "id": ACCOUNTS_ID,
    "name": ACCOUNTS,
    "type": "auth",
    "fields": [{"name": "created", "type": "autodate", "onCreate": True}],
    **{
        f"{action}Rule": None for action in ("list", "view", "create", "update", "delete", "manage")
    },
    "authAlert": {"enabled": False},
}
"""Made with the first limited login."""

NPM_FIELDS = {
    calls.TASKS: ["queue", "task", "failed", "failed_reason"],
    LOCKS: ["task", "worker_id"],
    calls.STATS: ["pending_tasks", "failed_tasks"],
}
"""What the npm package `pocketbase-queue` gives its collections, which an install adopts."""

_UNANSWERED = "unanswered (json('no triggers' || me)) WHERE me = ''"
"""With it, a call that no trigger has taken cannot be stored."""
_LONG = 30_000_000
_UNFINISHED = " AND ".join(
    f"state != '{state}'" for state in ("succeeded", "failed", "cancelled", "expired")
)


def _fields(kind: str, names: str, **options: Any) -> list[Field]:
    """As `system` fields, they cannot be taken from under the triggers."""
    return [{"name": name, "type": kind, "system": True, **options} for name in names.split()]


def _relation(name: str, target: str, **options: Any) -> list[Field]:
    return _fields("relation", name, collectionId=IDS[target], maxSelect=1, **options)


def _needs(*targets: str) -> list[Field]:
    """Relations that make PocketBase refuse to delete what this collection's triggers name."""
    return [
        field
        for target in targets
        for field in _relation(target.replace("queue", "needs"), target, hidden=True)
    ]


def _collection(name: str, fields: list[Field], *indexes: str) -> Collection:
    """An index is given as `name (columns) WHERE ...`, perhaps after `UNIQUE`."""

    def statement(index: str) -> str:
        unique = "UNIQUE " * index.startswith("UNIQUE ")
        own_name, _, rest = index.removeprefix(unique).partition(" ")
        return f"CREATE {unique}INDEX {name}_{own_name} ON {name} {rest}"

    listed = list(map(statement, indexes))
    return {"id": IDS[name], "name": name, "type": "base", "fields": fields, "indexes": listed}


_CREATED = _fields("autodate", "created", onCreate=True)
_UPDATED = _fields("autodate", "updated", onCreate=True, onUpdate=True)

_STORED = [
    _collection(
        COUNTS,
        _fields("text", "queue state users") + _fields("number", "tasks last_place"),
        "queue (queue)",
    ),
    _collection(
        calls.TASKS,
        [
            *_fields("text", "queue", required=True, max=200),
            *_fields("json", "task", maxSize=2 * 2**20),
            *_fields("text", "state"),
            *_fields("number", "priority"),
            *_fields("date", "due expires failed"),
            *_fields("text", "failed_reason", max=100_000),
            *_fields("number", "attempts stalls"),
            *_fields("bool", "keep"),
            *_fields("text", "errors result parents meta_json bound_record", max=_LONG),
            *_fields("text", "unique_key group_name owner tenant_name spawned_by parked_on run_by"),
            *_fields("number", "waits_for line_place payload_version rate_cost durable"),
            *_fields("date", "scheduled_for run_started run_ended"),
            *_CREATED,
            *_UPDATED,
            *_fields("autodate", "posted", onCreate=True, hidden=True),
            *_needs(COUNTS),
        ],
        "line (queue, payload_version, priority DESC, line_place) WHERE state = 'ready'",
        "parked (queue, state, due, id) WHERE state != 'ready' AND state != 'running'",
        "expiry (queue, expires) WHERE expires != ''",
        "expiry_anywhere (keep, expires) WHERE expires != ''",
        "tenant (queue, tenant_name, state, parked_on, priority DESC, line_place) "
        "WHERE tenant_name != ''",
        "retrying (queue, due, id) WHERE attempts > 0 AND state = 'scheduled'",
        "children (spawned_by, id) WHERE spawned_by != ''",
        f"UNIQUE key (queue, unique_key) WHERE unique_key != '' AND {_UNFINISHED}",
    ),
    _collection(
        calls.STATUS,
        [
            *_fields("text", "queue", max=200),
            *_fields("text", "owner"),
            *_fields("json", "task", maxSize=100_000),
            *_fields("text", "record state"),
            *_fields("number", "progress"),
            *_fields("text", "message"),
            *_fields("json", "result", maxSize=2 * 2**20),
            *_fields("text", "error"),
            *_fields("bool", "output_deleted"),
            *_fields("number", "version"),
            *_fields("date", "expires"),
            *_CREATED,
            *_UPDATED,
            *_needs(calls.TASKS),
        ],
        "owner (owner, queue, expires)",
        "expiring (expires) WHERE expires != ''",
        "needs_tasks (needs_tasks)",
    ),
    _collection(
        LOCKS,
        [
            *_relation("task", calls.TASKS, required=True, cascadeDelete=True),
            *_fields("text", "queue worker_id claim"),
            *_fields("number", "lease"),
            *_fields("date", "expires"),
            *_fields("bool", "overdue cancel woken"),
            *_fields("number", "progress"),
            *_fields("text", "message"),
            *_fields("text", "fallback", max=_LONG),
            *_CREATED,
            *_needs(calls.STATUS),
        ],
        "UNIQUE task (task)",
    ),
    _collection(
        calls.OUTPUT,
        [
            *_fields("text", "task owner claim"),
            *_fields("number", "position"),
            *_fields("text", "withdrawn steps chunks", max=_LONG),
            *_needs(LOCKS),
        ],
        "UNIQUE position (task, position)",
        "withdrawals (task, position) WHERE withdrawn != ''",
        "needs_locks (needs_locks)",
    ),
]


def _calls(engine: build.Build, name: str, own: list[Field], *indexes: str) -> Collection:
    slots = sorted(engine.slots.get(name, ()), key=lambda slot: (len(slot), slot))
    fields = [
        *_relation("me", name),
        *_fields("number", "engine"),
        *_fields("text", "verb queue"),
        *_fields("text", "params reply", max=_LONG),
        *_CREATED,
        *own,
        *(one for slot in slots for one in _fields(slot.rstrip("0123456789"), slot, hidden=True)),
    ]
    return _collection(name, fields, "UNIQUE me (me)", *indexes)


def tables(engine: build.Build) -> list[Collection]:
    """All but the view."""
    return [
        *_STORED,
        _calls(
            engine,
            calls.PUSHES,
            _fields("text", "payloads", max=_LONG) + _needs(calls.TASKS),
            "needs_tasks (needs_tasks)",
            _UNANSWERED,
        ),
        _calls(engine, calls.VARIED_PUSHES, _needs(calls.TASKS), "needs_tasks (needs_tasks)"),
        _calls(engine, calls.CHECKPOINTS, _needs(LOCKS), _UNANSWERED),
        _calls(engine, calls.LOOKUPS, _fields("text", "spent") + _needs(calls.OUTPUT)),
        _calls(engine, calls.ADMISSIONS, _needs(LOCKS), "needs_locks (needs_locks)"),
        _calls(
            engine,
            calls.EXCHANGES,
            _fields("text", "worker") + _fields("number", "seq") + _needs(LOCKS),
            "UNIQUE worker (worker)",
        ),
        _calls(
            engine,
            calls.LIMITED_EXCHANGES,
            _fields("text", "worker") + _fields("number", "seq") + _needs(calls.EXCHANGES),
            "UNIQUE worker (worker)",
        ),
        _calls(
            engine,
            calls.REPORTS,
            _fields("text", "ended args", max=_LONG)
            + _needs(LOCKS, calls.OUTPUT),  # format 1 sends `args`
            "needs_locks (needs_locks)",
        ),
        _calls(
            engine, calls.QUERIES, _fields("text", "spent") + _needs(calls.EXCHANGES, calls.REPORTS)
        ),
        _calls(
            engine,
            calls.COMMANDS,
            _needs(
                calls.PUSHES,
                calls.VARIED_PUSHES,
                calls.ADMISSIONS,
                calls.LOOKUPS,
                calls.REPORTS,
                calls.QUERIES,
                calls.LIMITED_EXCHANGES,
            ),
        ),
    ]


def view() -> Collection:
    query = build.script("stats_view")
    return {"id": IDS[calls.STATS], "name": calls.STATS, "type": "view", "viewQuery": query}


def index_names() -> list[str]:
    indexes = (index for table in tables(build.current()) for index in table["indexes"])
    return [index.partition(" ON ")[0].split()[-1] for index in indexes]


def as_json() -> str:
    return json.dumps([*tables(build.current()), view()], indent=2) + "\n"


if __name__ == "__main__":
    print(as_json(), end="")
