"""Steps, tools and hooks agree on which parameter takes `ctx`."""

from __future__ import annotations

import pytest

import loopwright as lw
from loopwright.testing import ScriptedModel, call


class Context:
    """A user's own class of the same name."""


def named(ctx):
    return ctx.path


def typed(run: lw.Context):
    return run.path


@pytest.mark.parametrize("function", [named, typed])
def test_a_step_and_a_tool_get_it(function):
    assert lw.FunctionAgent(function).run_sync(1).output == function.__name__
    seen = []
    model = ScriptedModel([call(function.__name__), "done"])
    lw.LlmAgent(model, tools=[function], after_tool=lambda name, result: seen.append(result)).run_sync("go")
    assert seen[0].endswith(function.__name__)


def test_a_hook_gets_it_by_type():
    def check(text, run: lw.Context):
        return type(run).__name__

    assert lw.LlmAgent(ScriptedModel(["hi"]), check_output=check).run_sync("go").output == "Context"


def test_another_class_called_context_is_an_input():
    def step(value: Context):
        return value

    assert lw.FunctionAgent(step).run_sync(1).output == 1
