"""The OpenTelemetry SDK, set up at the least cost. Import this only to make a span."""

import asyncio
import functools
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from opentelemetry import context, trace
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision, StaticSampler
from opentelemetry.sdk.version import __version__ as sdk_version

from agentm import __version__
from agentm.core.abi.session_config import Environment
from agentm.core.lib.json import encode
from agentm.core.lib.tracing import otlp

if TYPE_CHECKING:
    from agentm.core.lib.tracing.collector import Collector

Attributes = Mapping[str, Any]


class Span:
    """An open span. It is the current one in its task, so what that task starts hangs under it."""

    def __init__(self, tracer: trace.Tracer, span: trace.Span) -> None:
        self._tracer, self._span = tracer, span
        self._context = trace.set_span_in_context(span)
        self._task = asyncio.current_task()
        self._token = context.attach(self._context)

    @property
    def trace_id(self) -> str:
        return f"{self._span.get_span_context().trace_id:032x}"

    def child(
        self, name: str, attributes: Attributes, *, client: bool = False, start: int | None = None
    ) -> "Span":
        kind = trace.SpanKind.CLIENT if client else trace.SpanKind.INTERNAL
        span = self._tracer.start_span(name, self._context, kind, attributes, start_time=start)
        return Span(self._tracer, span)

    def update(self, name: str, attributes: Attributes) -> None:
        self._span.update_name(name)
        self._span.set_attributes(attributes)

    def add_event(self, name: str, attributes: Attributes) -> None:
        self._span.add_event(name, attributes)

    def leave(self) -> None:
        """Stop being the current span. Any other task's context ends with that task."""
        if self._task is asyncio.current_task():
            self._task = None
            context.detach(self._token)

    def end(self, attributes: Attributes, error: str = "", description: str = "") -> bytes:
        """End the span, and return its line of the trace file."""
        self.leave()
        if error:
            attributes = {**attributes, "error.type": error}
            self._span.set_status(trace.StatusCode.ERROR, description or None)
        self._span.set_attributes(attributes)
        self._span.end()
        span = self._span
        return _line(span, _as_otlp(span)) if isinstance(span, ReadableSpan) else b""

    def announce(self, attributes: Attributes) -> bytes:
        """A line for an instant under this span, with all that a reader needs if it never ends."""
        if not isinstance(self._span, ReadableSpan):
            return b""
        mark = _as_otlp(self._span)
        mark.attributes = [pair for pair in mark.attributes if pair.key != "gen_ai.operation.name"]
        mark.attributes += otlp.key_values({"agentm.run.parent": mark.parent_span_id, **attributes})
        mark.parent_span_id, mark.span_id = mark.span_id, os.urandom(8).hex()
        mark.name, mark.end_time_unix_nano = otlp.START, mark.start_time_unix_nano
        return _line(self._span, mark)


class Telemetry:
    """Starts spans with the application's tracer provider if it has one, else with our own."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self.collector: Collector | None = None
        if not _application_provider() and _wants_export(env):
            from agentm.core.lib.tracing.collector import collector_for

            self.collector = collector_for(env, _resource())

    def start(
        self, name: str, attributes: Attributes, fallback: Span | None, time: int | None
    ) -> Span:
        """Start a span under the current one, else under `fallback`, else under TRACEPARENT."""
        parent, current = None, trace.get_current_span()
        if not current.get_span_context().is_valid:
            parent = fallback._context if fallback else self._callers_context()
        elif call := getattr(current, "attributes", {}).get("gen_ai.tool.call.id"):
            attributes = {**attributes, "agentm.parent.call_id": call}  # in case it never ends
        provider = _application_provider() or (self.collector and self.collector.provider)
        if provider:
            tracer = provider.get_tracer("agentm", __version__)
            span = tracer.start_span(name, parent, attributes=attributes, start_time=time)
            if span.is_recording():
                return Span(tracer, span)
        # Sampling decides what leaves the machine, not what the project's own file holds.
        tracer = _local_tracer(sampled=not provider)
        return Span(tracer, tracer.start_span(name, parent, attributes=attributes, start_time=time))

    def _callers_context(self) -> context.Context | None:
        if not (header := self._env.get("TRACEPARENT")):
            return None
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        carrier = {"traceparent": header, "tracestate": self._env.get("TRACESTATE") or ""}
        return TraceContextTextMapPropagator().extract(carrier)


def _application_provider() -> trace.TracerProvider | None:
    provider = trace.get_tracer_provider()
    return None if isinstance(provider, trace.ProxyTracerProvider) else provider


def _wants_export(env: Environment) -> bool:
    if exporters := env.endpoint("OTEL_TRACES_EXPORTER"):
        return "otlp" in exporters.lower().replace(",", " ").split()
    return any(env.endpoint(f"OTEL_EXPORTER_OTLP_{kind}ENDPOINT") for kind in ("TRACES_", ""))


@functools.cache
def _local_tracer(*, sampled: bool) -> trace.Tracer:
    """Records every span. Unless `sampled`, what hangs under them is not exported either."""
    sampler = ALWAYS_ON if sampled else StaticSampler(Decision.RECORD_ONLY)
    provider = TracerProvider(sampler, _resource(), shutdown_on_exit=False)
    return provider.get_tracer("agentm", __version__)


@functools.cache
def _resource() -> Resource:
    """What `Resource.create` would give, without its threads and its scan of entry points."""
    ours = {
        "service.name": "agentm",
        "service.version": __version__,
        "telemetry.sdk.name": "opentelemetry",
        "telemetry.sdk.language": "python",
        "telemetry.sdk.version": sdk_version,
    }
    return Resource(ours).merge(OTELResourceDetector().detect())


_templates: dict[int, tuple[Resource, bytes]] = {}  # by identity: a resource is slow to hash


def _line(source: ReadableSpan, span: otlp.Span) -> bytes:
    resource = source.resource
    if id(resource) not in _templates:
        scope = {"name": "agentm", "version": __version__}
        _templates[id(resource)] = resource, otlp.line_template(resource.attributes, scope)
    return _templates[id(resource)][1] % encode(span)


def _as_otlp(span: ReadableSpan) -> otlp.Span:
    status, parent = span.status, span.parent
    return otlp.Span(
        f"{span.context.trace_id:032x}",
        f"{span.context.span_id:016x}",
        span.name,
        str(span.start_time),
        str(span.end_time),
        f"{parent.span_id:016x}" if parent else "",
        span.kind.value + 1,  # OTLP keeps 0 for "unspecified"
        otlp.key_values(span.attributes),
        [
            otlp.Event(str(event.timestamp), event.name, otlp.key_values(event.attributes or {}))
            for event in span.events
        ],
        None if status.is_ok else otlp.Status(otlp.ERROR, status.description or ""),
    )
