"""Reading the definitions in `sql/`. docs/architecture.md describes their language."""

import functools
import re
from collections.abc import Iterator
from importlib.resources import files
from typing import NamedTuple

STRING = r"'[^']*'"
_HEAD = re.compile(
    r"CREATE (MACRO|CALL|COMMAND|QUERY|VERB|TRIGGER) (\w+)(?: ON (\w+)(?:, (\w+))?)? ?"
)
_PARAMETER = re.compile(r"(\w+)(?: (TEXT|NUMBER))?(?: = (.+))?")
_HOSTS = {"COMMAND": "queue_commands", "QUERY": "queue_queries"}


class SourceError(Exception):
    """A mistake in the engine's own SQL."""


class Parameter(NamedTuple):
    name: str
    type: str | None
    default: str | None
    """None if the argument must be given."""


class Definition(NamedTuple):
    kind: str
    name: str
    collection: str
    """The one whose trigger it becomes."""
    parameters: dict[str, Parameter]
    text: str
    """All that follows the parameters."""
    second: str | None = None
    """A collection that has a copy of it, and less to compile."""

    def check_arguments(self, names: set[str], *, partial: bool = False) -> None:
        needed = {one.name for one in self.parameters.values() if one.default is None}
        if unknown := names - self.parameters.keys():
            raise SourceError(f"{self.name} has no parameter {min(unknown)}.")
        if not partial and (missing := needed - names):
            raise SourceError(f"{self.name} needs the argument {min(missing)}.")


def read(*path: str) -> str:
    return files(__package__).joinpath("sql", *path).read_text("utf-8")


def file_names(*folder: str) -> list[str]:
    found = files(__package__).joinpath("sql", *folder).iterdir()
    return sorted(entry.name for entry in found if entry.name.endswith(".sql"))


def flattened(sql: str) -> str:
    """One line with no comments: only a request that starts with a write keyword is atomic."""
    bare = re.sub(rf"({STRING})|--.*", r"\1", sql)
    return " ".join(bare.split()).replace("( ", "(").replace(" )", ")")


@functools.cache
def engine_text() -> str:
    return "\n".join(map(read, file_names()))


@functools.cache
def entry_points() -> dict[str, Definition]:
    """What a client may call, by name."""
    found = definitions(engine_text())
    return {one.name: one for one in found if one.kind in ("CALL", "COMMAND", "QUERY")}


def definitions(text: str) -> Iterator[Definition]:
    """Each starts with CREATE in the first column."""
    for block in map(flattened, re.split(r"(?m)^(?=CREATE )", text)[1:]):
        if not (head := _HEAD.match(block)):
            raise SourceError(f"Cannot read the definition {block[:60]!r}.")
        kind, name, collection, second = head.groups()
        listed, rest = list[str](), block[head.end() :]
        if rest.startswith("("):
            listed, end = arguments(rest, 0)
            rest = rest[end:].lstrip()
        parameters = {one.name: one for one in map(_parameter, listed)}
        yield Definition(kind, name, collection or _HOSTS.get(kind, ""), parameters, rest, second)


def _parameter(text: str) -> Parameter:
    if not (found := _PARAMETER.fullmatch(text)):
        raise SourceError(f"Cannot read the parameter {text!r}.")
    return Parameter(found[1], found[2], found[3])


def arguments(text: str, start: int) -> tuple[list[str], int]:
    """The items in the brackets that open at `start`, and where those end."""
    items, depth, first = list[str](), 0, start + 1
    for token in re.compile(rf"{STRING}|[(),]").finditer(text, start):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if depth == 0 or (depth == 1 and token[0] == ","):
            items.append(text[first : token.start()].strip())
            first = token.end()
        if depth == 0:
            return list(filter(None, items)), token.end()
    raise SourceError(f"A bracket stays open in {text[start : start + 60]!r}.")
