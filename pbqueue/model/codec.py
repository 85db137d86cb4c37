"""Payloads and results to JSON text and back, exactly or not at all."""

import dataclasses
import functools
import json
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import SchemaSerializer, SchemaValidator, core_schema, from_json

from pbqueue.errors import PayloadError
from pbqueue.model.likeness import first_change

T = TypeVar("T")

MAX_BYTES = 2 * 2**20
MAX_DEPTH = 200  # the limit of pydantic's parser

# By default pydantic writes NaN as null and takes bytes for UTF-8 text.
_EXACT: core_schema.CoreConfig = {
    "ser_json_inf_nan": "constants",
    "ser_json_bytes": "base64",
    "val_json_bytes": "base64",
}
_USER_VALUES = {"default", "expected", "members", "metadata", "custom_error_context"}


class Codec(Generic[T]):
    """Checks values against one type. Errors name fields but never quote values."""

    def __init__(self, kind: Any) -> None:
        self._name = kind.__name__ if isinstance(kind, type) else str(kind).removeprefix("typing.")
        self._class = kind if isinstance(kind, type) and issubclass(kind, BaseModel) else None
        try:
            adapter: TypeAdapter[T] = TypeAdapter(kind)
            adapter.rebuild()
        except (PydanticUserError, NameError) as error:
            raise PayloadError(
                f"pydantic cannot check {self._name}. Use a model, a dataclass or JSON types."
            ) from error
        schema = _made_exact(adapter.core_schema)
        # A model's own validator and serializer would bring back the model's own settings.
        self._validator = SchemaValidator(schema, _EXACT, _use_prebuilt=False)
        self._serializer = SchemaSerializer(schema, _EXACT, _use_prebuilt=False)

    def encode(self, value: T, what: str = "task") -> str:
        try:
            if type(value) is not self._class:
                value = self._validator.validate_python(value, by_name=True)
            data = self._serializer.to_json(value, by_alias=False, round_trip=True, warnings=False)
        except ValidationError as error:
            raise self._misfit(what, error) from None
        except (ValueError, TypeError, RecursionError) as error:
            raise _not_json(what, error) from None
        if len(data) > MAX_BYTES:
            raise PayloadError(
                f"The {what} takes {len(data):,} bytes as JSON, and the limit is {MAX_BYTES:,}. "
                "Store the data in a file or a record, and pass its id."
            )
        if b"NaN" in data or b"Infinity" in data:
            self._refuse_nan(data, what)
        read = self.decode(data, what)  # what the reader would refuse is refused now
        if change := first_change(value, read):
            raise PayloadError(f"The {what} would not arrive as it was sent: {change}")
        return data.decode()

    def decode(self, text: str | bytes, what: str = "task") -> T:
        try:
            value: T = self._validator.validate_json(text, by_name=True)
        except ValidationError as error:
            raise self._misfit(what, error) from None
        return value

    @staticmethod
    def _refuse_nan(data: bytes, what: str) -> None:
        try:
            from_json(data, allow_inf_nan=False)
        except ValueError as error:
            if _too_deep(error):
                raise _not_json(what, error) from None
            raise PayloadError(
                f"The {what} holds NaN or infinity, which JSON lacks. Use None or a string."
            ) from None

    def _misfit(self, what: str, error: ValidationError) -> PayloadError:
        problems = error.errors(include_input=False, include_url=False)
        if problems[0]["type"] in ("json_invalid", "recursion_loop"):
            return _not_json(what, ValueError(problems[0]["msg"]))
        details = "; ".join(
            f"{'.'.join(map(str, problem['loc']))[:200] or 'the value'}: {problem['msg'][:300]}"
            for problem in problems[:5]
        )
        return PayloadError(f"The {what} does not fit {self._name}. {details}.")


def _too_deep(error: Exception) -> bool:
    return any(word in str(error).lower() for word in ("recursion", "circular", "depth"))


def _not_json(what: str, error: Exception) -> PayloadError:
    if _too_deep(error):
        return PayloadError(
            f"The {what} contains itself, or is nested more than {MAX_DEPTH} levels deep. "
            "Flatten it."
        )
    cause = str(error).rpartition("Error: ")[2]
    return PayloadError(f"The {what} is not JSON: {cause}")


def _made_exact(node: Any) -> Any:
    """A copy of a core schema in which nothing changes silently on its way through JSON."""
    if isinstance(node, list | tuple):
        return type(node)(map(_made_exact, node))
    if not isinstance(node, dict):
        return node
    kind = node.get("type")
    if not isinstance(kind, str):  # fields by name, or the choices of a tagged union
        return {key: _made_exact(value) for key, value in node.items()}
    copy = {key: v if key in _USER_VALUES else _made_exact(v) for key, v in node.items()}
    if kind in ("model", "dataclass", "typed-dict"):
        own = node.get("config", {})
        chose_bytes = "ser_json_bytes" in own or "val_json_bytes" in own
        copy["config"] = own | ({"ser_json_inf_nan": "constants"} if chose_bytes else _EXACT)
    elif kind == "any" and "serialization" not in node:
        copy["serialization"] = core_schema.plain_serializer_function_ser_schema(_untyped)
    elif getattr(node.get("function"), "__name__", "").startswith("_serialize_secret"):
        return core_schema.plain_serializer_function_ser_schema(_revealed, when_used="unless-none")
    return copy


def _revealed(secret: Any) -> Any:
    return secret.get_secret_value()


def _untyped(value: Any) -> Any:
    """With no type to restore it by, only what JSON itself can hold comes back as it went."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    return json.loads(json.dumps(value, default=_as_json))


def _as_json(value: Any) -> Any:
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        return json.loads(codec_for(type(value)).encode(value))
    name = type(value).__name__
    raise TypeError(f"it holds a value of type {name}. Convert it, or declare it in a model.")


@functools.lru_cache(maxsize=256)
def _cached(kind: Any) -> Codec[Any]:
    return Codec(kind)


def codec_for(kind: Any) -> Codec[Any]:
    return _cached(kind) if isinstance(kind, type) else Codec(kind)
