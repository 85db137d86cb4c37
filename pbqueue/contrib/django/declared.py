"""The functions that are declared as Django tasks. A payload can name no other."""

import ast
import importlib
import importlib.machinery
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from django import tasks

from pbqueue.errors import PayloadError
from pbqueue.model.retry import Retry


@dataclass(frozen=True, slots=True, kw_only=True)
class Task(tasks.Task):
    """Django's, with more keywords for `@task`."""

    retry: Retry | None = None
    key: str | Callable[..., str | None] | None = None
    """One unfinished task per key. A function gets the task's arguments."""
    on_commit: bool | None = None

    def using(self, *, key: str | None = None, on_commit: bool | None = None, **own: Any) -> Self:
        changes = {"key": key, "on_commit": on_commit}
        given = {name: value for name, value in changes.items() if value is not None}
        changed: Self = replace(tasks.Task.using(self, **own), **given)
        return changed


by_path: dict[str, Any] = {}
"""Each function's first `Task`, which is the one that its decorator made."""


def remember(task: Any) -> None:
    if (known := by_path.get(task.module_path)) is None or known.func is not task.func:
        by_path[task.module_path] = task


def find(path: str) -> Any:
    """A module is imported only if its source declares a task of that name."""
    module, _, name = path.rpartition(".")
    if path not in by_path and module not in sys.modules and _declares(module, name):
        importlib.import_module(module)
    found = by_path.get(path) or vars(sys.modules.get(module, ast)).get(name)
    if not isinstance(found, tasks.Task):
        raise PayloadError(f"{path[:200]!r} is not declared as a task here. Check the deploy.")
    return found


def _declares(module: str, name: str) -> bool:
    spec, folders = None, None
    for part in module.split("."):
        if not (spec := importlib.machinery.PathFinder.find_spec(part, folders)):
            return False
        folders = list(spec.submodule_search_locations or ())
    if not (spec and spec.origin and spec.origin.endswith(".py")):
        return False
    body = ast.parse(Path(spec.origin).read_bytes()).body
    imported = (one for node in body if isinstance(node, ast.ImportFrom) for one in node.names)
    spellings = {"task", *(one.asname for one in imported if one.name == "task" and one.asname)}
    return any(
        spelling in ast.unparse(decorator)
        for node in body
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == name
        for decorator in node.decorator_list
        for spelling in spellings
    )
