import dataclasses
import enum
import json
import threading
from datetime import UTC, datetime, time
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    Base64Bytes,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PrivateAttr,
    SecretStr,
    computed_field,
    model_validator,
)
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from pbqueue import PayloadError
from pbqueue.model.codec import MAX_BYTES, MAX_DEPTH, codec_for

plain_json = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Blob:
    data: bytes


class Chunk(TypedDict):
    data: bytes


class Cat(BaseModel):
    type: Literal["any"] = "any"
    photo: bytes = b""


class Dog(BaseModel):
    type: Literal["model"] = "model"
    photo: bytes = b""


class Tree(BaseModel):
    leaf: bytes
    children: list["Tree"] = []


class Rich(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, extra="forbid")
    blob: Blob
    chunk: Chunk
    tree: Tree
    pet: Cat | Dog = Field(discriminator="type")
    api_key: SecretStr
    sent_at: datetime
    price: Decimal
    uuid: UUID
    colour: Colour
    default: bytes | None = None
    metadata: dict[str, Any] = {}
    renamed: int = Field(0, serialization_alias="other")

    @computed_field
    @property
    def double(self) -> int:
        return 2 * self.renamed


class Email(BaseModel):
    to: str = Field(min_length=3)
    score: float | None = None
    extras: dict = {}


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def round_trip(kind, value):
    codec = codec_for(kind)
    return codec.decode(codec.encode(value))


@given(plain_json)
def test_plain_json_comes_back_exactly(value):
    assert json.dumps(round_trip(Any, value)) == json.dumps(value)


@given(st.binary(max_size=40))
def test_bytes_and_rich_types_survive_wherever_they_sit(data):
    rich = Rich(
        blob=Blob(data),
        chunk={"data": data},
        tree=Tree(leaf=data, children=[Tree(leaf=data)]),
        pet=Dog(photo=data),
        api_key="hunter2",
        sent_at=datetime(2030, 1, 2, 3, 4, 5, 6, UTC),
        price=Decimal("1.10"),
        uuid=UUID(int=7),
        colour=Colour.RED,
        default=data,
        metadata={"big": 2**70},
        renamed=4,
    )
    assert round_trip(Rich, rich) == rich
    assert round_trip(bytes, data) == data
    assert round_trip(list[Blob], [Blob(data)]) == [Blob(data)]


def test_a_type_with_its_own_way_of_writing_bytes_keeps_it():
    class Hex(BaseModel):
        model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex")
        data: bytes

    class Encoded(BaseModel):
        data: Base64Bytes

    assert codec_for(Hex).encode(Hex(data=b"\xff")) == '{"data":"ff"}'
    assert round_trip(Encoded, Encoded(data=b"/wA=")).data == b"\xff\0"


def test_a_model_goes_into_an_untyped_queue_as_its_json():
    assert round_trip(Any, {"mail": Email(to="abc")})["mail"]["to"] == "abc"


def circular():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("kind", "value", "told"),
    [
        (Email, "hello", "does not fit Email"),
        (Email, {"score": 1}, "to: Field required"),
        (Email, Email.model_construct(to="x"), "to: String should have at least 3"),
        (Email, Email(to="abc", score=float("nan")), "NaN or infinity"),
        (Email, Email(to="abc", extras={"a": b"x"}), "not bytes"),
        (int, 1.5, "does not fit int"),
        (Any, {"a": float("inf")}, "NaN or infinity"),
        (Any, {1, 2}, "type set"),
        (Any, object(), "type object"),
        (Any, datetime.now(UTC), "type datetime"),
        (Any, "\ud800", "not JSON"),
        (Any, "x" * MAX_BYTES, "limit is 2,097,152"),
        (Any, nested(MAX_DEPTH + 2), "levels deep"),
        (Any, nested(5000), "levels deep"),
        (list[Any], nested(5000), "levels deep"),
        (Any, circular(), "contains itself"),
    ],
    ids=lambda value: (
        value if isinstance(value, str) and value.isascii() and len(value) < 50 else ""
    ),
)
def test_what_would_not_come_back_is_refused_with_the_cause(kind, value, told):
    with pytest.raises(PayloadError, match=told):
        codec_for(kind).encode(value)


class Welcome(BaseModel):
    to: str = "abc"


class Goodbye(BaseModel):
    to: str = "abc"


class LongWelcome(Welcome):
    text: str = "hello"


class Doubled(BaseModel):
    n: Annotated[int, AfterValidator(lambda n: n * 2)]


class SameFields(Welcome):
    pass


class Entity(Doubled):
    def __eq__(self, other):
        return True


class Hidden(BaseModel):
    local: str = Field("", exclude=True)
    _token: str = ""
    _lock: Any = PrivateAttr(default_factory=threading.Lock)

    def with_token(self):
        self._token = "x"
        return self


class Keyed(BaseModel):
    _key: UUID = PrivateAttr(default_factory=uuid4)


@dataclasses.dataclass
class Price:
    amount: int
    scale: dataclasses.InitVar[int] = 1

    def __post_init__(self, scale):
        self.cents = self.amount * scale


class Row(TypedDict):
    id: int


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")


@pytest.mark.parametrize(
    ("kind", "value", "told"),
    [
        (Welcome | Goodbye, Goodbye(), "read as Welcome, not Goodbye"),
        (list[Welcome], [LongWelcome()], "0 would be read as Welcome"),
        (str | bytes, b"hi", "read as str, not bytes"),
        (Doubled, Doubled(n=1), "n changes"),
        (Open, Open(photo=b"hi"), "photo would be read as str"),
        (Any, {1: "a"}, "keys that are not strings"),
        (dict, {1: "a"}, "Use strings as keys"),
        (dict[str, Any], {"size": (1, 2)}, "read as list, not tuple"),
        (dict[str, Any], {"mail": Welcome()}, "read as dict, not Welcome"),
        (Welcome, SameFields(), "read as Welcome, not SameFields"),
        (Decimal | str, "007", "read as Decimal, not str"),
        (Annotated[list[int], AfterValidator(lambda some: [*some, 0])], [], "other keys or items"),
        (Hidden, Hidden(local="x"), "local is private, excluded"),
        (Hidden, Hidden().with_token(), "_token is private, excluded"),
        (Entity, Entity(n=1), "n changes"),
        (Keyed, Keyed(), "_key is private, excluded"),
        (Price, Price(150, 100), "cents is private, excluded or no field"),
        (time, time(9, tzinfo=ZoneInfo("Asia/Tokyo")), "lose its time zone"),
        (list[Row], [{"id": 1, "note": "x"}], "has a key that"),
    ],
)
def test_what_would_come_back_changed_is_refused(kind, value, told):
    with pytest.raises(PayloadError, match=told):
        codec_for(kind).encode(value)


def test_harmless_differences_pass():
    assert round_trip(Hidden, Hidden()).local == ""
    assert round_trip(Any, {"size": (2, 3)}) == {"size": [2, 3]}
    repeated = datetime(2027, 10, 31, 3, 30, tzinfo=ZoneInfo("Europe/Helsinki"), fold=1)
    assert round_trip(datetime, repeated).timestamp() == repeated.timestamp()


def test_text_that_is_pushed_for_bytes_is_not_taken_for_base64():
    assert round_trip(Blob, {"data": "text"}) == Blob(b"text")
    assert codec_for(Blob).decode('{"data": "_wA="}') == Blob(b"\xff\0")


class Edit(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    title: str | None = None
    body: str | None = None
    tries: int = 3
    tags: list[str] = []
    pet: Cat | Dog = Field(Dog(), discriminator="type")


def test_unset_fields_stay_unset_and_the_json_stays_plain():
    (edit := Edit(title=None)).tags.append("added")
    text = codec_for(Edit).encode(edit)
    assert json.loads(text) == edit.model_dump(mode="json", exclude={"body"})
    for read in (codec_for(Edit).decode(text), codec_for(Edit).decode(codec_for(Any).encode(edit))):
        assert (read, read.model_fields_set, read.pet.model_fields_set) == (edit, {"title"}, set())


def test_a_reader_whose_default_has_changed_gets_the_writers():
    class Later(Edit):
        tries: int = 9

    assert codec_for(Later).decode(codec_for(Edit).encode(Edit())).tries == 3


def test_a_default_that_its_own_validator_would_change_is_left_out():
    class Shouting(BaseModel):
        text: Annotated[str, AfterValidator(str.upper)] = "quiet"

    assert round_trip(Shouting, Shouting()).text == "quiet"


def test_an_array_arrives_equal_or_is_refused():
    as_list = BeforeValidator(numpy.asarray), PlainSerializer(lambda array: array.tolist())

    class Vector(BaseModel, arbitrary_types_allowed=True):
        values: Annotated[numpy.ndarray, *as_list]

    class Raw(BaseModel, arbitrary_types_allowed=True):
        values: numpy.ndarray

    assert round_trip(Vector, Vector(values=[0.5, 2])).values.tolist() == [0.5, 2]
    for value in (Vector(values=numpy.ones(2, "float32")), Raw(values=numpy.ones(2))):
        for kind in (type(value), Any):
            with pytest.raises(PayloadError):
                codec_for(kind).encode(value)
    with pytest.raises(PayloadError, match="type ndarray"):
        codec_for(Any).encode({"values": numpy.ones(2)})


def test_payloads_at_the_limits_pass():
    assert round_trip(Any, nested(MAX_DEPTH)) == nested(MAX_DEPTH)
    assert len(codec_for(str).encode("x" * (MAX_BYTES - 2))) == MAX_BYTES
    assert round_trip(Any, "NaN and Infinity") == "NaN and Infinity"


def test_errors_do_not_quote_the_payload():
    with pytest.raises(PayloadError) as raised:
        codec_for(Email).encode({"to": "abc", "score": "hunter2"})
    assert "hunter2" not in str(raised.value) and raised.value.__cause__ is None


def test_a_type_that_pydantic_cannot_check_is_named():
    class Opaque:
        pass

    with pytest.raises(PayloadError, match="cannot check Opaque"):
        codec_for(Opaque)


class ReadsItsAlias(BaseModel):
    sender: str = Field(alias="from")

    @model_validator(mode="before")
    @classmethod
    def lower(cls, data):
        return data | {"from": data["from"].lower()}


class OwnInit(BaseModel):
    user_id: int = Field(0, alias="userId")
    data: bytes = b""

    def __init__(self, **data):
        super().__init__(**data)


class CrossedAliases(BaseModel):
    id: int = Field(alias="_id")
    other: int = Field(alias="id")


@pytest.mark.parametrize(
    "value",
    [
        ReadsItsAlias(**{"from": "a"}),
        OwnInit(userId=1),
        OwnInit(data=b"hi"),
        CrossedAliases(_id=1, id=2),
        Price(150),
    ],
)
def test_what_pydantic_itself_reads_back_arrives(value):
    assert round_trip(type(value), value) == value
