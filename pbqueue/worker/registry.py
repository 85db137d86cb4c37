"""Each queue's handler, hooks and schedules, as a program declares them."""

import contextlib
import gc
import inspect
import weakref
from collections.abc import Callable, Iterable, Iterator

from pbqueue.engine.schedules import Declared, Schedule
from pbqueue.errors import InvalidOption
from pbqueue.worker import children
from pbqueue.worker.config import QueueConfig
from pbqueue.worker.handler import Handler

Hook = Callable[[], object]


class Registration:
    def __init__(self, name: str, config: Callable[[], QueueConfig]) -> None:
        self.name = name
        self.config = config
        self.handler: Handler | None = None
        self.on_startup: list[Hook] = []
        self.on_shutdown: list[Hook] = []
        self.schedules = Declared()
        self.closed_by_user = False
        self.has_stopped = False
        """Whether its handler has been closed, or has worked and stopped. Another may follow."""

    def set_handler(self, handler: Handler) -> None:
        if (old := self.handler) and old.function != handler.function and not self.has_stopped:
            raise InvalidOption(
                f"Queue {self.name!r} has the handler {old.name}, so {handler.name} would get its "
                "tasks. Give each function a queue of its own, or close() this one first."
            )
        self.handler, self.closed_by_user, self.has_stopped = handler, False, False
        self._remember()
        if _collected:
            _collected[-1].append(self)

    def add_schedule(self, name: str, schedule: Schedule) -> None:
        self.schedules.add(name, schedule, on_import=children.IMPORTING in children.callers())
        self._remember()

    def _remember(self) -> None:
        _known[self] = None
        _pinned.add(self)


_known = weakref.WeakKeyDictionary[Registration, None]()
_pinned: set[Registration] = set()
"""A declaration counts even if the program keeps no reference to its queue."""
_functions = weakref.WeakValueDictionary[tuple[str, int], Registration]()
_collected: list["Collected"] = []


def claim_name(new: Registration, function: Callable[..., object], connection: object) -> None:
    """For `@task`, which names a queue after its function. A module may be loaded again."""
    old = _functions.get(key := (new.name, id(connection)))
    if old and old.handler:
        if not (old.has_stopped or _is_reloaded(old.handler.function, function)):
            raise InvalidOption(
                f"A task named {new.name!r} is declared already, in "
                f"{_place_of(old.handler.function)}. "
                'Rename one function, or give it another queue with @task(name="...").'
            )
        _known.pop(old, None)
        _pinned.discard(old)
    _functions[key] = new


def _place_of(function: Callable[..., object]) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"{code.co_filename}, line {code.co_firstlineno}" if code else repr(function)


def _is_reloaded(old: Callable[..., object], new: Callable[..., object]) -> bool:
    is_global = "<locals>" not in getattr(new, "__qualname__", "<locals>")
    return is_global and old is not new and _place_of(old) == _place_of(new)


def with_handlers() -> list[Registration]:
    if len(_known) > len(_pinned):
        gc.collect()
    return [one for one in _known if one.handler]


def with_unstored_schedules() -> list[Registration]:
    return [one for one in list(_known) if one in _pinned and one.schedules.never_stored]


def refuse_namesakes(registrations: Iterable[Registration]) -> None:
    """Of two functions on one queue, either could get any task."""
    named: dict[str, list[Registration]] = {}
    for one in filter(lambda one: one.handler, registrations):
        for other in named.setdefault(one.name, []):
            assert one.handler and other.handler
            if other.handler.function != one.handler.function and _share_tasks(one, other):
                raise InvalidOption(
                    f"Two queues named {one.name!r} have different handlers, {other.handler.name} "
                    f"and {one.handler.name}. Give each a name of its own."
                )
        named[one.name].append(one)


def _share_tasks(one: Registration, other: Registration) -> bool:
    """Handlers of two versions may run side by side, as in a deploy."""
    first, second = one.config(), other.config()
    return first.version == second.version and (
        first.session is second.session or first.session.settings.url == second.session.settings.url
    )


@contextlib.contextmanager
def scope() -> Iterator[None]:
    """For a test on an empty server. What it declares lasts only while something refers to it."""
    earlier = set(_pinned)
    for one in list(_known):
        one.schedules.unsaved = dict(one.schedules.by_name)
    try:
        yield
    finally:
        for one in _pinned - earlier:
            one.has_stopped = True
            _pinned.discard(one)


class Collected(list[Registration]):
    concurrency: int | None = None
    """That of a `Worker` which a module makes for running as a script."""


def note_concurrency(concurrency: int | None) -> None:
    if _collected and concurrency:
        _collected[-1].concurrency = concurrency


def collect_earlier() -> None:
    """Also list the handlers that were declared before the collecting began."""
    if _collected:
        _collected[-1] += [one for one in with_handlers() if one not in _collected[-1]]


@contextlib.contextmanager
def collecting() -> Iterator[Collected]:
    """Meanwhile handlers are only registered, and listed here. For `pbqueue worker`."""
    _collected.append(Collected())
    try:
        yield _collected[-1]
    finally:
        _collected.pop()


def only_registering() -> bool:
    return bool(_collected) or children.is_importing_for_a_handler()
