"""Reading a function's annotations, which may name what does not exist yet."""

import contextlib
import functools
import inspect
import itertools
import re
import sys
import typing
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator
from types import SimpleNamespace
from typing import Any

from pbqueue.errors import InvalidOption

Function = Callable[..., Any]


def signature(function: Function) -> inspect.Signature:
    """A wrapper that names its own parameters may supply the others itself."""
    inner = _signature(function)
    wrapper = inspect.unwrap(function, stop=_names_its_parameters)
    if not hasattr(wrapper, "__wrapped__"):
        return inner
    known = list(inner.parameters.values())
    own = _signature(wrapper, follow_wrapped=False).parameters.values()
    return inner.replace(
        parameters=[
            one.replace(annotation=inner.parameters.get(one.name, same_place or one).annotation)
            for one, same_place in itertools.zip_longest(own, known[: len(own)])
        ]
    )


def _names_its_parameters(function: Function) -> bool:
    variadic = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    return inspect.isfunction(function) and not function.__code__.co_flags & variadic


def _signature(function: Function, **how: Any) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        how["annotation_format"] = Format.FORWARDREF
    return inspect.signature(function, **how)


def resolved(annotation: Any, function: Function) -> Any:
    """With all names looked up, and `Any` for none. Raises `NameError`."""
    if annotation is inspect.Parameter.empty:
        return Any
    holder: Any = SimpleNamespace(__annotations__={"it": annotation})
    return typing.get_type_hints(holder, _scope(function), include_extras=True)["it"]


def returned(function: Function, default: Any = Any) -> Any:
    """What a call gives, once it has been awaited. Raises `NameError`."""
    if isinstance(function, type):
        return function
    try:
        annotation = signature(function).return_annotation
    except ValueError:  # a built-in, which hides its signature
        return default
    if annotation is inspect.Signature.empty:
        return default
    kind = resolved(annotation, function)
    is_driven = typing.get_origin(kind) is Generator and hasattr(function, "__wrapped__")
    is_awaited = typing.get_origin(kind) in (Awaitable, Coroutine)
    return typing.get_args(kind)[-1] if is_awaited or is_driven else kind


@contextlib.contextmanager
def naming_what_is_missing(function: Function) -> Iterator[None]:
    try:
        yield
    except NameError as error:
        name = getattr(function, "__qualname__", function)
        raise InvalidOption(
            f"Cannot read the annotations of {name}: {error}. "
            "Import that name at the top of its module, and not only for type checkers."
        ) from error


def mentions(annotation: Any, cls: type, function: Function) -> bool:
    """Whether it is the class, or is made with it, as `list[Job[T]]` and `Job | None` are."""
    try:
        parts = [resolved(annotation, function)]
    except NameError:  # imported only for type checkers
        return bool(re.search(rf"\b{cls.__name__}\b", str(annotation)))
    for part in parts:
        parts += typing.get_args(part)
        alias = typing.get_origin(part) or part
        if type(alias).__name__ == "TypeAliasType" and alias.__value__ not in parts:
            parts.append(alias.__value__)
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
