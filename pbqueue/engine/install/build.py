"""A build: one exact text of the engine, as statements that `/api/sql` accepts."""

import functools
import hashlib
import re
from typing import NamedTuple

from pbqueue.engine import source
from pbqueue.engine.calls import VERSION
from pbqueue.engine.install.compiler import Compiler, Macros, Trigger, fill, slots
from pbqueue.model.release import RELEASE
from pbqueue.wire.server import dump

TRIGGER_PREFIX = "_pbqueue_"
REQUEST_BYTES = 5000
_MIGRATION = re.compile(r"(\d+)_(before|switch|after)_\w+\.sql")
# Strings match first, and so stay as they are.
_SPARE_SPACE = re.compile(rf"({source.STRING})| ?(,|[!<>]?=|\|\||->>) ?")


class Migration(NamedTuple):
    """A change of the private tables. Each is one transaction, and is applied once."""

    number: int
    phase: str
    """`before` must leave the old build working, and `after` may drop what only that one used."""
    sql: str


class Build(NamedTuple):
    id: str
    release: int
    triggers: list[Trigger]
    migrations: list[Migration]
    slots: dict[str, set[str]]
    """The columns that each collection needs for the arguments of its verbs."""

    def name_of(self, trigger: Trigger) -> str:
        return f"{TRIGGER_PREFIX}{trigger.name}_{self.id}"

    def creation(self, trigger: Trigger) -> str:
        name, body = self.name_of(trigger), "; ".join(trigger.statements)
        created = (
            f"CREATE TRIGGER {name} {trigger.event} WHEN {trigger.condition} BEGIN {body}; END;"
        )
        return f"DROP TRIGGER IF EXISTS {name};{_squeezed(created)}"


@functools.cache
def current() -> Build:
    migrations = {name: source.read("migrations", name) for name in source.file_names("migrations")}
    return compile_build(source.engine_text(), migrations, RELEASE)


def compile_build(text: str, migrations: dict[str, str], release: str) -> Build:
    """`migrations` has the text of each, by its file's name."""
    definitions = list(source.definitions(text))
    build_id = hashlib.sha256(dump([VERSION, release, definitions]).encode()).hexdigest()[:8]
    columns: dict[str, set[str]] = {}
    for verb in (one for one in definitions if one.kind == "VERB"):
        for host in filter(None, (verb.collection, verb.second)):
            columns.setdefault(host, set()).update(slots(verb).values())
    major, minor, patch = map(int, re.findall(r"\d+", release)[:3])
    return Build(
        id=build_id,
        release=major * 10**6 + minor * 10**3 + patch,
        triggers=Compiler(definitions, build_id, VERSION).triggers(),
        migrations=[_migration(name, sql) for name, sql in sorted(migrations.items())],
        slots=columns,
    )


def _migration(name: str, sql: str) -> Migration:
    if not (found := _MIGRATION.fullmatch(name)):
        raise source.SourceError(f"{name} must be named like 006_before_what.sql.")
    return Migration(int(found[1]), found[2], _squeezed(source.flattened(sql)))


def script(name: str, /, **values: object) -> str:
    """A file of `sql/install`, with these values as text, or else as JSON."""
    sql = _macros().expand(source.flattened(source.read("install", f"{name}.sql")))
    texts = {key: value if isinstance(value, str) else dump(value) for key, value in values.items()}
    return _squeezed(fill(sql, {key: literal(text) for key, text in texts.items()}, name))


@functools.cache
def _macros() -> Macros:
    text = f"{source.engine_text()}\n{source.read('install', 'macros.sql')}"
    return Macros(source.definitions(text), {})


def literal(text: str) -> str:
    """PocketBase rewrites `{:x}`, `{{x}}` and `[[x]]` even inside strings, so those are split."""
    return "('" + re.sub(r"\{(?=[:{])|\[(?=\[)", r"\g<0>'||'", text.replace("'", "''")) + "')"


def _squeezed(sql: str) -> str:
    return _SPARE_SPACE.sub(r"\1\2", sql)
