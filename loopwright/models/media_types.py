"""What becomes of media that a model cannot take."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

from loopwright.core.base.media import MEDIA_TYPES, Media, label
from loopwright.core.base.messages import Message, Part, ToolResult
from loopwright.core.base.model import MediaRefused, Model, ModelRequest


def for_model(request: ModelRequest, model: Model) -> ModelRequest:
    """`request` with only media that `model` takes. Any other is refused, unless a tool returned it.

    The model itself chose to call the tool, so it is told what it cannot see, and the run goes on.
    """
    types = model.media_types or ()  # a subclass may have had an attribute of this name
    if MEDIA_TYPES.issubset(types):
        return request
    for part in (part for message in request.messages for part in message.parts):
        if isinstance(part, Media) and part.media_type not in types:
            raise MediaRefused(
                f"{model.identity} cannot take {label(part)}. Choose a model that can. "
                "A model of your own lists the types that it passes on in `media_types`."
            )
    return without_tool_media(request, keep=types)


def without_tool_media(request: ModelRequest, keep: Collection[str] = ()) -> ModelRequest:
    """`request` with a note in place of the media that tools returned, but for the types in `keep`."""
    results = (result for message in request.messages for result in message.results)
    if all(media.media_type in keep for result in results for media in result.media):
        return request
    messages = [
        Message(m.role, tuple([_with_only(p, keep) for p in m.parts])) if m.media else m for m in request.messages
    ]
    return dataclasses.replace(request, messages=messages)


def _with_only(part: Part, types: Collection[str]) -> Part:
    if not isinstance(part, ToolResult):
        return part
    shown = tuple([media for media in part.media if media.media_type in types])
    notes = [f"\nNot shown, since you cannot take this file: {label(m)}" for m in part.media if m not in shown]
    return dataclasses.replace(part, content=part.content + "".join(notes), media=shown)
