import json
import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest


class Hub(ThreadingHTTPServer):
    """Serves `files` as the repository acme/tiny, to the real `huggingface_hub`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.files, self.sizes, self.requests, self.downloads = {}, {}, [], []
        self.halfway, self.go_on = threading.Event(), threading.Event()
        self.go_on.set()


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append(path)
        name = path.removeprefix("/acme/tiny/resolve/main/")
        if path == "/api/models/acme/tiny/tree/main":
            tree = [
                {"type": "file", "path": name, "oid": "0", "size": hub.sizes.get(name, len(data))}
                for name, data in hub.files.items()
            ]
            self.wfile.write(self.begin(json.dumps(tree).encode()))
        elif name not in hub.files:
            self.send_error(404)
        elif self.command == "HEAD":
            self.begin(hub.files[name])
        else:
            hub.downloads.append(name)
            data = self.begin(hub.files[name])
            self.wfile.write(data[: len(data) // 2])
            hub.halfway.set()
            hub.go_on.wait()
            self.wfile.write(data[len(data) // 2 :])

    do_HEAD = do_GET  # noqa: N815

    def begin(self, data):
        self.send_response(200)
        self.send_header("Content-Length", len(data))
        self.send_header("ETag", sha256(data).hexdigest())
        self.send_header("X-Repo-Commit", "a" * 40)
        self.end_headers()
        return data

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.delenv("HF_TOKEN", raising=False)
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        yield hub
        hub.go_on.set()
        hub.shutdown()
