"""Equal values are the same item, the same cache key and no write, however they lie in memory. Others are not."""

import cmath
import dataclasses
import functools
import importlib.util
import math
import pathlib
import re
import sys

import numpy
import pandas
import polars
import pytest
from pydantic import BaseModel
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier

from loopwright import FunctionAgent, HumanAgent, MapAgent, RunFailed
from loopwright.core.values.fingerprint import fingerprint
from tests.durable.format_1 import elsewhere

GRID = numpy.arange(6.0).reshape(2, 3)


@dataclasses.dataclass
class Page:
    text: str

    @functools.cached_property
    def words(self):
        return self.text.split()


class Form(BaseModel):
    text: str

    @functools.cached_property
    def words(self):
        return self.text.split()


def read(page):
    assert page.words
    return page


def padded(stray, number=1):
    array = numpy.full(16, stray, "u1").view(numpy.dtype([("flag", "u1"), ("number", "i8")], align=True))
    array[0] = 1, number
    return array


def by_columns():
    frame = pandas.DataFrame({"a": [1.0]})
    frame["b"] = [2.0]
    return frame


def in_chunks(last):
    return polars.concat([polars.DataFrame({"a": [1]}), polars.DataFrame({"a": [last]})], rechunk=False)


def instants(nanoseconds):
    return polars.Series([nanoseconds]).cast(polars.Datetime("ns"))


def unsorted(last):
    return sparse.csr_matrix(([2.0, last], [1, 0], [0, 2]))


TRIOS = {
    "padding": (padded(0), padded(7), padded(0, 2)),
    "padded scalar": (padded(0)[0], padded(7)[0], padded(0, 2)[0]),
    "memory order": (GRID, numpy.asfortranarray(GRID), GRID.reshape(3, 2)),
    "byte order": (GRID, GRID.astype(">f8"), GRID.view("i8")),
    "nan": (numpy.array([math.nan]), -numpy.array([math.nan]), numpy.array([math.inf])),
    "masked": tuple(
        numpy.ma.array(a, mask=n < GRID) for a, n in [(GRID, 3), (numpy.asfortranarray(GRID), 3), (GRID, 4)]
    ),
    "pandas": (by_columns(), pandas.DataFrame({"a": [1.0], "b": [2.0]}), by_columns().set_axis([5])),
    "polars": (in_chunks(2), polars.DataFrame({"a": [1, 2]}), in_chunks(3)),
    "nanoseconds": (instants(1), instants(1), instants(2)),
    "sparse": (unsorted(1.0), sparse.csr_matrix([[1.0, 2.0]]), unsorted(3.0)),
    "cached": (Page("a b"), read(Page("a b")), Page("a c")),
    "path": (pathlib.Path("a/b"), pathlib.Path("a") / "b", pathlib.Path("a/c")),
    "built-in": (math.sqrt, math.sqrt, cmath.sqrt),
    "lambda": (lambda x: x + 1, lambda x: x + 1, lambda x: x + 2),
}


@pytest.mark.parametrize(("first", "equal", "other"), TRIOS.values(), ids=TRIOS)
def test_a_map_tells_its_items(first, equal, other, store):
    def over(item):
        return MapAgent(HumanAgent("On?", input_mapping="${1}"), over=[item])

    assert over(first).run_sync(store=store, run_id="r").status == "paused"
    assert over(equal).resume_sync("r", store=store).status == "paused"
    with pytest.raises(RunFailed, match="data differs"):
        over(other).resume_sync("r", store=store)


def in_two_branches(value, use):
    def branch(_, ctx):
        use(ctx.state["value"])

    return MapAgent(branch).run_sync([1, 2], state={"value": value})


ROWS = numpy.random.default_rng(0).random((200, 4))


@pytest.mark.parametrize("model", [RandomForestClassifier(5, random_state=0), KNeighborsClassifier()])
def test_predicting_is_no_write(model):
    fitted = model.fit(ROWS, ROWS[:, 0] > 0.5)
    assert in_two_branches(fitted, lambda model: model.predict(ROWS)).status == "completed"


@pytest.mark.parametrize(
    ("value", "look", "change"),
    [
        (Page("a b"), read, lambda page: page.words.append("c")),
        (Form(text="a b"), read, lambda form: form.words.append("c")),
        (read(Page("a b")), read, lambda page: setattr(page, "words", [])),
        (padded(7), len, lambda array: array["number"].fill(2)),
        (by_columns(), lambda frame: frame.describe(), lambda frame: frame.attrs.update(unit="m")),
        (by_columns(), lambda frame: frame.values, lambda frame: frame.replace(2.0, 3.0, inplace=True)),
        (unsorted(1.0), lambda matrix: matrix.max(), lambda matrix: matrix.data.fill(9)),
    ],
)
def test_only_a_change_is_a_write(value, look, change):
    assert in_two_branches(value, look).status == "completed"
    with pytest.raises(RunFailed, match="both wrote"):
        in_two_branches(value, change)


def test_the_cache_minds_a_cached_property_only_if_it_was_changed(store):
    changed = Page("a b")
    changed.words = ["c"]
    count = FunctionAgent(lambda page, ctx: (len(page.words), ctx.run_id), cache=True)
    pages = {"first": Page("a b"), "read": read(Page("a b")), "changed": changed}
    outputs = [count.run_sync(page, store=store, run_id=name).output for name, page in pages.items()]
    assert outputs == [(2, "first"), (2, "first"), (1, "changed")]


def imported(folder, name, source, monkeypatch):
    (file := folder / f"{name}.py").write_text(source, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(name, file)
    monkeypatch.setitem(sys.modules, name, module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    return module


def test_the_cache_tells_one_text_in_two_modules_apart(store, tmp_path, monkeypatch):
    source = "from math import {} as rounded\ndef step(number):\n    return rounded(number)\n"
    steps = [imported(tmp_path, f"by_{way}", source.format(way), monkeypatch).step for way in ("floor", "ceil")]
    assert [FunctionAgent(step, cache=True).run_sync(1.5, store=store).output for step in steps] == [1, 2]


def test_the_cache_goes_by_the_code_that_runs_and_not_by_its_edited_file(store, tmp_path, monkeypatch):
    source = "def step(number):\n    return number + {}\n"
    old = imported(tmp_path, "edited", source.format(1), monkeypatch).step
    new = imported(tmp_path, "edited", source.format(100), monkeypatch).step
    assert [FunctionAgent(step, cache=True).run_sync(0, store=store).output for step in (old, new)] == [1, 100]


def test_question_ids_do_not_collide(store):
    agent = MapAgent(FunctionAgent(str, name="pay", needs_approval=True), name="m")
    first, second = agent.run_sync([1531433, 850053], store=store, run_id="r").pending
    assert (len(first.id), first.id == second.id) == (32, False)


def test_digests_are_the_same_on_every_python_and_in_every_release():
    functions = [lambda: 1, lambda: lambda x: [f"{n:>{x}}" for n in x if n], Page.words.func]
    assert (
        fingerprint([elsewhere.ITEMS, re.compile("a"), GRID, Form(text="a"), functions])
        == "da257ec88e7e1a5197423d734ab1da20"
    )
