"""The engine's SQL, read from `sql/` and expanded into statements that `/api/sql` accepts."""

import functools
import hashlib
import re
from importlib.resources import files
from typing import NamedTuple

from pbqueue.engine.calls import VERSION

PREFIX = "_queue_"
BINDING_PREFIX = "_queue_bound_"
REQUEST_BYTES = 5000
_VERB_FILES = (
    "push exchange report move status commands settings admit upkeep follow_up sweep queries"
)
_MACRO = re.compile(r"\$([a-z_]+)(?:\{([^{}]*)\}|\b(?!\{))")
# The switch of builds must fit into one request. Strings match first, and so stay as they are.
_SPARE_SPACE = re.compile(r"('[^']*')| ?(,|[!<>]?=|\|\|) ?")
_TRIGGER = re.compile(r"CREATE TRIGGER (\w+) (.*? END);")


class Build(NamedTuple):
    """One exact text of the engine. Triggers are by name."""

    id: str
    tables: list[str]
    verbs: dict[str, str]
    """Inert until this build is the active one."""
    rows: dict[str, str]
    """Always in force, so they change in the same transaction as the active build."""
    adopt: str

    @property
    def preparation(self) -> list[str]:
        """Workers carry on with the old build while these run."""
        verbs = [f"DROP TRIGGER IF EXISTS {name};{sql}" for name, sql in self.verbs.items()]
        return [*self.tables, *verbs]

    @property
    def switch(self) -> str:
        drops = "".join(f"DROP TRIGGER IF EXISTS {name};" for name in self.rows)
        activate = f"REPLACE INTO _queue_engine VALUES(1,{VERSION},'{self.id}');"
        return activate + drops + "".join(self.rows.values())

    @property
    def names(self) -> set[str]:
        return {*self.verbs, *self.rows}


@functools.cache
def build(salt: str = "") -> Build:
    """`salt` gives the same engine another id, as a later release would have."""
    verbs = " ".join(map(_source, _VERB_FILES.split()))
    text = f"{salt}{VERSION}{_source('macros')}{_source('rows')}{verbs}"
    build_id = hashlib.sha256(text.encode()).hexdigest()[:6]
    macros = dict(re.findall(r"DEFINE (\w+) AS (.*?);", _source("macros")))
    macros |= {"build": build_id, "version": str(VERSION)}

    def triggers(sql: str, suffix: str) -> dict[str, str]:
        found = _TRIGGER.findall(sql.replace(" END; ", " END;\n"))
        named = {f"{PREFIX}{name}{suffix}": _expand(body, macros) for name, body in found}
        return {name: f"CREATE TRIGGER {name} {body};" for name, body in named.items()}

    return Build(
        id=build_id,
        tables=[f"{table.strip()};" for table in _source("tables").split(";")[:-1]],
        verbs=triggers(verbs, f"_{build_id}"),
        rows=triggers(_source("rows"), ""),
        adopt=_expand(_source("adopt"), macros),
    )


def _source(name: str) -> str:
    """Without comments, since only a request that starts with a write keyword is atomic."""
    text = (files(__package__) / "sql" / f"{name}.sql").read_text("utf-8")
    return " ".join(re.sub(r"--.*", "", text).split())


def _expand(sql: str, macros: dict[str, str]) -> str:
    def replace(use: re.Match[str]) -> str:
        body = macros[use[1]]
        takes_two = "$2" in body
        arguments = use[2].rsplit(", ", 1) if takes_two else [use[2]]
        return re.sub(r"\$(\d)", lambda place: arguments[int(place[1]) - 1], body)

    while (expanded := _MACRO.sub(replace, sql)) != sql:
        sql = expanded
    return _SPARE_SPACE.sub(r"\1\2", sql).replace("( ", "(").replace(" )", ")")
