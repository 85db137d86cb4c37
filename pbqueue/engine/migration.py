"""The engine as a PocketBase JS migration, for servers that cannot take SQL over HTTP."""

import json
import textwrap
import time
from importlib.resources import files
from pathlib import Path

from pbqueue.engine import install, schema, triggers
from pbqueue.engine.calls import VERSION
from pbqueue.errors import SettingsError

_STAMP = "[0-9]" * 10
_ENGINE = "engine"


def write(dir: Path, *, enable_batch: bool = False) -> Path:
    """Write the migration that installs or upgrades the queue. It needs no server."""
    build = triggers.build()
    engine = {
        "version": VERSION,
        "files": _pattern(_ENGINE),
        "prefix": triggers.PREFIX,
        "bindingPrefix": triggers.BINDING_PREFIX,
        "accountsId": install.ACCOUNTS_ID,
        "inRule": install.IN_RULE,
        "telltale": {name: sorted(fields) for name, fields in schema.TELLTALE.items()},
        "collections": schema.collections(),
        "rowTriggers": list(build.rows),
        "triggers": sorted(build.names),
        "statements": [*schema.indexes().values(), *build.preparation, build.switch],
        "adopt": build.adopt,
    }
    steps = (files(__package__) / "migration.js").read_text("utf-8")
    shared = f"{steps}\nconst ENGINE = {json.dumps(engine, indent=2)};\n"
    up = "install(app);" + ("\nenableBatch(app);" if enable_batch else "")
    return write_js(dir, _ENGINE, up, "uninstall(app);", shared=shared)


def write_js(dir: Path, name: str, up: str, down: str, *, shared: str = "") -> Path:
    """Write a migration that sorts last. `up` and `down` are JavaScript that uses `app`.

    If the latest migration of this name says the same, that one is returned. So give
    one name to all the migrations that undo each other.
    """
    up, down = (textwrap.indent(body.strip(), "  ") for body in (up, down))
    text = (
        "// Written by pbqueue. Do not edit it: a change goes into a new migration.\n\n"
        f"migrate((app) => {{\n{up}\n}}, (app) => {{\n{down}\n}});\n"
    ) + (shared and f"\n{shared}")
    try:
        dir.mkdir(parents=True, exist_ok=True)
        latest = max(dir.glob(_pattern(name)), default=None)
        if latest and latest.read_text("utf-8") == text:
            return latest
        stamps = [int(other.name[:10]) + 1 for other in dir.glob(f"{_STAMP}_*.js")]
        path = dir / f"{max([int(time.time()), *stamps])}_pbqueue_{name}.js"
        # PocketBase does not start if it finds half a migration.
        partial = path.with_suffix(".partial")
        partial.write_text(text, "utf-8")
        return partial.replace(path)
    except OSError as error:
        raise SettingsError(f"Cannot write a migration into {dir}: {error.strerror}.") from None


def running(sql: str) -> str:
    """The JavaScript that runs some SQL."""
    return f"app.db().newQuery({json.dumps(sql)}).execute();"


def _pattern(name: str) -> str:
    return f"{_STAMP}_pbqueue_{name}.js"
