"""Real models for the counterpart tests, fetched once by the product's own code."""

import subprocess
import time
from contextlib import contextmanager, suppress

import httpx2

from support.counterparts import CACHE, free_port, program

SMALL = "HuggingFaceTB/SmolLM2-360M-Instruct"  # quick, and calls a tool when told which


def fetched(name):
    """The GGUF file of a model, which is kept in the cache between runs."""
    from agentm.core.lib.embedded.download import download
    from agentm.core.lib.embedded.sources import source

    return download(source(name, CACHE), CACHE)


@contextmanager
def llama_server(name, window, *options):
    """The URL of a llama-server that is ready, with this model and the product's chat template."""
    from agentm.core.lib.embedded import TEMPLATE

    port = free_port()
    command = [program("llama-server"), "-m", fetched(name), "--chat-template-file", TEMPLATE]
    command += f"--host 127.0.0.1 --port {port} -c {window} -np 1 -t 1 --jinja --temp 0".split()
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([*command, *options], stderr=subprocess.DEVNULL) as server:
        try:
            while True:
                assert server.poll() is None, "llama-server ended"
                with suppress(httpx2.TransportError):
                    if httpx2.get(f"{url}/health", trust_env=False).is_success:
                        break
                time.sleep(0.1)
            yield url
        finally:
            server.kill()
