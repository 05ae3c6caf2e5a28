"""What is read equals what was sent, or the send is refused."""

import dataclasses
import random
import uuid
from collections import Counter
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, TypeVar
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pydantic
import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, Field, PlainSerializer, SecretStr
from pydantic.alias_generators import to_camel

from broker import InvalidRequest
from station_protocol.runs import join_payloads, pack_payload, unpack_payloads
from station_protocol.values import converter

T = TypeVar("T")
SECRET = "hunter2"


def read_back(value, kind=None):
    plain = unpack_payloads(join_payloads([pack_payload(value, 2**20)]))[0]
    return converter(kind or type(value))(plain)


# A type, and a value for it. The faithful ones must cross in any class, under any name.
FAITHFUL = [
    (int, 7),
    (str, "é"),
    (bytes, b"\xff"),
    (float, 0.1),
    (int | None, None),
    (Decimal, Decimal("1.10")),
    (uuid.UUID, uuid.UUID(int=3)),
    (datetime, datetime(2026, 1, 2, 3, 4, 5, 6)),
    (tuple[int, ...], (1, 2)),
    (set[str], {"a"}),
    (dict[int, list[str]], {1: ["a"]}),
    (Any, {"a": [1]}),
]
TREACHEROUS = [(Any, (1, 2)), (Any, uuid.UUID(int=3)), (dict, {"a": {1}}), (str | bytes, b"a")]
SERIALIZED = [
    (SecretStr, SecretStr(SECRET)),
    (pydantic.SecretBytes, pydantic.SecretBytes(SECRET.encode())),
    (pydantic.Secret[int], pydantic.Secret[int](5)),
    (Annotated[float, PlainSerializer(round)], 1.5),
    (Annotated[str, PlainSerializer(str.upper, when_used="json")], "a"),
    (Annotated[int, pydantic.WrapSerializer(lambda value, write: write(value) + 1)], 1),
    (Annotated[int, pydantic.AfterValidator(lambda value: value * 2)], 2),
    (pydantic.Json[list[int]], "[1]"),
    (pydantic.Base64Bytes, b"aGk="),
]


def alter_first(self):
    name = next(iter(self.__annotations__))
    setattr(self, name, [getattr(self, name)])


def a_dataclass(pick, fields, tricky):
    options = [{}, {"compare": False}, {"repr": False}] + [{"init": False}] * tricky
    made = [(name, kind, dataclasses.field(default=None, **pick(options))) for name, kind in fields]
    hooks = pick([{}] * 3 + [{"__post_init__": alter_first}] * tricky)
    kind = dataclasses.make_dataclass("Data", made, slots=pick([True, False]), namespace=hooks)
    return kind, lambda values: filled(kind.__new__(kind), values)


def an_attrs_class(pick, fields, tricky):
    options = [{}, {"eq": False}, {"kw_only": True}] + [{"converter": str}] * tricky
    made = {
        name: attrs.field(default=None, alias=pick([None, f"x{name}"]), **pick(options))
        for name, kind in fields
    }
    body = {"__annotations__": dict(fields)}
    kind = attrs.make_class("Attrs", made, slots=pick([True, False]), class_body=body)
    return kind, lambda values: filled(kind.__new__(kind), values)


def a_struct(pick, fields, tricky):
    made = [
        (name, kind, msgspec.field(default=None, name=pick([None, f"x-{name}"])))
        for name, kind in fields
    ]
    options = [{}, {"rename": "upper"}, {"array_like": True}, {"omit_defaults": True}, {"tag": 1}]
    hooks = pick([{}] * 3 + [{"__post_init__": alter_first}] * tricky)
    kind = msgspec.defstruct("Struct", made, namespace=hooks, **pick(options))
    return kind, lambda values: kind(**values)


def a_model(pick, fields, tricky):
    def field(name):
        names = [
            {},
            {"alias": f"x-{name}"},
            {"serialization_alias": f"out_{name}"},
            {"validation_alias": f"in_{name}"},
            {"validation_alias": f"in_{name}", "serialization_alias": f"out_{name}"},
            {"validation_alias": AliasChoices(f"a_{name}", f"b_{name}")},
            {"validation_alias": AliasPath(f"list_{name}", 0)},
        ]
        hidden = [{"exclude": True}, {"exclude_if": bool}, {"serialization_alias": "same"}]
        return Field(default=None, **pick(names + hidden * tricky))

    made = {
        name: (kind, pydantic.PrivateAttr(None) if name[0] == "_" else field(name))
        for name, kind in fields
    }
    configs = [{}, {"alias_generator": to_camel}, {"extra": "forbid"}, {"serialize_by_alias": True}]
    body = {
        "__annotations__": {name: kind for name, (kind, _) in made.items()},
        "model_config": pick(configs) | {"arbitrary_types_allowed": True},
        **{name: default for name, (_, default) in made.items()},
    }
    if tricky and not pick(range(8)):
        body["write"] = pydantic.model_serializer(lambda self: {})
    kind = type("Model", (BaseModel,), body)

    def make(values):
        public = {name: value for name, value in values.items() if name[0] != "_"}
        model = kind.model_validate(public, by_alias=False, by_name=True)
        return filled(model, {name: values[name] for name in values.keys() - public}, setattr)

    return kind, make


def filled(record, values, put=object.__setattr__):
    for name, value in values.items():
        put(record, name, value)
    return record


def a_record(chance, tricky, family=None, depth=0):
    pick = chance.choice
    family = family or pick([a_dataclass, an_attrs_class, a_struct, a_model])
    kinds = FAITHFUL + (TREACHEROUS + SERIALIZED * (family is a_model)) * tricky
    fields = {}
    for number in range(chance.randint(1, 3)):
        kind, value = pick(kinds)
        if depth < 2 and chance.random() < 0.3:
            kind, value = a_record(
                chance, tricky, a_model if family is a_model else None, depth + 1
            )
            if tricky and chance.random() < 0.2:
                value = a_subclass_of(value)
            nests = [(kind, value), (list[kind], [value]), (dict[str, kind], {"k": value})]
            kind, value = pick(nests)
        fields[pick(["", "", "", "_" * tricky]) + f"field_no{number}"] = kind, value
    kind, make = family(pick, [(name, kind) for name, (kind, _) in fields.items()], tricky)
    return kind, make({name: value for name, (_, value) in fields.items()})


def a_subclass_of(value):
    if isinstance(value, BaseModel):
        value.__class__ = type("Sub", (type(value),), {})
    return value


def contents(value):
    """An account of a value that owes nothing to the code under test, or to the class's `==`."""
    if isinstance(value, BaseModel):
        fields = dict(value) | (value.__pydantic_private__ or {})
    elif isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value)
    elif attrs.has(type(value)):
        fields = attrs.asdict(value, recurse=False)
    elif dataclasses.is_dataclass(value):
        fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    elif isinstance(value, dict):
        fields = value
    elif isinstance(value, list | tuple):
        fields = dict(enumerate(value))
    else:
        return type(value), value
    return type(value), {name: contents(each) for name, each in fields.items()}


def test_ordinary_records_cross_unchanged_under_any_name():
    for seed in range(300):
        kind, sent = a_record(random.Random(seed), tricky=False)
        assert contents(read_back(sent, kind)) == contents(sent), seed


def test_any_record_crosses_unchanged_or_is_refused():
    outcomes = Counter()
    for seed in range(700):
        kind, sent = a_record(random.Random(seed), tricky=True)
        try:
            read = read_back(sent, kind)
        except InvalidRequest as refusal:
            assert type(refusal) is InvalidRequest and SECRET not in str(refusal), seed
            outcomes[kind.__name__, "refused"] += 1
        else:
            assert contents(read) == contents(sent), seed
            outcomes[kind.__name__, "crossed"] += 1
    assert len(outcomes) == 8 and min(outcomes.values()) > 20


def test_a_secret_is_sent_only_if_its_field_says_so():
    class Hidden(BaseModel):
        token: SecretStr

    class Shown(Hidden):
        @pydantic.field_serializer("token", when_used="json")
        def reveal(self, token):
            return token.get_secret_value()

    with pytest.raises(InvalidRequest, match=r"Hidden\.token is a secret.*get_secret_value"):
        read_back({"in": [Hidden(token=SECRET)]})
    assert read_back(Shown(token=SECRET)).token.get_secret_value() == SECRET


def test_a_refusal_names_the_field():
    Order = dataclasses.make_dataclass("Order", [("lines", list[dict])])
    with pytest.raises(InvalidRequest, match=r"Order\.lines.* is a Decimal .* read as a str"):
        read_back(Order([{"price": Decimal(1)}]))


def test_values_that_do_not_equal_themselves_cross():
    Odd = dataclasses.make_dataclass("Odd", [("ratio", float), ("at", datetime)])
    twice = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    read = read_back(Odd(float("nan"), twice))
    assert (str(read.ratio), read.at.timestamp()) == ("nan", twice.timestamp())


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    name: str = Field(serialization_alias="called")


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    name: str


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]
Home = dataclasses.make_dataclass("Home", [("pet", Pet)])


@dataclasses.dataclass
class Box(Generic[T]):
    content: T


@pytest.mark.parametrize("pet", [Cat(name="a"), Dog(name="b")], ids=repr)
def test_a_union_of_models_gives_the_one_that_was_sent(pet):
    assert read_back(pet, Pet) == read_back(pet, Cat | Dog) == pet
    assert read_back([pet, None], list[Pet | None]) == [pet, None]
    assert read_back(Box(pet), Box[type(pet)]) == Box(pet)
    assert read_back(Home(Dog(name="b"))).pet == Dog(name="b")
    assert converter(Pet)(b'{"kind": "dog", "name": "b"}') == Dog(name="b")


def test_a_union_whose_models_look_alike_is_refused():
    one, other = (pydantic.create_model(name, size=int) for name in ("One", "Other"))
    with pytest.raises(InvalidRequest, match="tells them apart"):
        converter(one | other)
