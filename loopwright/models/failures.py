"""Turns what a provider reports into a `ModelError` that says what to do, and whether to try again."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from loopwright.core.base.model import (
    ContextOverflow,
    MediaRefused,
    ModelError,
    ModelRequest,
    ModelUnusable,
    OutOfCredit,
)
from loopwright.models.providers import Target

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum context length|maximum prompt length"
    r"|(prompt|input) is too long|exceeds? (\S+ ){0,3}context (size|window|length|limit)|input token count.*exceeds",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(
    r"insufficient_quota|billing_(error|not_active|hard_limit)|(spend|usage)_limit_exceeded|credit.balance",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"invalid_api_key|API_KEY_INVALID|API key not valid|pass a valid API key")
_FLAGGED = re.compile(r"moderation|flagged|content[ _](policy|filter)", re.IGNORECASE)
_UNKNOWN_MODEL = re.compile(r"model_not_found|not a valid model")
_ABOUT_MEDIA = re.compile(
    r"image|\bvision|multi-?modal|\bpdf|\bfile|\bdocument\b|(media|mime|content)[ _](type|block|part)"
    r"|content\W+must be a string|invalid message format",
    re.IGNORECASE,
)
_NOT_SUPPORTED = re.compile(r"unsupported|(not|n't) support|missing data required", re.IGNORECASE)
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "content_filter": 400,
    "content_policy_violation": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}
_LONGEST_QUOTE = 600


def refusal(
    target: Target, request: ModelRequest, body: Any, status: int | None, headers: Mapping[str, str] | None = None
) -> ModelError:
    """The error for an HTTP failure, or for an error frame (which has no `status`) inside a successful response."""
    endpoint, name = target.endpoint, target.name
    error = innermost_error(body)
    quote = endpoint.redact(error_message(error))[:_LONGEST_QUOTE]
    said = f"answered HTTP {status}: {quote}" if status else f"reported an error: {quote}"
    evidence = json.dumps(error)
    status = status or _implied_status(error)
    wait = _retry_after(headers or {}, evidence)

    if isinstance(error, dict) and error.get("code") == "tool_use_failed":  # The model's fault, not the request's.
        return ModelError(said, retryable=True)
    # A 402 that names a wait is about spending in flight, and passes.
    if _NO_CREDIT.search(evidence) or (status == 402 and wait is None):
        return OutOfCredit(f"{said}\nThe account is out of credit or quota. Add some, or choose another model.")
    if status == 413 or (status != 429 and _OVERFLOW.search(evidence)):
        return ContextOverflow(
            f"{said}\nThe request is too large for the model. Shorten the input or the history, lower max_tokens, "
            "or choose a model with a larger context window."
        )
    if status in (401, 403) or _BAD_KEY.search(evidence):
        kind = ModelError if status == 403 and _FLAGGED.search(evidence) else ModelUnusable
        return kind(f"{said}\nCheck that {endpoint.key_source} gives a valid key that may use this model.")
    media = [item for message in request.messages for item in message.media]
    if media and _is_about_media(quote.replace(name, ""), status):
        shown = ", ".join(
            dict.fromkeys(f"{item.name} ({item.media_type})" if item.name else item.media_type for item in media)
        )
        return MediaRefused(
            f"{said}\nThe model {name!r} did not take {shown[:_LONGEST_QUOTE]}. "
            "Choose a model that reads such media, or convert it."
        )
    if "/v1/responses" in quote and status in (400, 404):
        return ModelUnusable(f'{said}\nTo use the Responses API, give the model as "openai-responses:{name}".')
    if status == 404 or _UNKNOWN_MODEL.search(evidence):
        pull = f" To download it, run: ollama pull {name}" if endpoint.provider == "ollama" else ""
        return ModelUnusable(f"{said}\nCheck the model's name, {name!r}, and the path of the base URL.{pull}")
    if status < 400:
        return ModelUnusable(f"{said}\nRedirects are not followed. Give the server's final address as the base URL.")
    return ModelError(said, retryable=status in (402, 408, 409, 429) or status >= 500, retry_after=wait)


def innermost_error(body: Any) -> Any:
    """The error in a body, without the wrappers that providers put around it."""
    if isinstance(body, str):
        with suppress(ValueError, RecursionError):
            body = json.loads(body)
    if isinstance(body, list) and body:  # Gemini wraps its error in a list.
        body = body[0]
    while isinstance(body, dict) and body.get("error") and not body.get("message"):
        body = body["error"]
    return body


def error_message(error: Any) -> str:
    """What an unwrapped error says."""
    if not isinstance(error, dict):
        return str(error or "no reason given")
    # OpenRouter's own message is generic, and the upstream provider's is in `metadata.raw`.
    upstream = metadata.get("raw") if isinstance(metadata := error.get("metadata"), dict) else None
    return f"{error.get('message') or json.dumps(error)}{f' ({upstream})' if upstream else ''}"


def _is_about_media(message: str, status: int) -> bool:
    # Local servers answer 500 for a model that cannot see.
    is_refusal = status in (400, 404, 415, 422) or (status == 500 and _NOT_SUPPORTED.search(message))
    return bool(is_refusal and _ABOUT_MEDIA.search(message))


def _implied_status(error: Any) -> int:
    for key in ("code", "status", "status_code", "type") if isinstance(error, dict) else ():
        label = str(error.get(key))
        if re.fullmatch(r"[45]\d\d", label):
            return int(label)
        if label in _STATUS_OF_TYPE:
            return _STATUS_OF_TYPE[label]
    return 500  # The server had accepted the request, so the fault is likely its own.


def _retry_after(headers: Mapping[str, str], evidence: str) -> float | None:
    in_body = re.search(r'"retryDelay": "([\d.]+)s"', evidence)
    header = headers.get("retry-after", "")
    for text, per_second in (
        (headers.get("retry-after-ms", ""), 1000),
        (header, 1),
        (in_body[1] if in_body else "", 1),
    ):
        with suppress(ValueError):
            if 0 <= float(text) < math.inf:
                return float(text) / per_second
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(header):
            return max(0.0, mktime_tz(date) - time.time())
    return None
