"""Which of a package's modules to import for their tasks. Importing a script would run it."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

_NO_TASKS = re.compile(r"__main__|tests?|test_.*|conftest|migrations|venv")
_DECLARING = ("task", "handler", "process", "schedule")


def modules_with_tasks(package: ModuleType) -> Iterator[str]:
    for folder in map(Path, getattr(package, "__path__", ())):
        for path in sorted(folder.rglob("*.py")):
            parts = path.relative_to(folder).with_suffix("").parts
            wanted = all(part.isidentifier() and not _NO_TASKS.fullmatch(part) for part in parts)
            if wanted and _may_declare(path.read_bytes(), package.__name__.partition(".")[0]):
                yield ".".join([package.__name__, *parts]).removesuffix(".__init__")


def _may_declare(source: bytes, package: str) -> bool:
    """Whether it declares with a name from pbqueue or from the project, or decorates with one."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return b"task" in source  # and importing it will say what is wrong
    ours = {name for node in nodes for name in _imported(node, {"pbqueue", package})}
    for node in nodes:
        if isinstance(node, ast.Assign) and _names_in(node.value) & ours:
            ours |= {name for target in node.targets for name in _names_in(target)}
    decorators = (one for node in nodes for one in getattr(node, "decorator_list", ()))
    calls = (node.func for node in nodes if isinstance(node, ast.Call))
    declaring = (one for one in calls if ast.unparse(one).rpartition(".")[2] in _DECLARING)
    return any(
        _names_in(one) & ours or ".handler(" in ast.unparse(one)
        for one in (*decorators, *declaring)
    )


def _imported(node: ast.AST, packages: set[str]) -> list[str]:
    if isinstance(node, ast.ImportFrom):
        is_ours = node.level or (node.module or "").partition(".")[0] in packages
        names = [one.asname or one.name for one in node.names if is_ours]
        return [*names, "task", "Queue"] if "*" in names else names
    aliases = node.names if isinstance(node, ast.Import) else []
    tops = ((one.asname, one.name.partition(".")[0]) for one in aliases)
    return [alias or top for alias, top in tops if top in packages]


def _names_in(node: ast.AST) -> set[str]:
    return {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}
