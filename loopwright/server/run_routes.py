"""The API for workflows and runs."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Header, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from loopwright.core import engine
from loopwright.core.agent import BaseAgent
from loopwright.core.errors import RunConflict, UsageError
from loopwright.core.messages import Message
from loopwright.core.model import Model
from loopwright.core.store import RunInfo, Store
from loopwright.core.templates import as_text
from loopwright.debugger.reading import to_json
from loopwright.debugger.summary import overview, summarize
from loopwright.llm import LlmAgent
from loopwright.server.runs import Runs, Workflows

T = TypeVar("T")


class Body(BaseModel):
    """A request's body, in which a mistyped field is refused."""

    model_config = ConfigDict(extra="forbid")


class NewRun(Body):
    """Without `input`, the workflow file's own is used."""

    workflow: str
    input: Any = None
    state: dict[str, Any] | None = None


class Chat(Body):
    """A message to an LLM agent. `after` is the completed run whose conversation it continues."""

    workflow: str
    message: str = Field(pattern=r"\S")
    after: str | None = None


class Answer(Body):
    """For an approval, `value` is true, false or an edited input."""

    id: str
    value: Any


class Fork(Body):
    """`at` is the step or iteration to redo from, such as `refine/3`."""

    at: str
    state: dict[str, Any] | None = None


class Begun(BaseModel):
    """The run that the request started or acted on."""

    run_id: str


def as_json(value: Any) -> Response:
    """A response that can hold any text, even one that is not valid Unicode."""
    return Response(to_json(value), media_type="application/json")


def _chats(agent: BaseAgent) -> bool:
    """Whether the agent's input can be a conversation."""
    if not isinstance(agent, LlmAgent) or agent.history is not None or agent.input_mapping is not None:
        return False
    return agent.prompt == "${input}" and agent.memory == "conversation"


def run_routes(workflows: Workflows, runs: Runs, store: Store, model: Model | str | None, deps: Any) -> APIRouter:
    """The routes under `/api`. A run's id may hold slashes, so the plain `/runs/{run_id}` comes last."""
    router = APIRouter()
    services: dict[str, Any] = {"store": store, "model": model, "deps": deps}

    async def stored(read: Callable[..., T], *arguments: Any) -> T:
        return await engine.in_thread(read, *arguments)

    async def begin(method: Any, *arguments: Any, wait: bool = True, **options: Any) -> Begun:
        return Begun(run_id=await runs.begin(partial(method, *arguments, wait=wait, **services, **options)))

    def describe(info: RunInfo) -> dict[str, Any]:
        facts = overview(info)
        pending = runs.waiting(info.run_id) or facts["pending"]
        return {**facts, "workflow": workflows.name_of(info), "pending": pending, "live": info.run_id in runs.live}

    @router.get("/workflows")
    async def list_workflows() -> Response:
        """The workflows that this server runs."""
        return as_json(
            [
                {
                    "name": name,
                    "description": agent.description,
                    "chat": _chats(agent),
                    "input": None if agent._source.input is None else as_text(agent._source.input),
                }
                for name, agent in workflows.by_name.items()
            ]
        )

    @router.get("/runs")
    async def list_runs(limit: Annotated[int, Query(ge=1)] = 200, offset: Annotated[int, Query(ge=0)] = 0) -> Response:
        """The store's runs, newest first, whichever process started them."""
        return as_json([describe(info) for info in (await stored(store.runs))[offset : offset + limit]])

    @router.post("/runs", status_code=201)
    async def start_run(body: NewRun) -> Begun:
        """Start a run."""
        given = [body.input] if "input" in body.model_fields_set else []
        return await begin(workflows.named(body.workflow).stream, *given, state=body.state)

    @router.post("/chat", status_code=201)
    async def chat(body: Chat) -> Begun:
        """Start a run that answers a message."""
        agent, messages, state = workflows.named(body.workflow), [], None
        if not _chats(agent):
            raise UsageError(f"{body.workflow} cannot chat: that takes an LLM agent with no `prompt` of its own")
        if body.after is not None:
            info = await stored(store.info, body.after)
            if info.status != "completed" or workflows.of(info) is not agent:
                raise UsageError(
                    f"run {body.after} is not a completed run of {body.workflow}: resume it, or start anew"
                )
            earlier = await agent.resume(body.after, **services)  # a replay, which calls no model and no tool
            if not earlier.messages:
                raise UsageError(f"run {body.after} kept no conversation: start a new chat")
            messages, state = earlier.messages, earlier.state
        return await begin(agent.stream, [*messages, Message.user(body.message)], state=state)

    @router.get("/runs/{run_id:path}/events", response_class=StreamingResponse)
    async def follow_run(run_id: str, last_event_id: Annotated[int, Header()] = 0) -> Response:
        """Server-sent events, until the run ends. The status is 204 if this server holds none of the run's."""
        if (feed := runs.feeds.get(run_id)) is None:
            await stored(store.info, run_id)
            return Response(status_code=204)
        return StreamingResponse(feed.read(last_event_id), media_type="text/event-stream")

    @router.get("/runs/{run_id:path}/report")
    async def read_report(run_id: str) -> Response:
        """The data of the run's report."""
        return await stored(lambda: as_json(summarize(store, run_id)))

    @router.post("/runs/{run_id:path}/answers")
    async def answer(run_id: str, body: Answer) -> Begun:
        """Answer a question. A paused run is resumed with the answer."""
        if run_id in runs.live:
            runs.live[run_id].answer(body.id, body.value)
            return Begun(run_id=run_id)
        agent = workflows.of(await stored(store.info, run_id))
        return await begin(agent.stream_resume, run_id, wait=False, answers={body.id: body.value})

    @router.post("/runs/{run_id:path}/cancel")
    async def cancel(run_id: str) -> Begun:
        """Stop a run, in whichever process it is. It can be resumed."""
        if run_id in runs.live:
            runs.live[run_id].cancel()
        elif not await stored(store.cancel, run_id):
            raise RunConflict(f"run {run_id} has already ended")
        return Begun(run_id=run_id)

    @router.post("/runs/{run_id:path}/resume")
    async def resume(run_id: str) -> Begun:
        """Go on with a run, repeating no finished step."""
        return await begin(workflows.of(await stored(store.info, run_id)).stream_resume, run_id)

    @router.post("/runs/{run_id:path}/fork", status_code=201)
    async def fork(run_id: str, body: Fork) -> Begun:
        """Start a new run from a step of this one."""
        agent = workflows.of(await stored(store.info, run_id))
        return await begin(agent.stream_fork, run_id, at=body.at, state=body.state)

    @router.get("/runs/{run_id:path}")
    async def read_run(run_id: str) -> Response:
        """A run's status, usage and pending questions."""
        return as_json(describe(await stored(store.info, run_id)))

    return router
