"""Programs written for the real google-adk, with scripted models. Each function builds a fresh one."""

import asyncio
import json

from google.adk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.events import Event, EventActions
from google.adk.models import BaseLlm, LlmResponse
from google.adk.tools import AgentTool, ToolContext, exit_loop
from google.adk.workflow import Workflow
from google.genai import types
from pydantic import BaseModel

PROGRAMS = {}
requests = []


def program(build):
    PROGRAMS[build.__name__] = build
    return build


def call(name, **args):
    return types.Part.from_function_call(name=name, args=args)


def said(text):
    return types.Content(role="model", parts=[types.Part(text=text)])


class Scripted(BaseLlm):
    """Gives its replies in order, and then repeats the last. A function is called for its reply."""

    model: str = "gemini-2.5-flash"
    replies: list
    asked: int = 0

    async def generate_content_async(self, llm_request, stream=False):
        requests.append(json.loads(llm_request.model_dump_json(include={"model", "contents", "config"}, fallback=repr)))
        reply = self.replies[min(self.asked, len(self.replies) - 1)]
        self.asked += 1
        reply = await reply() if callable(reply) else reply
        if isinstance(reply, LlmResponse):
            yield reply
            return
        for word in reply.split(" ") if stream and isinstance(reply, str) else ():
            yield LlmResponse(content=said(word), partial=True)
        usage = types.GenerateContentResponseUsageMetadata(prompt_token_count=100, candidates_token_count=10)
        content = said(reply) if isinstance(reply, str) else types.Content(role="model", parts=[reply])
        yield LlmResponse(content=content, usage_metadata=usage)


def llm(name, *replies, **options):
    return LlmAgent(name=name, model=Scripted(replies=list(replies)), **{"instruction": f"Be {name}.", **options})


def sequence(*agents, name="steps", **options):
    return SequentialAgent(name=name, sub_agents=list(agents), **options)


def loop(*agents, name="refine", **options):
    return LoopAgent(name=name, sub_agents=list(agents), **options)


def parallel(*agents, name="fan", **options):
    return ParallelAgent(name=name, sub_agents=list(agents), **options)


def note(text: str, tool_context: ToolContext) -> dict:
    """Keep a note."""
    tool_context.state["notes"] = [*tool_context.state.get("notes", []), f"{tool_context.agent_name}: {text}"]
    tool_context.state["temp:last"] = text
    return {"kept": len(tool_context.state["notes"])}


def count(key):
    def callback(callback_context):
        callback_context.state[key] = callback_context.state.get(key, 0) + 1

    return callback


class Checker(BaseAgent):
    """The usual custom agent: it ends the loop once a grade passes."""

    async def _run_async_impl(self, ctx):
        passed = ctx.session.state["grade"]["score"] >= 8
        actions = EventActions(escalate=passed, state_delta={"events_seen": len(ctx.session.events)})
        yield Event(author=self.name, invocation_id=ctx.invocation_id, branch=ctx.branch, actions=actions)


class Grade(BaseModel):
    score: int


def grader(*scores):
    return llm("grader", *(json.dumps({"score": score}) for score in scores), output_schema=Grade, output_key="grade")


@program
def writer_and_critic():
    writer = llm("writer", "v1", "v2", "v3", instruction="Write on {topic}. Mind: {advice?}", output_key="draft")
    critic = llm("critic", "longer", "shorter", call("exit_loop"), tools=[exit_loop], output_key="advice")
    return sequence(loop(writer, critic, max_iterations=9), llm("editor", "final", instruction="Edit {draft}"))


@program
def custom_checker():
    return loop(llm("writer", "a", "b"), grader(3, 9), Checker(name="check"), llm("coach", "try again"))


@program
def tool_context_and_temporary_state():
    first = llm("first", call("note", text="one"), call("note", text="two"), "noted", tools=[note])
    return sequence(first, llm("second", call("note", text="3"), "ok", instruction="{notes} {temp:last}", tools=[note]))


@program
def model_and_tool_callbacks():
    def cached(callback_context, llm_request):
        llm_request.append_instructions(["Be brief."])
        return LlmResponse(content=said("from the cache")) if callback_context.state.get("tools") else None

    def shout(callback_context, llm_response):
        if text := llm_response.content.parts[0].text:
            return LlmResponse(content=said(text.upper()))

    def before_tool(tool, args, tool_context):
        args["text"] += "!"
        tool_context.state["tools"] = [tool.name]

    hooks = {"before_tool_callback": before_tool, "after_tool_callback": lambda tool_response, **_: {"was": "seen"}}
    asker = llm("asker", call("note", text="hi"), tools=[note], before_model_callback=cached, output_key="a", **hooks)
    return loop(asker, llm("loud", "quiet", after_model_callback=shout, output_key="b"), max_iterations=2)


@program
def callbacks_on_workflow_agents():
    def sign(callback_context):
        return said(f"{callback_context.agent_name} heard {callback_context.user_content.parts[0].text}")

    worker = llm("worker", "done", instruction="Round {rounds}", after_agent_callback=count("worked"))
    inner = sequence(worker, name="round", before_agent_callback=[count("rounds"), count("also")])
    return sequence(
        loop(inner, max_iterations=2, after_agent_callback=sign),
        llm("last", "bye"),
        before_agent_callback=count("begun"),
        after_agent_callback=count("ended"),
    )


@program
def a_callback_skips_its_agent():
    skipped = loop(
        llm("never", "no"),
        before_agent_callback=lambda callback_context: said("skipped"),
        after_agent_callback=count("after"),
    )
    return sequence(skipped, llm("next", "yes", output_key="next"))


@program
def nested_fan_out():
    left = sequence(llm("l1", "left 1"), llm("l2", "left 2", output_key="left"), name="left")
    right = loop(parallel(llm("r1", "right", output_key="right"), name="deep"), max_iterations=2)
    return sequence(llm("plan", "the plan"), parallel(left, right), llm("join", "both", include_contents="none"))


@program
def a_join_sees_every_branch():
    return sequence(parallel(llm("a", "A", output_key="a"), llm("b", "B", output_key="b")), llm("join", "AB"))


@program
def escalating_leaves_every_loop_but_finishes_a_sequence():
    stop = llm("stop", "not yet", call("exit_loop"), tools=[exit_loop])
    inner = loop(sequence(stop, llm("tidy", "tidied"), name="pair"), llm("inner_rest", "i"), name="inner")
    again = loop(llm("again", "more", output_key="again"), name="second", max_iterations=2)
    return sequence(loop(inner, llm("outer_rest", "o"), name="outer"), again)


@program
def agent_tool_and_transfer():
    expert = llm("expert", call("note", text="deep"), "42", tools=[note], output_key="fact")
    billing = llm("billing", "refunded", description="Refunds.", output_key="refund")
    replies = call("expert", request="why?"), call("transfer_to_agent", agent_name="billing")
    return sequence(llm("desk", *replies, tools=[AgentTool(expert)], sub_agents=[billing]), llm("close", "closed"))


@program
def custom_agent_with_a_loop_inside():
    class Flow(BaseAgent):
        async def _run_async_impl(self, ctx):
            for agent in self.sub_agents * 2:
                async for event in agent.run_async(ctx):
                    yield event

    inside = loop(llm("teller", "a", "b", "c", "d", output_key="story"), max_iterations=2)
    return sequence(Flow(name="flow", sub_agents=[inside]), llm("reader", "fine", instruction="{story}"))


@program
def llm_agent_at_the_root():
    pipeline = sequence(llm("one", "1", output_key="one"), llm("two", "2", output_key="two"))
    replies = call("note", text="root"), call("transfer_to_agent", agent_name="steps")
    return llm("router", *replies, tools=[note], sub_agents=[pipeline], before_agent_callback=count("user:visits"))


@program
def artifacts_and_changes_in_place():
    async def save(text: str, tool_context: ToolContext) -> int:
        tool_context.state["seen"].append(text)
        return await tool_context.save_artifact("poem.txt", types.Part(text=text))

    saver = llm("saver", call("save", text="hoot"), "saved", tools=[save])
    return sequence(saver, llm("reader", "read", instruction="{artifact.poem.txt} {seen}"))


@program
def a_graph_workflow():
    return Workflow(name="graph", edges=[("START", llm("one", "1", output_key="one"), llm("two", "2"))])


@program
def empty_workflow_agents():
    never = loop(llm("never", "no"), max_iterations=0)
    return sequence(never, parallel(before_agent_callback=count("fan")), llm("only", "yes"))


async def forever():
    await asyncio.Event().wait()
