"""Where a value that went through JSON differs from the one that was sent."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import datetime, time
from typing import Any, NamedTuple

from pydantic import BaseModel, RootModel

_LEAVES = {str, int, float, bool, bytes, type(None)}
_DEEPEST = 450  # beyond what JSON may hold, so only an object that contains itself gets there
_DECLARE = "Convert it, or declare its exact type, in no union whose members look alike in JSON."
_LEAVE = "Have validators and serializers leave a valid value as it is."


class Change(NamedTuple):
    path: str
    what: str
    is_resource: bool = False
    """Whether it is in something like a lock, which JSON leaves behind and `==` cannot judge."""

    def __str__(self) -> str:
        return f"{self.path.removeprefix('.')[:200] or 'it'} {self.what}"


def equal(sent: Any, read: Any) -> bool:
    """False also where `==` gives no plain answer, as for an array."""
    try:
        return (sent == read) is True
    except Exception:
        return False


def changes(
    sent: Any, read: Any, path: str = "", depth: int = 0, *, named: bool = False
) -> Iterator[Change]:
    """With `named`, the keys of the value itself are declared names."""
    if sent is read or (_is_flat(sent) and equal(sent, read)):
        return
    if isinstance(sent, datetime) and isinstance(read, datetime) and _same_moment(sent, read):
        return
    if isinstance(sent, time) and sent.tzinfo and sent.utcoffset() is None:
        yield Change(path, "would lose its time zone. Store the zone's name in a field of its own.")
        return
    before, after = _parts(sent, read), _parts(read, read)
    if before is None and equal(sent, read):
        return
    if _kind(sent) is not _kind(read):
        was, would_be = type(sent).__name__, type(read).__name__
        yield Change(path, f"would be read as {would_be}, not {was}. {_DECLARE}")
    elif before is None or after is None or depth > _DEEPEST:
        yield Change(path, f"changes on the way. {_LEAVE}")
    elif before.keys() != after.keys():
        fix = "Use strings as keys, or declare their type." if type(sent) is dict else _LEAVE
        yield Change(path, f"would be read with other keys or items. {fix}")
    else:
        for key, part in before.items():
            # Keys and the items of a set are the user's data, which errors must not quote.
            step = "*" if isinstance(sent, Mapping | set | frozenset) and not named else key
            found = changes(part, after[key], f"{path}.{step}", depth + 1)
            if not _is_left_behind(sent, key):
                yield from found
            elif any(found):
                lost = "is private, excluded or no field, so it would be lost."
                yield Change(f"{path}.{key}", lost, _has_no_equality(part))
        if isinstance(sent, BaseModel) and not isinstance(sent, RootModel):
            for name in sorted(sent.model_fields_set ^ read.model_fields_set):
                yield Change(f"{path}.{name}", "would not stay set or unset as it is. Set it.")


def _is_flat(value: Any) -> bool:
    return type(value) in _LEAVES or (type(value) is list and _LEAVES.issuperset(map(type, value)))


def _same_moment(sent: datetime, read: datetime) -> bool:
    """In an hour that the clocks repeat, `==` is false between any two zones."""
    naive = sent.replace(tzinfo=None) == read.replace(tzinfo=None)
    return naive and sent.utcoffset() == read.utcoffset()


def _kind(value: Any) -> type:
    """`Box(...)` equals `Box[int](...)`, and an OrderedDict a dict."""
    kind = type(value)
    if isinstance(value, BaseModel) and kind.__name__.endswith("]"):
        return kind.__bases__[0]
    bases: tuple[type, ...] = (dict, list, tuple)
    return next((base for base in bases if isinstance(value, base)), kind)


def _is_left_behind(value: Any, name: str) -> bool:
    if not isinstance(value, BaseModel):
        return dataclasses.is_dataclass(value) and name not in value.__dataclass_fields__
    field = type(value).model_fields.get(name)
    return bool(field.exclude) if field else name in value.__private_attributes__


def _has_no_equality(value: object) -> bool:
    return value is not None and type(value).__eq__ is object.__eq__


def dropped_keys(given: Any, checked: Any) -> bool:
    """Whether validation has left out part of a dict, as it does for a TypedDict."""
    if isinstance(given, dict) and isinstance(checked, dict):
        inner = (dropped_keys(given.get(key), part) for key, part in checked.items())
        return len(checked) < len(given) or any(inner)
    are_lists = isinstance(given, list | tuple) and isinstance(checked, list | tuple)
    return are_lists and any(map(dropped_keys, given, checked))


def _parts(value: Any, read: Any) -> Mapping[Any, Any] | None:
    """None for a value that its own `==` must judge."""
    if isinstance(value, BaseModel):
        names = [*type(value).model_fields, *value.__private_attributes__]
        return {name: getattr(value, name, None) for name in names} | (value.model_extra or {})
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        computed = getattr(read, "__dict__", ())  # by `__post_init__`
        return {name: getattr(value, name, None) for name in (*names, *computed)}
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if isinstance(value, set | frozenset):
        return {item: item for item in value}
    if hasattr(value, "dtype") and hasattr(value, "tolist"):  # an array
        return {"dtype": str(value.dtype), "shape": value.shape, "items": value.tolist()}
    return _state(value) if _has_no_equality(value) else None


def _state(value: object) -> Mapping[str, Any] | None:
    """What `copy` would take of an object that has no `==` of its own."""
    try:
        return {"state": value.__reduce_ex__(2)[1:3]}
    except Exception:
        return None
