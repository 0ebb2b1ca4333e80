import json
import random
import re
import threading
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass, field, is_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from enum import Enum, Flag, IntEnum, IntFlag, StrEnum
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pydantic
import pytest
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, PrivateAttr, RootModel, SecretStr, TypeAdapter

from loopwright.core.base.errors import StoreError, UnstorableValue
from loopwright.store import SqliteStore

T = TypeVar("T")
Colour = Enum("Colour", {"RED": object(), "BLUE": (1, 2)})
Level = IntEnum("Level", "LOW HIGH")
Mode = StrEnum("Mode", "FAST")
Access = Flag("Access", "READ WRITE")
Bits = IntFlag("Bits", "ONE TWO")
Renamed = namedtuple("Original", "x y")


class Pair(NamedTuple):
    left: Any
    right: Any = None


@dataclass(frozen=True, slots=True)
class Frozen:
    value: Any


@dataclass
class Scaled(Generic[T]):
    value: Any
    calls: int = field(init=False, default=0)
    later: int = field(init=False, repr=False, compare=False)

    def __post_init__(self):
        self.calls += 1
        self.note = "not a field"


@pydantic.dataclasses.dataclass
class Checked:
    value: int


class Animal(BaseModel):
    name: str = Field("", alias="Name")

    @pydantic.field_validator("name")
    @classmethod
    def shout(cls, name):
        return name + "!"


class Dog(Animal, frozen=True):
    tricks: tuple[str, ...] = ()


class Home(BaseModel):
    model_config = ConfigDict(extra="allow")
    pet: Animal | None = None
    anything: Any = Field(None, exclude=True)
    _visits: list = PrivateAttr(default_factory=list)


class Page(BaseModel, Generic[T]):
    items: list[T]


class Numbers(RootModel[list[int]]):
    pass


def home(anything):
    value = Home(pet=Dog(Name="rex"), anything=anything, **{"$": (1,)})
    value._visits.append(date(2020, 1, 1))
    return value


HASHABLE = [
    *(None, True, 0, -1, 2**64, -(7**9000), 0.1, -0.0, 1e308, float("nan"), float("inf"), float("-inf")),
    *("", "$", '{"$":["tuple"]}', "é😀\0\n", "\ud800", "\ud83d" + "\ude00", b"", b"\xff\0", complex(-0.0, np.inf)),
    *(Decimal("1.10"), Decimal("-Infinity"), Fraction(1, 3), range(1, 9, 2), UUID(int=5)),
    *(Path("a/\udcff"), PurePosixPath("/a"), PureWindowsPath("C:/a"), date.min, time(1, 2, 3, 4, UTC, fold=1)),
    *(datetime.max, timedelta(-1, 2, 3), datetime(2020, 1, 1, tzinfo=timezone(timedelta(hours=-3), "Home"))),
    datetime(2021, 11, 7, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York")),
    TypeAdapter(datetime).validate_python("2020-01-01T00:00:00+02:00"),
    *(Colour.RED, Level.HIGH, Mode.FAST, Access.READ | Access.WRITE, Access(0), Bits(9), Renamed(1, 2)),
    *(np.float64(1.5), np.float32("nan"), np.int8(-3), np.longlong(3), np.bool_(True), np.str_("é"), np.str_("")),
    *(np.datetime64("2020-01-01"), HttpUrl("https://example.com/a?b=1"), Dog(Name="rex")),
]
UNHASHABLE = [
    *(bytearray(b"a"), {"$": ["tuple", 1]}, {"b": 1, "a": 2}, {1: "a", "1": "b"}, Counter("abb"), defaultdict(None)),
    *(np.arange(6.0).reshape(2, 3), np.arange(6).reshape(2, 3).T, np.arange(9, dtype=">i2")[::2], np.array(5)),
    *(np.zeros((0, 3)), np.array(["a", "bc"]), np.array([[1], None, (2, 3)], object), np.frombuffer(b"ab", "u1")),
    *(np.ones(2, [("a", "i1"), ("b", "f8", (2,))]), np.ones(1, np.dtype("i1,f8", align=True)), np.ones(1, "i1,f8")[0]),
    *(Checked(1), Scaled[int](1), Animal(), Animal.model_construct(), Page.model_construct(), Numbers([1])),
    *(Page[int](items=[1]), Page[Page[Dog] | None](items=[None]), RootModel[dict[str, int]]({"a": 1})),
]


def assert_same(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(wanted, np.ndarray):
        assert (got.dtype, got.shape, got.flags.fnc) == (wanted.dtype, wanted.shape, wanted.flags.fnc)
        assert got.flags.writeable and repr(got.tolist()) == repr(wanted.tolist())
    elif isinstance(wanted, BaseModel):
        assert_same(got.__getstate__(), wanted.__getstate__())
    elif is_dataclass(wanted):
        assert_same(got.value, wanted.value)
        assert all(getattr(got, name, None) == getattr(wanted, name, None) for name in ("calls", "note", "later"))
    elif isinstance(wanted, set | frozenset):
        assert Counter(map(fingerprint, got)) == Counter(map(fingerprint, wanted))
    elif isinstance(wanted, dict | list | tuple | deque):
        assert all(getattr(got, name, None) == getattr(wanted, name, None) for name in ("maxlen", "default_factory"))
        for pair in zip(*(value.items() if isinstance(value, dict) else value for value in (got, wanted)), strict=True):
            assert_same(*pair)
    else:
        assert fingerprint(got) == fingerprint(wanted)


def fingerprint(value):
    return type(value), value if type(value) is int else repr(value)


def random_value(rng, depth):
    if not depth or rng.random() < 0.15:
        return rng.choice(rng.choice([HASHABLE, UNHASHABLE, [1, "a", None, 2.5]]))
    items = [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    keys = rng.sample(rng.choice([HASHABLE[:25], ["a", "b", "$", "c"]]), len(items))
    entries = dict(zip(keys, items, strict=True))
    options = [items, tuple(items), entries, set(keys), frozenset(keys), deque(items, 5), OrderedDict(entries)]
    return rng.choice([*options, defaultdict(list, entries), Pair(items), Frozen(items), Scaled(items), home(items)])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with SqliteStore(tmp_path_factory.mktemp("values") / "runs.db") as store:
        yield store


def round_trip(store, value):
    text = store.encode(value)
    json.loads(text.encode(), parse_constant=pytest.fail)
    return store.decode(text)


@pytest.mark.parametrize("value", HASHABLE + UNHASHABLE, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_the_same(store, value):
    for wrapped in (value, {"a": [value]}):
        assert_same(round_trip(store, wrapped), wrapped)


def test_any_hashable_value_is_a_key_or_a_member(store):
    for key in HASHABLE:
        assert_same(round_trip(store, [{key: 1}, {key}]), [{key: 1}, {key}])


def test_random_nested_values_come_back_the_same(store):
    rng = random.Random(2)
    for _ in range(400):
        value = random_value(rng, 4)
        assert_same(round_trip(store, value), value)


def test_a_model_is_not_validated_again(store):
    value = round_trip(store, home(1))
    assert value == home(1)
    assert (value.pet.name, value.pet.model_fields_set, value.anything) == ("rex!", {"name"}, 1)


def test_plain_data_is_plain_json_and_sets_have_one_order(store):
    assert store.encode({"a": [1, 2.0, None, "é"], "$ref": True}) == '{"a":[1,2.0,null,"é"],"$ref":true}'
    assert store.encode({0, 8}) == store.encode({8, 0})


@pytest.mark.parametrize("shared", [[], {"a": 1}, {1}, bytearray(), np.ones(2), Scaled(1), Animal()], ids=type)
def test_an_object_reached_twice_stays_one_object(store, shared):
    first, (second,), equal = round_trip(store, [shared, [shared], round_trip(store, shared)])
    assert first is second is not equal


class Text(str):
    pass


class Zone(tzinfo):
    pass


@dataclass
class Failure(Exception):
    code: int


cycle = {"a": []}
cycle["a"].append(cycle)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ({"model": Frozen([0, 1, threading.Lock()])}, "_thread.lock at ['model'].value[2]. Convert it"),
        (home(len), "at .anything. Convert it to plain data, a dataclass or a pydantic model, or pass it in `deps`"),
        ({"key": SecretStr("hunter2")}, "a secret of type pydantic.types.SecretStr at ['key']"),
        ([Text("a")], "Text at [0]"),
        ({Text("a"): 1}, "Text at {key}"),
        ([{object()}], "object at [0]{member}"),
        (datetime(2020, 1, 1, tzinfo=Zone()), "Zone at .tzinfo"),
        (Failure(1), "Failure."),
        (Frozen, "type type."),
        (defaultdict(lambda: 1), "factory"),
        (np.ma.array([1]), "MaskedArray"),
        (np.zeros(1, "i1,O"), "dtype"),
        (cycle, "a dict that contains itself at ['a'][0]"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_anything_else_is_refused_with_its_place(store, value, words):
    with pytest.raises(UnstorableValue, match=re.escape(words)) as refused:
        store.encode(value)
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: {1: x}, Frozen, lambda x: Home(anything=x)])
def test_whatever_depth_is_written_can_be_read(store, wrap):
    value = None
    for _ in range(100):
        value = wrap(value)
    assert store.encode(round_trip(store, value)) == store.encode(value)
    for _ in range(100):
        value = wrap(value)
    with pytest.raises(UnstorableValue, match="Flatten"):
        store.encode(value)


@pytest.mark.parametrize(
    "text",
    ["", "[1", '{"$":["pickle",""]}', '{"$":5}', '{"$":["same",0]}', '{"$":["array","|O",[1],"C","AAAAAAAAAAA="]}'],
)
def test_bad_text_is_a_store_error(store, text):
    with pytest.raises(StoreError, match="stored value"):
        store.decode(text)
