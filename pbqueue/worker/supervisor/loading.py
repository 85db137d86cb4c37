"""From MODULE[:QUEUE] to the handlers that it names."""

import contextlib
import importlib
import inspect
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from pbqueue.errors import LoginError, SchemaError, ServerUnavailable, SettingsError
from pbqueue.model.text import OWN_CODE, describe
from pbqueue.worker.registry import Registration, collecting
from pbqueue.worker.supervisor.discovery import modules_with_tasks
from pbqueue.worker.supervisor.logs import log
from pbqueue.worker.supervisor.plan import WorkerError

CONNECTION_ERRORS = (LoginError, SchemaError, ServerUnavailable, SettingsError)
_NOT_THE_USERS = (
    "<",
    OWN_CODE,
    *(sysconfig.get_path(kind) for kind in ("stdlib", "purelib")),
)


class Target(NamedTuple):
    module: str
    queue: str

    @classmethod
    def parse(cls, text: str) -> "Target":
        drive, rest = os.path.splitdrive(text)
        module, colon, queue = rest.partition(":")
        if not module or (colon and not queue):
            raise WorkerError(f"{text!r} must look like tasks, app.tasks:emails or app/tasks.py.")
        return cls(drive + module, queue)

    @property
    def path(self) -> Path | None:
        """None if it is a module's name."""
        is_path = self.module.endswith(".py") or os.path.dirname(self.module)
        return Path(os.path.abspath(self.module)) if is_path else None


@contextlib.contextmanager
def user_code(failure: str = "") -> Iterator[None]:
    """Turn an error in the block into one line, with the place in the user's code.

    With no `failure`, only an error that says in a note what has failed, as a hook's does.
    """
    try:
        yield
    except CONNECTION_ERRORS:
        raise
    except (Exception, SystemExit) as error:
        if not (failure := failure or "".join(getattr(error, "__notes__", [])[-1:])):
            raise
        log.debug(failure, exc_info=True)
        frames = traceback.extract_tb(error.__traceback__)
        places = [
            f" ({frame.filename}, line {frame.lineno})"
            for frame in frames
            if not frame.filename.startswith(_NOT_THE_USERS)
        ]
        summary, _ = describe(error)
        raise WorkerError(f"{failure}: {summary}{''.join(places[-1:])}") from None


def load(targets: list[Target]) -> tuple[list[Registration], int | None]:
    """Import the modules. A module stands for every handler that importing it registers.

    Also returns the concurrency of a `Worker` that one of them makes.
    """
    sys.path.insert(0, os.getcwd())
    importlib.invalidate_caches()
    chosen: list[Registration] = []
    with collecting() as registered:
        # Whole modules go first, so that all that is registered by then is wanted.
        for target in sorted(targets, key=lambda target: bool(target.queue)):
            before, module = len(registered), _import(target)
            if target.queue:
                chosen += _named(target, module, registered)
            elif len(registered) > before or _has_handlers(module, registered):
                chosen += registered
            else:
                raise WorkerError(f"{target.module} has no handler. Declare one with @task.")
    return list(dict.fromkeys(chosen)), registered.concurrency


def _has_handlers(module: ModuleType, registered: list[Registration]) -> bool:
    """For a module that an earlier one has imported already."""
    queues = map(_registration_of, vars(module).values())
    inside = f"{module.__name__}."
    homes = [getattr(one.handler and one.handler.function, "__module__", "") for one in registered]
    return any(queue in registered for queue in queues) or any(
        f"{home}.".startswith(inside) for home in homes
    )


def _registration_of(value: object) -> Registration | None:
    """Looking statically, since a module may hold proxies that act on any attribute."""
    found = inspect.getattr_static(value, "registration", None)
    return found if isinstance(found, Registration) else None


def _named(
    target: Target, module: ModuleType, registered: list[Registration]
) -> list[Registration]:
    if by_name := [one for one in registered if one.name == target.queue]:
        return by_name
    if queue := _registration_of(getattr(module, target.queue, None)):
        if queue in registered:
            return [queue]
        raise WorkerError(f"Queue {queue.name!r} has no handler. Add one with @queue.handler().")
    known = ", ".join(sorted({one.name for one in registered})) or "none"
    raise WorkerError(
        f"{target.module} has no handler for a queue {target.queue!r}. It has these: {known}."
    )


def _import(target: Target) -> ModuleType:
    path = target.path
    name = _make_importable(path) if path else target.module
    with user_code(f"Cannot import {target.module}"):
        module = importlib.import_module(name)
    meant = path or Path(f"{name}.py")
    found = getattr(module, "__file__", None)
    if meant.is_file() and not (found and meant.samefile(found)):
        raise WorkerError(f"{meant} has the name of another module, {name}. Rename the file.")
    for inner in modules_with_tasks(module):
        with user_code(f"Cannot import {inner}"):
            importlib.import_module(inner)
    return module


def _make_importable(path: Path) -> str:
    """The module's name inside its package, so that its relative imports work."""
    if not (path.is_dir() or (path.is_file() and path.suffix == ".py")):
        raise WorkerError(f"There is no Python file {path}.")
    folder, names = path.parent, [path.stem] if path.stem != "__init__" else []
    while (folder / "__init__.py").exists() and folder != folder.parent:
        folder, names = folder.parent, [folder.name, *names]
    sys.path.insert(0, str(folder))
    return ".".join(names)
