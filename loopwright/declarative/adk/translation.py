"""From ADK's files to one workflow file of ours, which `load` builds and `convert` writes."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from loopwright.core.api.agent import BaseAgent
from loopwright.core.base.errors import UsageError, hint
from loopwright.core.definitions.output_types import OutputType
from loopwright.declarative.adk import spellings
from loopwright.declarative.adk.config import (
    AgentConfig,
    AgentFile,
    AgentToolArguments,
    LlmConfig,
    Location,
    LoopConfig,
    ToolEntry,
    read,
    report,
)
from loopwright.declarative.adk.llm import AdkLlmAgent
from loopwright.declarative.adk.tools import AdkAgentTool, AdkExitLoop, AdkFunction
from loopwright.declarative.adk.workflows import AdkLoopAgent, AdkParallelAgent, AdkSequentialAgent
from loopwright.declarative.adk.writing import to_yaml
from loopwright.declarative.code.references import References
from loopwright.declarative.yaml.document import Document

Data = dict[str, Any]

_CLASSES: dict[str, tuple[type[AgentConfig], type[BaseAgent], str]] = {
    "LlmAgent": (LlmConfig, AdkLlmAgent, "sub_agents"),
    "Agent": (LlmConfig, AdkLlmAgent, "sub_agents"),
    "SequentialAgent": (AgentConfig, AdkSequentialAgent, "steps"),
    "LoopAgent": (LoopConfig, AdkLoopAgent, "steps"),
    "ParallelAgent": (AgentConfig, AdkParallelAgent, "agents"),
}
"""For each of ADK's classes: its keys, our agent, and our key for its sub-agents."""
_ADK_PACKAGE = re.compile(r"^google\.adk\.(\w+\.)*")
_DEFAULT_MODEL = "gemini:gemini-3.5-flash"
_MOST_MODEL_CALLS = 500
"""ADK's default model, and its limit on a run."""
_MOST_AGENTS, _DEEPEST = 1000, 30


def converted(document: Document, references: References, override_model: object, *, run_code: bool = True) -> str:
    """The workflow that ADK's root file declares, as YAML. The mistakes of all its files are raised together.

    With `override_model`, their models are left out. Without `run_code`, the code that they name is not imported.
    """
    translation = _Translation(references, override_model, run_code)
    data = translation.agent(document, (), None)
    translation.check()
    assert data is not None
    model = override_model if isinstance(override_model, str) else translation.run_model
    top = {"name": data["name"], "type": data["type"], "model": model}
    return to_yaml(_pruned(top | {"guards": [{"type": "budget", "model_calls": _MOST_MODEL_CALLS}]} | data))


class _Translation:
    def __init__(self, references: References, override_model: object, run_code: bool) -> None:
        self.run_model = None if override_model else _DEFAULT_MODEL
        """What the top of our file names, and so the model of the agents that name none."""
        self._references = references
        self._folder = references.modules.folder
        self._run_code = run_code
        self._override_model = override_model
        self._documents: list[Document] = []
        self._unreadable: list[str] = []

    def check(self) -> None:
        reports = self._unreadable
        for document in self._documents:
            try:
                document.check()
            except UsageError as error:
                reports.append(str(error))
        if reports:
            raise UsageError("\n".join(dict.fromkeys(reports)))

    def agent(self, document: Document, above: tuple[Path, ...], inherited: str | None) -> Data | None:
        """One file's agent, or None if it has a mistake. `inherited` is the model of the LLM agent over it."""
        self._documents.append(document)
        if not isinstance(document.top.value, dict):
            report(document, (), "an agent's file is a mapping with a `name`")
            return None
        name = _ADK_PACKAGE.sub("", str(document.top.value.get("agent_class") or "LlmAgent"))
        if name not in _CLASSES:
            report(document, ("agent_class",), f"the class {name!r} cannot be carried over.{hint(name, _CLASSES)}")
            return None
        keys, kind, members_key = _CLASSES[name]
        if (config := read(keys, document.top.value, document)) is None:
            return None
        data: Data = {"name": config.name, "type": kind.type, "description": config.description}
        files = (*above, document.path.resolve())
        if isinstance(config, LlmConfig):
            inherited = self._model(config, document) or inherited or _DEFAULT_MODEL
            if not above and not self._override_model:
                self.run_model = inherited
            data["model"] = None if self._override_model or inherited == self.run_model else inherited
            data |= self._llm_options(config, document, files, self._override_model or inherited)
        elif isinstance(config, LoopConfig):
            data["max_iterations"] = config.max_iterations
        listed = enumerate(config.sub_agents or ())
        members = [self._member(entry, document, ("sub_agents", index), files, inherited) for index, entry in listed]
        data = _pruned(data | {members_key: list(filter(None, members))})
        with _reporting(document, ()):
            self._try(BaseAgent, data)
            return data
        return None

    def _member(
        self, entry: AgentFile, document: Document, at: Location, above: tuple[Path, ...], inherited: str | None
    ) -> Data | None:
        path = document.path.parent / entry.config_path
        with _reporting(document, (*at, "config_path")):
            if not path.resolve().is_relative_to(document.path.parent.resolve()):
                raise ValueError(f"{entry.config_path} is outside this file's folder. Move it inside")
            if not path.is_file():
                nearby = (file.name for file in path.parent.glob("*.y*ml"))
                raise ValueError(f"there is no {entry.config_path}.{hint(path.name, nearby)}")
            if path.resolve() in above:
                raise ValueError(f"{entry.config_path} would contain itself")
            if len(above) >= _DEEPEST or len(self._documents) >= _MOST_AGENTS:
                raise ValueError(f"a workflow may have {_MOST_AGENTS:,} agents, nested {_DEEPEST} deep")
            try:
                return self.agent(Document(path), above, inherited)
            except UsageError as error:
                self._unreadable.append(str(error))
        return None

    def _model(self, config: LlmConfig, document: Document) -> str | None:
        if not self._override_model:
            if config.model_code is not None:
                advice = "Name the model under `model`, or choose one with --override-model PROVIDER:NAME"
                report(document, ("model_code",), f"'model_code' cannot be carried over. {advice}", at_key=True)
            with _reporting(document, ("model",)):
                return spellings.model(config.model) if config.model else None
        return None

    def _llm_options(self, config: LlmConfig, document: Document, files: tuple[Path, ...], model: object) -> Data:
        data: Data = {}
        with _reporting(document, ("instruction",)):
            parts = spellings.literal(config.static_instruction or ""), spellings.template(config.instruction)
            data["instructions"] = "\n\n".join(filter(None, parts))
        data |= config.model_dump(include={"include_contents", "output_key"}, exclude_defaults=True)
        for side, schema in (("input", config.input_schema), ("output", config.output_schema)):
            if schema is not None:
                with _reporting(document, (f"{side}_schema", "name")):
                    reference = self._reference(schema.name)
                    self._try(OutputType, reference)
                    data[f"{side}_type"] = reference
        if config.generate_content_config is not None:
            data |= spellings.request_fields(config.generate_content_config, model)
        tools = [self._tool(entry, document, ("tools", index), files) for index, entry in enumerate(config.tools or ())]
        data["tools"] = list(filter(None, tools))
        return data | config.model_dump(include={"disallow_transfer_to_parent", "disallow_transfer_to_peers"})

    def _tool(self, entry: ToolEntry, document: Document, at: Location, files: tuple[Path, ...]) -> Data | None:
        name = _ADK_PACKAGE.sub("", entry.name)
        with _reporting(document, (*at, "name")):
            if name == "AgentTool":
                if arguments := read(AgentToolArguments, entry.args or {}, document, (*at, "args")):
                    agent = self._member(arguments.agent, document, (*at, "args", "agent"), files, None)
                    tool = {"type": AdkAgentTool.type, "skip_summarization": arguments.skip_summarization}
                    return agent and _pruned({**tool, "agent": agent})
                return None
            if "." not in name and name != "exit_loop":
                raise ValueError(
                    f"the tool {name!r} cannot be carried over. Of ADK's own, only exit_loop and AgentTool are. "
                    f"Name a function of yours as {self._folder.name}.MODULE.NAME"
                )
            if entry.args:
                raise ValueError(f"the `args` of {name} cannot be carried over. Name the function that they would make")
            if name == "exit_loop":
                return {"type": AdkExitLoop.type}
            tool = {"type": AdkFunction.type, "call": self._reference(name)}
            self._try(BaseAgent, tool)
            return tool
        return None

    def _reference(self, dotted: str) -> str:
        reference = spellings.reference(dotted, self._folder)
        if not self._run_code:
            where, _, name = reference.rpartition(":")
            self._references.inspect(where, self._folder, name)
        return reference

    def _try(self, kind: Any, data: Any) -> None:
        """Build a part now, while its mistakes can still be placed in ADK's files."""
        if self._run_code:
            TypeAdapter(kind).validate_python(data, context={"resolve": self._references.resolve})


@contextlib.contextmanager
def _reporting(document: Document, location: Location) -> Iterator[None]:
    try:
        yield
    except ValidationError as failure:
        for error in failure.errors():
            report(document, location, error["msg"].removeprefix("Value error, "))
    except (ValueError, OSError) as error:
        report(document, location, str(error))


def _pruned(data: Data) -> Data:
    """`data` without the keys that say nothing. Zero says something."""
    return {key: value for key, value in data.items() if value or type(value) in (int, float)}
