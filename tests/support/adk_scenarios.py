"""Run by a Python that has google-adk and Loopwright. Writes what each scenario saw, or its traceback, as JSON."""

import asyncio
import json
import os
import signal
import sys
import traceback
from pathlib import Path

from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.artifacts import InMemoryArtifactService
from google.adk.models import LLMRegistry, LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool, FunctionTool, exit_loop
from google.adk.tools.base_toolset import BaseToolset
from google.genai import types
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import loopwright as lw
from loopwright.accumulators import Best
from loopwright.cli import main
from loopwright.conditions import Plateau
from loopwright.events import TextDelta
from loopwright.guards import Budget, Stuck
from tests.support.adk_programs import (
    PROGRAMS,
    Scripted,
    call,
    count,
    forever,
    grader,
    llm,
    loop,
    note,
    parallel,
    requests,
    said,
    sequence,
)

SCENARIOS = {}


def scenario(run):
    SCENARIOS[run.__name__] = run
    return run


def start_state():
    return {"topic": "owls", "seen": ["start"]}


def askers():
    return [request["config"]["labels"]["adk_agent_name"] for request in requests]


def taken():
    """The requests so far, by agent, since neither side promises which of two branches asks first."""
    by_agent = {}
    for name, request in zip(askers(), requests, strict=True):
        by_agent.setdefault(name, []).append(request)
    requests.clear()
    return by_agent


async def under_adk(root):
    runner = InMemoryRunner(root, app_name="test")
    session = await runner.session_service.create_session(app_name="test", user_id="user", state=start_state())
    message, output = types.Content(role="user", parts=[types.Part(text="Go.")]), None
    async for event in runner.run_async(user_id="user", session_id=session.id, new_message=message):
        output = "".join(part.text or "" for part in (event.content and event.content.parts) or ()) or output
    session = await runner.session_service.get_session(app_name="test", user_id="user", session_id=session.id)
    return {"requests": taken(), "state": session.state, "output": output}


def both_ways(build):
    def ours(**options):
        agent = lw.as_agent(build(), artifact_service=InMemoryArtifactService())
        result = agent.run_sync("Go.", state=start_state(), **options)
        return {"requests": taken(), "state": result.state, "output": result.output}, result

    seen = {"adk": asyncio.run(under_adk(build())), "plain": ours()[0]}
    seen["stored"], result = ours(store="runs.db")
    return {**seen, "model_calls": result.usage.model_calls}


@scenario
def killed():
    """First, so that the process forks while it has one thread."""

    def build(doomed):
        async def judge():
            if doomed and askers().count("critic") == 2:
                os.kill(os.getpid(), signal.SIGKILL)
            return "again" if len(requests[-1]["contents"]) < 8 else call("exit_loop")

        writer = llm("writer", "a draft", output_key="draft", before_agent_callback=count("drafts"))
        refine = loop(writer, llm("critic", judge, tools=[exit_loop]), before_agent_callback=count("loops"))
        return sequence(parallel(llm("a", "A"), llm("b", "B")), refine, llm("editor", "final"))

    if not (child := os.fork()):
        lw.as_agent(build(True)).run_sync("Go.", state=start_state(), store="killed.db", run_id="k")
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    result = lw.as_agent(build(False)).resume_sync("k", store="killed.db")
    resumed = {"askers": askers(), "requests": taken(), "state": result.state, "calls": result.usage.model_calls}
    return {"status": status, "resumed": resumed, "adk": asyncio.run(under_adk(build(False)))}


def ending(result):
    figures = {"calls": result.usage.model_calls, "tokens": result.usage.tokens, "usd": result.usage.usd}
    return {"ended": [result.status, result.stop_reason, result.output], "askers": askers(), **figures}


@scenario
def our_condition_on_the_root():
    root = loop(llm("writer", "a", "b", "c", "d", output_key="draft"), grader(3, 7, 5, 5), max_iterations=9)
    until = Plateau("state.grade.score", mode="max", patience=2)
    result = lw.as_agent(root, until=until, accumulator=Best("state.grade.score")).run_sync("Go.")
    return {**ending(result), "iterations": result.iterations, "keys": sorted(result.state)}


@scenario
def our_guard_on_an_inner_loop():
    root = sequence(loop(llm("writer", "a", "b", "c")), llm("editor", "final"))
    overrides = {"refine": {"guards": [Budget(model_calls=2, action="exit")]}}
    result = lw.as_agent(root, overrides=overrides).run_sync("Go.")
    return {**ending(result), "loop": result.loops["steps/refine"].stop_reason}


def endless():
    inner = llm("inner", call("note", text="x"), tools=[note])
    return sequence(llm("outer", call("inner", request="?"), tools=[AgentTool(inner)]))


@scenario
def budgets():
    limits = {"model_calls": 3, "tokens": 400, "tool_calls": 2, "usd": 0.0002}
    seen = {}
    for name, limit in limits.items():
        requests.clear()
        seen[name] = ending(lw.as_agent(endless(), guards=[Budget(**{name: limit})]).run_sync("Go."))
    return seen


@scenario
def usage_in_a_second_response():
    class Late(Scripted):
        async def generate_content_async(self, llm_request, stream=False):
            yield LlmResponse(content=said("First,"))
            async for response in super().generate_content_async(llm_request):
                yield response

    return ending(lw.as_agent(LlmAgent(name="late", model=Late(replies=["second."]))).run_sync("Go."))


@scenario
def stuck():
    return ending(lw.as_agent(loop(llm("writer", "same"), max_iterations=9), guards=[Stuck()]).run_sync("Go."))


@scenario
def approval():
    root = sequence(loop(llm("critic", "fine", call("exit_loop"), tools=[exit_loop])), llm("publisher", "published"))
    agent = lw.as_agent(root, overrides={"publisher": {"needs_approval": True}})
    paused = agent.run_sync("Go.", store="runs.db")
    try:
        edit = agent.resume_sync(paused.run_id, store="runs.db", answers={paused.pending[0].id: "edited"}).status
    except lw.InvalidAnswer as error:
        edit = str(error)
    result = agent.resume_sync(paused.run_id, store="runs.db", answers={paused.pending[0].id: True})
    return {"first": paused.status, "edit": edit, **ending(result)}


@scenario
def inside_our_loop():
    def iterations(root):
        result = lw.LoopAgent(lw.as_agent(root), max_iterations=4).run_sync("Go.", store="runs.db")
        return [result.iterations, result.stop_reason, result.state]

    def critic():
        return llm("critic", "again", call("exit_loop"), tools=[exit_loop])

    return [iterations(critic()), iterations(loop(critic()))]


@scenario
def stopped_and_resumed():
    def build(limit):
        root = loop(llm("writer", "a"), max_iterations=4)
        return lw.as_agent(root, guards=[Budget(model_calls=limit)], checkpoint_interval=1)

    first = build(3).run_sync("Go.", store="runs.db")
    ended = ending(build(4).resume_sync(first.run_id, store="runs.db"))
    return {"first": first.status, "history": [len(request["contents"]) for request in requests], **ended}


@scenario
def streamed():
    async def read():
        root = sequence(llm("plain", "one two"), llm("watched", "three four", after_model_callback=lambda **_: None))
        async with lw.as_agent(root).stream("Go.", only=[TextDelta]) as run:
            return [[event.path, event.text] async for event in run]

    return asyncio.run(read())


@scenario
def cancelled():
    seen = []

    async def hang():
        try:
            await forever()
        finally:
            seen.append("model cancelled")

    class Tools(BaseToolset):
        async def get_tools(self, readonly_context=None):
            return []

        async def close(self):
            seen.append("toolset closed")

    root = loop(llm("slow", "quick", hang, tools=[Tools()]))
    agent = lw.as_agent(root, overrides={"slow": {"timeout": 1.5}}, fallback=lambda _: "gave up")
    return [agent.run_sync("Go.").output, *seen]


@scenario
def many_at_once():
    agent = lw.MapAgent(lw.as_agent(sequence(llm("a", "A"), llm("b", "B"))))
    result = agent.run_sync(["x", "y"], store="runs.db")
    heard = sorted([r["contents"][0]["parts"][0]["text"], len(r["contents"])] for r in taken()["b"])
    return {"heard": heard, "output": result.output, "state": result.state}


@scenario
def refusals():
    def clash():
        return parallel(llm("a", "A", output_key="same"), llm("b", "B", output_key="same"))

    hidden = AgentTool(llm("hidden", "x"), include_plugins=False)
    confirmed = FunctionTool(note, require_confirmation=True)
    attempts = {
        "plugins": lambda: lw.as_agent(App(name="a", root_agent=llm("a", "A"), plugins=[BasePlugin("p")])),
        "unknown name": lambda: lw.as_agent(sequence(loop(llm("a", "A"))), overrides={"refin": {"until": "True"}}),
        "not a loop": lambda: lw.as_agent(sequence(llm("a", "A")), until="True"),
        "over": lambda: lw.as_agent(loop(llm("a", "A")), over=[1]),
        "confirmation": lambda: lw.as_agent(llm("a", call("note", text="x"), tools=[confirmed])),
        "unseen": lambda: lw.as_agent(llm("a", call("hidden", request="x"), tools=[hidden])),
        "blocked": lambda: lw.as_agent(sequence(llm("a", "A"), llm("b", LlmResponse(error_code="SAFETY")))),
        "clash": lambda: lw.as_agent(clash()),
        "artifacts": lambda: lw.as_agent(PROGRAMS["artifacts_and_changes_in_place"]()),
    }
    seen = {}
    for name, build in attempts.items():
        try:
            seen[name] = f"no error: {build().run_sync('Go.', state=start_state())}"
        except (lw.LoopwrightError, ValueError) as error:
            seen[name] = str(error)
    return seen


@scenario
def from_the_docs():
    """The page's files are in the current folder."""
    scripts = {"gemini-3.5-flash": ["Owls hoot."], "gemini-3.8-flash": ['{"score": 4}', '{"score": 9}']}
    LLMRegistry.resolve = staticmethod(lambda name: Scripted)
    LLMRegistry.new_llm = staticmethod(lambda name: Scripted(model=name, replies=scripts[name]))
    seen = {}
    for file in ("poet/agent.py", "poet/tuned.py"):
        requests.clear()
        sys.argv = ["loopwright", "run", file, "--input", "Owls"]
        try:
            main()
        except SystemExit as exit:
            seen[file] = [exit.code, askers()]
    return seen


@scenario
def spans():
    """Last, since a tracer cannot be removed."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    lw.as_agent(loop(llm("writer", "a"), max_iterations=1)).run_sync("Go.")
    by_id = {span.context.span_id: span for span in exporter.get_finished_spans()}
    span, chain = next(span for span in by_id.values() if span.name.startswith("generate_content")), []
    while span is not None:
        chain.insert(0, span.name)
        span = span.parent and by_id[span.parent.span_id]
    return chain


if __name__ == "__main__":
    first, *rest = SCENARIOS.items()
    outcomes = {}
    for name, run in [first, *((name, lambda b=build: both_ways(b)) for name, build in PROGRAMS.items()), *rest]:
        requests.clear()
        try:
            outcomes[name] = {"saw": run()}
        except Exception:
            outcomes[name] = {"error": traceback.format_exc()}
    Path("outcomes.json").write_text(json.dumps(outcomes), encoding="utf-8")
