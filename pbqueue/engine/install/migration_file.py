"""Steps as a PocketBase JS migration, for servers that cannot take SQL over HTTP."""

import json
import time
from importlib.resources import files
from pathlib import Path

from pbqueue.engine.install import build, plans
from pbqueue.engine.install.steps import Step
from pbqueue.errors import SettingsError

_STAMP = "[0-9]" * 10
_ENGINE = "engine"


def write_engine(
    dir: Path, *, enable_batch: bool = False, engine: build.Build | None = None
) -> Path:
    """Write the migration that installs or upgrades the queue. It needs no server.

    Reverting an upgrade keeps the queue. Reverting the first install removes it, if it is empty.
    """
    is_upgrade = (
        "SELECT 'Kept the queue, since an earlier migration installed it.' AS value "
        f"WHERE (SELECT count(*) FROM _migrations WHERE file GLOB '{_pattern(_ENGINE)}') > 1"
    )
    holds_tasks = [
        f"SELECT 'The queue still holds tasks{cause}. Delete them with `pbqueue purge` first.' "
        f"AS value FROM {table} LIMIT 1"
        for table, cause in (
            ("queue_tasks", ""),
            ("_queue_inbox", ", from changes to bound records"),
        )
    ]
    down = [Step("stop", [is_upgrade]), Step("refuse", holds_tasks), *plans.uninstall()]
    up = plans.install(engine or build.current())
    return write(dir, _ENGINE, up, down, enable_batch=enable_batch)


def write(
    dir: Path, name: str, up: list[Step], down: list[Step], *, enable_batch: bool = False
) -> Path:
    """Write a migration that sorts last.

    If the latest migration of this name says the same, that one is returned. So give
    one name to all the migrations that undo each other.
    """
    batch = "\n  enableBatch(app);" if enable_batch else ""
    text = (
        "// Written by pbqueue. Do not edit it: a change goes into a new migration.\n\n"
        f"migrate((app) => {{\n  carryOut(app, UP);{batch}\n}}, (app) => carryOut(app, DOWN));\n\n"
        f"{(files(__package__) / 'steps.js').read_text('utf-8')}\n"
        f"const UP = {_as_js(up)};\n\nconst DOWN = {_as_js(down)};\n"
    )
    try:
        dir.mkdir(parents=True, exist_ok=True)
        latest = max(dir.glob(_pattern(name)), default=None)
        if latest and latest.read_text("utf-8-sig") == text:
            return latest
        stamps = [int(other.name[:10]) + 1 for other in dir.glob(f"{_STAMP}_*.js")]
        path = dir / f"{max([int(time.time()), *stamps])}_pbqueue_{name}.js"
        # PocketBase does not start if it finds half a migration.
        partial = path.with_suffix(".partial")
        partial.write_text(text, "utf-8")
        return partial.replace(path)
    except OSError as error:
        raise SettingsError(f"Cannot write a migration into {dir}: {error.strerror}.") from None


def _as_js(steps: list[Step]) -> str:
    return json.dumps([step._asdict() for step in steps], indent=2)


def _pattern(name: str) -> str:
    return f"{_STAMP}_pbqueue_{name}.js"
