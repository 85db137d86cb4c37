"""Over generated types: a value arrives equal and with the same fields set, or is refused."""

import dataclasses
import enum
import json
from collections import deque
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import PurePosixPath
from typing import Annotated, Any, NamedTuple
from uuid import UUID, uuid4

from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    PlainSerializer,
    RootModel,
    SecretBytes,
    SecretStr,
    create_model,
)
from typing_extensions import TypedDict

from pbqueue import PayloadError
from pbqueue.model.codec import codec_for


class Kind(NamedTuple):
    annotation: Any
    values: st.SearchStrategy


class Size(enum.Enum):
    SMALL = 1
    LARGE = "large"


texts = st.text(max_size=4) | st.sampled_from(["007", "2027-01-02", "text", '"\t:'])
decimals = st.decimals(allow_nan=False, allow_infinity=False)
FAITHFUL = [
    Kind(int, st.integers()),
    Kind(float, st.floats(allow_nan=False, allow_infinity=False)),
    Kind(str, texts),
    Kind(bool, st.booleans()),
    Kind(bytes, st.binary(max_size=4)),
    Kind(Decimal, decimals),
    Kind(UUID, st.uuids()),
    Kind(date, st.dates()),
    Kind(time, st.times()),
    Kind(datetime, st.datetimes(timezones=st.sampled_from([None, UTC]))),
    Kind(timedelta, st.timedeltas(timedelta(-9999), timedelta(9999))),
    Kind(IPv4Address, st.ip_addresses(v=4)),
    Kind(PurePosixPath, st.sampled_from([PurePosixPath("a/b.png")])),
    Kind(Size, st.sampled_from(Size)),
    Kind(SecretStr, texts.map(SecretStr)),
    Kind(SecretBytes, st.binary(max_size=4).map(SecretBytes)),
    Kind(set[int], st.sets(st.integers(), max_size=3)),
    Kind(Annotated[str, AfterValidator(str.strip)], texts.map(str.strip)),
]
TREACHEROUS = [
    Kind(Annotated[Decimal, AfterValidator(lambda number: number * 100)], decimals),
    Kind(Annotated[list[int], AfterValidator(lambda some: [*some, 0])], st.just([1])),
    Kind(Annotated[float, PlainSerializer(lambda number: round(number, 1))], st.floats(0, 9)),
    Kind(Annotated[datetime, PlainSerializer(lambda at: at.date())], st.datetimes()),
    Kind(Annotated[str, PlainSerializer(lambda _: "***")], texts),
    Kind(float, st.floats()),
    Kind(Any, st.one_of([kind.values for kind in FAITHFUL]) | st.just({1: (2,)})),
]


def lists(kind):
    return st.lists(kind.values, max_size=2)


@st.composite
def models(draw, kinds):
    fields, required, optional = {}, {}, {}
    for name in ("a", "b", "c")[: draw(st.integers(1, 3))]:
        kind, way = draw(kinds), draw(st.sampled_from(["required", "none", "default", "factory"]))
        alias = {"serialization_alias": name.upper()} if draw(st.booleans()) else {}
        (required if way == "required" else optional)[name] = kind.values
        fields[name] = {
            "required": lambda kind=kind, alias=alias: (kind.annotation, Field(**alias)),
            "none": lambda kind=kind: (kind.annotation | None, None),
            "default": lambda kind=kind: (kind.annotation, draw(kind.values)),
            "factory": lambda: (UUID, Field(default_factory=uuid4)),
        }[way]()
        if way == "factory":
            optional[name] = st.uuids()
    model = create_model("Model", **fields)
    given = st.fixed_dictionaries(required, optional=optional)
    return Kind(model, given.map(lambda values: model(**values)))


def containers(kind):
    inner = kind.annotation
    box, root = dataclasses.make_dataclass("Box", [("item", inner)]), RootModel[list[inner]]
    return st.sampled_from(
        [
            Kind(list[inner], lists(kind)),
            Kind(deque[inner], lists(kind).map(deque)),
            Kind(tuple[int, inner], st.tuples(st.integers(), kind.values)),
            Kind(dict[str, inner], st.dictionaries(texts, kind.values, max_size=2)),
            Kind(dict[int, inner], st.dictionaries(st.integers(), kind.values, max_size=2)),
            Kind(TypedDict("Row", {"item": inner}), kind.values.map(lambda one: {"item": one})),
            Kind(box, kind.values.map(box)),
            Kind(root, lists(kind).map(root)),
        ]
    )


def unions(kinds):
    def union(one, other):
        return Kind(one.annotation | other.annotation, one.values | other.values)

    return st.builds(union, kinds, st.sampled_from(FAITHFUL))


def generated(leaves):
    def around(kinds):
        return models(kinds) | kinds.flatmap(containers)

    return models(st.recursive(leaves, around, max_leaves=4)).flatmap(
        lambda kind: st.tuples(st.just(kind.annotation), kind.values)
    )


def fields_set(value):
    if isinstance(value, BaseModel):
        return [sorted(value.model_fields_set), [fields_set(part) for _, part in value]]
    if dataclasses.is_dataclass(value):
        return fields_set(value.item)
    if isinstance(value, dict):
        return {key: fields_set(part) for key, part in value.items()}
    return list(map(fields_set, value)) if isinstance(value, list | tuple | deque) else None


def assert_arrives(kind, value):
    text = codec_for(kind).encode(value)
    read = codec_for(kind).decode(text)
    assert (read, fields_set(read)) == (value, fields_set(value))
    assert json.loads(text).keys() <= kind.model_fields.keys()


@settings(max_examples=300)
@given(generated(st.sampled_from(FAITHFUL)))
def test_values_of_standard_types_arrive_equal(case):
    assert_arrives(*case)


@settings(max_examples=300)
@given(generated(st.sampled_from(TREACHEROUS) | unions(st.sampled_from(FAITHFUL))))
def test_any_value_arrives_equal_or_is_refused(case):
    try:
        assert_arrives(*case)
    except PayloadError as error:
        assert str(error).startswith("The task")
