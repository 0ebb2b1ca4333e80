"""Type arguments change nothing at run time."""

from __future__ import annotations

import pickle
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import pytest
from pydantic import ValidationError

import loopwright
from loopwright import BaseAgent, Context, FunctionAgent, LlmAgent, Result, RunStream, tool
from loopwright.testing import ScriptedModel

if TYPE_CHECKING:
    from decimal import Decimal

T = TypeVar("T")


def postponed(context: Context[dict[str, int]], n: int = 0):
    return context.deps["rate"] + n


def dotted(context: loopwright.Context[dict[str, int]], n: int = 0):
    return context.deps["rate"] + n


def with_unknown_deps(context: Context[dict[str, Decimal]], n: int = 0):
    return context.deps["rate"] + n


def evaluated(context, n=0):
    return context.deps["rate"] + n


evaluated.__annotations__ = {"context": Context[dict[str, int]], "n": int}


@pytest.mark.parametrize("function", [postponed, dotted, with_unknown_deps, evaluated])
def test_a_typed_context_is_given_to_steps_and_tools(function):
    assert FunctionAgent(function).run_sync(1, deps={"rate": 2}).output == 3
    assert tool(function).run_sync({"n": 1}, deps={"rate": 2}).output == "3"


def test_a_typed_context_is_given_to_hooks():
    def sign(output: str, context: Context[dict[str, Decimal]]) -> str:
        return f"{output} {context.deps['rate']}"

    agent = LlmAgent(ScriptedModel(["rate"]), check_output=sign)
    assert agent.run_sync("?", deps={"rate": 2}).output == "rate 2"


@pytest.mark.parametrize("kind", [Result, Context, RunStream, BaseAgent, LlmAgent])
def test_a_type_argument_makes_no_new_class(kind):
    assert kind[int] is kind


class Constant(BaseAgent[T], Generic[T]):
    value: T
    child: BaseAgent[int] | None = None

    async def execute(self, input: Any, ctx: Context) -> T:
        return self.value


ConstantInt = Constant[int]


def test_a_users_generic_agent_stays_generic():
    assert ConstantInt(value="3", child=len).run_sync().output == 3
    assert pickle.loads(pickle.dumps(ConstantInt)) is ConstantInt
    with pytest.raises(ValidationError, match="valid integer"):
        ConstantInt(value="three")
