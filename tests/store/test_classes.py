import json
import sys
from dataclasses import dataclass
from types import ModuleType

import pytest

from loopwright.conditions import Verdict
from loopwright.core.base.errors import StoreError
from loopwright.store import SqliteStore

IMPORTS = """
from dataclasses import dataclass
from enum import Enum, Flag
from typing import *
from pydantic import BaseModel, Field
T = TypeVar("T")
"""


@pytest.fixture
def define(monkeypatch, request):
    """Run source as a fresh copy of one module, as a new process would."""

    def run(source):
        module = ModuleType(f"steps_{abs(hash(request.node.name))}")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(IMPORTS + source, vars(module))
        return module

    return run


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("@dataclass\nclass A: x: int = 1", "@dataclass\nclass A: y: int", r"were \(x\) and are now \(y\)"),
        ("class A(BaseModel): x: int = 1", "class A(BaseModel): x: int; y: int = 2", r"now \(x, y\)"),
        ("class A(NamedTuple): x: int = 1; y: int = 2", "class A(NamedTuple): y: int; x: int", r"now \(y, x\)"),
        ("@dataclass\nclass A: x: int = 1", "class A(BaseModel): x: int", "not a dataclass"),
        ("class E(Enum): X = 1\nA = lambda: E.X", "class E(Enum): Y = 1", "no member X"),
        ("E = Flag('E', 'X Y')\nA = lambda: E.X", "E = Flag('E', 'Y X')", "no longer means X"),
    ],
)
def test_a_changed_class_is_refused(store, define, before, after, words):
    text = store.encode(define(before).A())
    define(after)
    with pytest.raises(StoreError, match=f"has changed.*{words}"):
        store.decode(text)


@pytest.mark.parametrize("tag", ["dataclass", "namedtuple", "enum", "url"])
def test_stored_text_neither_imports_nor_calls(store, tmp_path, monkeypatch, tag):
    (tmp_path / "unloaded.py").write_text("class Thing: pass")
    monkeypatch.syspath_prepend(tmp_path)
    argument = {} if tag in ("dataclass", "namedtuple") else str(tmp_path / "made")
    with pytest.raises(StoreError, match="unloaded:Thing is not loaded"):
        store.decode(json.dumps({"$": [tag, "unloaded:Thing", argument]}))
    with pytest.raises(StoreError, match="it is not"):
        store.decode(json.dumps({"$": [tag, "logging:FileHandler", argument]}))
    assert "unloaded" not in sys.modules and not (tmp_path / "made").exists()


@pytest.mark.slow
def test_a_local_class_is_found_unless_it_is_ambiguous(path):
    def make():
        @dataclass(frozen=True, slots=True)
        class Local:
            x: int

        return Local

    make()
    first = make()
    with SqliteStore(path) as store:
        text = store.encode(first(1))
        assert store.decode(text) == first(1)
    second = make()
    with SqliteStore(path) as store, pytest.raises(StoreError, match=r"ambiguous.*types="):
        store.decode(text)
    with SqliteStore(path, types=[second]) as store:
        assert store.decode(text) == second(1)


@dataclass
class FromScript:
    x: int


@pytest.mark.slow
def test_a_scripts_class_is_found_in_a_process_that_imports_it(store, spawn):
    child = spawn("""
        from dataclasses import make_dataclass
        cls = make_dataclass("FromScript", ["x"])
        cls.__module__ = "__main__"
        say(SqliteStore(path).encode(cls((1,))), "numpy" in sys.modules)
    """)
    text, numpy_imported = child.stdout.read().split()
    assert store.decode(text) == FromScript((1,))
    assert numpy_imported == "False"


def test_a_moved_class_can_be_passed_in(path):
    with SqliteStore(path, types=[FromScript]) as store:
        assert store.decode('{"$":["dataclass","old.home:FromScript",{"x":1}]}') == FromScript(1)


GENERIC = "class Box(BaseModel, Generic[T]): item: T | None = None\nclass Item(BaseModel): pass"


@pytest.mark.parametrize("argument", ["Item", "dict[str, Item | None]", "Box[tuple[Any, ...]]", "Literal['a', 1]"])
def test_a_generic_model_is_built_when_needed(store, define, argument):
    text = store.encode(define(f"{GENERIC}\nvalue = Box[{argument}]()").value)
    module = define(GENERIC)
    assert type(store.decode(text)) is eval(f"Box[{argument}]", vars(module))


def test_a_generic_model_with_unusual_arguments_must_be_loaded(store, define):
    module = define(f"{GENERIC}\nvalue = Box[Annotated[int, Field(gt=0)]](item=1)")
    text = store.encode(module.value)
    assert type(store.decode(text)) is type(module.value)
    define(GENERIC)
    with pytest.raises(StoreError, match="not loaded"):
        store.decode(text)


def test_our_own_classes_are_stored_without_their_module_and_may_gain_fields(store):
    assert '"loopwright:Verdict"' in store.encode(Verdict(True, 90, "good"))
    older = '{"$":["dataclass","loopwright:Verdict",{"met":true,"score":90,"reason":"good"}]}'
    assert store.decode(older) == Verdict(True, 90, "good", {})
    with pytest.raises(StoreError, match="has changed"):
        store.decode(older.replace('"met":true,', ""))
