"""Notices that Ollama has cut a prompt to fit its context, which it does without a word."""

from __future__ import annotations

import logging

from loopwright.core.base.model import ModelRequest
from loopwright.core.base.usage import Usage

PORT = 11434
_SMALLEST_CONTEXT = 2048
_MOST_CHARACTERS_PER_TOKEN = 6
"""Prose has four or five. More than this means that the server counted only a part."""

_warned: set[str] = set()


def warn_if_prompt_was_cut(identity: str, request: ModelRequest, usage: Usage) -> None:
    """Warn, once for each model, if the server counted too few tokens, or exactly as many as a context holds."""
    if identity in _warned:
        return
    texts = [request.instructions]
    for message in request.messages:
        texts += [message.text, *(call.arguments for call in message.calls), *(r.content for r in message.results)]
    # A run of spaces takes few tokens, however long it is.
    least = sum(len(" ".join(text.split())) for text in texts) // _MOST_CHARACTERS_PER_TOKEN
    counted = usage.input_tokens
    fills_a_context = any(size >= _SMALLEST_CONTEXT and size.bit_count() == 1 for size in (counted, counted + 1))
    if fills_a_context or (counted < least and least > _SMALLEST_CONTEXT // 2):
        _warned.add(identity)
        logging.getLogger("loopwright").warning(
            "%s read only %d tokens, so Ollama has probably cut the prompt to fit its context. Restart it with a "
            "larger one (OLLAMA_CONTEXT_LENGTH=32768 ollama serve), or set num_ctx in the model's Modelfile.",
            identity,
            counted,
        )
