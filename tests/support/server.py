"""A scripted model server on loopback. It speaks all three wires, and is as strict as they are.

    with Server(call("ls", path="src"), "Two files.") as server:
        agentm("-p", "go", cwd=project, env=server.env())      # a subprocess
        await start(provider=server.provider("anthropic"))     # or a session
    server.requests[0].body["messages"]

A reply is text, a `call(...)`, a `Thinking`, a list of those, a `Failure`, a `Raw` stream, or a
function from the `Received` request to any of these.
"""

import json
import socket
import ssl
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from agentm.testing import call
from support.wires import EVENTS, InvalidRequestError, check

__all__ = ["KEY", "WIRES", "Failure", "Raw", "Received", "Server", "call"]

KEY = "sk-test-0123456789"
WIRES = ("openai", "anthropic", "responses")
_PATHS = {"completions": "openai", "responses": "responses"}


@dataclass
class Failure:
    """An HTTP error. `error` is its message, or its whole body as a dict, a list or bytes."""

    status: int
    error: object = "failed"
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    """A stream as given: a dict is an event, bytes go as they are, and a number is a pause."""

    events: object
    end: str = "close"  # or "drop" the connection, or close and then "hang up", or "ping" for ever


@dataclass
class Received:
    wire: str
    path: str
    headers: dict
    raw: bytes
    port: int  # the client's, which tells connections apart
    body: dict = None


class Server:
    def __init__(self, *replies, context_window=None, certificate=None):
        self.replies = deque(replies)
        self.requests = []
        self.pages = {}  # the JSON for a GET of each path
        self.refused = []  # why each invalid request was refused
        self.context_window = context_window  # in tokens of four bytes
        self.closing = threading.Event()
        self._http = _Listener(("127.0.0.1", 0), _Handler)
        self._http.script = self
        self.port, self.hung_up = self._http.server_port, threading.Event()
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.port}"
        if certificate:  # a file that also holds the key
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate)
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        threading.Thread(target=self._http.serve_forever, args=[0.005], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()

    def base_url(self, wire="openai"):
        return self.url if wire == "anthropic" else f"{self.url}/v1"

    def env(self, wire="openai"):
        """The variables that make this the default model."""
        prefix = "ANTHROPIC" if wire == "anthropic" else "OPENAI"
        return {
            "AGENTM_MODEL": f"{wire}/m",
            f"{prefix}_BASE_URL": self.base_url(wire),
            f"{prefix}_API_KEY": KEY,
        }

    def provider(self, wire="openai", **profile):
        """The value for `AgentSessionConfig.provider`."""
        config = {"model": "m", "base_url": self.base_url(wire), "api_key": KEY} | profile
        return f"agentm.extensions.builtin.llm_{wire}", config

    def answer(self, request):
        self.requests.append(request)
        try:
            request.body = check(request.wire, request.raw)
        except InvalidRequestError as error:
            self.refused.append(str(error))
            return Failure(400, f"invalid request: {error}")
        tokens = len(request.raw) // 4
        if self.context_window and tokens > self.context_window:
            error = {"type": "exceed_context_size_error", "n_ctx": self.context_window}
            message = "the request exceeds the available context size"
            return Failure(400, {"error": error | {"message": message}})
        if not self.replies:
            return Failure(400, f"the script has no reply for request {len(self.requests)}")
        reply = self.replies.popleft()
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, Failure | Raw):
            return reply
        blocks = reply if isinstance(reply, list | tuple) else [reply]
        return Raw([b"".join(map(framed, EVENTS[request.wire](blocks, tokens)))])


def framed(event):
    if isinstance(event, bytes):
        return event
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        with suppress(OSError):  # a client may hang up
            raise


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["content-length"]))
        wire = _PATHS.get(urlsplit(self.path).path.rpartition("/")[2], "anthropic")
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Received(wire, self.path, headers, raw, self.client_address[1])
        reply = self.server.script.answer(request)
        self.fail(reply) if isinstance(reply, Failure) else self.stream(reply)

    def do_GET(self):
        page = self.server.script.pages.get(self.path)
        self.fail(Failure(200 if page else 404, page or b""))

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def fail(self, failure):
        body = failure.error
        if isinstance(body, str):
            body = {"type": "error", "error": {"type": "error", "message": body}}
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"content-type": "application/json", "content-length": len(body)}
        self.begin(failure.status, headers | failure.headers)
        self.wfile.write(body)

    def stream(self, raw):
        closing = self.server.script.closing
        self.begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for event in raw.events:
            closing.wait(event) if isinstance(event, int | float) else self.chunk(framed(event))
        while raw.end == "ping" and not closing.wait(0.02):
            self.chunk(b": ping\n\n")
        if raw.end in ("close", "hang up"):
            self.chunk(b"")
        if raw.end != "close":
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_WR)
            self.server.script.hung_up.set()

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
