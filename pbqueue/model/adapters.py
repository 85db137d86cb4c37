"""pydantic's adapter for a type, changed so that its JSON loses nothing.

By default pydantic writes NaN as null, takes bytes for UTF-8 text, and masks secrets. A model's
settings cannot be overridden from outside, so this works on a copy of its core schema.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import BaseModel, Secret, SecretBytes, SecretStr, TypeAdapter
from pydantic_core import core_schema

T = TypeVar("T")

_EXACT: Any = {
    "ser_json_inf_nan": "constants",
    "ser_json_bytes": "base64",
    "val_json_bytes": "base64",
}
_CLASSES = ("model", "dataclass")
_USERS_VALUES = {"default", "expected", "members", "metadata", "custom_error_context"}


def exact(adapter: TypeAdapter[T]) -> TypeAdapter[T]:
    schema = _made_exact(adapter.core_schema)

    class Holder(BaseModel, defer_build=True, **_EXACT):
        @classmethod
        def __get_pydantic_core_schema__(cls, *_: Any) -> Any:
            return schema

    # Only a forced rebuild makes new validators for the models inside, and does not reuse theirs.
    Holder.model_rebuild(force=True)
    return TypeAdapter(Holder)  # type: ignore[arg-type]


def has_optional_fields(adapter: TypeAdapter[Any]) -> bool:
    """Whether a value of the type may hold a model with fields that were not set."""
    return any(
        inner["type"] == "default"
        for node in _nodes(adapter.core_schema)
        if node["type"] == "model"
        for inner in _nodes(node)
    )


def classes(adapter: TypeAdapter[Any]) -> list[Any]:
    """The models and dataclasses in the type."""
    return [node["cls"] for node in _nodes(adapter.core_schema) if node["type"] in _CLASSES]


def has_loose_equality(adapter: TypeAdapter[Any]) -> bool:
    """Whether `==` may call two values of the type equal although they differ."""
    return any(node["type"] == "time" for node in _nodes(adapter.core_schema)) or any(
        cls.__eq__ is not BaseModel.__eq__
        if issubclass(cls, BaseModel)
        else hasattr(cls, "__post_init__") or not all(f.compare for f in dataclasses.fields(cls))
        for cls in classes(adapter)
    )


def may_drop_keys(adapter: TypeAdapter[Any]) -> bool:
    return any(
        node["type"] == "typed-dict" and node.get("extra_behavior") not in ("allow", "forbid")
        for node in _nodes(adapter.core_schema)
    )


def _nodes(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict) and isinstance(node.get("type"), str):
        yield node
        node = [value for key, value in node.items() if key not in _USERS_VALUES]
    if isinstance(node, dict | list | tuple):
        for part in node.values() if isinstance(node, dict) else node:
            yield from _nodes(part)


def _made_exact(node: Any) -> Any:
    if isinstance(node, list | tuple):
        return type(node)(map(_made_exact, node))
    if not isinstance(node, dict):
        return node
    kind = node.get("type")
    if not isinstance(kind, str):  # fields by name, or the choices of a tagged union
        return {key: _made_exact(value) for key, value in node.items()}
    if kind == "function-plain" and any(node["function"] is mask for mask in _masks()):
        return core_schema.plain_serializer_function_ser_schema(_revealed, when_used="unless-none")
    copy = {key: v if key in _USERS_VALUES else _made_exact(v) for key, v in node.items()}
    if kind in (*_CLASSES, "typed-dict"):
        own = node.get("config", {})
        # A model's own `__init__` validates by the model's own settings.
        chose_bytes = node.get("custom_init") or own.keys() & {"ser_json_bytes", "val_json_bytes"}
        copy["config"] = own | ({"ser_json_inf_nan": "constants"} if chose_bytes else _EXACT)
    return copy


@functools.cache
def _masks() -> list[object]:
    """The functions with which pydantic serializes secrets."""
    secrets = TypeAdapter(tuple[SecretStr, SecretBytes, Secret[str]])
    found = _nodes(secrets.core_schema)
    return [node["serialization"]["function"] for node in found if "serialization" in node]


def _revealed(secret: Any) -> Any:
    return secret.get_secret_value()
