"""A model's replies and a judge's verdicts, found in plain values."""

from __future__ import annotations

import json
from typing import Any


def reply_in(output: Any) -> dict[str, Any] | None:
    """The message, if `output` is that of a model call."""
    is_response = isinstance(output, dict) and output.keys() >= {"message", "finish_reason", "usage"}
    return output["message"] if is_response and isinstance(output["message"], dict) else None


def parts_of(message: Any) -> list[dict[str, Any]]:
    """A message's parts. One that was read as text is the label of an image or a PDF."""
    parts = message.get("parts") if isinstance(message, dict) else None
    found = [{"text": part} if isinstance(part, str) else part for part in (parts if isinstance(parts, list) else ())]
    return [part for part in found if isinstance(part, dict)]


def said(message: Any, kind: str) -> str:
    """All of a message's `text`, or of its `thinking`."""
    return "".join(str(part.get(kind, "")) for part in parts_of(message))


def is_judge(agent: str) -> bool:
    """Whether this is the path of the model call that an `LlmJudge` makes."""
    return agent.endswith("/judge/model")


def verdict_in(reply: str) -> dict[str, Any] | None:
    """What a judge's model answered, if that can be read. A `threshold` may have overruled its `met`."""
    try:
        form = json.loads(reply[reply.find("{") : reply.rfind("}") + 1])
        criteria = form.get("criteria") or {}
        pairs = criteria.items() if isinstance(criteria, dict) else ((c["criterion"], c["met"]) for c in criteria)
        answers = [[str(text), met is True] for text, met in pairs]
        verdict = {"met": form["met"], "score": form["score"], "reason": form["reason"], "criteria": answers}
        is_valid = isinstance(form["met"], bool) and isinstance(form["reason"], str) and 0 <= form["score"] <= 100
    except (ValueError, LookupError, TypeError):
        return None
    return verdict if is_valid else None
