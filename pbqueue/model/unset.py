"""Carrying through plain JSON which fields of a model were not set.

An unset field that is None is left out. Any other must be written, since the reader's default may
differ: `uuid4` never gives the same twice. A tab between its key and its colon marks it, which
other JSON readers take for a blank, and which no JSON writer puts there.
"""

import dataclasses
from collections import deque
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import from_json, to_json

MARK = '"\t:'
_SUFFIX = "\0unset"  # stands for the mark while the JSON is parsed
_SUFFIX_AS_JSON = '\\u0000unset":'
_LEAVES = {str, int, float, bool, type(None)}


def mark(value: Any, tree: Any, *, leave_out: bool = False) -> None:
    """`tree` is the value's parsed JSON. With `leave_out`, only what a factory made is written."""
    for model, fields, in_order in _models(value, tree, True):
        given, declared = model.model_fields_set, type(model).model_fields
        for name in [name for name in fields if name not in given and name in declared]:
            part, field = fields.pop(name), declared[name]
            is_default = part is None is field.default or (leave_out and not field.default_factory)
            if in_order and not is_default:
                fields[name + _SUFFIX] = part


def restore(value: Any, text: str) -> None:
    """Unset the marked fields in a value that was read from this text."""
    for model, fields, in_order in _models(value, parse(text), True):
        if in_order:
            marked = (key.removesuffix(_SUFFIX) for key in fields if key.endswith(_SUFFIX))
            model.model_fields_set.difference_update(marked)


def parse(text: str) -> Any:
    return from_json(text.replace(MARK, _SUFFIX_AS_JSON))


def dump(tree: Any) -> bytes:
    return to_json(tree).replace(_SUFFIX_AS_JSON.encode(), MARK.encode())


def _models(
    value: Any, tree: Any, in_order: bool
) -> Iterator[tuple[BaseModel, dict[str, Any], bool]]:
    """Each model with its JSON object, inner ones first. A set's reader has another order."""
    if isinstance(value, RootModel):
        yield from _models(value.root, tree, in_order)
    elif isinstance(tree, dict | list):
        parts = tree.values() if isinstance(tree, dict) else tree
        if not _LEAVES.issuperset(map(type, parts)):
            inner_order = in_order and not isinstance(value, set | frozenset)
            for inner, part in zip(_children(value, tree), parts, strict=False):
                yield from _models(inner, part, inner_order)
        if isinstance(value, BaseModel) and isinstance(tree, dict):
            yield value, tree, in_order


def _children(value: Any, tree: Any) -> list[Any]:
    if isinstance(tree, list):
        return list(value) if isinstance(value, list | tuple | deque | set | frozenset) else []
    names = [key.removesuffix(_SUFFIX) for key in tree]
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        return [getattr(value, name, None) for name in names]
    if not isinstance(value, dict):
        return []
    by_name = all(isinstance(key, str) for key in value)
    return [value.get(name) for name in names] if by_name else list(value.values())
