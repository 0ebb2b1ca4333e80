"""What becomes of media that a model cannot take."""

from __future__ import annotations

import dataclasses

from loopwright.core.media import MEDIA_TYPES, Media, label
from loopwright.core.messages import Message, Part, ToolResult
from loopwright.core.model import Model, ModelError, ModelRequest


def for_model(request: ModelRequest, model: Model) -> ModelRequest:
    """`request` with only media that `model` takes. Any other is refused, unless a tool returned it.

    The model itself chose to call the tool, so it is told what it cannot see, and the run goes on.
    """
    if MEDIA_TYPES.issubset(model.media_types) or not any(message.media for message in request.messages):
        return request
    messages = [Message(m.role, tuple([_fitted(part, model) for part in m.parts])) for m in request.messages]
    return dataclasses.replace(request, messages=messages)


def _fitted(part: Part, model: Model) -> Part:
    if isinstance(part, Media) and part.media_type not in model.media_types:
        raise ModelError(
            f"{model.identity} cannot take {label(part)}. Choose a model that can. "
            "A model of your own lists the types that it passes on in `media_types`."
        )
    if not isinstance(part, ToolResult):
        return part
    shown = tuple([media for media in part.media if media.media_type in model.media_types])
    notes = [f"\nNot shown, since you cannot take this type of file: {label(m)}" for m in part.media if m not in shown]
    return dataclasses.replace(part, content=part.content + "".join(notes), media=shown)
