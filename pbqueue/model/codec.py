"""Payloads and results to JSON text and back, exactly or not at all."""

import contextlib
import dataclasses
import functools
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import from_json
from typing_extensions import is_typeddict

from pbqueue.errors import PayloadError
from pbqueue.model import adapters, unset
from pbqueue.model.comparison import Change, changes, dropped_keys, equal

T = TypeVar("T")

MAX_BYTES = 2 * 2**20
MAX_DEPTH = 200  # the limit of pydantic's parser


class Codec(Generic[T]):
    """Checks values against one type. Errors name fields but never quote values.

    Whatever it encodes it also reads back, and refuses if the reader would get another value.
    """

    def __init__(self, kind: Any, name: str = "") -> None:
        own = kind.__name__ if isinstance(kind, type) else str(kind).removeprefix("typing.")
        self._name = name or own
        self._class = kind if isinstance(kind, type) and issubclass(kind, BaseModel) else None
        try:
            adapter: TypeAdapter[T] = TypeAdapter(kind)
            adapter.rebuild()
        except (PydanticUserError, NameError) as error:
            raise PayloadError(
                f"pydantic cannot check {self._name}. Use a model, a dataclass or JSON types."
            ) from error
        exact = adapters.exact(adapter)
        self._check = adapter.validator.validate_python
        self._read = exact.validator.validate_json
        self._serializer = exact.serializer
        self._has_optional_fields = adapters.has_optional_fields(adapter)
        self._trusts_equality = not (
            self._has_optional_fields or adapters.has_loose_equality(adapter)
        )
        self._has_named_keys = is_typeddict(kind)
        self._may_drop_keys = adapters.may_drop_keys(adapter)
        self.classes = adapters.classes(adapter)

    def encode(self, value: T, what: str = "task") -> str:
        if type(value) is not self._class:
            value = self._checked(value, what)
        try:
            return self._exactly(value, what, self._write(value, what))
        except Exception as error:
            for layout in ("without defaults", "by alias"):
                with contextlib.suppress(Exception):
                    return self._exactly(value, what, self._write(value, what, layout))
            if isinstance(error, PayloadError):
                raise
            raise PayloadError(
                f"The {what} cannot be read back: a validator raised {type(error).__name__}."
            ) from error

    def _checked(self, given: T, what: str) -> T:
        try:
            value: T = self._check(given, by_name=True)
        except ValidationError as error:
            raise self._misfit(what, error) from None
        if self._may_drop_keys and dropped_keys(given, value):
            raise PayloadError(f"The {what} has a key that {self._name} lacks. Declare it.")
        return value

    def _exactly(self, value: T, what: str, text: str) -> str:
        read = self.decode(text, what)
        if self._trusts_equality and equal(value, read):
            return text
        if change := self._first_change(value, read, text):
            raise PayloadError(f"The {what} would not arrive as it was sent: {change}")
        return text

    def _write(self, value: T, what: str, layout: str = "") -> str:
        """Validators pass over a default unless it is written, and some look for an alias."""
        aliased = layout == "by alias"
        try:
            data = self._serializer.to_json(
                value, by_alias=aliased, exclude_unset=aliased, round_trip=True, warnings=False
            )
            if self._has_optional_fields and not aliased:
                unset.mark(value, tree := from_json(data), leave_out=bool(layout))
                data = unset.dump(tree)
        except (ValueError, TypeError, RecursionError) as error:
            raise _not_json(what, error) from None
        return _storable(data, what)

    def _first_change(self, sent: T, read: T, text: str) -> Change | None:
        """A resource is no loss if each reading makes it anew."""
        named = self._has_named_keys
        for change in changes(sent, read, named=named):
            if not (change.is_resource and change in changes(read, self.decode(text), named=named)):
                return change
        return None

    def decode(self, text: str, what: str = "task") -> T:
        try:
            value: T = self._read(text, by_name=True)
        except ValidationError as error:
            raise self._misfit(what, error) from None
        if self._has_optional_fields and unset.MARK in text:
            unset.restore(value, text)
        return value

    def _misfit(self, what: str, error: ValidationError) -> PayloadError:
        problems = error.errors(include_input=False, include_url=False)
        if problems[0]["type"] in ("json_invalid", "recursion_loop"):
            return _not_json(what, ValueError(problems[0]["msg"]))
        details = "; ".join(
            f"{'.'.join(map(str, problem['loc']))[:200] or 'the value'}: {problem['msg'][:300]}"
            for problem in problems[:5]
        )
        return PayloadError(f"The {what} does not fit {self._name}. {details}.")


class _Untyped(Codec[Any]):
    """With no type declared, values are plain JSON. Tuples and models go in as their JSON."""

    def encode(self, value: Any, what: str = "task") -> str:
        with contextlib.suppress(PayloadError):
            if equal(value, self.decode(text := self._write(value, what))):
                return text
        try:
            text = _storable(unset.dump(_as_json(value, what)), what)
        except PayloadError:
            raise
        except (ValueError, RecursionError) as error:
            raise _not_json(what, error) from None
        self.decode(text, what)
        return text


class Loose(Codec[Any]):
    """For the result of a step with no annotation. Its first run gets it as plain JSON too."""

    def __init__(self) -> None:
        super().__init__(Any)

    def encode(self, value: Any, what: str = "task") -> str:
        self.decode(text := self._write(value, what), what)
        return text


def _as_json(value: Any, what: str) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_as_json(item, what) for item in value]
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        return unset.parse(codec_for(type(value)).encode(value, what))
    if not isinstance(value, dict):
        name = type(value).__name__
        raise ValueError(f"it holds a value of type {name}. Convert it, or declare it in a model.")
    if not all(isinstance(key, str) for key in value):
        raise ValueError("it has keys that are not strings. Convert them, or declare their type.")
    return {key: _as_json(item, what) for key, item in value.items()}


def _storable(data: bytes, what: str) -> str:
    if len(data) > MAX_BYTES:
        raise PayloadError(
            f"The {what} takes {len(data):,} bytes as JSON, and the limit is {MAX_BYTES:,}. "
            "Store the data in a file or a record, and pass its id."
        )
    if "NaN" in (text := data.decode()) or "Infinity" in text:
        try:
            from_json(data, allow_inf_nan=False)
        except ValueError as error:
            if _too_deep(error):
                raise _not_json(what, error) from None
            raise PayloadError(
                f"The {what} holds NaN or infinity, which JSON lacks. Use None or a string."
            ) from None
    return text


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


@functools.lru_cache(maxsize=256)
def _cached(kind: Any, spelling: str) -> Codec[Any]:
    return _Untyped(kind) if kind in (Any, object) else Codec(kind)


def codec_for(kind: Any) -> Codec[Any]:
    """Unions are equal in any order, which matters to pydantic, so their spelling counts too."""
    if isinstance(kind, type):
        return _cached(kind, "")
    try:
        hash(kind)
    except TypeError:
        return Codec(kind)
    return _cached(kind, repr(kind))
