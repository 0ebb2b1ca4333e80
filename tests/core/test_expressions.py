"""Expressions and templates."""

from collections import OrderedDict
from dataclasses import dataclass

import numpy as np
import pytest
from pydantic import BaseModel

from loopwright import BranchAgent, FunctionAgent, LoopAgent, MapAgent, RunFailed
from loopwright.conditions import Fixed
from tests.support.steps import add_one, echo

STATE = {"items": [3, 1, 2], "user": {"name": "Ada", "keys": 2}, "none": None}


@dataclass
class Point:
    x: int


class Reply(BaseModel):
    rows: list[int]


def fill(template, input=None):
    return FunctionAgent(echo, input_mapping=template).run_sync(input, state=STATE).output


@pytest.mark.parametrize(
    ("source", "input", "expected"),
    [
        ("state.items", None, [3, 1, 2]),
        ("state.user.keys", None, 2),
        ("state.user.keys()", None, ["name", "keys"]),
        ("state.get('absent', 5)", None, 5),
        ("'user' in state and state.none is null", None, True),
        ("state", None, STATE),
        ("[state][0]", None, STATE),
        ("sorted(state.items, reverse=true)[:2]", None, [3, 2]),
        ("{k: v * 2 for k, v in input.items() if v}", {"a": 1, "b": 0}, {"a": 2}),
        ("{'a': '}'}", None, {"a": "}"}),
        ("input.x if 0 < input.x <= 2 else -1", Point(2), 2),
        ("sum(input.rows) / len(input.rows)", Reply(rows=[1, 2]), 1.5),
        ("input.strip().upper().split(',')", " a,b ", ["A", "B"]),
        ("f'{input:.1f}%'", 12.34, "12.3%"),
        ("from_json(input).a", '{"a": [1]}', [1]),
        ("input ** 2", 1e7, 1e14),
        ("(input * input ** 2).tolist()", np.array([1, 2]), [1, 8]),
        ("float(input @ input)", np.array([1, 2]), 5.0),
        ("len(input * 0.5)", np.zeros(300_000), 300_000),
        ("len([n for n in input if n % 2])", range(30_000), 15_000),
        pytest.param("len(f'{input}!' + input)", "x" * 200_000, 400_001, id="long text"),
    ],
)
def test_an_expression_alone_keeps_its_type(source, input, expected):
    value = fill(f"${{{source}}}", input)
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("template", "input", "expected"),
    [
        ("${state.user.name} has ${len(state.items)}", None, "Ada has 3"),
        ('Reply as {"n": ${input}} for $5', 1, 'Reply as {"n": 1} for $5'),
        ("$${input} is ${input}", 1, "${input} is 1"),
        ("got ${input}", {"é": [True, None, Point(1)]}, 'got {"é": [true, null, {"x": 1}]}'),
        ("got ${input}", Reply(rows=[1]), 'got {"rows": [1]}'),
        ("got ${input}", np.array([1, 2]), "got [1, 2]"),
        ("${input}", "${state.items}", "${state.items}"),
        ("<${input}>", "${1/0}", "<${1/0}>"),
        ({"a": ["${input}", 2, None], "b": ("${input}",)}, 1, {"a": [1, 2, None], "b": (1,)}),
        (OrderedDict(a="${input}"), 1, {"a": 1}),
        ("", 1, ""),
        (0, 1, 0),
    ],
)
def test_a_template_is_filled_in_once(template, input, expected):
    assert fill(template, input) == expected


def test_a_template_is_not_changed_by_its_step_or_its_author():
    template = {"fixed": [], "from_state": "${state.items}"}
    agent = FunctionAgent(lambda given: [value.append(0) or value for value in given.values()], input_mapping=template)
    template["fixed"].append("later")
    for _ in range(2):
        result = agent.run_sync(state=STATE)
        assert (result.output, result.state) == ([[0], [3, 1, 2, 0]], STATE)


def test_a_template_in_a_loop_reads_the_loop():
    body = FunctionAgent(echo, input_mapping="${input}|${loop.iteration}${loop.initial}")
    assert LoopAgent(body, until=Fixed(2)).run_sync("a").output == "a|0a|1a"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("${input", "never closed"),
        ("${}", "not a valid expression"),
        ("${input +}", "not a valid expression"),
        ("${loss}", "'loss' is not defined"),
        ("${lenn(input)}", "Did you mean 'len'"),
        ("${open('x')}", "'open' cannot be called"),
        ("${input.pop()}", "'pop' cannot be called"),
        ("${'{0}'.format(input)}", "'format' cannot be called"),
        ("${input.__class__}", "private"),
        ("${(lambda: 1)}", "Lambda is not part"),
        ("${(x := 1)}", "NamedExpr is not part"),
        ({"a": ["${nope}"]}, "'nope' is not defined"),
        ({"${input}": 1}, "would not be filled in"),
        (len, "make it a step"),
        ({"a": len}, "make it a step"),
    ],
)
def test_a_bad_template_is_refused_when_built(template, message):
    with pytest.raises(ValueError, match=message):
        FunctionAgent(echo, input_mapping=template)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("state.usr", "Did you mean 'user'"),
        ("state['absent']", "no key 'absent'"),
        ("loop.iteration", "read from None"),
        ("input.upper", "is a method"),
        ("input * 10**9", "too large"),
        ("9 ** 9 ** 9", "too large"),
        ("range(10**9)", "too large"),
    ],
)
def test_an_expression_that_cannot_be_evaluated_fails_the_run(source, message):
    with pytest.raises(RunFailed, match=message):
        fill(f"${{{source}}}", "text")


def test_a_listed_method_is_called_on_plain_data_only(tmp_path):
    file = tmp_path / "a"
    file.touch()
    with pytest.raises(RunFailed, match="'replace' cannot be called on a"):
        fill("${input[0].replace(input[1])}", [file, tmp_path / "b"])
    assert file.exists()


@pytest.mark.parametrize("source", ["output >= 2", "${output >= 2}", " ${output >= 2}\n", "${output > len('${') - 1}"])
def test_a_field_takes_an_expression_bare_or_whole(source):
    assert LoopAgent(add_one, until=source).run_sync(0).output == 2


@pytest.mark.parametrize("source", ["${input} > 2", "${input}${input}", "'${input}' == 'done'"])
@pytest.mark.parametrize(
    "build",
    [lambda s: LoopAgent(echo, until=s), lambda s: MapAgent(echo, over=s), lambda s: BranchAgent(s, cases={1: echo})],
)
def test_a_field_refuses_a_mix_of_template_and_expression(build, source):
    with pytest.raises(ValueError, match="mixes"):
        build(source)


@pytest.mark.parametrize("name", ["input", "\uff49nput"])  # Python reads a full-width letter as the plain one
def test_a_loop_keeps_the_value_that_an_expression_looks_back_at(name):
    def grow(items):
        items.append(0)
        return items

    loop = LoopAgent(grow, until=f"{name} == output", max_iterations=4)
    assert loop.run_sync([]).output == [0] * 4
