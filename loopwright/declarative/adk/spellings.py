"""From ADK's way of writing a template, a model, settings or a name of code, to ours."""

from __future__ import annotations

import keyword
import re
from pathlib import Path
from typing import Any

from loopwright.core.state.layers import Layer
from loopwright.declarative.adk.config import Generation
from loopwright.models.providers import PROVIDERS

_BRACES = re.compile(r"\$\{|(?<![${\\])\{+([^{}]*)\}+")


def template(instruction: str) -> str:
    """An instruction with `{key}` as a template. Braces around anything but a key are text."""

    def translated(match: re.Match[str]) -> str:
        if match[1] is None:
            return "$${"
        name = match[1].strip()
        key = name.removesuffix("?")
        if key.startswith("artifact."):
            raise ValueError(f"{match[0]} cannot be carried over: there is no artifact service. Use a key of the state")
        if not re.sub(r"^(app|user|temp):", "", key).isidentifier():
            return literal(match[0])
        if key != name:
            return f"${{state.get({key!r})}}"
        is_plain = re.fullmatch(r"[A-Za-z]\w*", key, re.ASCII) and not keyword.iskeyword(key) and key not in dir(Layer)
        return f"${{state.{key}}}" if is_plain else f"${{state[{key!r}]}}"

    return _BRACES.sub(translated, instruction)


def literal(text: str) -> str:
    """A template that gives `text`."""
    return text.replace("${", "$${")


def model(name: str) -> str:
    """A Gemini, OpenAI or LiteLLM name as `provider:NAME`."""
    provider, _, rest = name.partition("/")
    if (provider := provider.replace("ollama_chat", "ollama")) in PROVIDERS and rest:
        return f"{provider}:{rest}"
    if re.fullmatch(r"gemini-[^/]+", name):
        return f"gemini:{name}"
    if re.fullmatch(r"(gpt|o\d+)-[^/]+", name):
        return f"openai:{name}"
    raise ValueError(f"the model {name!r} cannot be carried over. Choose another with --override-model PROVIDER:NAME")


def request_fields(config: Generation, model: object) -> dict[str, Any]:
    """The options that `generate_content_config` stands for."""
    settings = config.model_dump(include={"top_p", "seed", "presence_penalty", "frequency_penalty"}, exclude_none=True)
    if config.stop_sequences:
        settings["stop_sequences" if str(model).startswith("anthropic:") else "stop"] = config.stop_sequences
    if config.response_mime_type == "application/json":
        settings["response_format"] = {"type": "json_object"}
    return {"temperature": config.temperature, "max_tokens": config.max_output_tokens, "settings": settings}


def reference(dotted: str, folder: Path) -> str:
    """`package.module.name` as `module.py:name` if the package is `folder` or inside it, or else as installed."""
    *modules, name = dotted.split(".")
    if not modules or not all(re.fullmatch(r"[\w-]+", part) for part in modules) or not name.isidentifier():
        raise ValueError(f"{dotted!r} does not name code. Write {folder.name}.MODULE.NAME")
    is_own = modules[0] == folder.name
    for parts in ([modules[1:]] if is_own else []) + [modules]:
        for file in ("/".join([*parts, "__init__.py"]), "/".join(parts) + ".py"):
            if (folder / file).is_file():
                return f"{file}:{name}"
    return f"{'/'.join(modules[1:]) or '__init__'}.py:{name}" if is_own else f"{'.'.join(modules)}:{name}"
