"""Steps as a PocketBase JS migration, for servers that cannot take SQL over HTTP."""

import json
import re
import time
from importlib.resources import files
from pathlib import Path

from pbqueue.engine import calls
from pbqueue.engine.install import build, plans, schema
from pbqueue.engine.install.steps import Step
from pbqueue.errors import SettingsError

_STAMP = "[0-9]" * 10
_ENGINE = "engine"
_OURS = "|".join([*schema.IDS, *schema.IDS.values(), schema.ACCOUNTS, schema.ACCOUNTS_ID])
_USES = r"""findCollectionByNameOrId\(['"]|"collectionId": "|@collection\.|(?i:from|join) \W?"""
_NEEDS_THE_QUEUE = re.compile(rf"({_USES})({_OURS})\b")
_MAKING_ACCOUNTS = Step(
    "import",
    [
        f"SELECT {build.literal(json.dumps({'collection': schema.ACCOUNTS_COLLECTION}))} AS value "
        f"WHERE '{schema.ACCOUNTS_ID}' NOT IN (SELECT id FROM _collections)"
    ],
)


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
    edits = _edits_before_the_engine(dir)
    if edits:
        mentions_accounts = any(schema.ACCOUNTS_ID in text for text in edits.values())
        first = [*up, *[_MAKING_ACCOUNTS] * mentions_accounts]
        early = dir / f"{int(min(edits).name[:10]) - 1:010}_pbqueue_{_ENGINE}.js"
        _save(early, _text(first, down, enable_batch, ""))
    # An edit that lists a collection's indexes may list those of an older release.
    again = any('"indexes"' in text for text in edits.values())
    return write(dir, _ENGINE, up, down, enable_batch=enable_batch, again=again)


def _edits_before_the_engine(dir: Path) -> dict[Path, str]:
    """Automigrate's files that would fail on a fresh server, since they need a queue collection.

    A live install writes no file, so nothing before them makes it.
    """
    edits = {}
    for path in sorted(dir.glob(f"{_STAMP}_*.js")):
        text = path.read_text("utf-8-sig", errors="replace")
        if path.match(_pattern(_ENGINE)) or f'"name": "{calls.TASKS}"' in text:
            break
        if _NEEDS_THE_QUEUE.search(text):
            edits[path] = text
    return edits


def write(
    dir: Path,
    name: str,
    up: list[Step],
    down: list[Step],
    *,
    enable_batch: bool = False,
    note: str = "",
    again: bool = False,
) -> Path:
    """Write a migration that sorts last.

    If the latest migration of this name says the same, that one is returned. So give
    one name to all the migrations that undo each other.
    """
    text = _text(up, down, enable_batch, note)
    if (last := latest(dir, name)) and last.read_text("utf-8-sig") == text and not again:
        return last
    stamps = [int(other.name[:10]) + 1 for other in dir.glob(f"{_STAMP}_*.js")]
    return _save(dir / f"{max([int(time.time()), *stamps])}_pbqueue_{name}.js", text)


def latest(dir: Path, name: str) -> Path | None:
    return max(dir.glob(_pattern(name)), default=None)


def _text(up: list[Step], down: list[Step], enable_batch: bool, note: str) -> str:
    batch = "\n  enableBatch(app);" if enable_batch else ""
    return (
        f"// Written by pbqueue. Do not edit it: a change goes into a new migration.\n{note}\n"
        f"migrate((app) => {{\n  carryOut(app, UP);{batch}\n}}, (app) => carryOut(app, DOWN));\n\n"
        f"{(files(__package__) / 'steps.js').read_text('utf-8')}\n"
        f"const UP = {_as_js(up)};\n\nconst DOWN = {_as_js(down)};\n"
    )


def _save(path: Path, text: str) -> Path:
    """PocketBase does not start if it finds half a migration."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        (partial := path.with_suffix(".partial")).write_text(text, "utf-8")
        return partial.replace(path)
    except OSError as error:
        raise SettingsError(
            f"Cannot write a migration into {path.parent}: {error.strerror}."
        ) from None


def _as_js(steps: list[Step]) -> str:
    return json.dumps([step._asdict() for step in steps], indent=2)


def _pattern(name: str) -> str:
    return f"{_STAMP}_pbqueue_{name}.js"
