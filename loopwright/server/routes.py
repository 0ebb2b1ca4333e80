"""The API's routes, for workflows, runs and artifacts."""

from functools import partial
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Header, Query, Response
from fastapi.responses import StreamingResponse

from loopwright.core.api.agent import BaseAgent, source_of
from loopwright.core.api.sessions import takes_session
from loopwright.core.base.errors import RunConflict, UsageError
from loopwright.core.base.messages import Message
from loopwright.core.base.model import ModelLike
from loopwright.core.execution.questions import summarize_question
from loopwright.core.journal.sessions import Sessions
from loopwright.core.journal.store import RunInfo, Store
from loopwright.core.runtime import engine
from loopwright.core.values.conversion import preview
from loopwright.debugger.summary import overview, question_facts, summarize
from loopwright.llm import LlmAgent
from loopwright.server.runs import Runs, Workflows, require_accepted
from loopwright.server.shapes import Answer, Edit, Fork, NewRun, Question, Run, Signal, Workflow, as_json
from loopwright.server.waker import Waker
from loopwright.store.inbox import Mailing
from loopwright.tools.artifact_store import Artifact, ArtifactInfo, ArtifactStore


def can_chat(agent: BaseAgent) -> bool:
    """Whether the agent's input can be a conversation."""
    if not isinstance(agent, LlmAgent) or agent.history is not None or agent.input_mapping is not None:
        return False
    return agent.prompt == "${input}" and agent.memory == "conversation"


def run_routes(
    workflows: Workflows, runs: Runs, waker: Waker, store: Store, model: ModelLike | None, deps: Any
) -> APIRouter:
    """The routes under `/api`. A run's id may hold slashes, so the plain `/runs/{run_id}` comes last."""
    router = APIRouter()
    services: dict[str, Any] = {"store": store, "model": model, "deps": deps}

    async def begin(method: Any, *arguments: Any, **options: Any) -> str:
        return (await runs.begin(partial(method, *arguments, wait=True, **services, **options))).run_id

    async def agent_of(run_id: str) -> BaseAgent:
        await runs.released(run_id)
        return workflows.of(await engine.in_thread(store.info, run_id))

    def describe(info: RunInfo) -> dict[str, Any]:
        live = runs.facts(info.run_id) if info.status == "running" else waker.facts(info)
        return {**overview(info), "workflow": workflows.name_of(info), "session": info.details.get("session"), **live}

    async def reply(run_id: str, status: int = 200) -> Response:
        return as_json(await describe_with_questions(run_id), status)

    async def describe_with_questions(run_id: str) -> dict[str, Any]:
        run = describe(info := await engine.in_thread(store.info, run_id))
        is_unlisted = info.status in ("running", "crashed") or "pending" not in info.details
        if isinstance(store, Mailing) and is_unlisted and not runs.facts(run_id):
            pending = await engine.in_thread(store.pending, run_id)
            run["pending"] = [question_facts(summarize_question(each)) for each in pending]
        return run

    def inbox() -> Mailing:
        if not isinstance(store, Mailing):
            raise UsageError(f"{type(store).__name__} has no inbox: use SqliteStore or PostgresStore")
        return store

    async def continued(agent: BaseAgent, after: str, body: NewRun) -> tuple[list[Message], dict[str, Any]]:
        """The input and the state of a run that adds a message to an earlier one's conversation."""
        if not can_chat(agent):
            raise UsageError(f"{body.workflow} cannot chat: that takes an LLM agent with no `prompt` of its own")
        if not (isinstance(body.input, str) and body.input.strip()):
            raise UsageError("with `after`, the `input` is the next message: give some text")
        if await agent_of(after) is not agent or (await engine.in_thread(store.info, after)).status != "completed":
            raise UsageError(f"run {after} is not a completed run of {body.workflow}: resume it, or start anew")
        earlier = await agent.resume(after, **services)  # a replay, which calls no model and no tool
        if not earlier.messages:
            raise UsageError(f"run {after} kept no conversation: start a new chat")
        return [*earlier.messages, Message.user(body.input)], {**earlier.state, **(body.state or {})}

    @router.get("/workflows", response_model=list[Workflow])
    async def list_workflows() -> Response:
        """The workflows that this server runs."""
        return as_json(
            [
                {
                    "name": name,
                    "description": agent.description,
                    "chat": can_chat(agent),
                    "sessions": isinstance(store, Sessions) and takes_session(agent),
                    "input": None if (input := source_of(agent).input) is None else preview(input),
                }
                for name, agent in workflows.by_name.items()
            ]
        )

    @router.get("/runs", response_model=list[Run])
    async def list_runs(limit: Annotated[int, Query(ge=1)] = 200, offset: Annotated[int, Query(ge=0)] = 0) -> Response:
        """The store's runs, newest first, whichever process started them."""
        return as_json([describe(info) for info in (await engine.in_thread(store.runs))[offset : offset + limit]])

    @router.post("/runs", status_code=201, response_model=Run)
    async def start_run(body: NewRun) -> Response:
        """Start a run."""
        agent, state = workflows.named(body.workflow), body.state
        given = [body.input] if "input" in body.model_fields_set else []
        if body.after is not None and body.session is not None:
            raise UsageError("a run goes on from `after` or from a `session`: give only one")
        if body.after is not None:
            messages, state = await continued(agent, body.after, body)
            given = [messages]
        return await reply(await begin(agent.stream, *given, state=state, session=body.session), 201)

    @router.get("/runs/{run_id:path}/events", response_class=StreamingResponse)
    async def follow_run(run_id: str, last_event_id: Annotated[int, Header()] = 0) -> Response:
        """Server-sent events, until the run ends. The status is 204 if this server holds none of the run's."""
        if (feed := runs.feeds.get(run_id)) is None:
            await engine.in_thread(store.info, run_id)
            return Response(status_code=204)
        return StreamingResponse(feed.read(last_event_id), media_type="text/event-stream")

    @router.get("/runs/{run_id:path}/report", include_in_schema=False)
    async def read_report(run_id: str) -> Response:
        """The data of the run's report. It is for the page alone, and changes with it."""
        return await engine.in_thread(lambda: as_json(summarize(store, run_id)))

    @router.get("/runs/{run_id:path}/pending", response_model=list[Question])
    async def list_questions(run_id: str) -> Response:
        """The questions that a run waits on, whichever process has it."""
        return as_json((await describe_with_questions(run_id))["pending"])

    @router.post("/runs/{run_id:path}/signal", status_code=202, response_model=Run, responses={200: {"model": Run}})
    async def signal(run_id: str, body: Signal) -> Response:
        """Send a signal, whichever process has the run. The status is 200 if its `key` was sent before."""
        is_new = await engine.in_thread(inbox().signal, run_id, body.name, body.value, body.key)
        waker.look_now()
        return await reply(run_id, 202 if is_new else 200)

    @router.post("/runs/{run_id:path}/answer", response_model=Run, responses={202: {"model": Run}})
    async def answer(run_id: str, body: Answer) -> Response:
        """Answer a question. A paused run is resumed with the answer, and pauses again at any other.

        If the run is not this server's to resume, the answer goes to its inbox, and the status is 202.
        """
        if (run := runs.waiting(run_id)) is not None:
            run.answer(body.id, body.value)
            return await reply(run_id)
        info = await engine.in_thread(store.info, run_id)
        if workflows.name_of(info) is not None or info.status not in ("paused", "running", "crashed"):
            resume = partial((await agent_of(run_id)).stream_resume, run_id, answers={body.id: body.value}, **services)
            try:
                await require_accepted(await runs.begin(partial(resume, wait=False)))
                return await reply(run_id)
            except RunConflict:
                if not isinstance(store, Mailing):
                    raise
        await engine.in_thread(inbox().answer, run_id, body.id, body.value)
        return await reply(run_id, 202)

    @router.post("/runs/{run_id:path}/cancel", response_model=Run)
    async def cancel(run_id: str) -> Response:
        """Ask a run to stop, in whichever process it is. It can be resumed."""
        if not (runs.cancel(run_id) or await engine.in_thread(store.cancel, run_id)):
            raise RunConflict(f"run {run_id} has already ended")
        return await reply(run_id)

    @router.post("/runs/{run_id:path}/resume", response_model=Run)
    async def resume(run_id: str) -> Response:
        """Go on with a run, repeating no finished step."""
        return await reply(await begin((await agent_of(run_id)).stream_resume, run_id))

    @router.post("/runs/{run_id:path}/fork", status_code=201, response_model=Run)
    async def fork(run_id: str, body: Fork) -> Response:
        """Start a new run from a step of this one."""
        agent = await agent_of(run_id)
        return await reply(await begin(agent.stream_fork, run_id, at=body.at, state=body.state), 201)

    @router.get("/runs/{run_id:path}", response_model=Run)
    async def read_run(run_id: str) -> Response:
        """A run's status, usage and pending questions."""
        return await reply(run_id)

    return router


def artifact_routes(artifacts: ArtifactStore) -> APIRouter:
    """The routes under `/api/artifacts`."""
    router = APIRouter()

    @router.get("")
    def list_artifacts(run_id: str | None = None) -> list[ArtifactInfo]:
        """The latest version of each artifact, newest first."""
        return artifacts.list(run_id=run_id)

    @router.get("/{id}")
    def read_artifact(id: int, version: int | None = None) -> Artifact:
        """One version, by default the latest."""
        return artifacts.get(id, version)

    @router.get("/{id}/download", response_class=Response)
    def download_artifact(id: int, version: int | None = None) -> Response:
        """The exact content, as a file that no browser shows as a page."""
        artifact = artifacts.get(id, version)
        headers = {"content-disposition": f"attachment; filename*=UTF-8''{quote(artifact.file_name)}"}
        return Response(artifact.content, headers=headers, media_type="application/octet-stream")

    @router.patch("/{id}")
    def edit_artifact(id: int, body: Edit) -> Artifact:
        """Save a new version."""
        return artifacts.update(id, body.content, title=body.title, base_version=body.base_version)

    @router.delete("/{id}", status_code=204)
    def delete_artifact(id: int) -> None:
        """Delete an artifact with all its versions."""
        artifacts.delete(id)

    return router
