"""Export to an OTLP collector, which a run never waits for and a session's end barely does."""

import contextlib
import functools
import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.util.re import parse_env_headers

from agentm.core.abi.errors import ConfigError
from agentm.core.abi.session_config import Environment
from agentm.core.lib.calling import in_thread


class Collector(logging.Handler):
    """A provider that exports in batches. Exporters tell of a failed try only by logging it."""

    def __init__(self, exporter: SpanExporter, resource: Resource) -> None:
        super().__init__(logging.WARNING)
        self.provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self.provider.add_span_processor(BatchSpanProcessor(exporter))
        self._flushing = threading.Lock()
        self._settled = threading.Event()
        self._trouble = ""
        self._answers = True
        for name in ("opentelemetry.exporter.otlp", "opentelemetry.sdk._shared_internal"):
            logging.getLogger(name).addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self._trouble = record.getMessage()
        self._settled.set()

    @contextlib.asynccontextmanager
    async def in_use(
        self, patience: float, warn: Callable[[str], Awaitable[None]]
    ) -> AsyncIterator[None]:
        """On leaving, send what is queued. Wait for that only while the collector is well."""
        yield
        if not self._flushing.acquire(blocking=False):
            return  # it is still busy with the last flush
        self._trouble = ""
        self._settled.clear()
        answered = self._answers  # read first, since a quick failure changes it
        threading.Thread(target=self._flush, daemon=True).start()
        if answered:
            if not await in_thread(self._settled.wait, patience):
                self._trouble = f"no answer in {patience:g} s"
            if trouble := self._trouble:
                self._answers = False
                await warn(f"the OTLP collector may be missing spans: {trouble}")

    def _flush(self) -> None:
        self.provider.force_flush()
        self._answers = not self._trouble
        self._flushing.release()
        self._settled.set()


def collector_for(env: Environment, resource: Resource) -> Collector:
    """The exporters read the process's variables themselves, but these may be from a `.env`."""

    def setting(name: str) -> str | None:
        return env.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or env.get(f"OTEL_EXPORTER_OTLP_{name}")

    protocol = (setting("PROTOCOL") or "http/protobuf").strip().lower()
    if protocol not in ("http/protobuf", "grpc"):
        raise ConfigError(f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}: use http/protobuf or grpc")
    endpoint = env.endpoint("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    if not endpoint and (base := env.endpoint("OTEL_EXPORTER_OTLP_ENDPOINT")):
        endpoint = base if protocol == "grpc" else base.removesuffix("/") + "/v1/traces"
    return _collector(protocol, endpoint, setting("HEADERS") or "", resource)


@functools.cache
def _collector(protocol: str, endpoint: str | None, headers: str, resource: Resource) -> Collector:
    parsed = dict(parse_env_headers(headers, liberal=True))
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc

        return Collector(grpc.OTLPSpanExporter(endpoint, headers=parsed), resource)
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as http

    return Collector(http.OTLPSpanExporter(endpoint, headers=parsed), resource)
