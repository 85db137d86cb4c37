"""Triggers on the user's collections that enqueue a task when a record changes.

They name only `id` and the watched fields, and write only to a private table, so the user's
writes work whatever becomes of the queue's collections. Upkeep turns the rows into tasks.
"""

import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from pbqueue import options
from pbqueue.engine import access, calls, install, schema
from pbqueue.engine.pushing import Chunk
from pbqueue.engine.triggers import BINDING_PREFIX, REQUEST_BYTES
from pbqueue.errors import InvalidOption
from pbqueue.wire.session import Session, dump
from pbqueue.wire.steps import Steps

_EVENTS = {"create": ("INSERT", "NEW"), "update": ("UPDATE", "NEW"), "delete": ("DELETE", "OLD")}


class Binding(NamedTuple):
    queue: str
    collection: str
    on: list[str]
    changed: list[str]
    owner: str | None

    @classmethod
    def parse(
        cls, queue: str, collection: str, on: Any, changed: Any, owner: str | None
    ) -> "Binding":
        actions, fields = _names("on", on), _names("changed", changed or [])
        if not actions or not set(actions) <= _EVENTS.keys():
            raise options.invalid("on", on, 'a list of "create", "update" and "delete"')
        if fields and "update" not in actions:
            raise InvalidOption('changed= picks among updates. Add "update" to on=.')
        if owner is not None:
            options.name("owner", owner)
        return cls(queue, options.name("collection", collection), actions, fields, owner)


def _names(what: str, given: Any) -> list[str]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise options.invalid(what, given, "a list of strings")
    return list(dict.fromkeys(options.name(what, one) for one in given))


def bind(session: Session, binding: Binding) -> Steps[None]:
    yield from calls.query(session, "ping")
    statements = yield from checked_statements(session, binding)
    if binding.owner:
        yield from session.local(access.Owners).admit()
    yield from install.sql(session, statements)
    yield from calls.command(session, "rebind", binding.queue)


def checked_statements(session: Session, binding: Binding) -> Steps[str]:
    """The SQL that replaces any earlier binding of this collection to this queue."""
    collection = yield from access.collection(session, binding.collection)
    name = collection["name"]
    if collection["type"] == "view" or collection["id"] in _own_ids():
        raise InvalidOption(f"{name} cannot be bound. Name a collection that holds your records.")
    fields = {field["name"]: field for field in collection["fields"]}
    for field in filter(None, [*binding.changed, binding.owner]):
        if field not in fields:
            raise InvalidOption(f"{name} has no field {field!r}. It has {', '.join(fields)}.")
    if binding.owner:
        owner = fields[binding.owner]
        if owner["type"] not in ("text", "relation") or owner.get("maxSelect", 1) > 1:
            raise InvalidOption(
                "owner= must name a single relation or a text field with a user's id."
            )
    spec = {"on": binding.on, "changed": binding.changed, "owner": binding.owner}
    row = ", ".join(map(_text, (binding.queue, collection["id"], dump(spec))))
    statements = (
        _removal(binding.queue, collection["id"])
        + f"INSERT INTO _queue_bindings VALUES ({row});"
        + "".join(_trigger(binding, collection, action) for action in binding.on)
    )
    if len(statements) > REQUEST_BYTES:
        raise InvalidOption(
            "The binding names too many fields. Watch fewer, or leave changed= out."
        )
    return statements


def _own_ids() -> set[str]:
    return {collection["id"] for collection in schema.collections()}


def _trigger(binding: Binding, collection: dict[str, Any], action: str) -> str:
    event, row = _EVENTS[action]
    # PocketBase writes every column on every update, so `UPDATE OF` would always fire.
    differs = " OR ".join(f"OLD.`{field}` IS NOT NEW.`{field}`" for field in binding.changed)
    when = f"WHEN {differs} " if action == "update" and differs else ""
    owner = f"{row}.`{binding.owner}`" if binding.owner else "NULL"
    return (
        f"CREATE TRIGGER {_trigger_name(binding.queue, collection['id'], action)} "
        f"AFTER {event} ON `{collection['name']}` {when}BEGIN "
        "INSERT INTO _queue_inbox (queue, collection, record, action, owner) VALUES "
        f"({_text(binding.queue)}, {_text(collection['id'])}, {row}.id, '{action}', {owner}); END;"
    )


def _trigger_name(queue: str, collection_id: str, action: str) -> str:
    digest = hashlib.sha256(dump([queue, collection_id]).encode()).hexdigest()
    return f"{BINDING_PREFIX}{digest[:16]}_{action}"


def _removal(queue: str, collection_id: str) -> str:
    names = (_trigger_name(queue, collection_id, action) for action in _EVENTS)
    return "".join(f"DROP TRIGGER IF EXISTS {name};" for name in names) + (
        f"DELETE FROM _queue_bindings WHERE queue = {_text(queue)} "
        f"AND collection = {_text(collection_id)};"
    )


def _text(value: str) -> str:
    """As hex, since PocketBase rewrites some brackets even inside SQL strings."""
    return f"CAST(x'{value.encode().hex()}' AS TEXT)"


def unbind(session: Session, queue: str, collection: str) -> Steps[bool]:
    for name, collection_id, current, _ in (yield from calls.query(session, "catalog"))["bindings"]:
        if name == queue and collection in (collection_id, current):
            yield from install.sql(session, _removal(queue, collection_id))
            yield from calls.command(session, "rebind", queue)
            return True
    return False


def backfill(session: Session, binding: Binding) -> Steps[int]:
    """Push a "create" event for each record that exists. Returns their number."""
    name = (yield from access.collection(session, binding.collection))["name"]
    columns = f"rowid, id, `{binding.owner or 'id'}`"
    ((last,),) = yield from install.sql(session, f"SELECT coalesce(max(rowid), 0) FROM `{name}`")
    count, place = 0, 0
    while True:
        page = f"WHERE rowid > {place} AND rowid <= {int(last)} ORDER BY rowid LIMIT 250"
        if not (
            rows := (yield from install.sql(session, f"SELECT {columns} FROM `{name}` {page}"))
        ):
            return count
        chunk = Chunk(binding.queue)
        for _, record_id, owner in rows:
            event = dump({"collection": name, "id": record_id, "action": "create"})
            chunk.add(event, {"owner": owner, "record": record_id} if binding.owner else {})
        yield from chunk.store(session)
        count, place = count + len(rows), int(rows[-1][0])
