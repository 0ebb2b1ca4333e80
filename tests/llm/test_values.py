import dataclasses
import datetime
import enum
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pydantic import BaseModel, ConfigDict, Field, SecretStr, computed_field

from loopwright import FunctionAgent, LlmAgent, MapAgent, RunFailed
from loopwright.testing import ScriptedModel, call


def prompt_for(value):
    model = ScriptedModel(["ok"])
    LlmAgent(model).run_sync(value)
    return model.requests[0].messages


def told(function, **arguments):
    model = ScriptedModel([call(function.__name__, **arguments), "done"])
    return LlmAgent(model, tools=[function]).run_sync("go").turns[0].observations[0].content


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (pd.DataFrame([[1, 2]], columns=["a", "a"], index=["x"]), [{"index": "x", "a": 1, "a_": 2}]),
        ({"t": pl.DataFrame({"a": [1, None]})}, {"t": [{"a": 1}, {"a": None}]}),
        (pd.Series([1, 2], index=["x", "y"]), {"x": 1, "y": 2}),
        (pd.Series([1, 2], index=["x", "x"]), [{"index": "x", "value": 1}, {"index": "x", "value": 2}]),
        (np.array(["2020-01-02", "NaT"], "datetime64[ns]"), ["2020-01-02T00:00:00.000000000", None]),
        (np.array([(1, 2.5)], [("n", "i4"), ("x", "f8")]), [{"n": 1, "x": 2.5}]),
        ([pd.NaT, pd.NA, Decimal("0.10"), b"hi", {10, 9}], [None, None, "0.10", "hi", [9, 10]]),
        ({1: "a", "1": SecretStr("key")}, {"1": "a", "1_": "**********"}),
    ],
)
def test_a_model_gets_all_of_a_value(value, expected):
    assert json.loads(prompt_for(value)[0].text) == expected


@pytest.mark.parametrize(("value", "name"), [([object()], "object"), (b"\xff", "bytes"), ([iter([1])], "iterator")])
def test_a_value_with_no_text_is_refused_by_name(value, name):
    with pytest.raises(RunFailed, match=f"{name} cannot be written"):
        prompt_for(value)


def test_a_lazy_result_is_read_and_a_cycle_refused():
    async def numbers():
        yield 1

    def lazy():
        return numbers()

    def nested():
        return {"words": map(str.upper, "ab")}

    def circle():
        found = []
        found.append(found)
        return found

    assert (told(lazy), told(nested)) == ("[1]", '{"words": ["A", "B"]}')
    assert "the tool ran, but a value of type list" in told(circle)


def test_a_preview_does_not_fail_a_run(tmp_path):
    assert FunctionAgent(lambda _: b"\xff").run_sync(store=tmp_path / "runs.db").output == b"\xff"


@pytest.mark.parametrize("library", [pd, pl])
def test_a_table_gives_its_rows(library, tmp_path):
    days = [datetime.datetime(2020, 1, 2), None]
    table = library.DataFrame({"n": [1, 2], "day": days, "word": ["a", None]})
    result = MapAgent(lambda row: row, over=table).run_sync(store=tmp_path / "runs.db")
    assert result.output == [{"n": 1, "day": days[0], "word": "a"}, {"n": 2, "day": None, "word": None}]


OPENAI = [
    {"role": "assistant", "content": None, "refusal": None, "audio": None,
     "tool_calls": [{"id": "c", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}]},
    {"role": "tool", "tool_call_id": "c", "content": "2"},
]  # fmt: skip
RESPONSES = [
    {"type": "reasoning", "id": "r", "summary": []},
    {"type": "function_call", "call_id": "c", "name": "add", "arguments": '{"a": 1}'},
    {"type": "function_call_output", "call_id": "c", "output": "2"},
]
ANTHROPIC = [
    {"id": "m", "type": "message", "role": "assistant", "stop_reason": "tool_use", "usage": {},
     "content": [{"type": "tool_use", "id": "c", "name": "add", "input": {"a": 1}}]},
    {"role": "user",
     "content": [{"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "2"}]}]},
]  # fmt: skip


@pytest.mark.parametrize("dumped", [OPENAI, RESPONSES, ANTHROPIC])
def test_dumped_messages_are_a_conversation(dumped):
    asked, called, answered = prompt_for([{"role": "user", "content": [{"type": "text", "text": "Add."}]}, *dumped])
    assert (asked.text, called.calls[0].arguments, answered.results[0].content) == ("Add.", '{"a": 1}', "2")


def test_rows_that_have_a_role_are_data():
    rows = [{"role": "user", "content": "hi", "score": 3}]
    assert json.loads(prompt_for(rows)[0].text) == rows


@pytest.mark.parametrize(
    ("notes", "rest"),
    [
        ("Args:\n    path (str): Its\n        name.\n\n", "Warning:\n    Ask first."),
        ("Parameters\n----------\npath : str\n    Its name.\n\n", "Warnings\n--------\nAsk first."),
        (":param path: Its name.\n", ":raises OSError: Ask first."),
        ("@param path: Its name.\n", "@return: Ask first."),
    ],
)
def test_all_of_a_docstring_is_shown_once(notes, rest):
    def wipe(path: str, ctx: "Unknown") -> "Unknown": ...  # noqa: F821

    wipe.__doc__, model = f"Wipe.\n\n{notes}{rest}", ScriptedModel(["ok"])
    LlmAgent(model, tools=[wipe]).run_sync("go")
    (spec,) = model.requests[0].tools
    assert spec.description == f"Wipe.\n\n{rest}"
    assert spec.parameters["properties"]["path"]["description"].split() == ["Its", "name."]


class Size(enum.Enum):
    S = "s"


@dataclasses.dataclass
class Place:
    at: tuple[int, int]


class Order(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    number: int = Field(alias="orderNumber")
    sizes: set[Size]
    when: datetime.datetime
    late: datetime.timedelta
    place: Place

    @computed_field
    def double(self) -> int:
        return self.number * 2


def test_one_tool_takes_what_another_returned():
    late, when = datetime.timedelta(hours=-1), datetime.datetime(2020, 1, 2, 3)
    order = Order(orderNumber=1, sizes={Size.S}, when=when, late=late, place=Place((1, 2)))

    def get():
        return order

    def put(given: Order):
        return given == order

    shown = json.loads(told(get))
    assert (shown["orderNumber"], shown["double"]) == (1, 2)
    assert told(put, given=shown) == told(put, given=shown | {"orderNumber": 1.0}) == "True"
    assert told(put, given=shown | {"orderNumber": "1"}).startswith("Invalid arguments")
