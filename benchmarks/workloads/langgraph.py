"""LangGraph: nodes that route by `Command`, which is faster than a conditional edge."""

import operator
from typing import Annotated, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send

from benchmarks.workloads.common import DATABASE, pause

NAME, PACKAGE = "LangGraph", "langgraph"


class Counter(TypedDict):
    count: int


async def loop(steps, measured, saver=None):
    async def step(state):
        count = state["count"] + 1
        return Command(update={"count": count}, goto="step" if count < steps else END)

    graph = StateGraph(Counter).add_node("step", step).add_edge(START, "step").compile(checkpointer=saver)
    config = {"recursion_limit": steps + 10, "configurable": {"thread_id": "t"}}
    with measured:
        state = await graph.ainvoke({"count": 0}, config, durability=saver and "sync")
    return state["count"]


async def loop_durable(steps, measured):
    async with AsyncSqliteSaver.from_conn_string(DATABASE) as saver:
        await saver.setup()
        return await loop(steps, measured, saver)


async def fanout(steps, measured):
    class Results(TypedDict):
        results: Annotated[list, operator.add]

    async def scatter(state):
        return [Send("branch", number) for number in range(steps)]

    async def branch(number):
        await pause()
        return {"results": [number]}

    graph = StateGraph(Results).add_node("branch", branch).add_conditional_edges(START, scatter).compile()
    with measured:
        state = await graph.ainvoke({"results": []})
    return len(set(state["results"]))


async def tool_loop(steps, measured):
    calls = []

    async def noop() -> str:
        """Do nothing."""
        calls.append(None)
        return "ok"

    class Scripted(BaseChatModel):
        _llm_type = "scripted"

        def _generate(self, messages, **kwargs):
            assert len(messages) == 2 * len(calls) + 1
            call = {"name": "noop", "args": {}, "id": f"c{len(calls)}"}
            reply = AIMessage("", tool_calls=[call]) if len(calls) < steps else AIMessage("done")
            return ChatResult(generations=[ChatGeneration(message=reply)])

        async def _agenerate(self, messages, **kwargs):  # spares it a thread
            return self._generate(messages)

    model = Scripted()

    async def think(state):
        reply = await model.ainvoke(state["messages"])
        return Command(update={"messages": [reply]}, goto="tools" if reply.tool_calls else END)

    builder = StateGraph(MessagesState).add_node("think", think).add_node("tools", ToolNode([noop]))
    graph = builder.add_edge(START, "think").add_edge("tools", "think").compile()
    with measured:
        state = await graph.ainvoke({"messages": ["go"]}, {"recursion_limit": 2 * steps + 10})
    assert state["messages"][-1].content == "done"
    return len(calls)
