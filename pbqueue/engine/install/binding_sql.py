"""A binding, and the SQL of its triggers on one of the user's collections.

The triggers depend on no field but `id`, and write only to private tables. So the user's writes
and schema edits work whatever becomes of the fields or of the queue's collections. Upkeep turns
the rows into tasks.
"""

import hashlib
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from pbqueue.errors import InvalidOption
from pbqueue.model import options
from pbqueue.wire.server import dump

# A collection's id differs between servers, so the SQL has blanks for it and for the table.
ID_AS_HEX, TABLE = "<id>", "<table>"
ROWS_PER_STEP = 5000

_EVENTS = {
    "create": ("AFTER INSERT", "NEW"),
    "update": ("AFTER UPDATE", "NEW"),
    "delete": ("BEFORE DELETE", "OLD"),  # while the owner can still be read
}
_NOTE = "note"  # the trigger that keeps the watched fields' old values
_COLLECTION = f"CAST(x'{ID_AS_HEX}' AS TEXT)"
_ENQUEUE = "INSERT INTO _queue_inbox (queue, collection, record, action, owner, tenant)"


class Binding(NamedTuple):
    queue: str
    collection: str
    on: list[str]
    changed: list[str]
    owner: str | None
    backfill: bool = False
    tenant: str | None = None
    debounce: float | None = None
    max_wait: float | None = None

    @classmethod
    def parse(
        cls,
        queue: str,
        collection: str,
        on: Any,
        changed: Any,
        owner: Any,
        backfill: bool = False,
        tenant: Any = None,
        debounce: Any = None,
        max_wait: Any = None,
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
            None if tenant is None else _identifier("tenant", tenant),
            *options.debounce_times(debounce, max_wait),
        )

    @property
    def fields(self) -> list[str]:
        return [*self.changed, *filter(None, (self.owner, self.tenant))]

    def sql(self, stamp: str = "") -> str:
        """Replace any earlier binding of the pair. A repeat with one `stamp` backfills once."""
        spec = self._asdict() | {"stamp": stamp}
        row = f"{_text(self.queue)}, {_COLLECTION}, {_text(dump(spec))}"
        return (
            (self._start_backfill(row) if self.backfill else "")
            + _unbinding(self.queue)
            + f"INSERT INTO _queue_bindings VALUES ({row});"
            + "".join(map(self._trigger, self.on))
        )

    def _start_backfill(self, row: str) -> str:
        """Of the records that exist as the triggers are made. One that was cut off goes on."""
        return (
            f"INSERT INTO _queue_backfills SELECT {_text(self.queue)}, {_COLLECTION}, 0, "
            f"(SELECT coalesce(max(rowid), 0) FROM `{TABLE}`), 0 "
            f"WHERE ({row}) NOT IN _queue_bindings "
            "ON CONFLICT DO UPDATE SET done = 0, until = excluded.until, records = 0 "
            "WHERE done >= until;"
        )

    def backfill_step(self) -> str:
        state = f"FROM _queue_backfills WHERE {_pair(self.queue)}"
        copied = ", ".join(f"`{one}`" if one else "NULL" for one in (self.owner, self.tenant))
        some = (
            f"FROM `{TABLE}` WHERE rowid > (SELECT done {state}) "
            f"AND rowid <= (SELECT until {state}) ORDER BY rowid LIMIT {ROWS_PER_STEP}"
        )
        return (
            f"{_ENQUEUE} SELECT {_text(self.queue)}, {_COLLECTION}, id, 'create', {copied} {some};"
            "UPDATE _queue_backfills SET records = records + changes(), "
            f"done = coalesce((SELECT max(rowid) FROM (SELECT rowid {some})), until) "
            f"WHERE {_pair(self.queue)};"
        )

    def release_step(self) -> str:
        """Of the updates that were held while a watched field was missing."""
        columns = "queue, collection, record, owner, tenant, changed_by, created"
        some = (
            f"FROM _queue_held_changes WHERE {_pair(self.queue)} ORDER BY id LIMIT {ROWS_PER_STEP}"
        )
        return (
            f"INSERT INTO _queue_inbox (action, {columns}) SELECT 'update', {columns} {some};"
            f"DELETE FROM _queue_held_changes WHERE id IN (SELECT id {some});"
        )

    def _trigger(self, action: str) -> str:
        event, row = _EVENTS[action]
        name = _trigger_name(self.queue, action)
        copied = ", ".join(
            _by_name(f"`{one}`", [one], row, "NULL") if one else "NULL"
            for one in (self.owner, self.tenant)
        )
        enqueue = (
            f"{_ENQUEUE} SELECT {_text(self.queue)}, {_COLLECTION}, {row}.id, '{action}', {copied}"
        )
        if action == "create":
            # The rowid of a record that was deleted may be used again, within a backfill's range.
            past = f"SET until = NEW.rowid - 1 WHERE {_pair(self.queue)} AND until >= NEW.rowid"
            return _create(name, event, enqueue, f"UPDATE _queue_backfills {past}")
        if action == "delete":
            return _create(name, event, enqueue)
        if not self.changed:
            return _create(name, event, f"{enqueue} WHERE NOT {_converting(name)}")
        # PocketBase writes every column on every update, so `UPDATE OF` would always fire.
        key = _text(digest(self.queue))
        note = f"_queue_watched WHERE binding = {key} AND record = OLD.id"
        differs = f"{self._watched('NEW')} IS NOT (SELECT fields FROM {note})"
        return _create(
            _trigger_name(self.queue, _NOTE),
            "BEFORE UPDATE",
            f"DELETE FROM {note}",
            f"INSERT INTO _queue_watched VALUES ({key}, OLD.id, {self._watched('OLD')})",
        ) + _create(
            name,
            event,
            f"{enqueue} WHERE iif({differs}, NOT {_converting(name)}, 0)",
            f"DELETE FROM {note}",
        )

    def _watched(self, row: str) -> str:
        """A field that is gone never reads the same twice, so no change goes unnoticed."""
        values = "||','||".join(f"quote(`{name}`)" for name in self.changed)
        return _by_name(values, self.changed, row, "random()")


def removal(queue: str) -> str:
    return f"{_unbinding(queue)}DELETE FROM _queue_backfills WHERE {_pair(queue)};"


def _unbinding(queue: str) -> str:
    drops = (f"DROP TRIGGER IF EXISTS {_trigger_name(queue, one)};" for one in (*_EVENTS, _NOTE))
    return "".join(drops) + f"DELETE FROM _queue_bindings WHERE {_pair(queue)};"


def _pair(queue: str) -> str:
    return f"queue = {_text(queue)} AND collection = {_COLLECTION}"


def trigger_name(queue: str, collection_id: str, action: str) -> str:
    return _trigger_name(queue, action).replace(ID_AS_HEX, collection_id.encode().hex())


def digest(text: str) -> str:
    """Any text as part of the name of a trigger or a file."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _trigger_name(queue: str, action: str) -> str:
    return f"_queue_bound_{digest(queue)}_{ID_AS_HEX}_{action}"


def _create(name: str, event: str, *statements: str) -> str:
    return f"CREATE TRIGGER {name} {event} ON `{TABLE}` BEGIN {'; '.join(statements)}; END;"


def _by_name(expression: str, fields: list[str], row: str, if_gone: str) -> str:
    """Read the stored record in a way that no change of its columns can break.

    SQLite carries a rename into `NEW.field`, and then refuses to drop that column. It leaves a
    name alone that comes through `*`, and looks for one that is gone in the outer stand-ins.
    """
    record = f"SELECT * FROM `{TABLE}` WHERE id = {row}.id"
    stand_ins = ", ".join(f"{if_gone} `{name}`" for name in fields)
    return f"(SELECT (SELECT {expression} FROM ({record})) FROM (SELECT {stand_ins}))"


def _converting(trigger: str) -> str:
    """Whether PocketBase is rewriting every record, to make a field single or multiple.

    For that long it drops all views, and keeps the old column under a name that starts with `_`.
    """
    table = f"SELECT tbl_name FROM sqlite_master WHERE name = '{trigger}'"
    return (
        "iif(EXISTS (SELECT 1 FROM sqlite_master WHERE type = 'view'), 0, "
        f"EXISTS (SELECT 1 FROM sqlite_master WHERE name = ({table}) AND instr(sql, '\"_')))"
    )


def _text(value: str) -> str:
    """As hex unless it is plain, since PocketBase rewrites some brackets even inside strings."""
    if re.fullmatch(r'([\w ,:.\-"\]}]|[\[{]["\]])*', value, re.ASCII):
        return f"'{value}'"
    return f"CAST(x'{value.encode().hex()}' AS TEXT)"


def _identifiers(what: str, given: Any) -> list[str]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise options.invalid(what, given, "a list of strings")
    return list(dict.fromkeys(_identifier(what, one) for one in given))


def _identifier(what: str, given: Any) -> str:
    if not re.fullmatch(r"\w+", options.name(what, given), re.ASCII):
        raise options.invalid(what, given, "a name made of letters, digits and underscores")
    return str(given)
