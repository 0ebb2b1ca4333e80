"""A wait for a time or a signal."""

from __future__ import annotations

import datetime
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

from pydantic import Field, model_validator

from loopwright.core.api.agent import BaseAgent
from loopwright.core.api.context import Context
from loopwright.core.base.generic import Output
from loopwright.core.definitions.output_types import OutputType
from loopwright.core.definitions.wait_options import deadline_of, signal_name
from loopwright.core.expressions.templates import Template, TextTemplate
from loopwright.core.values.conversion import as_text

if TYPE_CHECKING:
    from loopwright.workflows.keywords import AnyWaitKeywords, WaitKeywords


class WaitAgent(BaseAgent[Output]):
    """Waits for a time or a `signal`, whichever comes first. `duration`, `at` and `signal` may be templates.

    With no `signal`, it gives its input. With one, it gives the signal's value, checked against `output_type`. At
    expiry it gives `default`, and with no `default` it fails.
    """

    duration: Template = Field(default=None, kw_only=False)
    """Seconds, a `timedelta`, or a span such as `"3d"`."""
    at: Template = None
    """A `datetime` with its time zone, or one in ISO 8601."""
    signal: TextTemplate | None = None
    """The name that `store.signal` is given."""
    output_type: OutputType = None
    default: Any = None
    """The output if no signal comes in time. None counts as given."""

    if TYPE_CHECKING:

        @overload
        def __init__(
            self, duration: Any = None, *, output_type: type[Output], **options: Unpack[WaitKeywords]
        ) -> None: ...
        @overload
        def __init__(self: WaitAgent, duration: Any = None, **options: Unpack[AnyWaitKeywords]) -> None: ...
        def __init__(self, *args: Any, **options: Any) -> None: ...

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        if self.duration is None and self.at is None and self.signal is None:
            raise ValueError("a wait needs a `duration`, an `at` or a `signal`")
        if self.timeout is not None:
            raise ValueError("a `timeout` does not count a wait: give it a `duration`")
        if self.signal is None and (self.output_type is not None or self._has_default):
            raise ValueError("with no `signal`, a wait gives its input: drop `output_type` and `default`")
        if self._has_default and self.duration is None and self.at is None:
            raise ValueError("`default` is the output at expiry: give a `duration` or an `at` too")
        epoch = datetime.datetime.fromtimestamp(0, datetime.UTC)
        deadline_of(0 if _is_computed(self.duration) else self.duration, epoch if _is_computed(self.at) else self.at, 0)
        if self.signal is not None:
            signal_name(self.signal)
        return self

    @property
    def _has_default(self) -> bool:
        return "default" in self.model_fields_set

    async def execute(self, input: Any, ctx: Context) -> Any:
        duration, at, signal = (self._filled(name, input, ctx) for name in ("duration", "at", "signal"))
        if signal is None:
            await ctx.wait(duration, at=at)
            return input
        default = {"default": self.default} if self._has_default else {}
        return await ctx.wait(duration, at=at, signal=as_text(signal), output_type=self.output_type, **default)

    def _filled(self, name: str, input: Any, ctx: Context) -> Any:
        template = getattr(self, name)
        if (value := ctx.render(template, input)) is None and template is not None:
            raise ValueError(f"`{name}` is {template}, which gave None")
        return value


def _is_computed(value: Any) -> bool:
    return isinstance(value, str) and "${" in value
