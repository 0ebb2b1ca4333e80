"""Agents that hand a conversation to each other."""

import jsonschema
import pytest
import yaml
from pydantic import ValidationError

import loopwright
from loopwright import LlmAgent, RunFailed, SequentialAgent, UsageError, tool
from loopwright.declarative.schema.json_schema import workflow_schema
from loopwright.events import AgentFinished
from loopwright.guards import Budget, MaxIterations
from loopwright.models import Message
from loopwright.store import SqliteStore
from loopwright.testing import FunctionModel, ScriptedModel, call
from tests.support.hosted_rules import CLAUDE, HostedServer

TO_BILLING, TO_TRIAGE = call("transfer_to_billing"), call("transfer_to_triage")


def look_up(order: str) -> str:
    return "It cost 40."


@tool(needs_approval=True)
def refund(order: str, ctx) -> str:
    ctx.state.append("refunds", order)
    return "Refunded."


def team(billing=None, **options):
    member = LlmAgent(
        name="billing",
        description="Refunds.",
        instructions="Bill.",
        tools=[refund],
        handoffs=["triage"],
        **(billing or {}),
    )
    return LlmAgent(name="triage", instructions="Sort.", tools=[look_up], handoffs=[member], **options)


def speakers(model):
    return [request.instructions for request in model.requests]


def test_the_other_agent_answers_with_its_own_instructions_and_tools_and_sees_the_work_so_far():
    model = ScriptedModel([call("look_up", order="A1"), TO_BILLING, "Paid."])
    result = team().run_sync("A1?", model=model)
    assert (result.output, result.stop_reason, speakers(model)) == ("Paid.", "answer", ["Sort.", "Sort.", "Bill."])
    first, _, last = model.requests
    assert [(t.name, t.description[-8:]) for t in first.tools][1] == ("transfer_to_billing", "Refunds.")
    assert [spec.name for spec in last.tools] == ["refund", "transfer_to_triage"]
    assert {message.role for message in last.messages} == {"user"}
    assert "triage got from look_up: <quote>It cost 40.</quote>" in last.messages[2].text
    assert [c.name for m in result.messages for c in m.calls] == ["look_up", "transfer_to_billing"]
    assert {path: usage.model_calls for path, usage in result.usage.by_agent.items()} == {
        "triage": 2,
        "triage/billing": 1,
    }


@pytest.mark.slow
def test_the_agent_that_has_the_conversation_keeps_it_until_it_hands_back(store):
    model, agent, holders = ScriptedModel([TO_BILLING, "one", "two", TO_TRIAGE, "three", "four"]), team(), []
    with SqliteStore(store) as kept:
        for text in "1234":
            agent.run_sync(text, store=kept, session="ann", model=model)
            holders.append(kept.session("ann").agent)
        first = kept.session("ann").messages[:4]
    assert holders == ["billing", "billing", "triage", "triage"]
    assert speakers(model) == ["Sort.", "Bill.", "Bill.", "Bill.", "Sort.", "Sort."]
    agent.run_sync([*first, Message.user("with no session")], model=(later := ScriptedModel(["ok"])))
    assert speakers(later) == ["Bill."]


def test_a_name_reaches_any_agent_of_the_team():
    deep = LlmAgent(name="deep one", instructions="Deep.", handoffs=["tech"])
    tech = LlmAgent(name="tech", instructions="Tech.", handoffs=["deep one"])
    agent = LlmAgent(name="triage", handoffs=[LlmAgent(name="billing", handoffs=[deep]), tech])
    to_deep, to_tech = call("transfer_to_deep_one"), call("transfer_to_tech")
    model = ScriptedModel([to_tech, to_deep, to_tech, to_deep, "Found."])
    result = SequentialAgent([agent, str.upper]).run_sync("?", model=model)
    assert (result.output, speakers(model)[1:]) == ("FOUND.", ["Tech.", "Deep.", "Tech.", "Deep."])
    assert "sequential/triage/billing/deep one" in result.usage.by_agent


@pytest.mark.slow
def test_ping_pong_stops_the_run_and_a_higher_limit_resumes_it(store):
    bouncing = FunctionModel(lambda request: TO_BILLING if request.instructions == "Sort." else TO_TRIAGE)
    stopped = team(max_handoffs=3).run_sync("?", model=bouncing, store=store)
    assert (stopped.status, stopped.stop_reason, stopped.output) == ("stopped", "max_handoffs", None)
    assert stopped.usage.model_calls == 4
    done = team().resume_sync(stopped.run_id, store=store, model=ScriptedModel(["At last."]))
    assert (done.status, done.output, done.usage.model_calls) == ("completed", "At last.", 5)
    assert team().run_sync("?", model=bouncing).usage.model_calls == 11


@pytest.mark.slow
def test_a_budget_and_an_approval_hold_across_a_handoff_and_resuming_repeats_nothing(store):
    model = ScriptedModel([TO_BILLING, call("refund", order="A1"), TO_TRIAGE, "Anything else?"])
    tight = team(guards=[Budget(model_calls=3)])
    paused = tight.run_sync("Refund A1.", model=model, store=store, session="ann")
    assert (paused.status, paused.output, paused.pending[0].path) == ("paused", None, "triage/1/billing/0/0/refund")
    stopped = tight.resume_sync(paused.run_id, store=store, model=model, answers={paused.pending[0].id: True})
    assert (stopped.status, stopped.stop_reason) == ("stopped", "budget")
    done = team(guards=[Budget(model_calls=4)]).resume_sync(paused.run_id, store=store, model=model)
    assert (done.output, done.state) == ("Anything else?", {"refunds": ["A1"]})
    model.assert_finished()


def test_only_the_first_handoff_of_a_turn_counts_and_a_check_may_block_one():
    members = [LlmAgent(name=name, instructions=name) for name in ("billing", "tech", "sales")]
    agent = LlmAgent(handoffs=members, before_tool=lambda name, _: name != "transfer_to_sales")
    model = ScriptedModel([[call("transfer_to_sales"), call("transfer_to_tech"), TO_BILLING], "ok"])
    result = agent.run_sync("?", model=model)
    assert ([r.is_error for r in result.messages[2].results], speakers(model)[-1]) == ([True, False, True], "tech")


def test_the_outer_agents_checks_cover_every_reply():
    agent = team({"check_output": lambda text: text + "!"}, check_output=str.upper)
    assert agent.run_sync("?", model=ScriptedModel([TO_BILLING, "paid"])).output == "PAID!"


def test_a_model_is_told_when_a_team_that_it_called_was_cut_short():
    inner = team({"guards": [MaxIterations(1, action="exit")]})
    model = ScriptedModel([call("triage", input="?"), TO_BILLING, call("missing"), "ok"])
    assert "cut short" in LlmAgent(tools=[inner]).run_sync("?", model=model).turns[0].observations[0].content


@pytest.mark.slow
def test_signed_thinking_goes_back_only_to_the_agent_that_made_it(store):
    script = [call("look_up", order="A1"), TO_BILLING, "one", TO_TRIAGE, call("look_up", order="A2"), "two"]
    with HostedServer(script) as server:
        for text in "12":
            result = team().run_sync(text, model=server.model("anthropic", CLAUDE), store=store, session="ann")
    assert (result.output, server.refusals) == ("two", [])
    assert [str(request.body).count("'signature'") for request in server.requests] == [0, 1, 0, 1, 2, 3]


@pytest.mark.slow
def test_in_yaml(tmp_path):
    text = """
        type: llm
        name: triage
        handoffs:
          - {type: llm, name: billing, instructions: Bill., handoffs: [triage, loop]}
          - {include: loop.yaml}
    """
    (tmp_path / "loop.yaml").write_text("{type: llm, name: loop, instructions: Loop.}")
    (file := tmp_path / "team.yaml").write_text(text)
    jsonschema.validate(yaml.safe_load(text), workflow_schema())
    model = ScriptedModel([TO_BILLING, call("transfer_to_loop"), "ok"])
    assert (loopwright.load(file).run_sync("?", model=model).output, speakers(model)[1:]) == ("ok", ["Bill.", "Loop."])


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"handoffs": [LlmAgent()]}, "a `name`"),
        ({"handoffs": [str.upper]}, "Put this `function` in `tools`"),
        ({"handoffs": [LlmAgent(name="a", check_input=len)]}, "put `check_input` on the outermost"),
        ({"handoffs": [LlmAgent(name="a b"), LlmAgent(name="a_b")]}, "give each its own name"),
        ({"handoffs": [LlmAgent(name="a")], "output_type": int}, "the same `output_type`"),
        ({"handoffs": ["me"], "name": "me"}, "to itself"),
        ({"handoffs": ["a"], "memory": "state"}, "no conversation"),
    ],
)
def test_a_team_that_cannot_work_is_refused(options, problem):
    with pytest.raises(ValidationError, match=problem):
        LlmAgent(**options)


def test_a_mistyped_name_fails_before_any_request():
    agent = LlmAgent(name="triage", handoffs=[LlmAgent(name="billing", handoffs=["traige"])])
    with pytest.raises(RunFailed, match="Did you mean 'triage'"):
        agent.run_sync("?", model=ScriptedModel([]))


def test_a_subclass_keeps_its_own_field_of_that_name():
    class Mine(LlmAgent):
        handoffs: tuple[int, ...] = (1,)

    assert Mine().run_sync("?", model=ScriptedModel(["ok"])).output == "ok"


def test_a_mistyped_name_is_refused_on_loading(tmp_path):
    text = """
        type: sequential
        steps:
          - {type: llm, name: triage, handoffs: [{type: llm, name: billing, handoffs: [traige]}]}
    """
    (file := tmp_path / "team.yaml").write_text(text)
    with pytest.raises(UsageError, match=r"team\.yaml: billing hands off to 'traige'.*Did you mean 'triage'"):
        loopwright.load(file)


@pytest.mark.anyio
async def test_a_member_finishes_with_its_answer_or_with_none_if_it_hands_over():
    async with team().stream("?", model=ScriptedModel([TO_BILLING, TO_TRIAGE, TO_BILLING, "Done."])) as events:
        outputs = [e.output async for e in events if isinstance(e, AgentFinished) and e.path.endswith("/billing")]
    assert outputs == [None, "Done."]
