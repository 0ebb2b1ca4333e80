"""`LlmAgent`'s keywords, split as `core/api/keywords.py` describes. Only type checkers import this."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from loopwright.core.api.agent import Approval
from loopwright.core.api.keywords import Keywords, LongApproval, OutputKeywords
from loopwright.core.base.model import ThinkingLevel
from loopwright.core.definitions.fields import Code, Function, PlainFunction
from loopwright.llm.agent import Handoff
from loopwright.llm.conversation import History
from loopwright.llm.toolbox import ToolLike
from loopwright.workflows.loop import Until


class LlmKeywords(Keywords[LongApproval, Any], total=False):
    instructions: str
    prompt: str
    output_retries: int
    temperature: float | None
    max_tokens: int | None
    thinking: ThinkingLevel
    settings: dict[str, Any]
    tools: Sequence[ToolLike]
    tool_concurrency: int
    max_result_chars: int | None
    reducers: dict[str, PlainFunction]
    verify: Function | None
    max_handoffs: int | None
    max_turns: int | None
    closing_answer: bool
    max_repeats: int | None
    max_failed_turns: int | None
    checkpoint_interval: int | None
    memory: Literal["conversation", "state"]
    history: History
    max_history_tokens: int | None
    working_state: Code
    prepare_step: Function | None
    on_step: Function | None
    check_input: Function | None
    check_output: Function | None
    before_tool: Function | None
    after_tool: Function | None


class AnyLlmKeywords(LlmKeywords[Approval], OutputKeywords, total=False):
    output_type: Any
    until: Until  # it may end the agent with no answer
    handoffs: Sequence[Handoff]
