"""Binding and unbinding: on a running server, or as a JS migration."""

from pathlib import Path

from pbqueue.engine import calls, commands, queues
from pbqueue.engine.install import access, migration_file, schema
from pbqueue.engine.install.binding_sql import ID_AS_HEX, TABLE, Binding, digest, removal
from pbqueue.engine.install.build import REQUEST_BYTES, literal, script
from pbqueue.engine.install.steps import Step, carry_out, sql
from pbqueue.errors import InvalidOption
from pbqueue.model import options
from pbqueue.wire.ids import new_id
from pbqueue.wire.server import dump
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

__all__ = ["Binding", "bind", "unbind", "write_bind", "write_unbind"]


def bind(session: Session, binding: Binding) -> Steps[int]:
    """Returns how many records were backfilled."""
    steps = _binding(binding, new_id())
    if any(len(query) > REQUEST_BYTES for step in steps for query in step.queries):
        raise InvalidOption("The binding names too many fields. Watch fewer, or all updates.")
    yield from calls.ping(session)
    yield from carry_out(session, steps, refusal=InvalidOption)
    yield from commands.run(session, "rebind", binding.queue)
    if not binding.backfill:
        return 0
    yield from queues.infos(session, [binding.queue])  # which makes the first of them tasks
    name = (yield from access.collection(session, binding.collection))["name"]
    ((existing,),) = yield from sql(session, f"SELECT count(*) FROM `{name}`")
    return int(existing)


def unbind(session: Session, queue: str, collection: str) -> Steps[bool]:
    """A collection that was deleted goes by the name under which it was bound."""
    options.name("collection", collection)
    reply = yield from calls.query(session, "bindings")
    found = [
        collection_id
        for bound_to, collection_id, name, spec, _ in reply["bindings"]
        if bound_to == queue and collection in (collection_id, name or spec["collection"])
    ]
    for collection_id in found:
        yield from sql(session, removal(queue).replace(ID_AS_HEX, collection_id.encode().hex()))
        yield from commands.run(session, "rebind", queue)
    return bool(found)


def write_bind(dir: Path, binding: Binding) -> Path:
    """It needs no server: the migration checks the collection when it runs."""
    down = [_on_collection(binding.collection, removal(binding.queue))]
    return _write(dir, binding.queue, binding.collection, _binding(binding), down)


def write_unbind(dir: Path, queue: str, collection: str) -> Path:
    """Reverting it binds nothing again."""
    statements = removal(options.name("A queue's name", queue))
    up = [_on_collection(options.name("collection", collection), statements)]
    return _write(dir, queue, collection, up, [])


def _write(dir: Path, queue: str, collection: str, up: list[Step], down: list[Step]) -> Path:
    return migration_file.write(dir, f"binding_{digest(dump([queue, collection]))}", up, down)


def _binding(binding: Binding, stamp: str = "") -> list[Step]:
    name = binding.collection
    if name.lower() in (*schema.IDS, *schema.IDS.values()):
        raise InvalidOption(f"{name} is the queue's own. Bind a collection of your app.")
    conflicts = script(
        "binding_conflicts", collection=name, fields=binding.fields, owner=binding.owner or ""
    )
    return [
        Step("refuse", [conflicts]),
        *([access.ADMITTING_OWNERS] if binding.owner else []),
        _on_collection(name, binding.sql(stamp)),
    ]


def _on_collection(collection: str, statements: str) -> Step:
    """Run statements whose blanks stand for the collection, whose id differs between servers."""
    filled = (
        f"replace(replace({literal(statements)}, '{ID_AS_HEX}', lower(hex(id))), '{TABLE}', name)"
    )
    named = f"id = {literal(collection)} OR lower(name) = lower({literal(collection)})"
    query = f"SELECT json_object('sql', {filled}) AS value FROM _collections WHERE {named}"
    return Step("sql", [query])
