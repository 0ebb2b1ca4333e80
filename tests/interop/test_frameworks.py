"""`as_agent` with real Pydantic AI agents and LangGraph graphs, on scripted models."""

import asyncio
import itertools
import operator
import subprocess
import sys
from typing import Annotated, TypedDict

import anyio
import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Send, interrupt
from opentelemetry.sdk.trace import TracerProvider
from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, ModelResponse, RequestUsage, RunContext, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel as CannedModel

import loopwright as lw
from loopwright.events import TextDelta
from loopwright.guards import Budget


@pytest.fixture(autouse=True)
def no_hosted_tracing(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


def pydantic_agent(asked, *, endless=False):
    def reply(messages, info):
        asked.append(messages[0].parts[-1].content)
        part = ToolCallPart("look", {}) if endless else TextPart(f"v{len(asked)}")
        return ModelResponse([part], usage=RequestUsage(input_tokens=100, output_tokens=10))

    def look() -> str:
        return "nothing"

    return Agent(FunctionModel(reply), tools=[look], name="editor")


def chat_model(asked, *, endless=False):
    def reply(number):
        asked.append(number)
        calls = [{"name": "look", "args": {}, "id": f"c{number}"}] * endless
        usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
        return AIMessage(f"draft {number}", tool_calls=calls, usage_metadata=usage)

    # Parallel nodes ask from several threads at once, which a generator refuses.
    return GenericFakeChatModel(messages=map(reply, itertools.count(1)))


def one_node(node, state=MessagesState, **options):
    return StateGraph(state).add_node("only", node).add_edge(START, "only").compile(**options)


def graph(asked, *, endless=False, style="async", **options):
    model = chat_model(asked, endless=endless)

    @tool
    def look() -> str:
        """Look around."""
        return "nothing"

    def sync(state):
        return {"messages": [model.invoke(state["messages"])]}

    async def blocking(state):
        return sync(state)

    async def awaiting(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    built = StateGraph(MessagesState).add_node("ask", {"async": awaiting, "sync": sync, "blocking": blocking}[style])
    if endless:
        built.add_node("tools", ToolNode([look])).add_edge("ask", "tools").add_edge("tools", "ask")
    return built.add_edge(START, "ask").compile(**options)


CHAT = {"messages": ["Go."]}
each_framework = pytest.mark.parametrize(
    ("build", "input"),
    [
        pytest.param(pydantic_agent, "Go.", id="pydantic_ai"),
        *(
            pytest.param(lambda asked, style=style, **more: graph(asked, style=style, **more), CHAT, id=style)
            for style in ("async", "sync", "blocking")
        ),
    ],
)


@each_framework
def test_as_a_loops_body_it_stops_at_a_budget_and_resumes(build, input, store):
    def limited(calls):
        return lw.LoopAgent(lw.as_agent(build(asked)), max_iterations=5, guards=[Budget(model_calls=calls)])

    asked = []
    result = limited(3).run_sync(input, store=store)
    assert (result.status, result.stop_reason, result.iterations, len(asked)) == ("stopped", "budget", 3, 3)
    result = limited(5).resume_sync(result.run_id, store=store)
    assert (result.status, len(asked), result.usage.model_calls, result.usage.tokens) == ("completed", 5, 5, 550)


@each_framework
@pytest.mark.parametrize(("limit", "calls"), [({"model_calls": 3}, 3), ({"tokens": 400}, 4), ({"tool_calls": 1}, 2)])
def test_a_budget_stops_it_in_the_middle_of_its_own_loop(build, input, limit, calls):
    asked = []
    result = lw.as_agent(build(asked, endless=True), guards=[Budget(**limit)], retry=2).run_sync(input)
    assert (result.status, result.stop_reason) == ("stopped", "budget")
    assert (len(asked), result.usage.model_calls, result.usage.tokens) == (calls, calls, calls * 110)


@each_framework
def test_usage_is_counted_once_with_no_guard(build, input):
    usage = lw.as_agent(build([]), name="step").run_sync(input).usage
    assert (usage.model_calls, usage.tokens, usage.usd, list(usage.by_agent)) == (1, 110, None, ["step"])


@each_framework
def test_a_dollar_budget_refuses_a_model_with_no_price(build, input):
    with pytest.raises(lw.RunFailed, match="no known price"):
        lw.as_agent(build([], endless=True), guards=[Budget(usd=1)]).run_sync(input)


def test_branches_inside_a_graph_share_the_budget():
    class Votes(TypedDict):
        votes: Annotated[list, operator.add]

    async def vote(state):
        return {"votes": [(await model.ainvoke("Vote.")).text]}

    asked = []
    model = chat_model(asked)
    fan = StateGraph(Votes).add_node(vote).add_conditional_edges(START, lambda state: [Send("vote", state)] * 20)
    result = lw.as_agent(fan.compile(), guards=[Budget(model_calls=7)]).run_sync({"votes": []})
    assert (result.status, result.usage.model_calls) == ("stopped", 7)
    assert 0 < len(asked) <= 7  # the stop cancels those that have begun


def test_a_delegate_that_shares_usage_is_counted():
    asked = []
    delegate, boss = pydantic_agent(asked), Agent(CannedModel())

    @boss.tool
    async def consult(ctx: RunContext) -> str:
        return (await delegate.run(ctx.deps, usage=ctx.usage)).output

    assert lw.as_agent(boss).run_sync("Go.", deps="Why?").usage.model_calls == 3
    assert asked == ["Why?"]


def test_a_typed_output_feeds_back_as_json():
    class Draft(BaseModel):
        text: str

    heard = []
    agent = Agent(CannedModel(custom_output_args={"text": "hi"}), output_type=Draft)
    agent.instructions(lambda ctx: heard.append(ctx.prompt))
    assert lw.LoopAgent(lw.as_agent(agent), max_iterations=2).run_sync("Go.").output == Draft(text="hi")
    assert "".join(heard[-1].split()) == '{"text":"hi"}'


@pytest.mark.parametrize(
    ("build", "input"),
    [(lambda: Agent(CannedModel(custom_output_text="draft 1")), "Go."), (lambda: graph([]), CHAT)],
)
def test_text_is_streamed(build, input):
    async def read():
        async with lw.as_agent(build(), name="step").stream(input, only=[TextDelta]) as run:
            return [event async for event in run], run.result

    events, result = asyncio.run(read())
    assert len(events) > 1
    assert ("".join(event.text for event in events), events[0].path) == ("draft 1", "step")
    assert result.usage.tokens > 0


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda hang: Agent(FunctionModel(hang)), one_node])
def test_a_timeout_cancels_it_and_waits_for_its_clean_up(wrap):
    async def hang(state, info=None):
        try:
            await asyncio.Event().wait()
        finally:
            with anyio.CancelScope(shield=True):
                await asyncio.sleep(0.01)
            ended.append(True)

    ended = []
    assert lw.as_agent(wrap(hang), timeout=0.7, fallback=lambda _: list(ended)).run_sync(CHAT).output == [True]


def test_its_spans_nest_in_ours(monkeypatch):
    from opentelemetry import trace

    monkeypatch.setattr(trace, "get_tracer_provider", TracerProvider)
    step = lw.as_agent(one_node(lambda state: {"messages": [trace.get_current_span().name]}), name="step")
    assert step.run_sync(CHAT).output["messages"][-1].text == "invoke_agent step"


def test_a_checkpointer_starts_afresh_unless_it_is_given_a_thread():
    def length(compiled):
        step = lw.as_agent(compiled)
        return [len(step.run_sync(CHAT).output["messages"]) for _ in range(2)]

    assert length(graph([], checkpointer=InMemorySaver())) == [2, 2]
    assert length(graph([], checkpointer=InMemorySaver()).with_config(configurable={"thread_id": "a"})) == [2, 4]


def test_waiting_for_a_person_is_refused():
    with pytest.raises(lw.UsageError, match="interrupts at ask"):
        lw.as_agent(graph([], interrupt_before=["ask"]))
    with pytest.raises(lw.RunFailed, match=r"interrupt \['Sure\?'\] cannot be answered"):
        lw.as_agent(one_node(lambda state: interrupt("Sure?"))).run_sync(CHAT)
    agent = Agent(CannedModel(), output_type=[str, DeferredToolRequests])
    agent.tool_plain(name="pay", requires_approval=True)(lambda: "paid")
    with pytest.raises(lw.RunFailed, match="deferred call of pay"):
        lw.as_agent(agent).run_sync("Go.")


def test_other_slips_are_named():
    with pytest.raises(lw.UsageError, match="not compiled"):
        lw.as_agent(StateGraph(MessagesState))
    with pytest.raises(lw.UsageError, match="not a str"):
        lw.as_agent("agent")
    with pytest.raises(ValueError, match="`cache` cannot tell"):
        lw.as_agent(graph([]), cache=True)
    with pytest.raises(lw.RunFailed, match="needs asyncio"):
        anyio.run(lw.as_agent(graph([])).run, CHAT, backend="trio")


def test_temporal_refuses_it_before_the_run():
    from loopwright.temporal import Host

    with pytest.raises(lw.UsageError, match=r"loop/editor cannot run on Temporal.*as_agent"):
        Host(lw.LoopAgent(lw.as_agent(pydantic_agent([]))))


def test_a_python_file_is_loaded_by_its_root_agent(tmp_path):
    (file := tmp_path / "agent.py").write_text("import pydantic_ai\nroot_agent = pydantic_ai.Agent('test')")
    assert lw.load(file).run_sync("Go.").usage.model_calls == 1
    with pytest.raises(lw.RunFailed, match="override-model cannot reach"):
        lw.load(file, override_model=CannedModel()).run_sync("Go.")
    file.write_text("agent = 1")
    with pytest.raises(lw.UsageError, match="has no `root_agent`"):
        lw.load(file)


@pytest.mark.slow
def test_no_framework_is_imported_until_it_is_used():
    code = "import sys, loopwright; loopwright.as_agent, loopwright.load; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"google.adk", "langchain_core", "langgraph", "pydantic_ai"}.isdisjoint(loaded)


@pytest.mark.parametrize(
    ("kind", "word", "cure"),
    [
        (lw.SequentialAgent, "sub_agents", "write steps="),
        (lw.ParallelAgent, "sub_agents", "write agents="),
        (lw.LoopAgent, "sub_agents", "write body=SequentialAgent"),
        (lw.LlmAgent, "instruction", "write instructions="),
    ],
)
def test_adks_spellings_get_a_hint(kind, word, cure):
    with pytest.raises(ValueError, match=f"(?s)ADK's word: {cure}.*as_agent"):
        kind(**{word: "x"})


def test_a_tool_context_parameter_gets_a_hint(recwarn):
    def search(query: str, tool_context: str): ...

    lw.tool(search)
    assert not recwarn
    with pytest.warns(UserWarning, match="call the parameter `ctx`"):
        lw.tool(lambda query, tool_context: query, name="search")
