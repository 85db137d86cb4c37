"""Each queue's handler and hooks, as a program declares them."""

import contextlib
import gc
import multiprocessing
import weakref
from collections.abc import Callable, Iterator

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
        self.closed_by_user = False

    def set_handler(self, handler: Handler) -> None:
        self.handler, self.closed_by_user = handler, False
        _with_handlers[self] = None
        _pinned.add(self)
        if _collected and self not in _collected[-1]:
            _collected[-1].append(self)


_with_handlers = weakref.WeakKeyDictionary[Registration, None]()
_pinned: set[Registration] = set()
"""A handler counts even if the program keeps no reference to its queue."""
_collected: list[list[Registration]] = []


def with_handlers() -> list[Registration]:
    if len(_with_handlers) > len(_pinned):
        gc.collect()
    return list(_with_handlers)


@contextlib.contextmanager
def scope() -> Iterator[None]:
    """What is declared meanwhile lasts only while something refers to it. For tests."""
    earlier = set(_pinned)
    try:
        yield
    finally:
        _pinned.intersection_update(earlier)


@contextlib.contextmanager
def collecting() -> Iterator[list[Registration]]:
    """Meanwhile handlers are only registered, and listed here. For `pbqueue worker`."""
    _collected.append([])
    try:
        yield _collected[-1]
    finally:
        _collected.pop()


def only_registering() -> bool:
    reimporting = getattr(multiprocessing.current_process(), "_inheriting", False)
    return bool(_collected or reimporting)
