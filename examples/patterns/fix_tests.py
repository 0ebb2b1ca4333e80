"""Fix a project until its tests pass. It edits the project without asking, so commit your work first."""

import argparse
import hashlib
import math
import re
import sys
import uuid
from collections import Counter
from pathlib import Path

from loopwright import BranchAgent, LlmAgent, LoopwrightError, SequentialAgent
from loopwright.guards import Budget
from loopwright.tools import Files, Shell

PYTEST = "python -m pytest --verbosity=-1 --tb=short --color=no -p no:cacheprovider"
# Tests and their data, pytest's settings, and a module that would take pytest's place.
PROTECTED = re.compile(
    r"(^|/)(tests?/|_?pytest/|(test_[^/]*|[^/]*_test|conftest|pytest)\.py$"
    r"|(\.?pytest\.(ini|toml)|pyproject\.toml|tox\.ini|setup\.cfg)$)"
)


def protected_files(root):
    files = {path.relative_to(root).as_posix(): path for path in root.rglob("*") if path.is_file()}
    names = [name for name in files if PROTECTED.search(name) and not re.search("__pycache__|site-packages", name)]
    return {name: hashlib.sha256(files[name].read_bytes()).hexdigest() for name in names}


def tally(output):
    """The counts in pytest's summary, such as "1 failed, 2 passed in 0.1s"."""
    summary = "".join(re.findall(r"^\d+ \w+.* in [\d.]+s", output, re.MULTILINE)[-1:])
    counts = Counter({outcome: int(count) for count, outcome in re.findall(r"(\d+) (\w+)", summary)})
    return counts["passed"], counts["failed"], counts["skipped"] + counts["xfailed"] + counts["deselected"]


def fixer(root):
    shell = Shell(root, needs_approval=False)

    async def baseline(_, ctx):
        exit_code, output = await shell.run(PYTEST, ctx)
        if exit_code not in (0, 1, 2, 4) or "No module named pytest" in output:
            raise ValueError(f"pytest ran no tests in {root}:\n{output}")
        passed, failed, left_out = tally(output)
        if exit_code > 1:  # the tests could not be imported, so none had the chance to skip itself
            left_out = math.inf
        ctx.state["baseline"] = {"files": protected_files(root), "tests": passed + failed, "left_out": left_out}
        return {"output": output, "passes": exit_code == 0 and passed > 0}

    async def tests_pass(answer, ctx):
        """The model's word counts for nothing: only the same tests, run here, can end the loop."""
        before = ctx.state["baseline"]
        if changed := {name for name, _ in before["files"].items() ^ protected_files(root).items()}:
            return f"the tests and their settings must stay as they were. Undo your changes to {sorted(changed)}"
        try:
            exit_code, output = await shell.run(PYTEST, ctx)
        except TimeoutError as error:
            return str(error)
        passed, _, left_out = tally(output)
        if exit_code != 0:
            return f"pytest fails:\n{output}"
        if passed < max(before["tests"], 1) or left_out > before["left_out"]:
            return f"some tests did not run:\n{output}"
        print(f"pytest passes: {passed} passed, {left_out} left out.", file=sys.stderr)
        return True

    fix = LlmAgent(
        name="fix",
        instructions=f"Fix the code until `{PYTEST}` passes. Leave the tests and their settings alone.",
        prompt="pytest says:\n${input.output}",
        tools=[Files(root, needs_approval=False), shell],
        verify=tests_pass,
        max_turns=30,
    )
    unless_passing = BranchAgent("input.passes", cases={True: lambda _: "The tests pass already.", False: fix})
    return SequentialAgent([baseline, unless_passing], name="fix_tests", guards=[Budget(tokens=500_000)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path, help="a folder with failing pytest tests")
    parser.add_argument("--resume", metavar="RUN_ID", help="go on with a run that was cut off")
    args = parser.parse_args()
    if not args.project.is_dir():
        parser.error(f"{args.project} is not a folder")
    agent, store = fixer(args.project), args.project / ".loopwright" / "runs.db"  # the tools cannot reach that folder
    run_id = args.resume or uuid.uuid4().hex[:8]
    print(f"If this is cut off, go on with --resume {run_id}", file=sys.stderr)
    try:
        result = agent.resume_sync(run_id, store=store) if args.resume else agent.run_sync(store=store, run_id=run_id)
        while result.pending:  # a command was cut off, or several turns in a row failed
            answers = {each.id: confirm(each) for each in result.pending}
            result = agent.resume_sync(run_id, store=store, answers=answers)
    except LoopwrightError as error:
        sys.exit(str(error))
    if result.status != "completed":
        sys.exit(result.message)
    print(result.output)


def confirm(pending):
    print(pending.question, pending.input or "", "[y/N]", file=sys.stderr)
    if not (line := sys.stdin.readline()):
        sys.exit("There was no answer, so the run stays paused.")
    return line.strip().lower() in ("y", "yes")


if __name__ == "__main__":
    main()
