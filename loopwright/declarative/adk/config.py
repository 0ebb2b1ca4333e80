"""The keys of ADK's files that are carried over, and what to say of those that are not."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel, to_snake

from loopwright.core.base.errors import hint
from loopwright.core.definitions.fields import Count, Positive
from loopwright.declarative.yaml.document import Document

Location = tuple[int | str, ...]

_INSTEAD = {
    "before_agent_callbacks": "Put a function step before the agent",
    "after_agent_callbacks": "Put a function step after the agent",
    "before_model_callbacks": "Our `llm` agent has `check_input` and `prepare_step`",
    "after_model_callbacks": "Our `llm` agent has `check_output` and `on_step`",
    "before_tool_callbacks": "Our `llm` agent has `before_tool`",
    "after_tool_callbacks": "Our `llm` agent has `after_tool`",
    "code": "Declare that agent in a file of its own, and give its `config_path`",
}


def _identifier(name: str) -> str:
    if not name.isidentifier() or name == "user":
        raise ValueError(f"ADK takes a Python identifier other than 'user', not {name!r}")
    return name


class Keys(BaseModel):
    """A mapping in one of the files."""

    model_config = ConfigDict(extra="forbid", defer_build=True, protected_namespaces=())


class CodeName(Keys):
    """A dotted name."""

    name: str


class AgentFile(Keys):
    """Where another agent is declared."""

    config_path: str


class ToolEntry(Keys):
    """An item of `tools`."""

    name: str
    args: Any = None


class AgentToolArguments(Keys):
    """The `args` of an `AgentTool`."""

    agent: AgentFile
    skip_summarization: bool = False
    include_plugins: bool = True  # a config file cannot declare plugins, so there are none to include


class Generation(Keys):
    """`generate_content_config`, whose keys may be in camel case."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)

    temperature: float | None = Field(default=None, ge=0)
    max_output_tokens: Positive | None = None
    top_p: float | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    stop_sequences: list[str] | None = None
    candidate_count: Literal[1] = 1
    response_mime_type: Literal["text/plain", "application/json"] = "text/plain"


class AgentConfig(Keys):
    """What every agent's file has."""

    agent_class: str = ""
    name: Annotated[str, AfterValidator(_identifier)]
    description: str = ""
    sub_agents: list[AgentFile] | None = None


class LoopConfig(AgentConfig):
    """A `LoopAgent`'s file."""

    max_iterations: Count | None = None


class LlmConfig(AgentConfig):
    """An `LlmAgent`'s file."""

    model: str | None = None
    model_code: Any = None
    instruction: str
    static_instruction: str | None = None
    include_contents: Literal["default", "none"] = "default"
    input_schema: CodeName | None = None
    output_schema: CodeName | None = None
    output_key: str | None = None
    generate_content_config: Generation | None = None
    tools: list[ToolEntry] | None = None
    disallow_transfer_to_parent: bool | None = None
    disallow_transfer_to_peers: bool | None = None


def report(document: Document, location: Location, message: str, *, at_key: bool = False) -> None:
    """Note a mistake at `location`, or as near to it as the file goes."""
    place = document.top
    for part in location:
        place = place.inside.get(part, place)
    document.report(place.key if at_key else place.node, message)


def read(kind: type[Keys], data: Any, document: Document, at: Location = ()) -> Any:
    """`data` as a `kind`, with its mistakes noted. Refused keys are left out, so that the rest can be checked too."""
    try:
        return kind.model_validate(data)
    except ValidationError as failure:
        errors = failure.errors()
    refused = [error["loc"] for error in errors if error["type"] == "extra_forbidden"]
    for error in errors:
        location, name = (*at, *error["loc"]), str((*at, *error["loc"])[-1])
        if error["type"] == "extra_forbidden":
            report(document, location, _refusal(name, kind, error["loc"]), at_key=True)
        elif error["type"] != "missing":
            problem = "this should be a mapping" if error["type"] == "model_type" else error["msg"]
            problem = problem.removeprefix("Value error, ").replace("Input should", "this should", 1)
            report(document, location, f"{name}: {problem}")
        elif (*error["loc"][:-1], "code") not in refused:
            report(document, location, f"this needs the key {name!r}")
    return read(kind, _without(data, refused), document, at) if len(refused) == len(errors) else None


def _refusal(name: str, kind: type[Keys], location: Location) -> str:
    if "generate_content_config" in location[:-1]:
        return f"{name!r} cannot be carried over.{hint(to_snake(name), Generation.model_fields)}"
    if name in _INSTEAD:
        return f"{name!r} cannot be carried over. {_INSTEAD[name]}."
    return f"{name!r} is unknown here, or cannot be carried over.{hint(name, kind.model_fields) * (len(location) == 1)}"


def _without(data: Any, locations: list[Location], at: Location = ()) -> Any:
    if isinstance(data, dict):
        return {k: _without(value, locations, (*at, k)) for k, value in data.items() if (*at, k) not in locations}
    return [_without(item, locations, (*at, i)) for i, item in enumerate(data)] if isinstance(data, list) else data
