"""An evaluation as a run: starting it, resuming it and reading it back."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypedDict, Unpack

from loopwright.core.api.agent import AgentLike, BaseAgent, blocking, source_of, with_source
from loopwright.core.api.context import Context
from loopwright.core.api.opening import StoreLike
from loopwright.core.api.streaming import RunStream
from loopwright.core.api.subrun import subrun
from loopwright.core.base.errors import StoreError, UnknownRun, UsageError
from loopwright.core.base.interrupts import StepFailed
from loopwright.core.base.model import ModelLike
from loopwright.core.base.results import Result
from loopwright.core.base.usage import NO_USAGE, UsageMeter
from loopwright.core.execution.inspection import agent_path_of, start_meter
from loopwright.core.execution.run import logger
from loopwright.core.journal.addresses import START
from loopwright.core.journal.store import Record, Store, own_modules
from loopwright.core.loops.recording import Recorder
from loopwright.core.strategies.guard import Guard
from loopwright.core.values.copying import copy_value
from loopwright.core.values.fingerprint import fingerprint
from loopwright.declarative import read_data
from loopwright.evaluation.cases import Cases, read_cases
from loopwright.evaluation.report import EvaluationReport, build_report
from loopwright.evaluation.scorers import Scorer, Scorers, scorers_from
from loopwright.evaluation.tunable import TunableLoop
from loopwright.evaluation.versions import version_of
from loopwright.store import open_store
from loopwright.store.codec import plain

_ROW = re.compile(r"eval/@fork/(\d+)/case/@record=(outcome|scores)")
_PARTS = {
    "cases": "other cases",
    "repeat": "another `repeat`",
    "scorers": "other scorers",
    "loop": "another stopping rule or `by_iteration`",
    "model": "another model",
    "state": "another state",
    "version": "other prompts, options or code in its agent",
}
"""What may not change when an evaluation resumes, since its scores would then be those of no one agent."""


class EvaluateOptions(TypedDict, total=False):
    """The keywords of `evaluate`."""

    scorers: Scorers | None
    repeat: int
    concurrency: int
    by_iteration: bool | None
    guards: Sequence[Guard]
    model: ModelLike | None
    deps: Any
    state: Mapping[str, Any] | None
    store: StoreLike | None
    run_id: str | None


async def evaluate(agent: AgentLike, cases: Cases, **options: Unpack[EvaluateOptions]) -> EvaluationReport:
    """Run `agent` on each case `repeat` (1) times, `concurrency` (8) at once, and score each output from 0 to 1.

    `cases` are dicts of `input` and `expected`, a file of them, or a pydantic-evals `Dataset`. `guards` limit the
    whole evaluation. With a `store`, calling again with the same `run_id` resumes. A loop's every iteration is scored
    too, by the scorers that are functions: `by_iteration=True` has judges do so as well, and False none.
    """
    evaluation = Evaluation(agent, cases, **options)
    async with evaluation.stream(only=[]) as run:
        return evaluation.report(await run.wait())


def evaluate_sync(agent: AgentLike, cases: Cases, **options: Unpack[EvaluateOptions]) -> EvaluationReport:
    """`evaluate`, for code with no event loop."""
    return blocking("evaluate", lambda: evaluate(agent, cases, **options))


def load_report(run_id: str, *, store: StoreLike, agent: BaseAgent | None = None) -> EvaluationReport:
    """The report on a stored evaluation. Only to tune with conditions of your own does it need the `agent`."""
    with _opened(store, create=False) as opened, contextlib.ExitStack() as stack:
        if agent is not None:
            stack.callback(own_modules.reset, own_modules.set(source_of(agent).modules))
        start, rows = _require_start(opened, run_id), dict[int, dict[str, Any]]()
        found = ((row, record) for record in opened.records(run_id) if (row := _ROW.fullmatch(record.address)))
        for row, record in sorted(found, key=lambda pair: pair[0][2]):  # an outcome, and then its scores
            rows.setdefault(int(row[1]), {}).update(_decoded(opened, record))
        info = opened.info(run_id)
        ending = info.details.get("message") or f"Its run is {info.status}."
        loop = TunableLoop(agent) if agent is not None and start["evaluation"]["loop"] else None
        return build_report(run_id, ending, start, rows, loop)


def start_of(store: Store, run_id: str) -> dict[str, Any] | None:
    """The plan and the cases of a stored run, if it is an evaluation."""
    if store.info(run_id).name != "eval":
        return None
    start = next(_decoded(store, record) for record in store.records(run_id) if record.address == START)["input"]
    return start if isinstance(start, dict) and start.keys() == {"evaluation", "cases"} else None


class Evaluation:
    """`evaluate` in steps, for a caller that shows the run's events."""

    def __init__(
        self,
        agent: AgentLike,
        cases: Cases,
        read: Callable[[Any], Any] = read_data,
        /,
        **options: Unpack[EvaluateOptions],
    ) -> None:
        if unknown := options.keys() - EvaluateOptions.__annotations__.keys():
            raise TypeError(
                f"unexpected keyword {min(unknown)!r}: the options are {', '.join(EvaluateOptions.__annotations__)}"
            )
        repeat, concurrency = options.get("repeat", 1), options.get("concurrency", 8)
        if not all(type(number) is int and number > 0 for number in (repeat, concurrency)):
            raise UsageError(f"`repeat` and `concurrency` are whole numbers from 1, not {repeat!r} and {concurrency!r}")
        guards = options.get("guards", ())
        if any(isinstance(each, Guard) and (each.per_iteration or each.action == "exit") for each in guards):
            raise UsageError(
                "`guards` limit the whole evaluation, which is no loop. Put a guard on iterations, or one with the "
                "action `exit`, on the agent"
            )
        agent, scorers = BaseAgent.model_validate(agent), scorers_from(options.get("scorers"))
        needs, takes = any(each.needs_expected for each in scorers), any(each.takes_expected for each in scorers)
        listed = read_cases(cases, read, needs_expected=needs, takes_expected=takes)
        wanted = options.get("by_iteration")
        tracers = [each for each in scorers if wanted or (wanted is None and not each.is_judge)]
        self._loop, no_loop = None, ""
        try:
            self._loop = TunableLoop(agent)
        except UsageError as error:
            if wanted:
                raise UsageError(f"by_iteration needs a loop, but {error}") from None
            no_loop = str(error)
        if self._loop is not None and not tracers:
            self._loop, no_loop = None, "its iterations were not scored. Set by_iteration=True (--by-iteration)"
        source = source_of(agent)
        model = options.get("model") or source.model or os.environ.get("LOOPWRIGHT_MODEL")
        versions = {each.name: each.version(model, source.override_model) for each in scorers}
        self.plan = {
            "name": "eval",
            "agent": agent.name,
            "cases": [fingerprint((case["input"], case.get("expected"))) for case in listed],
            "repeat": repeat,
            "model": version_of(source.override_model or model),
            "state": version_of({**source.state, **(options.get("state") or {})}),
            "version": version_of(agent, ignoring=("concurrency", "rate", "checkpoint_interval")),
            "scorers": list(versions),
            "versions": versions,
            "loop": self._loop and {**self._loop.describe(), "scorers": [each.name for each in tracers]},
            "no_loop": no_loop,
        }
        self._options, self._start = options, {"evaluation": self.plan, "cases": listed}
        self._work = _Work(listed, scorers, versions, tracers, self._loop)
        case = _Case(name="case", agent=agent, work=self._work)
        root = _Cases(name="eval", case=case, concurrency=concurrency, guards=guards)
        self._root = with_source(root, source)

    @contextlib.asynccontextmanager
    async def stream(self, *, only: Iterable[Any], wait: bool = False) -> AsyncIterator[RunStream]:
        """Start or resume the run. A case's question never waits for an answer, whatever `wait` says."""
        options, run_id = self._options, self._options.get("run_id")
        shared: dict[str, Any] = {
            "only": only,
            "wait": False,
            "model": options.get("model"),
            "deps": options.get("deps"),
        }
        with _opened(options.get("store"), create=True) as store:
            if store is not None and run_id is not None and self._has_begun(store, run_id):
                stream = self._root.stream_resume(run_id, store=store, **shared)
            else:
                stream = self._root.stream(
                    self._start, store=store, run_id=run_id, state=options.get("state"), **shared
                )
            async with stream as run:
                yield run

    def report(self, result: Result) -> EvaluationReport:
        """The report, once the run has ended."""
        return build_report(result.run_id, result.message, self._start, self._work.rows, self._loop)

    def _has_begun(self, store: Store, run_id: str) -> bool:
        try:
            before = _require_start(store, run_id)["evaluation"]
        except UnknownRun:
            return False
        if changed := next((words for key, words in _PARTS.items() if before[key] != self.plan[key]), None):
            raise UsageError(f"evaluation {run_id} began with {changed}. Restore that, or give a new run id")
        if store.info(run_id).status == "completed":
            logger.warning("evaluation %s had already run, so no case runs again. To run them, give a new id", run_id)
        return True


@dataclasses.dataclass
class _Work:
    cases: list[dict[str, Any]]
    scorers: list[Scorer]
    versions: dict[str, str]
    tracers: list[Scorer]
    """The scorers of a loop's every iteration."""
    loop: TunableLoop | None
    rows: dict[int, dict[str, Any]] = dataclasses.field(default_factory=dict)
    """What is known of each run of a case, also when the evaluation is cut short."""


class _Cases(BaseAgent):
    type: ClassVar[str] = "evaluation"

    case: BaseAgent
    concurrency: int

    async def execute(self, input: Any, ctx: Context) -> Any:
        slots = range(len(input["cases"]) * input["evaluation"]["repeat"])
        ctx.set_partial(lambda: None)
        await ctx.gather([(self.case, slot, slot) for slot in slots], concurrency=self.concurrency, progress=True)


class _Case(BaseAgent):
    """Runs one case, and scores it. Each has a record, so that a resumed evaluation replays neither."""

    type: ClassVar[str] = "case"

    agent: BaseAgent
    work: Any

    async def execute(self, input: int, ctx: Context) -> Any:
        work: _Work = self.work
        (repeat, index), meter = divmod(input, len(work.cases)), start_meter(ctx)
        outcome, scored = ctx.records.get("outcome"), ctx.records.get("scores", {})
        if outcome is not None:
            meter.add(outcome["usage"])
        else:
            recorder = None if work.loop is None else Recorder(f"{agent_path_of(ctx)}/{work.loop.path}", meter)
            try:
                outcome = await subrun(ctx, self.agent, copy_value(work.cases[index]["input"]), repeat, recorder)
            finally:
                work.rows[input] = {"usage": meter.total}
            outcome |= {"usage": meter.total, "recording": recorder and recorder.finish()}
            if outcome["recording"]:  # a loop that timed out leaves no count
                outcome["iterations"] = max(outcome["iterations"], len(outcome["recording"]["frames"]))
            ctx.records.put("outcome", outcome)
        work.rows[input] = row = dict(outcome)
        (meter := start_meter(ctx)).add(scored.get("scoring_usage", NO_USAGE))
        if scored.get("versions") != work.versions or scored["status"] == "unscored" or scored.get("trace_error"):
            try:
                scored = await self._score(outcome, input, scored, ctx, meter)
            finally:
                row["scoring_usage"] = meter.total
            ctx.records.put("scores", scored)
        row |= scored

    async def _score(self, outcome: dict[str, Any], slot: int, before: Any, ctx: Context, meter: UsageMeter) -> Any:
        work: _Work = self.work
        case, known, numbers = work.cases[slot % len(work.cases)], dict[Any, float](), itertools.count()
        tries = before.get("tries", 0)
        scored = {key: outcome[key] for key in ("status", "message", "usage")}
        scored |= {"tries": tries + 1, "versions": work.versions}
        for name, version in work.versions.items() if before.get("status") == "completed" else ():
            if before["versions"][name] == version:  # so a change to another scorer does not ask a judge again
                known[name, fingerprint(outcome["output"])] = before["scores"][name]

        async def score(scorer: Scorer, output: Any) -> float:
            if (key := (scorer.name, fingerprint(output))) not in known:
                # A judge's reply or failure is recorded, so a changed judge and a later try have keys of their own.
                place = f"score{next(numbers)}-{work.versions[scorer.name][:6]}{'+' * tries}"
                try:
                    known[key] = await scorer.score(output, case, ctx, place)
                except (Exception, SystemExit) as error:
                    cause = error.summary if isinstance(error, StepFailed) else f"{type(error).__name__}: {error}"
                    raise _Unscored(f"the scorer {scorer.name!r} failed on {output!r:.80}: {cause}") from error
            return known[key]

        scores = scored["scores"] = dict.fromkeys((each.name for each in work.scorers), 0.0)
        for scorer in work.scorers if outcome["status"] == "completed" else ():
            try:
                scores[scorer.name] = await score(scorer, outcome["output"])
            except _Unscored as error:
                scored |= {"status": "unscored", "message": f"T{str(error)[1:]}"}
        if work.loop is not None and scored["status"] != "unscored":
            try:
                trace, outputs = work.loop.trace(outcome, seed=slot)
                trace["scores"] = {each.name: [await score(each, out) for out in outputs] for each in work.tracers}
                scored["trace"] = trace
            except Exception as error:
                scored["trace_error"] = f"in an earlier iteration of case {slot % len(work.cases)}, {error}"
        return scored | {"scoring_usage": meter.total}


class _Unscored(Exception):
    """A scorer gave no score."""


def _require_start(store: Store, run_id: str) -> dict[str, Any]:
    if (start := start_of(store, run_id)) is None:
        raise UsageError(f"run {run_id} is not an evaluation: give the id of one, or for a new one an unused id")
    return start


def _decoded(store: Store, record: Record) -> Any:
    """A record's value, with the user's objects as plain data if their classes are not at hand."""
    try:
        return store.decode(record.data)
    except StoreError:  # the record of a case's scores has its usage too
        return {key: value for key, value in plain.read(record.data, store).items() if key != "usage"}


@contextlib.contextmanager
def _opened(store: Any, *, create: bool) -> Iterator[Any]:
    with (
        open_store(store, create=create)
        if isinstance(store, str | os.PathLike)
        else contextlib.nullcontext(store) as it
    ):
        yield it
