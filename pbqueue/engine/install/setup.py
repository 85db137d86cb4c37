"""Carrying a server's bindings, limits and the like to other servers, as a JS migration.

Each file holds only what has changed since the last, whose first lines note the whole set-up. So
it leaves alone what someone on call has set in production.
"""

import json
from pathlib import Path
from typing import Any

from pbqueue.engine import calls
from pbqueue.engine.install import access, bindings, migration_file
from pbqueue.engine.install.binding_sql import Binding
from pbqueue.engine.install.build import literal, script
from pbqueue.engine.install.steps import Step
from pbqueue.errors import SettingsError
from pbqueue.wire.session import Session
from pbqueue.wire.steps import Steps

_NAME = "setup"
_NOTE = "// The whole set-up: "

Setup = dict[tuple[str, str, str], Any]
"""By kind, queue and a second name: see setup.sql."""


def export(session: Session, dir: Path) -> Steps[Path]:
    """The engine's migration is written too, if it is missing. Returns the latest file."""
    yield from _refuse_broken_bindings(session)
    items = sorted((yield from calls.query(session, "setup")), key=lambda item: item[:3])
    batch = (yield from session.fetch("GET", "/api/settings"))["batch"]["enabled"]
    engine = migration_file.write_engine(dir, enable_batch=batch)
    last = migration_file.latest(dir, _NAME)
    old, new = _keyed(_noted_in(last) if last else []), _keyed(items)
    if old == new:
        return last or engine
    note = f"{_NOTE}{json.dumps(items)}\n"
    return migration_file.write(dir, _NAME, _changes(old, new), _changes(new, old), note=note)


def _refuse_broken_bindings(session: Session) -> Steps[None]:
    """The migration of one would keep a server from starting."""
    for bound in (yield from calls.query(session, "bindings"))["bindings"]:
        named = filter(
            None, [*bound["spec"]["changed"], *map(bound["spec"].get, ("owner", "tenant"))]
        )
        for field in named if bound["name"] else ():
            if field.lower() not in bound["fields"]:
                raise SettingsError(
                    f"{bound['name']} has no field {field!r} now, which its binding to "
                    f"{bound['queue']} names. Bind it again first."
                )


def _keyed(items: list[list[Any]]) -> Setup:
    return {(kind, queue, name): value for kind, queue, name, value in items}


def _noted_in(path: Path) -> Any:
    try:
        return json.loads(path.read_text("utf-8-sig").partition(_NOTE)[2].partition("\n")[0])
    except ValueError:
        raise SettingsError(f"{path} has been edited. Restore it, or delete it.") from None


def _changes(old: Setup, new: Setup) -> list[Step]:
    """Removals go first: a collection that was renamed is among both."""
    changed = [*(key for key in old if key not in new), *(k for k in new if old.get(k) != new[k])]
    steps = [step for key in changed for step in _setting(*key, new.get(key))]
    if any(kind == "users" for kind, _, _ in changed):
        steps += [access.ADMITTING_OWNERS, access.SETTING_CREATE_RULE]
    return steps


def _setting(kind: str, queue: str, name: str, value: Any) -> list[Step]:
    if kind == "binding":
        if value is None:
            return bindings.unbinding_steps(queue, name)
        return bindings.binding_steps(Binding(collection=name, **value))
    setting = Step("unless", [], (script(f"set_{kind}", queue=queue, name=name, value=value),))
    return [_needing(value["collection"]), setting] if kind == "users" and value else [setting]


def _needing(collection: str) -> Step:
    name = literal(collection)
    query = (
        f"SELECT 'There is no collection named ' || {name} || '. Its migration must come first.' "
        f"AS value WHERE {name} NOT IN (SELECT name FROM _collections)"
    )
    return Step("refuse", [query])
