"""One step of a run as text, from what `describe_step` gives."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import Any

from loopwright.cli.output.summary import spent
from loopwright.cli.output.terminal import counted, duration, harmless, table
from loopwright.core.base.usage import Usage


def step_text(step: dict[str, Any]) -> str:
    """Its facts, and then a section for each part that it has."""
    facts = {
        "Step": step["path"],
        "Type": step["type"],
        "Status": _words(step["status"]),
        "Time": "seconds" in step and f"{duration(step['seconds'])}, from {duration(step['started'])}",
        "Usage": spent(Usage(**step.get("usage", {}))),
    }
    sections = [
        table([(name, fact) for name, fact in facts.items() if fact]),
        step.get("message"),
        *step.get("notes", ()),
    ]
    sections += [f"{title}:\n{textwrap.indent(text, '  ')}" for title, text in _sections(step)]
    return harmless("\n\n".join(filter(None, sections)))


def _sections(step: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if error := step.get("error"):
        yield f"Error in {error['origin']}" if "origin" in error else "Error", error.get("frames") or error["text"]
        if "input" in error:
            yield f"Input of {error['origin']}", _value(error["input"])
    for verdict in step.get("verdicts", ()):
        yield f"Verdict of {verdict['path']}", _verdict(verdict)
    if prompt := step.get("prompt"):
        yield "Prompt", prompt.get("missing") or "\n".join(_prompt(prompt))
    reply = step.get("reply", {})
    if reply.get("reasoning"):
        yield "Reasoning", reply["reasoning"]["text"]
    yield from ((side.capitalize(), _value(step[side])) for side in ("input", "output") if side in step)
    for call in reply.get("calls", ()):
        state = f" ({_words(call['state'])})" if call["state"] else ""
        yield f"Call of {call['name']}{state}", "\n".join(filter(None, [call["arguments"], call["result"]]))
    if reply.get("feedback"):
        yield "Feedback", reply["feedback"]
    for write in step.get("writes", ()):
        yield f"State {write['key']!r}, {write['how']} by {write['step']}", _value(write.get("value", {"text": ""}))
    if attempts := step.get("attempts"):
        yield "Attempts", table([(row["label"], *_row(row)) for row in attempts])
    if (children := step["children"])["count"]:
        title = counted(children["count"], children["noun"])
        title += f", {children['failed']:,} with errors" * bool(children["failed"])
        if (listed := len(children["rows"])) < children["count"]:
            title += f", of which {listed} are listed, errors first (--all lists them all)"
        yield title, table(list(map(_row, children["rows"])))


def _words(name: str) -> str:
    return name.replace("_", " ")


def _value(value: dict[str, Any]) -> str:
    if "missing" in value:
        return f"({value['missing']})"
    text = _verdict(value["verdict"]) if "verdict" in value else value["text"]
    return text + (f"\n({value['caveat']})" if "caveat" in value else "")


def _verdict(verdict: dict[str, Any]) -> str:
    criteria = [f"{'holds' if holds else 'fails'}: {text}" for text, holds in verdict["criteria"]]
    answer = f"Answered {'yes' if verdict['met'] else 'no'}, with a score of {verdict['score']:g}."
    return "\n".join([answer, verdict["reason"], *criteria])


def _prompt(prompt: dict[str, Any]) -> Iterator[str]:
    said = [("instructions", prompt["instructions"])] if prompt["instructions"] else []
    for message in prompt["messages"]:
        said += [(", ".join(filter(None, [message["role"], part.get("label")])), part) for part in message["parts"]]
    said += [(f"tool {tool['name']}", tool["definition"]) for tool in prompt["tools"]]
    said += [("settings", prompt["settings"])] if prompt["settings"] else []
    return (f"[{title}]\n{textwrap.indent(value['text'], '  ')}" for title, value in said)


def _row(row: dict[str, Any]) -> tuple[str, ...]:
    is_contained = row["errors"] and row["status"] not in ("failed", "passed_over")
    status = _words(row["status"]) + (f", {counted(row['errors'], 'error')}" if is_contained else "")
    return row["path"], status, "" if row["seconds"] is None else duration(row["seconds"]), row["brief"]
