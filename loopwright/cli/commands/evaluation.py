"""The commands that measure a workflow: `eval` and `tune`."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from loopwright.cli import options
from loopwright.cli.commands.runs import existing_store
from loopwright.cli.options import DEFAULT_STORE
from loopwright.cli.output import scores
from loopwright.cli.output.live import Display
from loopwright.cli.output.terminal import Terminal
from loopwright.cli.running import inputs
from loopwright.cli.running.invocation import EXIT_CODES, Invocation
from loopwright.cli.running.otel import exporting
from loopwright.cli.running.stream import follow
from loopwright.conditions import Condition, LlmJudge
from loopwright.core.api.agent import BaseAgent, source_of
from loopwright.core.base.errors import RunFailed, UsageError
from loopwright.core.values.conversion import JsonConverter
from loopwright.declarative import load, read_data
from loopwright.declarative.code.references import References
from loopwright.declarative.yaml.document import Document
from loopwright.evaluation import compare, load_report, match
from loopwright.evaluation.report import comparable_scorers
from loopwright.evaluation.running import Evaluation
from loopwright.evaluation.tunable import problem_in
from loopwright.guards import Budget


def eval(
    file: options.WorkflowFile,
    cases: Annotated[Path, Option(metavar="FILE", help="Rows of `input` and `expected`: JSON Lines, CSV or YAML.")],
    scorer: Annotated[
        list[str] | None, Option(metavar="FILE.py:NAME", help="A scorer, in place of `match`. Repeatable.")
    ] = None,
    judge: Annotated[str | None, Option(metavar="QUESTION", help="Score by a model's yes or no.")] = None,
    repeat: Annotated[int, Option(metavar="N", min=1, help="How often to run each case.")] = 1,
    concurrency: Annotated[int, Option(metavar="N", min=1, help="How many cases to run at once.")] = 8,
    budget: Annotated[
        list[str] | None, Option(metavar="UNIT=LIMIT", help="Limit usd, tokens, model_calls or tool_calls. Repeatable.")
    ] = None,
    by_iteration: Annotated[
        bool | None, Option(help="Whether to score every iteration. By default, only functions do.", show_default=False)
    ] = None,
    against: Annotated[str | None, Option(metavar="RUN_ID", help="Compare with this evaluation.")] = None,
    min_score: Annotated[
        float | None, Option(metavar="SCORE", min=0, max=1, help="Exit with 1 if a mean score is lower.")
    ] = None,
    decimal: Annotated[str | None, Option(metavar="MARK", help="The CSV file's decimal mark, if in doubt.")] = None,
    state: options.State = None,
    model: options.ModelName = None,
    override_model: options.OverrideModel = None,
    store: options.StorePath = DEFAULT_STORE,
    run_id: Annotated[str | None, Option(metavar="ID", help="The id of a new evaluation, or of one to resume.")] = None,
    allow_import: options.AllowImport = None,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
    quiet: options.Quiet = False,
    temporal: Annotated[str | None, Option(hidden=True)] = None,
) -> None:
    """Run a workflow on cases, and score it.

    Exit codes: 0 scored, 1 below --min-score or not scored, 2 bad usage or file, 3 out of budget, 130 cancelled.
    """
    if temporal is not None:
        raise UsageError("an evaluation does not run on Temporal: leave out --temporal, and it runs here")
    keys, limits = inputs.state_from(state), inputs.pairs("--budget", "UNIT=LIMIT", budget)
    invocation = Invocation(store, model, allow_import or [])
    agent, terminal = invocation.load(file, keys, override_model), invocation.terminal
    references = _references(agent, allow_import)
    with _explained("--scorer"):
        scorers = {name.rpartition(":")[2]: _scorer(name, references) for name in scorer or ()}
    if len(scorers) < len(scorer or ()):
        raise UsageError("two scorers have the same name: rename one")
    with _explained("--judge"):
        scorers |= {} if judge is None else {"judge": LlmJudge(judge, model=override_model)}
    with _explained("--budget"):
        guards = [Budget(**limits)] if limits else []  # type: ignore[arg-type]
    evaluation = Evaluation(
        agent,
        cases,
        lambda path: read_data(path, decimal=decimal),  # type: ignore[arg-type]
        scorers=scorers or None,
        repeat=repeat,
        concurrency=concurrency,
        by_iteration=by_iteration,
        guards=guards,
        model=model,
        state=keys,
        store=store,
        run_id=run_id,
    )
    other, shared = None, []
    if against is not None:  # before anything is spent
        with existing_store(store) as opened:
            shared = comparable_scorers(evaluation.plan, other := load_report(against, store=opened))
    with exporting(terminal):
        try:
            result = follow(evaluation.stream, terminal, Display(terminal, verbose=verbose, quiet=quiet))
        except RunFailed as failure:
            result = failure.result
    report = evaluation.report(result)
    compared = [compare(report, other, name) for name in shared if other is not None and report.complete]
    terminal.output(_json(scores.whole(report, compared)) if as_json else scores.tables(report, compared))
    if not (quiet and report.complete):
        terminal.say(scores.next_steps(report, store), "dim" if report.complete else "yellow")
    low = [name for name, score in report.scores.items() if min_score and not score.mean >= min_score - 1e-12]
    for name in low:
        terminal.say(f"{name} scored {report.scores[name].mean:.4g}, below --min-score {min_score:g}.", "red")
    is_bad = bool(low) or not report.complete or len(report.failures) == len(report.cases)
    raise typer.Exit(EXIT_CODES[result.status] or int(is_bad))


def tune(
    run_id: options.RunId,
    max_loss: Annotated[float, Option(metavar="SCORE", help="How much of the score a cheaper rule may lose.")] = 0.01,
    until: Annotated[
        list[str] | None, Option(metavar="CONDITION", help="Try this expression or {type: ...}. Repeatable.")
    ] = None,
    max_iterations: Annotated[list[int] | None, Option(metavar="N", min=1, help="Try this cap. Repeatable.")] = None,
    scorer: Annotated[str | None, Option(metavar="NAME", help="The score to keep. By default the first.")] = None,
    cost: Annotated[str | None, Option(metavar="UNIT", help="usd, tokens, model_calls or iterations.")] = None,
    shuffle: Annotated[bool, Option(help="Whether to replay a full set of samples in several orders.")] = True,
    file: options.OtherFile = None,
    store: options.StorePath = DEFAULT_STORE,
    allow_import: options.AllowImport = None,
    as_json: options.AsJson = False,
) -> None:
    """Find a cheaper stopping rule from an evaluation, calling no step or model."""
    terminal, agent, listed = Terminal(), None, None
    terminal.reserve_stdout()
    with existing_store(store) as opened:
        if until:
            details = opened.info(run_id).details
            if (workflow := file or details.get("file")) is None:
                raise UsageError(f"{run_id} was evaluated from Python. Tune it there, or name its workflow with --file")
            modules = allow_import or []
            agent = load(workflow, allow_import=modules, state_keys=None, override_model=details.get("override_model"))
            with _explained("--until"):
                listed = [_condition(text, _references(agent, modules)) for text in until]
        report = load_report(run_id, store=opened, agent=agent)
    chosen: dict[str, Any] = {"max_iterations": max_iterations, "scorer": scorer, "cost": cost, "shuffle": shuffle}
    advice = report.tune(max_loss, until=listed, **chosen)
    terminal.output(_json(scores.advice_data(advice)) if as_json else f"{scores.frontier(advice)}\n\n{advice}")


def _references(agent: BaseAgent, allowed: list[str] | None) -> References:
    """A resolver that shares the workflow's modules, so that a scorer knows the classes of its outputs."""
    source = source_of(agent)
    references = References(Path(source.file or "").parent, allowed or [])
    references.modules.loaded.update(source.modules)
    return references


def _scorer(name: str, references: References) -> Any:
    if name == "match":
        return match
    if not (where := name.rpartition(":")[0]):
        raise ValueError(f"write a file and a function, as in steps.py:{name}")
    return references.resolve(name, Path.cwd() if Path(where).is_file() and "/" in where else None)


def _condition(text: str, references: References) -> Condition:
    value: Any = text
    if text.lstrip().startswith(("{", "[")):
        document = Document(Path("--until"), text=text)
        document.check()
        value = document.top.value
    return Condition.model_validate(value, context={"resolve": references.resolve})


@contextlib.contextmanager
def _explained(option: str) -> Any:
    try:
        yield
    except ValueError as error:
        raise UsageError(f"{option}: {problem_in(error)}") from None


def _json(data: Any) -> str:
    return JsonConverter(gaps=[]).json(data)
