"""Binding and unbinding: on a running server, or as a JS migration."""

from pathlib import Path
from typing import Any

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


def bind(session: Session, binding: Binding) -> Steps[int]:
    """Returns how many records were backfilled."""
    steps = binding_steps(binding, new_id())
    if any(len(query) > REQUEST_BYTES for step in steps for query in step.queries):
        raise InvalidOption("The binding names too many fields. Watch fewer, or all updates.")
    yield from calls.ping(session)
    yield from carry_out(session, steps, refusal=InvalidOption)
    yield from commands.run(session, "rebind", binding.queue)
    if not binding.backfill:
        return 0
    yield from queues.infos(session, [binding.queue])  # which makes the first of them tasks
    bound = yield from _named(session, binding.queue, binding.collection)
    return sum(one["backfilled"] or 0 for one in bound)


def _named(session: Session, queue: str, collection: str) -> Steps[list[dict[str, Any]]]:
    """A collection that was deleted goes by the name under which it was bound."""
    return [
        one
        for one in (yield from calls.query(session, "bindings"))["bindings"]
        if one["queue"] == queue
        and collection.lower() in (one["id"], (one["name"] or one["spec"]["collection"]).lower())
    ]


def unbind(session: Session, queue: str, collection: str) -> Steps[bool]:
    found = yield from _named(session, queue, options.name("collection", collection))
    for one in found:
        yield from sql(session, removal(queue).replace(ID_AS_HEX, one["id"].encode().hex()))
        yield from commands.run(session, "rebind", queue)
    return bool(found)


def write_bind(dir: Path, binding: Binding) -> Path:
    """It needs no server: the migration checks the collection when it runs."""
    down = unbinding_steps(binding.queue, binding.collection)
    return _write(dir, binding.queue, binding.collection, binding_steps(binding), down)


def write_unbind(dir: Path, queue: str, collection: str) -> Path:
    """Reverting it binds nothing again."""
    up = unbinding_steps(
        options.name("A queue's name", queue), options.name("collection", collection)
    )
    return _write(dir, queue, collection, up, [])


def _write(dir: Path, queue: str, collection: str, up: list[Step], down: list[Step]) -> Path:
    return migration_file.write(dir, f"binding_{digest(dump([queue, collection]))}", up, down)


def binding_steps(binding: Binding, stamp: str = "") -> list[Step]:
    name = binding.collection
    if name.lower() in (*schema.IDS, *schema.IDS.values()):
        raise InvalidOption(f"{name} is the queue's own. Bind a collection of your app.")
    conflicts = script(
        "binding_conflicts",
        collection=name,
        fields=binding.fields,
        owner=binding.owner or "",
        tenant=binding.tenant or "",
    )
    return [
        Step("refuse", [conflicts]),
        *([access.ADMITTING_OWNERS] if binding.owner else []),
        _on_collection(name, binding.sql(stamp)),
        _while_any(binding, "_queue_held_changes", binding.release_step()),
        _while_any(
            binding, "(SELECT * FROM _queue_backfills WHERE done < until)", binding.backfill_step()
        ),
    ]


def unbinding_steps(queue: str, collection: str) -> list[Step]:
    return [_on_collection(collection, removal(queue))]


def _while_any(binding: Binding, rows: str, statements: str) -> Step:
    """Each run is a short transaction, so that the application's writes go between."""
    (query,) = _on_collection(binding.collection, statements).queries
    left = f"SELECT 1 FROM {rows} WHERE queue = {literal(binding.queue)} AND collection = live.id"
    return Step("sql", [f"{query} AND EXISTS ({left})"], repeats=True)


def _on_collection(collection: str, statements: str) -> Step:
    """Run statements whose blanks stand for the collection, whose id differs between servers."""
    filled = (
        f"replace(replace({literal(statements)}, '{ID_AS_HEX}', lower(hex(id))), '{TABLE}', name)"
    )
    named = f"id = {literal(collection)} OR lower(name) = lower({literal(collection)})"
    query = f"SELECT json_object('sql', {filled}) AS value FROM _collections live WHERE ({named})"
    return Step("sql", [query])
