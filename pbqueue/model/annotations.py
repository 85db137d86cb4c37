"""Reading a function's annotations, which may name what does not exist yet."""

import functools
import inspect
import re
import sys
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

Function = Callable[..., Any]


def signature(function: Function) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def resolved(annotation: Any, function: Function) -> Any:
    """With all names looked up, and `Any` for none. Raises `NameError`."""
    if annotation is inspect.Parameter.empty:
        return Any
    holder: Any = SimpleNamespace(__annotations__={"it": annotation})
    return typing.get_type_hints(holder, _scope(function), include_extras=True)["it"]


def mentions(annotation: Any, cls: type, function: Function) -> bool:
    """Whether it is the class, or is made with it, as `list[Job[T]]` and `Job | None` are."""
    try:
        parts = [resolved(annotation, function)]
    except NameError:  # imported only for type checkers
        return bool(re.search(rf"\b{cls.__name__}\b", str(annotation)))
    for part in parts:
        parts += typing.get_args(part)
    return any((typing.get_origin(part) or part) is cls for part in parts)


def is_open(annotation: Any, function: Function) -> bool:
    """Whether it says nothing of what the value is."""
    try:
        return resolved(annotation, function) in (Any, object, list, list[Any])
    except NameError:
        return False


def _scope(function: Function) -> dict[str, Any]:
    inner: Any = inspect.unwrap(function)
    if isinstance(inner, functools.partial):
        return _scope(inner.func)
    home = inner if hasattr(inner, "__globals__") else type(inner).__call__
    return dict(getattr(home, "__globals__", {}))
