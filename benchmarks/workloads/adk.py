"""Google ADK: a ParallelAgent."""

from google.adk.agents import BaseAgent, ParallelAgent
from google.adk.events import Event
from google.adk.runners import InMemoryRunner
from google.genai import types

from benchmarks.workloads.common import pause

NAME, PACKAGE = "Google ADK", "google-adk"


class Branch(BaseAgent):
    async def _run_async_impl(self, ctx):
        await pause()
        yield Event(author=self.name, invocation_id=ctx.invocation_id, branch=ctx.branch)


async def fanout(steps, measured):
    root = ParallelAgent(name="fan", sub_agents=[Branch(name=f"b{number}") for number in range(steps)])
    runner, ids = InMemoryRunner(root, app_name="bench"), {"user_id": "u", "session_id": "s"}
    await runner.session_service.create_session(app_name="bench", **ids)
    message = types.Content(role="user", parts=[types.Part(text="go")])
    with measured:
        authors = {event.author async for event in runner.run_async(new_message=message, **ids)}
    return len(authors)
