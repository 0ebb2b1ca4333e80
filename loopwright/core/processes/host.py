"""The run's side of a call in a worker process: what the worker may ask of it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from loopwright.core.api.context import Context
from loopwright.core.processes.pickling import Packer, Parcel
from loopwright.core.values.copying import MISSING

if TYPE_CHECKING:
    from loopwright.core.processes.spans import SpanHost

_DEPS_CURE = "Keep in `deps` only what can be pickled, or give the step what it needs as its input"


class Host:
    """Uses the step's real `ctx` from a thread, just as a sync step would."""

    def __init__(self, ctx: Context, packer: Packer, on_begin: Callable[[], object]) -> None:
        self._ctx, self._packer, self._on_begin = ctx, packer, on_begin
        self.has_begun = False

    @cached_property
    def spans(self) -> SpanHost | None:
        if self._ctx._scope.run.telemetry.tracer is None:
            return None
        from loopwright.core.processes.spans import SpanHost

        return SpanHost(self._packer)

    def answer(self, method: str, arguments: Parcel) -> tuple[str, Any]:
        try:
            return "returned", getattr(self, method)(*self._packer.unpack(arguments))
        except Exception as error:
            return "raised", self._packer.pack_error(error.with_traceback(None))

    def apply(self, writes: list[tuple[str, str, Parcel]]) -> None:
        """Make the step's writes on its real state."""
        state = self._ctx.state
        for key, how, parcel in writes:
            value = self._packer.unpack(parcel)
            if how != "appended":
                state[key] = value if how == "set" else MISSING
            elif not value:
                state.setdefault(key, [])
            else:
                for item in value:
                    state.append(key, item)

    def begin(self) -> Parcel:
        self.has_begun = True
        self._on_begin()
        return self._packer.pack(None, "nothing")

    def context_member(self, name: str) -> Parcel:
        return self._packer.pack(getattr(self._ctx, name), f"ctx.{name}", _DEPS_CURE)

    def context_call(self, name: str, keywords: dict[str, Any]) -> Parcel:
        return self._packer.pack(getattr(self._ctx, name)(**keywords), f"what ctx.{name} gives")

    def loop_member(self, name: str) -> Parcel:
        return self._packer.pack(getattr(self._ctx.loop, name), f"ctx.loop.{name}")

    def state_value(self, key: str) -> Parcel:
        state = self._ctx.state
        value = state.get(key, MISSING) if self._is_touched(key) else state._base.read(key)
        return self._packer.pack([] if value is MISSING else [value], f"state[{key!r}]")

    def state_kind(self, key: str) -> Parcel:
        state = self._ctx.state
        kind = (type(state[key]) if key in state else None) if self._is_touched(key) else state._base.kind(key)
        return self._packer.pack(kind, f"the type of state[{key!r}]")

    def state_keys(self) -> Parcel:
        return self._packer.pack(list(self._ctx.state), "the state's keys")

    def span(self, method: str, *arguments: Any) -> Parcel:
        return self._packer.pack(getattr(self.spans, method)(*arguments), "a span")

    def _is_touched(self, key: str) -> bool:
        """Whether a subclass's `execute` has used the key. If not, its value can be pickled with no copy made first."""
        state = self._ctx.state
        return key in state._written or key in state._lent or key in state._appended
