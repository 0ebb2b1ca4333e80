"""A turn works on what is new in the conversation, and still sees a change to what is old."""

import dataclasses

import pytest

from loopwright import LlmAgent
from loopwright.core.base.messages import Message, ToolCall
from loopwright.guards import Budget
from loopwright.llm import handoffs
from loopwright.models import estimate
from loopwright.testing import ScriptedModel

TURNS = 30


async def look(n: int):
    return n


def looking(**options):
    replies = [ToolCall("look", f'{{"n": {n}}}') for n in range(TURNS)]
    return LlmAgent(name="looker", model=ScriptedModel([*replies, "done"]), tools=[look], max_turns=None, **options)


@pytest.fixture
def calls_of(monkeypatch):
    def watch(module, name):
        calls, original = [], getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given: calls.append(given) or original(*given))
        return calls

    return watch


def test_a_budget_counts_each_message_once(calls_of):
    counted = calls_of(estimate, "message_tokens")
    result = looking(guards=[Budget(tokens=10**9)]).run_sync("go")
    assert [message for (message,) in counted] == result.messages[:-1]


def test_a_budget_sees_an_old_message_that_a_hook_has_changed():
    def swell(step):
        first = Message.user("long " * 100_000) if len(step.messages) > 6 else step.messages[0]
        return dataclasses.replace(step, messages=[first, *step.messages[1:]])

    result = looking(guards=[Budget(tokens=50_000)], prepare_step=swell).run_sync("go")
    assert (result.stop_reason, result.usage.model_calls) == ("budget", 3)


def test_another_agents_work_is_quoted_once(calls_of):
    quotes = calls_of(handoffs, "quoted")
    lead = LlmAgent(name="lead", model=ScriptedModel([ToolCall("transfer_to_looker")]), handoffs=[looking()])
    assert (lead.run_sync("go").output, len(quotes)) == ("done", 2)
