"""The API's routes, for workflows and runs."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Response
from fastapi.responses import StreamingResponse

from loopwright.core.api.agent import BaseAgent, source_of
from loopwright.core.api.sessions import takes_session
from loopwright.core.base.errors import RunConflict, UnknownRun, UsageError
from loopwright.core.base.messages import Message
from loopwright.core.base.model import ModelLike
from loopwright.core.execution.questions import summarize_question
from loopwright.core.journal.sessions import Sessions
from loopwright.core.journal.store import RunInfo, Store
from loopwright.core.runtime import engine
from loopwright.core.values.conversion import preview
from loopwright.debugger.page import live_data
from loopwright.debugger.summary import overview, question_facts
from loopwright.llm import LlmAgent
from loopwright.server.advice import advise
from loopwright.server.inputs import given_to, read_upload
from loopwright.server.retrying import RESUME_BODY, asks_to_retry
from loopwright.server.runs import Runs, require_accepted
from loopwright.server.shapes import (
    Answer,
    Fork,
    Given,
    NewRun,
    NewRunFromFile,
    Question,
    Run,
    Signal,
    Workflow,
    as_json,
)
from loopwright.server.waker import Waker
from loopwright.server.workflows import Workflows
from loopwright.store.inbox import Mailing
from loopwright.store.search import RunQuery, find_runs

_MOST_COUNTED = 50


def can_chat(agent: BaseAgent) -> bool:
    """Whether the agent's input can be a conversation."""
    if not isinstance(agent, LlmAgent) or agent.history is not None or agent.input_mapping is not None:
        return False
    return agent.prompt == "${input}" and agent.memory == "conversation"


async def _run_query(
    limit: Annotated[int, Query(ge=1)] = 200,
    offset: Annotated[int, Query(ge=0)] = 0,
    search: str = "",
    status: Annotated[list[str] | None, Query()] = None,
    name: str | None = None,
    waiting: bool = False,
) -> RunQuery:
    return RunQuery(search, tuple(status or ()), name, waiting, limit, offset)


def run_routes(
    workflows: Workflows, runs: Runs, waker: Waker, store: Store, model: ModelLike | None, deps: Any
) -> APIRouter:
    """The routes under `/api`. A run's id may hold slashes, so the plain `/runs/{run_id}` comes last."""
    router = APIRouter()
    services: dict[str, Any] = {"store": store, "model": model, "deps": deps}

    async def begin(method: Any, *arguments: Any, **options: Any) -> str:
        return (await runs.begin(partial(method, *arguments, wait=True, **services | options))).run_id

    async def at_rest(run_id: str) -> RunInfo:
        await runs.released(run_id)
        return await engine.in_thread(store.info, run_id)

    async def agent_of(run_id: str) -> BaseAgent:
        return workflows.of(await at_rest(run_id))

    async def find(query: RunQuery) -> list[RunInfo]:
        if not query.waiting or isinstance(store, Mailing):
            return await engine.in_thread(find_runs, store, query)
        # Only this server knows what its live runs ask.
        every = await engine.in_thread(find_runs, store, replace(query, waiting=False, limit=None, offset=0))
        return [info for info in every if describe(info)["pending"]][query.offset :][: query.limit]

    def describe(info: RunInfo) -> dict[str, Any]:
        details, name = info.details, workflows.name_of(info)
        own_model = details.get("override_model") or details.get("model")
        return {
            **overview(info),
            "workflow": name,
            "session": details.get("session"),
            "model": ", ".join(own_model) if isinstance(own_model, list) else own_model,
            "passed_over": details.get("errors", 0),
            "advice": advise(workflows, info),
            **(runs.facts(info.run_id) if info.status == "running" else waker.facts(info)),
        }

    def describe_workflow(name: str) -> dict[str, Any]:
        source = source_of(agent := workflows.named(name))
        return {
            "name": name,
            "description": agent.description,
            "chat": can_chat(agent),
            "sessions": isinstance(store, Sessions) and takes_session(agent),
            "input": None if source.input is None else preview(source.input),
            "changed": workflows.changed(name),
            "reloads": workflows.load is not None and source.file is not None,
        }

    async def reply(run_id: str, status: int = 200) -> Response:
        return as_json(await describe_with_questions(await engine.in_thread(store.info, run_id)), status)

    async def describe_with_questions(info: RunInfo) -> dict[str, Any]:
        run, run_id = describe(info), info.run_id
        is_unlisted = info.status in ("running", "crashed") or "pending" not in info.details
        if isinstance(store, Mailing) and is_unlisted and not runs.facts(run_id):
            pending = await engine.in_thread(store.pending, run_id)
            run["pending"] = [question_facts(summarize_question(each)) for each in pending]
        return run

    async def run_called(run_id: str) -> Response | None:
        """A run whose id ends like a route, such as `orders/pending`, is not hidden by that route."""
        try:
            return await reply(run_id)
        except UnknownRun:
            return None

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
        if body.session and isinstance(store, Sessions):
            said = await engine.in_thread(store.session_records, body.session)
            if said:
                raise UsageError("with `after`, the `session` must be new: name another, or leave one of them out")
        if await agent_of(after) is not agent or (await engine.in_thread(store.info, after)).status != "completed":
            raise UsageError(f"run {after} is not a completed run of {body.workflow}: resume it, or start anew")
        earlier = await agent.resume(after, **services)  # a replay, which calls no model and no tool
        if not earlier.messages:
            raise UsageError(f"run {after} kept no conversation: start a new chat")
        return [*earlier.messages, Message.user(body.input)], {**earlier.state, **(body.state or {})}

    @router.get("/workflows", response_model=list[Workflow])
    async def list_workflows() -> Response:
        """The workflows that this server runs."""
        return as_json([describe_workflow(name) for name in workflows.by_name])

    @router.post("/workflows/{name:path}/reload", response_model=Workflow)
    async def reload_workflow(name: str) -> Response:
        """Load a workflow's files again, if they have changed. Runs that are running keep the old code."""
        await engine.in_thread(workflows.reload, name)
        return as_json(describe_workflow(name))

    @router.get("/runs", response_model=list[Run])
    async def list_runs(query: Annotated[RunQuery, Depends(_run_query)]) -> Response:
        """The store's runs, newest first, whichever process started them. `waiting` keeps those with questions."""
        found = await find(query)
        return as_json([await describe_with_questions(info) if query.waiting else describe(info) for info in found])

    @router.get("/navigation", include_in_schema=False)
    async def read_navigation(query: Annotated[RunQuery, Depends(_run_query)]) -> Response:
        """A line on each run, and how many wait. Every open page polls this, so no run is described in full."""
        listed = [
            {
                "run_id": info.run_id,
                "name": info.name,
                "status": "waiting" if info.status == "running" and runs.is_asking(info.run_id) else info.status,
                "created": info.created,
            }
            for info in await find(query)
        ]
        waiting = len(await find(RunQuery(waiting=True, limit=_MOST_COUNTED + 1)))
        return as_json({"runs": listed, "waiting": f"{_MOST_COUNTED}+" if waiting > _MOST_COUNTED else waiting})

    @router.post("/runs", status_code=201, response_model=Run)
    async def start_run(body: NewRun) -> Response:
        """Start a run."""
        agent, state = workflows.named(body.workflow), body.state
        given = [body.input] if "input" in body.model_fields_set else []
        if body.after is not None:
            messages, state = await continued(agent, body.after, body)
            given = [messages]
        return await reply(await begin(agent.stream, *given, state=state, session=body.session), 201)

    @router.post("/runs/from-file", status_code=201, response_model=Run)
    async def start_run_from_file(body: NewRunFromFile) -> Response:
        """Start a run on a data file, an image or a PDF. The reply's `advice` holds any warnings about the file."""
        agent = workflows.named(body.workflow)
        input, warnings = await engine.in_thread(read_upload, body.file)
        run = describe(
            await engine.in_thread(store.info, await begin(agent.stream, input, state=body.state, session=body.session))
        )
        return as_json(run | {"advice": "\n".join(warnings) or None}, 201)

    @router.get("/runs/{run_id:path}/input", response_model=Given)
    async def read_input(run_id: str) -> Response:
        """The input and the state that a run began with."""
        return await run_called(f"{run_id}/input") or as_json(await engine.in_thread(given_to, store, run_id))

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
        return await engine.in_thread(lambda: as_json(live_data(store, run_id)))

    @router.get("/runs/{run_id:path}/pending", response_model=list[Question])
    async def list_questions(run_id: str) -> Response:
        """The questions that a run waits on, whichever process has it."""
        if run := await run_called(f"{run_id}/pending"):
            return run
        return as_json((await describe_with_questions(await engine.in_thread(store.info, run_id)))["pending"])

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
                await require_accepted(
                    await runs.begin(partial(resume, model=workflows.model_for(info, model), wait=False))
                )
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

    @router.post("/runs/{run_id:path}/resume", response_model=Run, openapi_extra=RESUME_BODY)
    async def resume(run_id: str, retry_failed: Annotated[bool, Depends(asks_to_retry)]) -> Response:
        """Go on with a run, repeating no finished step."""
        agent = workflows.of(info := await at_rest(run_id))
        if retry_failed and info.status == "completed" and not info.details.get("errors"):
            raise UsageError(f"run {run_id} passed over no failure, so `retry_failed` has nothing to redo")
        own = workflows.model_for(info, model)
        return await reply(await begin(agent.stream_resume, run_id, retry_failed=retry_failed, model=own))

    @router.post("/runs/{run_id:path}/fork", status_code=201, response_model=Run)
    async def fork(run_id: str, body: Fork) -> Response:
        """Start a new run from a step of this one."""
        agent, own = workflows.of(info := await at_rest(run_id)), workflows.model_for(info, model)
        return await reply(await begin(agent.stream_fork, run_id, at=body.at, state=body.state, model=own), 201)

    @router.get("/runs/{run_id:path}", response_model=Run)
    async def read_run(run_id: str) -> Response:
        """A run's status, usage and pending questions."""
        return await reply(run_id)

    return router
