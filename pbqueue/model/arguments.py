"""A function's arguments as a payload: a JSON object with each of them by name."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NotRequired

from pydantic import ConfigDict, with_config
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from pbqueue.errors import InvalidOption, PayloadError
from pbqueue.model import annotations
from pbqueue.model.codec import Codec

Payload = dict[str, Any]


class WrongArguments(PayloadError, TypeError):
    """As a plain call would raise, and as any payload that does not fit."""


class Arguments:
    def __init__(self, function: Callable[..., Any], supplied: type) -> None:
        """A first parameter of the class `supplied` is not part of the payload."""
        self._function = function
        self._name = getattr(function, "__name__", type(function).__name__)
        parameters = list(annotations.signature(function).parameters.values())
        wanted = [annotations.mentions(one.annotation, supplied, function) for one in parameters]
        for one, is_supplied in list(zip(parameters, wanted, strict=True))[1:]:
            if is_supplied:
                raise InvalidOption(f"{self._name} must take `{one.name}` as its first parameter.")
        for one in parameters:
            if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
                raise InvalidOption(
                    f"{self._name} cannot take `{one}`: a task's arguments are stored by name. "
                    "Take a list or a dict."
                )
            if isinstance(one.default, FieldInfo):
                raise InvalidOption(
                    f"{self._name} cannot have a Field as the default of `{one.name}`, since a "
                    "plain call would get that. Write Annotated[int, Field(...)] = 3."
                )
        home = getattr(function, "__qualname__", "").rpartition(".")[0]
        is_in_class = home and not home.endswith("<locals>")
        if is_in_class and parameters and parameters[0].name in ("self", "cls"):
            raise InvalidOption(
                f"{self._name} is a method, and no worker has its object. Use a function."
            )
        self._first = parameters.pop(0) if any(wanted) else None
        self._parameters = parameters
        self._by_place = [one.name for one in parameters if one.kind is not one.KEYWORD_ONLY]

    @property
    def takes_supplied(self) -> bool:
        return bool(self._first)

    @functools.cached_property
    def codec(self) -> Codec[Payload]:
        """An argument that was not given is left to the worker's default. Raises `NameError`."""
        fields = {}
        for one in self._parameters:
            kind = annotations.resolved(one.annotation, self._function)
            fields[one.name] = kind if one.default is one.empty else NotRequired[kind]
        payload = TypedDict(self._name, fields)  # type: ignore[misc]
        return Codec(
            with_config(ConfigDict(extra="forbid"))(payload), f"the arguments of {self._name}"
        )

    def payload(self, args: tuple[Any, ...], kwargs: Payload) -> Payload:
        if len(args) > len(self._by_place):
            raise WrongArguments(
                f"{self._name} takes {len(self._by_place)} arguments by place, not {len(args)}."
            )
        payload = dict(zip(self._by_place, args, strict=False))
        for name in payload.keys() & kwargs.keys():
            raise WrongArguments(f"{self._name} got the argument {name} twice.")
        return payload | kwargs

    def caller(self) -> Callable[..., Any]:
        """A function of the payload, and then of what is supplied."""
        function, first = self._function, self._first
        placed = [one for one in self._parameters if one.kind is one.POSITIONAL_ONLY]
        if placed:
            return lambda payload, *supplied: function(
                *supplied,
                *(payload.get(one.name, one.default) for one in placed),
                **{name: payload[name] for name in payload.keys() - {one.name for one in placed}},
            )
        if not first:
            return lambda payload: function(**payload)
        if first.kind is inspect.Parameter.KEYWORD_ONLY:
            return lambda payload, supplied: function(**{first.name: supplied}, **payload)
        return lambda payload, supplied: function(supplied, **payload)
