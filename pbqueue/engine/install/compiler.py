"""From the definitions in `sql/` to SQLite triggers, with every name and argument checked."""

import graphlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pbqueue.engine.source import STRING, Definition, SourceError, arguments

_MACRO = re.compile(rf"{STRING}|\$(\w+)")
_ARGUMENT = re.compile(rf"{STRING}|(json_each\(|GIVEN )?:(\w+)")
_STATEMENT = re.compile(rf"(?:{STRING}|[^;'])+")
_TRIGGER = re.compile(r"(.*? ON (\w+))(?: WHEN (.*?))? BEGIN(.*) END;")
_CALL = re.compile(r"CALL (\w+) ")
_COLUMN_DEFAULTS = {"TEXT": "''", "NUMBER": "0"}


class Trigger(NamedTuple):
    name: str
    event: str
    """As in `BEFORE INSERT ON queue_pushes`."""
    collection: str
    condition: str
    statements: list[str]


class Macros:
    def __init__(self, definitions: Iterable[Definition], constants: Mapping[str, str]) -> None:
        self._macros = {one.name: one for one in definitions if one.kind == "MACRO"}
        self._constants = constants

    def expand(self, sql: str, **constants: str) -> str:
        constants = {**self._constants, **constants}
        position = 0
        while use := _MACRO.search(sql, position):
            if name := use[1]:
                is_constant = name in constants
                text, end = (
                    (constants[name], use.end()) if is_constant else self._use(name, sql, use.end())
                )
                sql, position = sql[: use.start()] + text + sql[end:], use.start()
            else:
                position = use.end()
        return sql

    def _use(self, name: str, sql: str, end: int) -> tuple[str, int]:
        if not (macro := self._macros.get(name)):
            raise SourceError(f"There is no macro ${name}.")
        given: list[str] = []
        if macro.parameters and sql[end : end + 1] == "(":
            given, end = arguments(sql, end)
        if len(given) != len(macro.parameters):
            raise SourceError(f"${name} takes ({', '.join(macro.parameters)}).")
        body = macro.text.removeprefix("AS ").removesuffix(";")
        return fill(body, dict(zip(macro.parameters, given, strict=True)), f"${name}"), end


def fill(sql: str, values: Mapping[str, str], where: str) -> str:
    """Put a value in place of each `:name`."""

    def value(use: re.Match[str]) -> str:
        if use[2] and use[2] not in values:
            raise SourceError(f"{where} has no parameter {use[2]}.")
        return (use[1] or "") + values[use[2]] if use[2] else use[0]

    return _ARGUMENT.sub(value, sql)


def slots(verb: Definition) -> dict[str, str]:
    """The column of its collection that carries each of a verb's arguments."""
    used, columns = Counter[str](), {}
    for parameter in verb.parameters.values():
        if not parameter.type:
            raise SourceError(f"{verb.name} must say if {parameter.name} is TEXT or NUMBER.")
        used[parameter.type] += 1
        columns[parameter.name] = f"{parameter.type.lower()}{used[parameter.type]}"
    return columns


class Compiler:
    """A verb is a trigger that takes an inserted row as its arguments, and drops the row.

    So inserting many rows is a loop that reaches each task by its id, and no table statistics
    can turn that into a scan.
    """

    def __init__(self, definitions: list[Definition], build: str, version: int) -> None:
        self._definitions = [one for one in definitions if one.kind != "MACRO"]
        self._verbs = {one.name: one for one in definitions if one.kind == "VERB"}
        self._build = build
        self._callees: dict[str, set[str]] = {}
        self.macros = Macros(definitions, {"build": f"'{build}'", "version": str(version)})
        names = Counter((one.name, one.kind == "MACRO") for one in definitions)
        for (name, _), times in names.items():
            if times > 1:
                raise SourceError(f"{name} is defined twice.")

    def triggers(self) -> list[Trigger]:
        triggers = []
        for one in self._definitions:
            triggers.append(self._trigger(one))
            if one.second:
                copy = self._trigger(one._replace(collection=one.second))
                triggers.append(copy._replace(name=f"second_{one.name}"))
        try:
            graphlib.TopologicalSorter(self._callees).prepare()
        except graphlib.CycleError as cycle:  # SQLite would skip the inner call in silence
            raise SourceError(f"Verbs call each other in a circle: {cycle.args[1]}.") from None
        return triggers

    def _trigger(self, definition: Definition) -> Trigger:
        """Two builds stand side by side during an upgrade, and only the active one is entered."""
        name, text = definition.name, definition.text
        active = f"(SELECT build FROM _queue_engine) = '{self._build}'"
        if definition.kind != "TRIGGER":
            entered = f"NEW.verb = '{name}' AND $served"
            called = f"NEW.verb = '{name}.{self._build}'"
            condition = entered if definition.kind == "CALL" else called
            text = f"BEFORE INSERT ON {definition.collection} WHEN {condition} {text}"
            text = f"{text.removesuffix('END;')}SELECT RAISE(IGNORE); END;"
        text = self.macros.expand(text, own=definition.collection)
        if "->" in text:
            raise SourceError(f"{name} reads a JSON key. Declare it as a parameter.")
        if not (parts := _TRIGGER.fullmatch(text)):
            raise SourceError(f"{name} must have the form of a trigger.")
        event, collection, condition, body = parts.groups()
        if definition.kind in ("CALL", "TRIGGER"):
            condition = f"({condition}) AND {active}" if condition else active
        statements = _STATEMENT.findall(self._with_arguments(definition, body))
        compiled = [self._statement(definition, statement.strip()) for statement in statements]
        return Trigger(name, event, collection, condition, compiled)

    def _with_arguments(self, definition: Definition, body: str) -> str:
        """A verb's arguments are in columns. A client's are in the JSON of `params`."""
        columns = slots(definition) if definition.kind == "VERB" else {}
        unused = set(definition.parameters)

        def argument(use: re.Match[str]) -> str:
            if not (name := use[2]):
                return use[0]
            definition.check_arguments({name}, partial=True)
            unused.discard(name)
            if name in columns:
                return f"{use[1] or ''}NEW.{columns[name]}"
            if use[1] == "GIVEN ":
                return f"NEW.params -> '{name}' NOT NULL"
            if use[1]:
                return f"json_each(NEW.params, '$.{name}'"
            return _key("NEW.params", name, definition.parameters[name].default)

        body = _ARGUMENT.sub(argument, body)
        if unused:
            raise SourceError(f"{definition.name} does not use {min(unused)}.")
        return body

    def _statement(self, caller: Definition, statement: str) -> str:
        if not (call := _CALL.match(statement)):
            return statement
        if not (verb := self._verbs.get(call[1])):
            raise SourceError(f"{caller.name} calls {call[1]}, which is no verb.")
        self._callees.setdefault(caller.name, set()).add(verb.name)
        given, end = arguments(statement, call.end())
        columns = slots(verb)
        row = {"verb": f"'{verb.name}.{self._build}'"}
        row |= {columns[name]: value for name, value in _bound(verb, given).items()}
        values, rest = ", ".join(row.values()), statement[end:]
        rows = f"SELECT {values}{rest}" if rest else f"VALUES ({values})"
        host = verb.second if caller.collection == verb.second else verb.collection
        return f"INSERT INTO {host} ({', '.join(row)}) {rows}"


def _bound(verb: Definition, given: list[str]) -> dict[str, str]:
    """The value of each parameter. `**object` takes those that are not named from its keys."""
    spread = given.pop()[2:] if given and given[-1].startswith("**") else None
    named = {name: value for name, _, value in (one.partition(" => ") for one in given)}
    verb.check_arguments(set(named), partial=bool(spread))
    for name, kind, default in verb.parameters.values():
        if spread:
            named.setdefault(name, _key(spread, name, default))
        elif default is not None and default != _COLUMN_DEFAULTS[str(kind)]:
            named.setdefault(name, default)
    return named


def _key(json: str, name: str, default: str | None) -> str:
    value = f"{json} ->> '{name}'"
    return f"({value})" if default in (None, "NULL") else f"coalesce({value}, {default})"
