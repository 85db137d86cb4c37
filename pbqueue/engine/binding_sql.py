"""A binding, and the SQL of its triggers on one of the user's collections.

The triggers name only `id` and the watched fields, and write only to a private table, so the
user's writes work whatever becomes of the queue's collections. Upkeep turns the rows into tasks.
"""

import hashlib
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from pbqueue import options
from pbqueue.engine.triggers import BINDING_PREFIX
from pbqueue.errors import InvalidOption
from pbqueue.wire.session import dump

# A collection's id differs between servers, so the SQL has blanks for it and for the table.
ID_AS_HEX, TABLE = "<id>", "<table>"

_EVENTS = {"create": ("INSERT", "NEW"), "update": ("UPDATE", "NEW"), "delete": ("DELETE", "OLD")}
_COLLECTION = f"CAST(x'{ID_AS_HEX}' AS TEXT)"
_ENQUEUE = "INSERT INTO _queue_inbox (queue, collection, record, action, owner)"


class Binding(NamedTuple):
    queue: str
    collection: str
    on: list[str]
    changed: list[str]
    owner: str | None
    backfill: bool = False

    @classmethod
    def parse(
        cls, queue: str, collection: str, on: Any, changed: Any, owner: Any, backfill: bool = False
    ) -> "Binding":
        actions, fields = _identifiers("on", on), _identifiers("changed", changed or [])
        if not actions or not set(actions) <= _EVENTS.keys():
            raise options.invalid("on", on, 'a list of "create", "update" and "delete"')
        if fields and "update" not in actions:
            raise InvalidOption('`changed` picks among updates. Add "update" to `on`.')
        return cls(
            options.name("A queue's name", queue),
            options.name("collection", collection),
            actions,
            fields,
            None if owner is None else _identifier("owner", owner),
            bool(backfill),
        )

    @property
    def fields(self) -> list[str]:
        return [*self.changed, self.owner] if self.owner else self.changed

    def sql(self, stamp: str = "") -> str:
        """Replace any earlier binding of the pair. A repeat with one `stamp` backfills once."""
        spec = self._asdict() | {"stamp": stamp}
        row = f"{_text(self.queue)}, {_COLLECTION}, {_text(dump(spec))}"
        return (
            (self._backfill(row) if self.backfill else "")
            + removal(self.queue)
            + f"INSERT INTO _queue_bindings VALUES ({row});"
            + "".join(map(self._trigger, self.on))
        )

    def _backfill(self, row: str) -> str:
        owner = f"`{self.owner}`" if self.owner else "NULL"
        return (
            f"{_ENQUEUE} SELECT {_text(self.queue)}, {_COLLECTION}, id, 'create', {owner} "
            f"FROM `{TABLE}` WHERE ({row}) NOT IN _queue_bindings ORDER BY rowid;"
        )

    def _trigger(self, action: str) -> str:
        event, row = _EVENTS[action]
        when, owner = "", "NULL"
        if action == "update" and self.changed:
            # PocketBase writes every column on every update, so `UPDATE OF` would always fire.
            differs = " OR ".join(f"OLD.`{name}` IS NOT NEW.`{name}`" for name in self.changed)
            when = f"WHEN {_null_once_deleted(differs, self.changed, 'OLD', 'NEW')} "
        if self.owner:
            owner = _null_once_deleted(f"{row}.`{self.owner}`", [self.owner], row)
        return (
            f"CREATE TRIGGER {_trigger_name(self.queue, action)} AFTER {event} ON `{TABLE}` "
            f"{when}BEGIN {_ENQUEUE} VALUES "
            f"({_text(self.queue)}, {_COLLECTION}, {row}.id, '{action}', {owner}); END;"
        )


def removal(queue: str) -> str:
    drops = (f"DROP TRIGGER IF EXISTS {_trigger_name(queue, action)};" for action in _EVENTS)
    return "".join(drops) + (
        f"DELETE FROM _queue_bindings WHERE queue = {_text(queue)} AND collection = {_COLLECTION};"
    )


def filled_in(sql: str, collection_id: str, table: str = "") -> str:
    return sql.replace(ID_AS_HEX, collection_id.encode().hex()).replace(TABLE, table)


def trigger_name(queue: str, collection_id: str, action: str) -> str:
    return filled_in(_trigger_name(queue, action), collection_id)


def digest(text: str) -> str:
    """Any text as part of the name of a trigger or a file."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _trigger_name(queue: str, action: str) -> str:
    return f"{BINDING_PREFIX}{digest(queue)}_{ID_AS_HEX}_{action}"


def _null_once_deleted(expression: str, fields: list[str], *rows: str) -> str:
    """SQLite refuses to drop a column if a trigger would then name something unknown.

    It looks a name up from the inside out: in the trigger's row, then in these stand-ins.
    """
    nulls = ", ".join(f"NULL AS `{name}`" for name in fields)
    stand_ins = ", ".join(f"(SELECT {nulls}) {row}" for row in rows)
    return f"(SELECT (SELECT {expression}) FROM {stand_ins})"


def _text(value: str) -> str:
    """As hex, since PocketBase rewrites some brackets even inside SQL strings."""
    return f"CAST(x'{value.encode().hex()}' AS TEXT)"


def _identifiers(what: str, given: Any) -> list[str]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise options.invalid(what, given, "a list of strings")
    return list(dict.fromkeys(_identifier(what, one) for one in given))


def _identifier(what: str, given: Any) -> str:
    if not re.fullmatch(r"\w+", options.name(what, given), re.ASCII):
        raise options.invalid(what, given, "a name made of letters, digits and underscores")
    return str(given)
