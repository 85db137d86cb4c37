"""Whether a value that went through JSON still says what it said."""

import dataclasses
from typing import Any

from pydantic import BaseModel

_SCALARS = (str, bytes, bytearray, int, float, type(None))
_FIX = (
    "Give the models of a union a Literal field that tells them apart, declare bytes as bytes "
    "alone, and have validators leave a valid value as it is."
)


def first_change(sent: Any, read: Any) -> str | None:
    """Say what differs, if it matters. A tuple that became a list does not, for one."""
    if isinstance(sent, BaseModel):  # a model's own `==` is slow
        alike = type(sent) is type(read) and sent.__dict__ == read.__dict__
        if alike and sent.__pydantic_extra__ is None:
            return None
    return _change(sent, read, "")


def _change(sent: Any, read: Any, path: str) -> str | None:
    where = path.removeprefix(".") or "it"
    try:
        if sent == read:
            return None
    except (ValueError, TypeError):  # such as an array, which answers element by element
        return None
    before, after = _parts(sent), _parts(read)
    if before is None or after is None:
        plain = isinstance(sent, _SCALARS) and isinstance(read, _SCALARS)
        return f"{where} changes on the way. {_FIX}" if plain else None
    if not isinstance(sent, list | tuple | dict):
        if isinstance(read, dict | list):  # a model in an untyped place is read as its JSON
            return None
        if not isinstance(sent, type(read)) or before.keys() - after.keys():
            return (
                f"{where} would be read as {type(read).__name__}, not {type(sent).__name__}. {_FIX}"
            )
    if len(before) > len(after):
        return f"{where} loses items. Use keys that are distinct as strings."
    changes = (_change(before[key], after[key], f"{path}.{key}") for key in before if key in after)
    return next(filter(None, changes), None)


def _parts(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, BaseModel):
        left_out = {name for name, field in type(value).model_fields.items() if field.exclude}
        return {name: part for name, part in value if name not in left_out}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else None
