"""Reads and receives OTLP by its official protobuf and gRPC definitions."""

import base64
import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)


def _hex_to_base64(value):
    """OTLP/JSON departs from protobuf's JSON in this alone: ids are hex."""
    for key in value.keys() & {"traceId", "spanId", "parentSpanId"}:
        value[key] = base64.b64encode(bytes.fromhex(value[key])).decode()
    return value


def _plain(value):
    if value.HasField("array_value"):
        return [_plain(item) for item in value.array_value.values]
    return getattr(value, value.WhichOneof("value"))


def _attributes(holder):
    return {pair.key: _plain(pair.value) for pair in holder.attributes}


def spans_in(request):
    return [
        SimpleNamespace(
            name=span.name,
            trace=span.trace_id.hex(),
            id=span.span_id.hex(),
            parent=span.parent_span_id.hex(),
            attributes=_attributes(span),
            resource=_attributes(resource.resource),
            proto=span,
        )
        for resource in request.resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


def trace_files(project):
    return sorted((project / ".agentm/observability").glob("*.jsonl"))


def written_spans(project):
    """Every span in the project's files. A field that the protocol lacks is an error."""
    lines = [line for file in trace_files(project) for line in file.read_bytes().splitlines()]
    documents = [json.loads(line, object_hook=_hex_to_base64) for line in lines]
    return [s for each in documents for s in spans_in(ParseDict(each, ExportTraceServiceRequest()))]


@contextlib.contextmanager
def http_collector():
    seen = SimpleNamespace(spans=[], headers={}, path="", statuses=[])

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            status = seen.statuses.pop(0) if seen.statuses else 200
            if status == 200:
                seen.spans += spans_in(ExportTraceServiceRequest.FromString(body))
            seen.headers, seen.path = self.headers, self.path
            self.send_response(status)
            self.send_header("content-length", "0")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        seen.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield seen
        finally:
            server.shutdown()


@contextlib.contextmanager
def grpc_collector():
    import grpc
    from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service

    seen = SimpleNamespace(spans=[], headers={})

    class Servicer(service.TraceServiceServicer):
        def Export(self, request, context):  # noqa: N802
            seen.spans += spans_in(request)
            seen.headers = dict(context.invocation_metadata())
            return ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    service.add_TraceServiceServicer_to_server(Servicer(), server)
    seen.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield seen
    finally:
        server.stop(0).wait()
