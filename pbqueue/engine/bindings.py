"""Binding and unbinding: on a running server, or as a JS migration."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

from pbqueue.engine import access, acting, calls, install, migration, schema
from pbqueue.engine.binding_sql import ID_AS_HEX, TABLE, Binding, digest, filled_in, removal
from pbqueue.engine.triggers import REQUEST_BYTES
from pbqueue.errors import InvalidOption
from pbqueue.model import options
from pbqueue.wire.ids import new_id
from pbqueue.wire.session import Session, dump
from pbqueue.wire.steps import Steps

__all__ = ["Binding", "bind", "unbind", "write_bind", "write_unbind"]


def bind(session: Session, binding: Binding) -> Steps[int]:
    """Returns how many records were backfilled."""
    yield from calls.query(session, "ping")
    collection = yield from access.collection(session, binding.collection)
    _check(binding, collection)
    name = collection["name"]
    statements = filled_in(binding.sql(new_id()), collection["id"], name)
    if len(statements) > REQUEST_BYTES:
        raise InvalidOption("The binding names too many fields. Watch fewer, or all updates.")
    if binding.owner:
        yield from access.admit_owners(session)
    existing = 0
    if binding.backfill:
        ((existing,),) = yield from install.sql(session, f"SELECT count(*) FROM `{name}`")
    yield from install.sql(session, statements)
    yield from acting.act(session, "rebind", binding.queue)
    return int(existing)


def unbind(session: Session, queue: str, collection: str) -> Steps[bool]:
    """A collection that was deleted goes by the name under which it was bound."""
    options.name("collection", collection)
    catalog = yield from calls.query(session, "catalog")
    found = [
        collection_id
        for bound_to, collection_id, name, spec in catalog["bindings"]
        if bound_to == queue and collection in (collection_id, name or spec["collection"])
    ]
    for collection_id in found:
        yield from install.sql(session, filled_in(removal(queue), collection_id))
        yield from acting.act(session, "rebind", queue)
    return bool(found)


def _check(binding: Binding, collection: dict[str, Any]) -> None:
    _refuse_own(name := collection["name"])
    if collection["type"] == "view":
        raise InvalidOption(f"{name} is a view. Bind the collection that holds its records.")
    fields = {field["name"]: field for field in collection["fields"]}
    for field in binding.fields:
        if field not in fields:
            raise InvalidOption(f"{name} has no field {field!r}. It has {', '.join(fields)}.")
    owner = fields[binding.owner or "id"]
    if owner["type"] not in ("text", "relation") or owner.get("maxSelect", 1) > 1:
        raise InvalidOption("owner must name a single relation or a text field with a user's id.")


def _refuse_own(name: str) -> None:
    if any(name.lower() in (own["name"], own["id"]) for own in schema.collections()):
        raise InvalidOption(f"{name} is the queue's own. Bind a collection of your app.")


def write_bind(dir: Path, binding: Binding) -> Path:
    """It needs no server: the migration checks the collection when it runs."""
    _refuse_own(binding.collection)
    rule = access.OWNER_RULE if binding.owner else None
    given = json.dumps({"fields": binding.fields, "owner": binding.owner, "ownerRule": rule})
    up = f"prepare(app, {given});\n{_running(binding.sql())}"
    return _write(dir, binding.queue, binding.collection, up, _running(removal(binding.queue)))


def write_unbind(dir: Path, queue: str, collection: str) -> Path:
    up = _running(removal(options.name("A queue's name", queue)))
    down = "// To bind it again, write another migration with `pbqueue bind`."
    return _write(dir, queue, options.name("collection", collection), up, down)


def _running(sql: str) -> str:
    return f"run(app, {json.dumps(sql)});"


def _write(dir: Path, queue: str, collection: str, up: str, down: str) -> Path:
    steps = (files(__package__) / "binding.js").read_text("utf-8")
    names = {"queue": queue, "collection": collection, "idBlank": ID_AS_HEX, "tableBlank": TABLE}
    shared = f"{steps}\nconst BINDING = {json.dumps(names)};\n"
    name = f"binding_{digest(dump([queue, collection]))}"
    return migration.write_js(dir, name, up, down, shared=shared)
