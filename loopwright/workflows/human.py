"""A question to a person."""

from __future__ import annotations

from typing import Any, ClassVar, Self

from pydantic import Field, ValidationError, model_validator

from loopwright.core.api.agent import BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.definitions.output_types import OutputType, adapter_for, problems_in
from loopwright.core.execution import questions
from loopwright.core.expressions.templates import TextTemplate
from loopwright.core.values.conversion import as_text


class HumanAgent(BaseAgent):
    """Pauses the run on `question`, a template, and gives the answer, checked against `output_type` if there is one."""

    leaf: ClassVar[bool] = True

    question: TextTemplate = Field(min_length=1, kw_only=False)
    output_type: OutputType = None

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        if self.timeout is not None or self.cache or not self.repeatable:
            raise ValueError("a question waits for as long as it takes, once: drop `timeout`, `cache` and `repeatable`")
        return self

    async def execute(self, input: Any, ctx: Context) -> Any:
        question = as_text(ctx.render(self.question, input))
        return await questions.ask(
            ctx, "@question", "question", question, input, self._checked, record_false=True, template=self.question
        )

    def _checked(self, answer: Any) -> Any:
        if self.output_type is None:
            return answer
        adapter = adapter_for(self.output_type)
        try:
            return adapter.validate_python(answer)
        except ValidationError as error:
            refusal = error
        try:
            if isinstance(answer, str):  # a command line or a form can give only text
                return adapter.validate_json(answer)
        except ValidationError as error:
            refusal = refusal if error.errors()[0]["type"] == "json_invalid" else error
        raise ValueError(problems_in(refusal))
