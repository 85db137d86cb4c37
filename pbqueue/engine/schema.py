"""The collections, and how they merge with those that a server already has."""

import json
import re
from importlib.resources import files
from pathlib import Path
from typing import Any

from pbqueue.errors import SchemaError

Collection = dict[str, Any]

TELLTALE = {
    "queue_tasks": {"queue", "task", "failed", "failed_reason"},
    "queue_locks": {"task", "worker_id"},
    "queue_stats": {"pending_tasks", "failed_tasks"},
}
"""The fields that the npm package `pocketbase-queue` gives its collections."""


def collections() -> list[Collection]:
    """In an order in which each names only earlier ones."""
    packaged = files(__package__) / "collections.json"
    in_checkout = Path(__file__).parents[2] / "schema" / "collections.json"
    found: list[Collection] = json.loads(
        (packaged if packaged.is_file() else in_checkout).read_bytes()
    )
    return found


def indexes() -> dict[str, str]:
    """By name, the statement that makes each index unless it is there."""
    return {
        _index_name(index): index.replace("INDEX", "INDEX IF NOT EXISTS", 1) + ";"
        for collection in collections()
        for index in collection.get("indexes", [])
    }


def changes(live: list[Collection]) -> list[Collection]:
    """The collections to import. The user's own fields, indexes and rules stay as they are."""
    by_name = {collection["name"].lower(): collection for collection in live}
    wanted = collections()
    live_ids = {c["id"]: by_name.get(c["name"], c)["id"] for c in wanted}
    _refuse_renamed(live, wanted)
    changed = []
    for collection in wanted:
        for field in collection.get("fields", []):
            if "collectionId" in field:
                field["collectionId"] = live_ids[field["collectionId"]]
        old = by_name.get(collection["name"])
        new = _merged(old, collection) if old else collection
        if not old or any(old.get(key) != value for key, value in new.items()):
            changed.append(new)
    return changed


def _refuse_renamed(live: list[Collection], wanted: list[Collection]) -> None:
    names = {collection["id"]: collection["name"] for collection in wanted}
    for collection in live:
        if (name := names.get(collection["id"], collection["name"])) != collection["name"]:
            raise SchemaError(f"{name} was renamed to {collection['name']}. Rename it back.")


def installed(live: list[Collection]) -> list[Collection]:
    """The queue's collections among a server's, renamed or not, in the order of `collections`."""
    return [
        old
        for new in collections()
        for old in live
        if old["id"] == new["id"] or (old["name"] == new["name"] and _is_ours(old, new))
    ]


def _is_ours(old: Collection, new: Collection) -> bool:
    """Under another id, a collection is the queue's only if it has the telltale fields."""
    names = {field["name"] for field in old["fields"]}
    telltale = TELLTALE.get(new["name"]) or {field["name"] for field in new["fields"]}
    return bool(old["type"] == new["type"] and (old["id"] == new["id"] or telltale <= names))


def _merged(old: Collection, new: Collection) -> Collection:
    if not _is_ours(old, new):
        raise SchemaError(
            f"Your app has a collection of its own named {old['name']}, a name that the queue "
            "needs. Rename it, or give the queue a PocketBase of its own. Nothing was changed."
        )
    if new["type"] == "view":
        return new | {"id": old["id"]}
    fields = {field["name"].lower(): field for field in old["fields"]}
    inherited = {*TELLTALE.get(new["name"], ()), "created", "updated"}
    for field in new["fields"]:
        found = fields.get(field["name"], field)
        if found["type"] != field["type"] or not (found["system"] or found["name"] in inherited):
            raise SchemaError(
                f"Your app has a field of its own named {new['name']}.{found['name']}, a name "
                "that the queue needs. Rename it. Nothing was changed."
            )
        fields[field["name"]] = found | field
    indexes = {_index_name(index): index for index in old["indexes"]}
    for index in new["indexes"]:
        # PocketBase refuses two indexes that differ only in name.
        indexes = {n: other for n, other in indexes.items() if _shape(other) != _shape(index)}
        indexes[_index_name(index)] = index
    same = set(map(_plain, indexes.values())) == set(map(_plain, old["indexes"]))
    merged = old["indexes"] if same else list(indexes.values())
    return new | {"id": old["id"], "fields": list(fields.values()), "indexes": merged}


def _plain(index: str) -> str:
    return re.sub(r"[`\"\[\]\s]", "", index).lower()


def _index_name(index: str) -> str:
    return re.sub(r"^create(unique)?index(ifnotexists)?|onqueue_.*", "", _plain(index))


def _shape(index: str) -> tuple[bool, str]:
    return _plain(index).startswith("createunique"), _plain(index).partition("(")[2]
