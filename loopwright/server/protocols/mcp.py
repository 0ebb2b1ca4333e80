"""Each workflow as an MCP tool. Questions go to the client's user, and to its model only if the operator allows it."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Collection, Mapping
from importlib.metadata import version
from typing import Any, TextIO, get_args, get_type_hints

import anyio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from starlette.applications import Starlette
from starlette.routing import Route

from loopwright.core.api.agent import BaseAgent, source_of
from loopwright.core.base.errors import LoopwrightError, UsageError, hint
from loopwright.core.base.events import Progress
from loopwright.core.base.media import Media, media_in
from loopwright.core.base.results import Pending
from loopwright.core.execution.questions import summarize_question
from loopwright.core.execution.tool_calls import read_arguments, spec_of
from loopwright.core.values.conversion import Converter
from loopwright.llm.signatures import Form
from loopwright.server.protocols.host import Attending, Host, Outcome, as_tool, encodable, open_questions, wording

Context = ServerRequestContext[Any, Any]

RESUME = "resume_run"
_KINDS = get_args(get_type_hints(Pending)["kind"])
_PROGRESS_GAP = 0.1
_FORM_LIFETIME = 7 * 24 * 3600


def _server(host: Host, model_answers: Collection[str]) -> Server[Any]:
    """A server for either transport. `model_answers` has the kinds of question that a tool's caller may answer."""
    tools = _Tools(host, model_answers)
    server = Server("loopwright", version=version("loopwright"), on_list_tools=tools.list, on_call_tool=tools.call)
    sealing = RequestStateSecurity.ephemeral(ttl=_FORM_LIFETIME)
    server.middleware.append(RequestStateBoundary(sealing, default_audience=server.name))
    return server


def mount_mcp(
    app: Starlette, host: Host, model_answers: Collection[str], max_bytes: int
) -> StreamableHTTPSessionManager:
    """Add the route `/mcp`, which the app's gate guards. It answers while the manager runs."""
    sessions = StreamableHTTPSessionManager(_server(host, model_answers), max_request_body_size=max_bytes)
    app.router.routes.append(Route("/mcp", StreamableHTTPASGIApp(sessions)))
    return sessions


async def serve_stdio(host: Host, model_answers: Collection[str], stdout: TextIO) -> None:
    """Serve one client, until it closes stdin."""
    server = _server(host, model_answers)
    async with host.runs.open(), stdio_server(stdout=anyio.wrap_file(stdout)) as (read, write):
        await server.run(read, write, server.create_initialization_options())


class _Tools:
    def __init__(self, host: Host, model_answers: Collection[str]) -> None:
        for kind in set(model_answers).difference(_KINDS):
            raise UsageError(f"{kind!r} is no kind of question.{hint(kind, _KINDS)}")
        self._host, self._model_answers = host, set(model_answers)
        answers: dict[str, Any] = {"answers": (dict[str, Any], {})} if model_answers else {}
        self._resume_form = Form({"run_id": (str, ...), **answers})
        self._agents: dict[str, BaseAgent] = {}
        for workflow, agent in host.workflows.by_name.items():
            name = re.sub(r"[^A-Za-z0-9_-]", "_", workflow)[-64:]  # what every model provider accepts
            if name == RESUME or self._agents.setdefault(name, agent) is not agent:
                raise UsageError(f"two MCP tools would be called {name!r}: rename {workflow}")
        self._inputs = {name: as_tool(agent) for name, agent in self._agents.items()}

    async def list(self, ctx: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        tools = [
            types.Tool(name=name, description=agent.description or f"Run {name}.", input_schema=self._schema(name))
            for name, agent in self._agents.items()
        ]
        about = "Go on with a paused run, or get its result once a person has answered its questions."
        resume = types.Tool(name=RESUME, description=about, input_schema=self._resume_form.schema)
        return types.ListToolsResult(tools=[*tools, resume])

    async def call(
        self, ctx: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        if params.name != RESUME and params.name not in self._agents:
            raise MCPError(types.INVALID_PARAMS, f"No tool is called {params.name!r}.{hint(params.name, self._agents)}")
        try:
            return await self._converse(ctx, params)
        except LoopwrightError as error:
            return types.CallToolResult(content=[types.TextContent(text=encodable(str(error)))], is_error=True)

    async def _converse(
        self, ctx: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        """Run, and put each pause's questions to the user, until the run ends or one is left unanswered."""
        progress, may_ask = _Progress(ctx), _shows_forms(ctx)
        if params.request_state is None:
            attending = await self._begin(params.name, params.arguments or {})
        else:  # the same call again, with the forms filled in
            attending, may_ask = await self._answered(params.request_state, params.input_responses or {})
        while True:
            outcome = await progress.follow(attending)
            run_id, forms = outcome.result.run_id, {each.id: _form(each) for each in outcome.result.pending}
            if not (forms and may_ask) or outcome.refusals:
                return self._reply(outcome)
            if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:  # in which a server sends no requests
                requests: Any = {id: types.ElicitRequest(params=form) for id, form in forms.items()}
                return types.InputRequiredResult(input_requests=requests, request_state=run_id)
            replies = {}
            with contextlib.suppress(MCPError):  # the client could not ask, which leaves the question pending
                for id, form in forms.items():
                    replies[id] = await ctx.session.elicit_form(form.message, form.requested_schema, ctx.request_id)
            attending, may_ask = await self._answered(run_id, replies)

    async def _begin(self, name: str, arguments: dict[str, Any]) -> Attending:
        try:
            if name != RESUME:
                is_default = not arguments and "required" not in self._schema(name)
                given = [] if is_default else [read_arguments(self._inputs[name], arguments)["input"]]
                return self._host.start(self._agents[name], *given)
            read = self._resume_form.read(arguments)
        except ValueError as error:
            raise UsageError(f"Invalid arguments for {name}: {error}") from None
        info, answers = await self._host.info(read["run_id"]), read.get("answers", {})
        allowed = {id for id, kind in open_questions(info).items() if kind in self._model_answers}
        for id in answers.keys() - allowed:
            raise UsageError(f"{id!r} is no pending question that you may answer. Call {RESUME} without it.")
        return self._host.resume(info, answers)

    async def _answered(self, run_id: str, replies: Mapping[str, Any]) -> tuple[Attending, bool]:
        """The run, resumed with what the user gave, and whether that was an answer to every question."""
        info, answers = await self._host.info(run_id), {}
        kinds = open_questions(info)
        for id, reply in replies.items():
            if isinstance(reply, types.ElicitResult):
                kind = kinds.get(id)  # None if it has closed meanwhile, which the outcome will report
                given = (reply.content or {}).get("answer") if reply.action == "accept" else None
                if given is not None and (kind in ("question", None) or isinstance(given, bool)):
                    answers[id] = given
                elif reply.action == "decline" and kind in ("approval", "guard", None):
                    answers[id] = False
        return self._host.resume(info, answers), kinds.keys() <= answers.keys()

    def _schema(self, name: str) -> dict[str, Any]:
        schema = dict(spec_of(self._inputs[name]).parameters)
        if source_of(self._agents[name]).input is not None or not schema["properties"]["input"]:
            del schema["required"]  # it has an input of its own, or takes anything
        return schema

    def _reply(self, outcome: Outcome) -> types.CallToolResult:
        result, output = outcome.result, outcome.output
        texts = [] if outcome.status == "completed" and output is not None else [outcome.message]
        for each in result.pending:
            who = f"Answer in `answers` of {RESUME}" if each.kind in self._model_answers else "Only a person may answer"
            texts.append(f"{who} (id {each.id}): {wording(each)}")
        if outcome.status == "paused":
            texts.append(f"It has not finished. Tell the user. To go on, call {RESUME} with run_id {result.run_id}.")
        if output is not None:
            texts.append(output if isinstance(output, str) else json.dumps(output, ensure_ascii=False))
        media = () if output is None else media_in(Converter(gaps=[]).content(result.output))
        facts = {"run_id": result.run_id, "status": outcome.status, "message": outcome.message, "output": output}
        facts["pending"] = encodable(list(map(summarize_question, result.pending)))
        facts["wake_at"] = result.wake_at and result.wake_at.isoformat()
        return types.CallToolResult(
            content=[*(types.TextContent(text=text) for text in texts), *map(_attachment, media)],
            structured_content=facts,
            is_error=outcome.status != "completed",
        )


class _Progress:
    """MCP has one rising number for a call, so it counts the iterations of all loops, and the text says the rest."""

    def __init__(self, ctx: Context) -> None:
        self._session, self._count, self._quiet_until = ctx.session, 0, 0.0

    async def follow(self, attending: Attending) -> Outcome:
        async with attending as attended:
            async for event in attended.events:
                if isinstance(event, Progress) and not event.replayed:
                    self._count += 1
                    if (now := anyio.current_time()) >= self._quiet_until:
                        self._quiet_until = now + _PROGRESS_GAP
                        text = f"{event.path}: {event.iteration}" + f" of {event.total}" * (event.total is not None)
                        await self._session.report_progress(self._count, message=encodable(text))
            return attended.outcome()


def _shows_forms(ctx: Context) -> bool:
    elicitation = getattr(ctx.session.client_capabilities, "elicitation", None)
    return elicitation is not None and (elicitation.form is not None or elicitation.url is None)


def _form(pending: Pending) -> types.ElicitRequestFormParams:
    field = {"type": "string", "title": "Answer"} if pending.kind == "question" else {"type": "boolean", "title": "Yes"}
    schema = {"type": "object", "properties": {"answer": field}, "required": ["answer"]}
    return types.ElicitRequestFormParams(message=wording(pending), requested_schema=schema)


def _attachment(media: Media) -> types.ContentBlock:
    if media.media_type.startswith("image/"):
        return types.ImageContent(data=media.base64, mime_type=media.media_type)
    file = types.BlobResourceContents(uri=f"urn:sha256:{media.digest}", blob=media.base64, mime_type=media.media_type)
    return types.EmbeddedResource(resource=file)
