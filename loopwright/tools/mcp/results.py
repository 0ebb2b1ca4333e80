"""An MCP tool's result, as what a model is shown."""

from __future__ import annotations

import base64
import contextlib
import json
from typing import TYPE_CHECKING, Any

from loopwright.core.base.errors import UsageError
from loopwright.core.base.media import MEDIA_TYPES, Media

if TYPE_CHECKING:
    from mcp.types import CallToolResult


def read_result(result: CallToolResult) -> list[str | Media]:
    """The text, images and PDFs in order, and then any structured content that they do not already give."""
    parts = [_read_block(block) for block in result.content]
    if result.structured_content is not None and not _repeats_content(result):
        text = json.dumps(result.structured_content, ensure_ascii=False)
        for encoded in filter(None, map(_binary_data, result.content)):
            text = text.replace(json.dumps(encoded), '"(the data above)"')
        parts.append(text)
    return parts


def _repeats_content(result: CallToolResult) -> bool:
    structured = result.structured_content
    texts = [block.text for block in result.content if block.type == "text"]
    values = [_parsed(text) for text in texts]
    # The SDKs and the reference servers wrap a value that is no object in one of these keys.
    is_wrapped = isinstance(structured, dict) and list(structured) in (["result"], ["content"])
    forms = [structured, *structured.values()] if is_wrapped else [structured]
    return bool(texts) and any(form in (texts, values, *texts, *values) for form in forms)


def _parsed(text: str) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def _binary_data(block: Any) -> str | None:
    return getattr(block.resource, "blob", None) if block.type == "resource" else getattr(block, "data", None)


def _read_block(block: Any) -> str | Media:
    """A piece of a result. What a model cannot be shown is named."""
    if block.type == "text":
        return str(block.text)
    if block.type == "resource_link":
        return f"[Link: {block.name} {block.uri}]"
    if block.type == "resource" and hasattr(block.resource, "text"):
        return f"[Resource: {block.resource.uri}]\n{block.resource.text}"
    if block.type == "resource":
        media_type = block.resource.mime_type
        label = f"{block.resource.uri}, {media_type or 'binary'}"
    else:
        media_type = label = getattr(block, "mime_type", "unknown format")
    if block.type == "image" or media_type in (*MEDIA_TYPES, "application/octet-stream", None):
        try:
            return Media(base64.b64decode(_binary_data(block) or ""))  # servers mislabel, so the content decides
        except (UsageError, ValueError):
            label += ". Only a PNG, JPEG, GIF, WebP or PDF of up to 20 MiB can be shown"
    return f"[{block.type.capitalize()}, not shown: {label}]"
