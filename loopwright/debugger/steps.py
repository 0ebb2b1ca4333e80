"""One step of a run, described as plain JSON for the inspector and for `loopwright show --at`."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable
from posixpath import dirname
from typing import Any

from loopwright.core.base.errors import UsageError
from loopwright.core.base.usage import NO_USAGE
from loopwright.core.execution.last_output import PREVIEW_LENGTH
from loopwright.core.journal.addresses import ERROR, OUTPUT
from loopwright.core.journal.records import DONE, LEAF_KINDS
from loopwright.core.journal.store import Store
from loopwright.core.values.copying import MISSING
from loopwright.debugger import waits
from loopwright.debugger.inputs import input_of
from loopwright.debugger.loops import Loop, depth_of, describe_loop, is_loop
from loopwright.debugger.outcomes import (
    ending_of,
    error_text,
    failure_of,
    is_mapped,
    next_in_sequence,
    noted_of,
    origin_of,
    output_of,
    status_of,
    usage_of,
)
from loopwright.debugger.prompts import prompt_of
from loopwright.debugger.reader import Entry, RunReader
from loopwright.debugger.reading import shown, totals
from loopwright.debugger.rendering import Renderer
from loopwright.debugger.replies import is_judge, parts_of, reply_in, said, verdict_in
from loopwright.debugger.tool_calls import tool_calls_of
from loopwright.debugger.tree import Call, Step, find_step, root_step
from loopwright.debugger.writes import MOST_LEAVES, writes_of

PAGE = 50
_BRIEFS = 200
"""The most children whose output is previewed."""
_FORMAT_1 = "An earlier release stored this run, with no prompts, no tracebacks and few steps' inputs."
_SO_FAR = "As far as it had got."
_COMPACT = "This run kept only what resuming needs, and no steps from before a loop's last checkpoint."
_NO_WRITES = f"State changes are not listed for a step with over {MOST_LEAVES} calls in it. Open a step beneath it."


class UnknownStep(UsageError):
    """The run has no step at a path."""


def describe_step(
    store: Store,
    run_id: str,
    path: str = "",
    *,
    offset: int = 0,
    limit: int | None = PAGE,
    whole: bool = False,
    media: bool = True,
) -> dict[str, Any]:
    """The step at `path`, by default the whole run, with `limit` of its children from `offset`.

    With `whole` no value is cut. Without `media`, images and PDFs are only named.
    """
    inspector = Inspector(reader := RunReader(store, run_id))
    renderer = Renderer.whole(reader, media=media) if whole else Renderer(reader)
    return inspector.describe(inspector.open(path), renderer, offset, limit)


def latest_steps(root: Step, limit: int | None) -> tuple[list[dict[str, Any]], int]:
    """A line on each of the last leaves, failures and waits, and how many there are in all."""
    entries = [entry for entry in root.entries if entry.kind in LEAF_KINDS or entry.kind in waits.KINDS]
    steps = []
    for entry in entries[-limit if limit else 0 :]:
        outcome = "failed" if entry.address.endswith(ERROR) else entry.kind
        steps.append(step := {"path": entry.path, "outcome": outcome, "seconds": entry.seconds})
        if entry.kind in waits.KINDS:
            step["detail"] = waits.describe_wait(entry.kind, root.reader.facts(entry.address))
    return steps, len(entries)


class Inspector:
    """Finds the steps of one run, and describes them."""

    def __init__(self, reader: RunReader) -> None:
        self.reader = reader
        self._found: dict[str, Step | None] = {}

    def find(self, path: str) -> Step | None:
        """The step at exactly this path."""
        reader = self.reader
        if path not in self._found:
            if path == reader.root:
                self._found[path] = root_step(reader)
            elif not path.startswith(f"{reader.root}/"):
                self._found[path] = None
            else:
                above = (step for top, step in self._found.items() if step and path.startswith(f"{top}/"))
                if (top := self.root if reader.is_whole else next(above, None)) is not None:
                    return top.find(path)
                self._found[path] = find_step(reader, path)
        return self._found[path]

    @property
    def root(self) -> Step:
        root = self.find(self.reader.root)
        assert root is not None
        return root

    def open(self, link: str) -> Call:
        """The call that a path stands for: the last attempt, or with `PATH@N` the Nth. Raise `UnknownStep`."""
        match = re.fullmatch(r"/?(.*?)/?(?:@([0-9]{1,9}))?", link, re.DOTALL)
        assert match is not None
        path, attempt = match[1] or self.reader.root, match[2]
        if (step := self.find(path)) is None:
            return self._failed_in(path)
        if attempt is not None and not 1 <= int(attempt) <= len(step.calls):
            attempts = f"{path}@1" + f" to {path}@{len(step.calls)}" * (len(step.calls) > 1)
            raise UnknownStep(f"run {self.reader.run_id} has no attempt {attempt} at {path}. It has {attempts}")
        return step.calls[-1 if attempt is None else int(attempt) - 1]

    def _failed_in(self, path: str) -> Call:
        """A step that failed before it began has no record, but the one above it has its error."""
        above, name = path, ""
        while above and (step := self.find(above)) is None:
            above, _, name = above.rpartition("/")
        nearest = [self.reader.root]
        if above and step:
            for call in reversed(step.calls):
                if any(
                    origin_of(self.reader, entry) == path
                    for entry in call.entries
                    if entry.is_error and entry.path == above
                ):
                    return call
            rest = path[len(above) + len(name) + 1 :]
            near = [step.children[each] for each in _nearest(name, list(step.children))]
            nearest = [(each.find(each.path + rest) or each).path for each in near] or [above]
        elif deeper := self.find(f"{self.reader.root}/{path}"):
            nearest = [deeper.path]
        why = f". {_COMPACT[:-1]}" * self.reader.is_compact
        raise UnknownStep(f"run {self.reader.run_id} has no step at {path}. The nearest: {', '.join(nearest)}{why}")

    def describe(self, call: Call, renderer: Renderer, offset: int = 0, limit: int | None = PAGE) -> dict[str, Any]:
        """All that is shown of a call. Parts that it does not have are left out."""
        reader, step = self.reader, call.step
        is_small, is_root = len(call.leaves) <= MOST_LEAVES, step.path == reader.root and call is step.calls[-1]
        notes = [_FORMAT_1] * (reader.wiring is None) + [_COMPACT] * (reader.is_compact and is_root)
        notes += [_NO_WRITES] * (not is_small)
        row = self._row(call, None)
        if is_root:
            row["status"] = DONE if reader.info.status == "completed" else reader.info.status
        described = {
            **{name: row[name] for name in ("path", "status", "seconds")},
            "type": step.type,
            "started": span[0] if (span := call.span) else None,
            "message": self._message(call),
            "usage": None if (usage := usage_of(call)) == NO_USAGE else totals(usage),
            "error": self._error(call, renderer),
            "input": None if step.type in ("model", "judge", "turn", "case") else self._input(call, renderer),
            "output": self._output(call, row["status"], is_root, renderer),
            "prompt": self._prompt(call, renderer),
            "reply": self._reply(call, renderer),
            "verdicts": self._verdicts(call) if step.type in ("iteration", "sample") and step.is_keyed else None,
            "writes": [_rendered(write, renderer) for write in writes_of(call, self.find)] if is_small else None,
            "loop": describe_loop(loop, 0.25) if depth_of(call) and (loop := self._loop(call)) else None,
            "attempts": self._attempts(step),
            "children": self._children(call, offset, limit),
            "notes": notes,
            "media": renderer.media,
        }
        return {name: part for name, part in described.items() if part not in (None, "", [], {})}

    def _loop(self, call: Call) -> Loop | None:
        return loop if call.step.type != "llm" and is_loop(call) and len((loop := Loop(call)).iterations) > 1 else None

    def _message(self, call: Call) -> str:
        own = (entry for entry in call.entries if entry.kind in waits.KINDS and entry.path == call.step.path)
        lines = list(ending_of(call).get("reason", ())[1:])
        for entry in own:
            facts = self.reader.facts(entry.address)
            lines += [f"Asked: {facts['question']}"] if "question" in facts else []
            told = waits.describe_wait(entry.kind, facts)
            lines.append(f"{'Waits' if told.startswith(('for', 'until')) else 'The wait ended:'} {told}.")
        return shown("\n".join(lines))

    def _failure(self, call: Call) -> Entry | None:
        """The record that says most about the failure that ended the call."""
        if (failure := failure_of(call)) is None or failure.is_error:
            return failure
        origin = origin_of(self.reader, failure)
        return next((e for e in reversed(call.entries) if e.is_error and e.path == origin), failure)

    def _error(self, call: Call, renderer: Renderer) -> dict[str, Any] | None:
        own = (entry for entry in reversed(call.entries) if entry.is_error and entry.path == call.step.path)
        if (failure := self._failure(call) or next(own, None)) is None:
            return None
        reader, origin = self.reader, origin_of(self.reader, failure)
        facts = reader.facts(failure.address)
        error = renderer.text(error_text(facts.get("error")))
        if frames := facts.get("traceback"):
            error["frames"] = frames
        if origin != call.step.path:
            error["origin"] = origin
            if failure.path != call.step.path:
                error["link"] = call.step.link_to(failure)
            if not origin.endswith("/model"):
                given = self._given(facts.get("failed_at") or failure.place, [failure], renderer)
                error |= {} if "missing" in given else {"input": given}
        return error

    def _given(self, address: str, entries: list[Entry], renderer: Renderer) -> dict[str, Any]:
        reader = self.reader
        given = input_of(reader.store, reader.run_id, address, reader.records(entries), reader.read, reader.lookup)
        if given.missing:
            return {"missing": given.missing}
        return renderer.value(given.value) | ({"caveat": given.caveat} if given.caveat else {})

    def _input(self, call: Call, renderer: Renderer) -> dict[str, Any]:
        reader, step = self.reader, call.step
        # A call's input is in the record of the first leaf that it began, which need not be the first that ended.
        candidates = [e for e in call.entries if e.kind in (*LEAF_KINDS, "failure") and not call.is_around(e.place)]
        given = self._given(call.address, sorted(candidates, key=lambda entry: entry.start)[:PAGE], renderer)
        if "missing" not in given:
            return given
        if "input" in (noted := noted_of(call)[1]):
            return renderer.value(noted["input"])
        if question := call.own("question", "answer"):
            return renderer.value(reader.in_full(question.address).get("input"))
        if step.path == reader.root and "input" in reader.start:
            is_changed = "input_mapping" in (reader.wiring or {}).get(step.agent, ())
            return renderer.value(reader.start["input"]) | (
                {"caveat": "Before its input_mapping."} if is_changed else {}
            )
        if reader.wiring is None and step.type == "iteration" and step.number and not call.own("items"):
            previous = self.find(f"{step.path.rpartition('/')[0]}/{step.number - 1}")
            if previous and (output := output_of(previous.calls[-1])) is not MISSING:
                return renderer.value(output)
        return given

    def _output(self, call: Call, status: str, is_root: bool, renderer: Renderer) -> dict[str, Any] | None:
        reader = self.reader
        preview = reader.info.details.get("output") if is_root and status not in ("running", "crashed") else None
        is_cut = preview is not None and len(preview) > PREVIEW_LENGTH
        if is_cut and "output" in (whole := reader.in_full(reader.facts(OUTPUT).get("of", OUTPUT))):
            return renderer.value(whole["output"]) | ({} if status == DONE else {"caveat": _SO_FAR})
        if status != DONE and preview == "None":
            preview = None
        output, is_changed = output_of(call), not call.step.is_keyed and reader.wiring is not None and is_mapped(call)
        if preview is not None and (output is MISSING or (is_mapped(call) and (is_changed or not is_cut))):
            caveats = [_SO_FAR] * (status != DONE) + ["The run kept only its start."] * is_cut
            return {"text": preview} | ({"caveat": " ".join(caveats)} if caveats else {})
        if output is MISSING:
            leftover = reader.in_full(entry.address) if (entry := call.own("unfinished")) else {}
            if leftover.get("partial") is not None:
                return renderer.value(leftover["partial"]) | {"caveat": _SO_FAR}
            return self._handed_on(call, renderer) if status == DONE else None
        if call.step.type in ("model", "judge") and not output:
            return None
        rendered = renderer.value(output)
        if verdict := _verdict_of(call, output):
            rendered["verdict"] = verdict
        return rendered | ({"caveat": "Before its output_mapping."} if is_changed else {})

    def _handed_on(self, call: Call, renderer: Renderer) -> dict[str, Any]:
        """An output that no leaf holds is still the input of the step that came next."""
        if (name := next_in_sequence(call.step)) and (step := self.find(f"{dirname(call.step.path)}/{name}")):
            after = next((each for each in step.calls if _caller(each) == _caller(call)), None)
            if after and "missing" not in (given := self._input(after, renderer)):
                return given | {"caveat": f"As {step.path} was given it. {given.get('caveat', '')}".strip()}
        return {"missing": "It was not recorded. The steps beneath hold theirs."}

    def _prompt(self, call: Call, renderer: Renderer) -> dict[str, Any] | None:
        if call.step.type != "model":
            return None
        address = call.leaves[0].address if call.leaves else call.address
        return renderer.prompt(prompt_of(self.reader.store, self.reader.run_id, address, self.reader.lookup))

    def _reply(self, call: Call, renderer: Renderer) -> dict[str, Any] | None:
        """What a model call or a turn has beside its text."""
        reader = self.reader
        calls: list[tuple[str, str, str | None, str]]
        if call.step.type == "turn":
            records = list(reader.records(call.entries))
            states = tool_calls_of(call.address, records, reader.read, run=reader.info)
            calls = [(each.name, each.arguments, each.state, each.text) for each in states]
            turn = reader.in_full(entry.address) if (entry := call.own("turn")) else {}
            message, feedback = turn.get("reply"), turn.get("feedback")
        elif call.step.type == "model" and (entry := call.own(DONE)):
            message, feedback = reply_in(reader.in_full(entry.address).get("output")), None
            calls = [(part["name"], part["arguments"], None, "") for part in parts_of(message) if "arguments" in part]
        else:
            return None
        rendered = [(name, renderer.text(given), state, renderer.text(got or "")) for name, given, state, got in calls]
        return {
            "reasoning": renderer.text(thinking) if (thinking := said(message, "thinking")) else None,
            "calls": [
                {"name": name, "arguments": given["text"], "state": state, "result": got["text"]}
                for name, given, state, got in rendered
            ],
            "cut": any("cut" in given or "cut" in got for _, given, _, got in rendered),
            "feedback": feedback,
        }

    def _verdicts(self, iteration: Call) -> list[dict[str, Any]]:
        verdicts = []
        for entry in iteration.step.entries:
            is_own = entry.path.startswith(f"{iteration.step.path}/judge/")
            if is_own and entry.kind == DONE and is_judge(entry.agent):
                reply = reply_in(self.reader.in_full(entry.address).get("output"))
                if verdict := verdict_in(said(reply, "text")):
                    verdicts.append({"path": entry.path, **verdict})
        return verdicts

    def _attempts(self, step: Step) -> list[dict[str, Any]] | None:
        if len(step.calls) == 1:
            return None
        return [
            self._row(call, output_of if number <= _BRIEFS else None)
            | {"label": f"{number} ({call.marks})" if call.marks else f"{number}"}
            for number, call in enumerate(step.calls, 1)
        ]

    def _children(self, call: Call, offset: int, limit: int | None) -> dict[str, Any]:
        # Of a long loop's steps, only those on the page are split into their attempts.
        attempts = {child.step: child for child in call.children()} if len(call.step.calls) > 1 else None
        children = list(call.step.children.values() if attempts is None else attempts)
        start = len(call.step.path) + 1
        has_errors = {entry.path[start:].partition("/")[0] for entry in call.entries if entry.is_error} - {""}
        if len(children) > PAGE:
            children.sort(key=lambda child: child.name not in has_errors)
        listed = children[offset : None if limit is None else offset + limit]
        page = [child.calls[-1] if attempts is None else attempts[child] for child in listed]
        self.reader.prefetch(leaf for child in page[:_BRIEFS] for leaf in child.leaves[-1:])
        types = {child.type if child.is_keyed else "step" for child in children}
        return {
            "noun": types.pop() if len(types) == 1 else "step",
            "count": len(children),
            "failed": len(has_errors),
            "last_number": max((n for child in children if (n := child.number) is not None), default=None),
            "returned": ending_of(call).get("returned"),
            "rows": [self._row(child, output_of if index < _BRIEFS else None) for index, child in enumerate(page)],
        }

    def _row(self, call: Call, preview: Callable[[Call], Any] | None) -> dict[str, Any]:
        """A call in one line, which has its error, or else the start of what `preview` gives."""
        failure = self._failure(call)
        brief = error_text(self.reader.facts(failure.address).get("error")) if failure else MISSING
        if brief is MISSING and preview and len(call.entries) <= MOST_LEAVES:
            brief = preview(call)
            if verdict := _verdict_of(call, brief):
                brief = f"{verdict['score']:g} of 100: {verdict['reason']}"
        return {
            "path": call.link,
            "status": status_of(call),
            "seconds": round(span[1], 6) if (span := call.span) else None,
            "errors": sum(entry.is_error for entry in call.entries),
            "brief": "" if brief is MISSING else _start_of(brief),
        }


def _caller(call: Call) -> str:
    """The address of the attempt that made this call."""
    return re.sub(r"/[^/@][^/]*(/@[^/]*)*$", "", call.address)


def _verdict_of(call: Call, output: Any) -> dict[str, Any] | None:
    return verdict_in(str(output)) if call.step.type == "judge" or is_judge(call.step.agent) else None


def _start_of(value: Any) -> str:
    text = shown(value, 120)
    return " ".join(text[:120].split()) + "…" * (len(text) > 120)


def _rendered(write: dict[str, Any], renderer: Renderer) -> dict[str, Any]:
    return write | {name: renderer.value(write[name]) for name in ("value", "before") if name in write}


def _nearest(name: str, names: list[str]) -> list[str]:
    if name.isdecimal() and len(name) < 20 and (numbers := [each for each in names if each.isdecimal()]):
        return sorted(sorted(numbers, key=lambda each: abs(int(each) - int(name)))[:3], key=int)
    return difflib.get_close_matches(name, names[:1000]) or names[:3]
