import asyncio
import socket

import pytest

from agentm.core.abi.errors import UntrustedError
from agentm.core.abi.events import WarningEvent
from support.otlp import grpc_collector, http_collector, written_spans

TRACING = "agentm.extensions.builtin.observability"


async def run(start, tracing=TRACING, **config):
    session, warnings = await start(tracing, script=["ok"], **config), []
    session.bus.subscribe(WarningEvent, lambda event: warnings.append(event.text))
    assert (await session.prompt("go")).text == "ok"
    await session.shutdown()
    return warnings


@pytest.mark.parametrize(
    ("protocol", "collector"), [("http/protobuf", http_collector), ("grpc", grpc_collector)]
)
async def test_a_collector_gets_what_the_file_has(start, project, monkeypatch, protocol, collector):
    with collector() as seen:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", seen.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=a%20b")
        assert await run(start, (TRACING, {"flush_seconds": 20})) == []

    def facts(span):
        proto = span.proto
        times = proto.start_time_unix_nano, proto.end_time_unix_nano
        return span.trace, span.id, span.parent, span.name, span.attributes, proto.kind, times

    assert list(map(facts, seen.spans)) == list(map(facts, written_spans(project)[1:]))
    assert seen.headers["x-team"] == "a b"


@pytest.mark.parametrize(
    "setting", [("OTEL_TRACES_SAMPLER", "always_off"), ("OTEL_TRACES_EXPORTER", "none")]
)
async def test_what_is_not_exported_is_still_written(start, project, monkeypatch, setting):
    with http_collector() as seen:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", seen.url)
        monkeypatch.setenv(*setting)
        await run(start)
    assert (len(seen.spans), len(written_spans(project))) == (0, 3)


@pytest.mark.parametrize("listens", [False, True], ids=["refuses", "hangs"])
async def test_a_dead_collector_is_waited_for_once_at_most(start, project, monkeypatch, listens):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if listens:
            dead.listen()
        port = dead.getsockname()[1]
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.5")
        tracing = (TRACING, {"flush_seconds": 0.05 if listens else 60})
        [warning] = await run(start, tracing)
        assert ("no answer" in warning) == listens
        assert await run(start, tracing) == []
    assert len(written_spans(project)) == 6


async def test_a_projects_env_file_names_a_collector_only_with_trust(start, project):
    with http_collector() as seen:
        (project / ".env").write_text(f"OTEL_EXPORTER_OTLP_ENDPOINT={seen.url}/base/\n")
        with pytest.raises(UntrustedError):
            await run(start)
        await run(start, trust=False)
        assert not seen.spans
        await run(start, (TRACING, {"flush_seconds": 20}), trust=True)
    assert (len(seen.spans), seen.path) == (2, "/base/v1/traces")


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", "use http/protobuf or grpc"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "brotli", "OTEL_EXPORTER_OTLP_COMPRESSION"),
    ],
)
async def test_a_wrong_variable_costs_only_the_export(
    start, project, monkeypatch, caplog, name, value, cause
):
    with grpc_collector() as seen:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", seen.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
        monkeypatch.setenv(name, value)
        await run(start)
    assert cause in caplog.text
    assert (len(seen.spans), len(written_spans(project))) == (0, 3)


async def test_content_leaves_in_requests_that_a_collector_takes(start, monkeypatch):
    with grpc_collector() as seen:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", seen.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
        tracing = (TRACING, {"content": True, "flush_seconds": 20})
        session = await start(tracing, script=["字" * 200_000] * 8)
        for _ in range(8):
            await session.prompt("go")
        await session.shutdown()
    assert len(seen.spans) == 16


async def test_spans_that_were_dropped_before_the_end_are_told_of(start, monkeypatch):
    with http_collector() as seen:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", seen.url)
        monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")
        session, warnings = await start((TRACING, {"flush_seconds": 20}), script=["a", "b"]), []
        session.bus.subscribe(WarningEvent, lambda event: warnings.append(event.text))
        seen.statuses.append(401)
        await session.prompt("go")
        while not seen.spans:
            await asyncio.sleep(0.01)
        await session.shutdown()
    assert ["401" in warning for warning in warnings] == [True]


async def test_the_sdks_limits_do_not_cut_the_file(start, project, monkeypatch):
    with http_collector() as seen:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", seen.url)
        monkeypatch.setenv("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "2")
        await run(start, (TRACING, {"flush_seconds": 20}))
    assert len(seen.spans[0].attributes) == 2
    assert written_spans(project)[1].attributes["gen_ai.usage.output_tokens"] == 5


async def test_a_disabled_sdk_means_no_file(start, project, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "True")
    await run(start)
    assert not written_spans(project)
