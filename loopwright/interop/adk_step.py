"""The leaves in which ADK runs one of its agents, or a workflow agent's callback."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncGenerator
from typing import Any, ClassVar

from google.adk import agents as adk
from google.adk.agents.run_config import StreamingMode
from google.adk.apps import App
from google.adk.events import Event
from google.adk.plugins import BasePlugin, PluginManager
from google.adk.runners import Runner

from loopwright.core.api.context import Context
from loopwright.core.base.errors import UsageError
from loopwright.core.base.model import ModelError
from loopwright.core.base.usage import Usage
from loopwright.core.runtime.resources import current_resources
from loopwright.interop.adk_session import Conversation, OneSession, Services
from loopwright.interop.foreign import Meter, _ForeignAgent

NO_EDITS = "an ADK agent reads the conversation, which an edit would not reach: answer true or false"
_EMPTY_REPLY = "MODEL_RETURNED_NO_CONTENT"
"""Not a failure: a model often has nothing to add after a tool call."""


class _AdkStep(_ForeignAgent):
    """Gives the agent's last reply. If it says nothing, that is the reply before, which is the input."""

    type: ClassVar[str] = "adk_step"

    agent: Any
    services: Services
    branch: str | None
    is_root: bool = False

    async def _work(self, input: Any, ctx: Context, meter: Meter) -> Any:
        return await self._converse(self.agent, input, ctx, meter)

    def _check_edit(self, original: Any, edited: Any) -> Any:
        raise ValueError(NO_EDITS)

    async def _converse(self, agent: Any, reply: Any, ctx: Context, meter: Meter) -> Any:
        conversation, hooks = Conversation(ctx), _Hooks(meter)
        session = conversation.load(self.services)
        streaming: set[str] = set()
        last = None
        async with current_resources() as resources:
            root = getattr(self.agent, "root_agent", self.agent)
            resources.get((Runner, id(root)), lambda: self._runner(root, session), Runner.close)  # for its toolsets
            async with contextlib.aclosing(self._events(agent, session, hooks, meter.streams)) as events:
                async for event in events:
                    if event.partial or event.author not in streaming:  # a streamed reply comes again, whole
                        for part in _parts(event.content):
                            await meter.say(part.text, thinking=bool(part.thought))
                    if event.partial:
                        streaming.add(event.author)
                        continue
                    streaming.discard(event.author)
                    _refuse_waiting(event)
                    last = event if event.content or event.error_code else last
                    reply = _text(event.content) or (reply if event.output is None else event.output)
        if last is not None and last.error_code not in (None, _EMPTY_REPLY):
            raise ModelError(f"{last.author} ended with {last.error_code}: {last.error_message or 'no more is known'}")
        conversation.save(session)
        return reply

    async def _events(self, agent: Any, session: Any, hooks: _Hooks, stream: bool) -> AsyncGenerator[Event, None]:
        """Run `agent` as ADK would in its place: a root through a runner, and a sub-agent on its parent's context."""
        services, opening = self.services, session.events[0]
        config = (services.run_config or adk.RunConfig()).model_copy(update={"max_llm_calls": 0})  # a Budget has it
        if stream and "streaming_mode" not in config.model_fields_set and _hides_fragments(agent):
            config.streaming_mode = StreamingMode.SSE
        if self.is_root:
            session.events.clear()  # the runner adds the message
            events = self._runner(agent, session, hooks).run_async(
                user_id=session.user_id, session_id=session.id, new_message=opening.content, run_config=config
            )
        else:
            context = adk.InvocationContext(
                **self._services(session),
                plugin_manager=PluginManager([hooks]),
                invocation_id=opening.invocation_id,
                user_content=opening.content,
                branch=self.branch,
                agent=agent,
                session=session,
                run_config=config,
            )
            events = agent.run_async(context)
        async with contextlib.aclosing(events):
            async for event in events:
                if not self.is_root:
                    await hooks.on_event_callback(invocation_context=context, event=event)
                    await context.session_service.append_event(session, event)
                yield event

    def _runner(self, agent: Any, session: Any, *plugins: _Hooks) -> Runner:
        app = App.model_construct(name=session.app_name, root_agent=agent, plugins=list(plugins))
        return Runner(app=app, **self._services(session))

    def _services(self, session: Any) -> dict[str, Any]:
        given = {name: service for name, service in vars(self.services).items() if name.endswith("_service")}
        return {**given, "session_service": OneSession(session)}


class _AdkCallback(_AdkStep):
    """Runs one callback of a workflow agent. Gives the last reply, and whether the agent is to go on."""

    type: ClassVar[str] = "adk_callback"

    callback: str

    async def _work(self, input: Any, ctx: Context, meter: Meter) -> Any:
        shown = ("name", "description", "parent_agent", "sub_agents", self.callback)
        stand_in = _StandIn(name=self.agent.name).model_copy(update={name: getattr(self.agent, name) for name in shown})
        return await self._converse(stand_in, input, ctx, meter), stand_in.was_reached


class _StandIn(adk.BaseAgent):  # type: ignore[misc]
    was_reached: bool = False

    async def _run_async_impl(self, ctx: Any) -> AsyncGenerator[Event, None]:
        self.was_reached = True
        return
        yield


class _Hooks(BasePlugin):  # type: ignore[misc]
    """A plugin, which also reaches the agents inside an `AgentTool`. An agent has one request open in a branch."""

    def __init__(self, meter: Meter) -> None:
        super().__init__("loopwright")
        self._meter = meter

    async def before_model_callback(self, *, callback_context: Any, llm_request: Any) -> None:
        prompt = str(llm_request.config.system_instruction or "") + "".join(map(_text, llm_request.contents))
        await self._meter.begin_request(
            _asker(callback_context), (llm_request.model or "").replace("/", ":", 1), prompt
        )

    async def after_model_callback(self, *, callback_context: Any, llm_response: Any) -> None:
        if llm_response.partial:
            return

        def count(*kinds: str) -> int:
            return sum(getattr(llm_response.usage_metadata, f"{kind}_token_count", None) or 0 for kind in kinds)

        sent, received = count("prompt", "tool_use_prompt"), count("candidates", "thoughts")
        tokens = Usage(sent, received, count("cached_content"), usd=None)
        self._meter.end_request(_asker(callback_context), tokens, _text(llm_response.content))

    async def on_model_error_callback(self, *, callback_context: Any, **more: Any) -> None:
        self._meter.end_request(_asker(callback_context), Usage(usd=0.0))

    async def on_event_callback(self, *, invocation_context: Any, event: Event) -> None:
        if not event.partial:  # if the request is still open, one of the agent's callbacks answered for the model
            self._meter.drop_request((event.invocation_id, event.branch, event.author))

    async def before_tool_callback(self, *, tool: Any, **more: Any) -> None:
        if not getattr(tool, "include_plugins", True):
            self._meter.abort(UsageError(f"{tool.name} would spend unseen: remove its `include_plugins=False`"))
        await self._meter.begin_tool()


def _asker(context: Any) -> tuple[str, str | None, str]:
    return context.invocation_id, context.branch, context.agent_name


def _hides_fragments(agent: Any) -> bool:
    """Whether none of the user's code would notice that replies are streamed."""
    is_plain = type(agent) is adk.LlmAgent and not agent.after_model_callback
    return is_plain and all(map(_hides_fragments, agent.sub_agents))


def _refuse_waiting(event: Event) -> None:
    if waiting := [call.name for call in event.get_function_calls() if call.id in (event.long_running_tool_ids or ())]:
        raise UsageError(
            f"{event.author} waits for an answer to {waiting[0]}, and long-running tools, confirmations and "
            "sign-ins cannot be answered here: give its step `needs_approval`, or ask in a HumanAgent before it"
        )


def _parts(content: Any) -> list[Any]:
    return (content and content.parts) or []


def _text(content: Any) -> str:
    return "".join(part.text or "" for part in _parts(content) if not part.thought)
