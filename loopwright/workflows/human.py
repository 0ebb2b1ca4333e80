"""A question to a person."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, ClassVar, Self, Unpack, overload

from pydantic import Field, model_validator

from loopwright.core.api.agent import BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.base.generic import Output
from loopwright.core.definitions.added_members import added_option, is_added_option
from loopwright.core.definitions.fields import Seconds
from loopwright.core.definitions.output_types import OutputType, adapter_for, validated
from loopwright.core.execution import questions
from loopwright.core.expressions.templates import TextTemplate
from loopwright.core.journal.addresses import ASKED
from loopwright.core.values.conversion import as_text
from loopwright.core.values.copying import MISSING, copy_value

if TYPE_CHECKING:
    from loopwright.workflows.keywords import AnyHumanKeywords, HumanKeywords


class HumanAgent(BaseAgent[Output]):
    """Pauses the run on `question`, a template, and gives the answer, checked against `output_type` if there is one."""

    leaf: ClassVar[bool] = True

    question: TextTemplate = Field(min_length=1, kw_only=False)
    output_type: OutputType = None
    expires: Seconds | None = None
    """How long a person has to answer."""
    default: Any = None
    """The output at expiry. None counts as given, and with no `default` the step fails."""

    if TYPE_CHECKING:

        @overload
        def __init__(self, question: str, *, output_type: type[Output], **options: Unpack[HumanKeywords]) -> None: ...
        @overload
        def __init__(self: HumanAgent, question: str, **options: Unpack[AnyHumanKeywords]) -> None: ...
        def __init__(self, *args: Any, **options: Any) -> None: ...

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        if self.timeout is not None or self.cache or not self.repeatable:
            raise ValueError(
                "a question is asked once: drop `timeout`, `cache` and `repeatable`. To limit it, use `expires`"
            )
        if self._default() is not MISSING and added_option(self, "expires") is None:
            raise ValueError("`default` is the output at expiry: give `expires` too")
        return self

    def _default(self) -> Any:
        is_given = "default" in self.model_fields_set and is_added_option(self, "default")
        return self.default if is_given else MISSING

    def _endless_question(self) -> str | None:
        return super()._endless_question() if "expires" in self.model_fields_set else self.name

    async def execute(self, input: Any, ctx: Context) -> Any:
        default, described = self._default(), {"template": self.question}
        if self.output_type is not None:
            described["schema"] = self._schema
        answer = await questions.ask(
            ctx,
            ASKED,
            "question",
            as_text(ctx.render(self.question, input)),
            input,
            functools.partial(validated, self.output_type),
            is_final=lambda answer: answer is not MISSING or default is not MISSING,
            expires=added_option(self, "expires"),
            **described,
        )
        if answer is MISSING and default is MISSING:
            raise TimeoutError("nobody answered before the question expired. Give a `default` to go on without")
        return copy_value(default) if answer is MISSING else answer

    @functools.cached_property
    def _schema(self) -> Any:
        return adapter_for(self.output_type).json_schema()
