"""A worker's spans. Each is made by the application's own provider, so its sampler, processors and exporters apply."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

from opentelemetry import trace

from loopwright.core.definitions.fields import is_async
from loopwright.core.processes.context import CallEnded, Caller
from loopwright.core.processes.pickling import Packer

Identity = tuple[int, int, bool, int, str]
"""A `SpanContext` as plain data."""
Described = tuple[int, Identity, bool]
"""A span's number in its `SpanHost`, its identity, and whether it is recording."""


def _identity(span: trace.SpanContext) -> Identity:
    return span.trace_id, span.span_id, span.is_remote, int(span.trace_flags), span.trace_state.to_header()


def _span_context(identity: Identity) -> trace.SpanContext:
    *ids, flags, state = identity
    return trace.SpanContext(*ids, trace.TraceFlags(flags), trace.TraceState.from_header([state] if state else []))  # type: ignore[arg-type, call-arg]


class SpanHost:
    """The real spans of one call, in the run's process. Number 0 is the span that the step runs in."""

    def __init__(self, packer: Packer) -> None:
        self._packer = packer
        self._open = {0: trace.get_current_span()}
        self._count = 0

    def describe(self, number: int = 0) -> Described:
        return number, _identity(self._open[number].get_span_context()), self._open[number].is_recording()

    def start(
        self, scope: Sequence[Any], name: str, parent: Identity, links: Sequence[Any], options: dict[str, Any]
    ) -> Described:
        above = trace.set_span_in_context(trace.NonRecordingSpan(_span_context(parent)))
        links = [trace.Link(_span_context(identity), attributes) for identity, attributes in links]
        tracer = trace.get_tracer_provider().get_tracer(*scope)
        self._count += 1
        self._open[self._count] = tracer.start_span(name, above, links=links, **options)
        return self.describe(self._count)

    def change(self, number: int, method: str, *arguments: Any) -> None:
        if (span := self._open.get(number)) is None:
            return
        if method == "record_exception":
            arguments = self._packer.unpack_error(*arguments[0]), *arguments[1:]
        elif method == "add_link":
            arguments = _span_context(arguments[0]), *arguments[1:]
        elif method == "end":
            del self._open[number]
        getattr(span, method)(*arguments)

    def end_all(self) -> None:
        """End what the worker left open, as it does when it is killed."""
        for number in sorted(self._open.keys() - {0}, reverse=True):
            self.change(number, "end")


class _Span(trace.Span):
    def __init__(self, caller: Caller, described: Described) -> None:
        self._caller = caller
        self._number, identity, self._is_recording = described
        self._context = _span_context(identity)

    def _change(self, method: str, *arguments: Any) -> None:
        if self._is_recording:
            with contextlib.suppress(CallEnded):
                self._caller.ask("span", "change", self._number, method, *arguments)

    def get_span_context(self) -> trace.SpanContext:
        return self._context

    def is_recording(self) -> bool:
        return self._is_recording

    def set_attribute(self, key: str, value: Any) -> None:
        self.set_attributes({key: value})

    def set_attributes(self, attributes: Any) -> None:
        self._change("set_attributes", _plain(attributes))

    def add_event(self, name: str, attributes: Any = None, timestamp: int | None = None) -> None:
        self._change("add_event", name, _plain(attributes), timestamp or time.time_ns())

    def add_link(self, context: trace.SpanContext, attributes: Any = None) -> None:
        self._change("add_link", _identity(context), _plain(attributes))

    def update_name(self, name: str) -> None:
        self._change("update_name", name)

    def set_status(self, status: Any, description: str | None = None) -> None:
        self._change("set_status", status, description)

    def record_exception(
        self, exception: BaseException, attributes: Any = None, timestamp: int | None = None, escaped: bool = False
    ) -> None:
        self._change(
            "record_exception", self._caller.packer.pack_error(exception), _plain(attributes), timestamp, escaped
        )

    def end(self, end_time: int | None = None) -> None:
        self._change("end", end_time or time.time_ns())
        self._is_recording = False


def _plain(attributes: Any) -> dict[str, Any]:
    """Attributes that are sure to cross, since tracing must not fail a step."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if isinstance(value, dict):
            return _plain(value)
        return value if isinstance(value, str | bytes | int | float | None) else str(value)

    return {key: plain(value) for key, value in (attributes or {}).items()}


class _Block(contextlib.AbstractContextManager[Any]):
    """A context manager that can also decorate a function, sync or async, as a tracer's must."""

    def __init__(self, make: Callable[[], contextlib.AbstractContextManager[Any]]) -> None:
        self._make = make

    def __enter__(self) -> Any:
        self._entered = self._make()
        return self._entered.__enter__()

    def __exit__(self, *error: Any) -> bool | None:
        return self._entered.__exit__(*error)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def within(*arguments: Any, **keywords: Any) -> Any:
            with self._make():
                return function(*arguments, **keywords)

        async def within_async(*arguments: Any, **keywords: Any) -> Any:
            with self._make():
                return await function(*arguments, **keywords)

        return functools.wraps(function)(within_async if is_async(function) else within)


class _Tracer(trace.Tracer):
    def __init__(self, provider: _Provider, scope: Sequence[Any]) -> None:
        self._provider, self._scope = provider, scope

    def start_span(
        self,
        name: str,
        context: Any = None,
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
        attributes: Any = None,
        links: Sequence[trace.Link] | None = None,
        start_time: int | None = None,
        record_exception: bool = True,
        set_status_on_exception: bool = True,
        **newer: Any,
    ) -> trace.Span:
        parent = _identity(trace.get_current_span(context).get_span_context())
        linked = [(_identity(link.context), _plain(link.attributes)) for link in links or ()]
        options = {"kind": kind, "attributes": _plain(attributes), "start_time": start_time, **newer}
        caller = self._provider.caller
        try:
            return _Span(caller, caller.ask("span", "start", self._scope, name, parent, linked, options))
        except CallEnded:
            return trace.INVALID_SPAN

    def start_as_current_span(  # type: ignore[override]
        self,
        name: str,
        context: Any = None,
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
        attributes: Any = None,
        links: Sequence[trace.Link] | None = None,
        start_time: int | None = None,
        record_exception: bool = True,
        set_status_on_exception: bool = True,
        end_on_exit: bool = True,
        **newer: Any,
    ) -> _Block:
        start = functools.partial(self.start_span, name, context, kind, attributes, links, start_time, **newer)
        return _Block(lambda: trace.use_span(start(), end_on_exit, record_exception, set_status_on_exception))


class _Provider(trace.TracerProvider):
    caller: Caller

    def get_tracer(
        self,
        instrumenting_module_name: str,
        instrumenting_library_version: str | None = None,
        schema_url: str | None = None,
        attributes: Any = None,
        **_: Any,
    ) -> trace.Tracer:
        return _Tracer(self, (instrumenting_module_name, instrumenting_library_version, schema_url, _plain(attributes)))


@functools.cache
def _installed_provider() -> _Provider:
    trace.set_tracer_provider(provider := _Provider())
    return provider


def traced_by(caller: Caller, current: Described) -> contextlib.AbstractContextManager[object]:
    """In a worker, have `caller` make the block's spans, beneath its `current` one."""
    _installed_provider().caller = caller
    return trace.use_span(_Span(caller, current), record_exception=False, set_status_on_exception=False)
