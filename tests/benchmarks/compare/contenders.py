"""Who runs, and how each is installed and started.

To add a contender in Python, write a program that takes WIRE and SESSIONS as arguments, finds the
server by the SDKs' variables and prints each session's answer. Then give it a line in CONTENDERS.
"""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from replies import WIRES

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[2]
CACHE = Path(os.environ.get("AGENTM_TEST_CACHE") or "~/.cache/agentm-tests").expanduser()
CACHE = CACHE / "benchmarks"
WINDOW = 10_000_000  # so that nobody compacts
SDKS = ("openai==3.77.0", "anthropic==2.25.0")


def _run(*command, **options):
    subprocess.run(command, check=True, stdout=sys.stderr, **options)


@dataclass
class Python:
    """A program in an environment of its own, or with `here` in the one that runs this."""

    program: str
    requirements: tuple[str, ...] = ()
    wires: tuple[str, ...] = WIRES
    peer: bool = True
    crowds = True
    python = Path(sys.executable)
    options = ()

    def install(self, here):
        if not here or self.peer:
            self.install_into(CACHE / self.program.removesuffix(".py"), *self.requirements)

    def install_into(self, folder, *requirements):
        self.python = folder / "bin/python"
        _run("uv", "venv", "-q", "--allow-existing", "--python", sys.executable, folder)
        _run("uv", "pip", "install", "-q", "--compile-bytecode", "-p", self.python, *requirements)

    @property
    def version(self):
        return " ".join(self.requirements)

    def command(self, wire, sessions, home, url):
        return [self.python, *self.options, HERE / "programs" / self.program, wire, str(sessions)]

    def check(self, sessions, home, project):
        """Raise if work that the server cannot see was left out."""


class Agentm(Python):
    """A program that uses the checkout's wheel, with its log and trace on."""

    built = False

    def install(self, here):
        folder = CACHE / "agentm"
        if not here and not Agentm.built:
            shutil.rmtree(CACHE / "dist", ignore_errors=True)
            _run("uv", "build", "-q", "--wheel", "-o", CACHE / "dist", CHECKOUT)
            wheels = (CACHE / "dist").glob("*.whl")
            self.install_into(folder, "--reinstall-package", "agentm", *wheels)
            Agentm.built = True
        self.python = self.python if here else folder / "bin/python"

    @property
    def version(self):
        describe = ["git", "-C", CHECKOUT, "describe", "--always", "--dirty"]
        return subprocess.run(describe, capture_output=True, text=True).stdout.strip()

    def command(self, wire, sessions, home, url):
        provider = "openai" if wire == "chat" else wire
        (home / ".agentm").mkdir()
        (home / ".agentm/config.toml").write_text(
            f'default_model = "m"\n[models.m]\nprovider = "{provider}"\nmodel = "m"\n'
            f"context_window = {WINDOW}\n"
        )
        return super().command(wire, sessions, home, url)

    def check(self, sessions, home, project):
        for folder in (home / ".agentm/sessions", project / ".agentm/observability"):
            written = [file for file in folder.glob("*.jsonl") if file.stat().st_size]
            if len(written) != sessions:
                raise RuntimeError(f"{len(written)} files in {folder}, for {sessions} sessions")


class AgentmCommand(Agentm):
    """The command line wherever there is one session."""

    def command(self, wire, sessions, home, url):
        crowd = super().command(wire, sessions, home, url)
        alone = [self.python, *self.options, self.python.with_name("agentm"), "-p", "go"]
        return crowd if sessions > 1 else alone


class AgentmApi(Agentm):
    """`Agent`, which like its peers keeps no log or trace unless it is asked to."""

    def check(self, sessions, home, project):
        pass


class Pi:
    version = "@earendil-works/pi-coding-agent@1.11.0"
    wires, peer, crowds = WIRES, True, False

    def install(self, here):
        if not (CACHE / "node/bin/node").exists():
            _run(
                "micromamba",
                "create",
                "-qy",
                "-p",
                CACHE / "node",
                "-c",
                "conda-forge",
                "nodejs=22",
            )
        path = f"{CACHE / 'node/bin'}{os.pathsep}{os.environ['PATH']}"
        install = [
            "npm",
            "install",
            "--silent",
            "--no-audit",
            "--prefix",
            CACHE / "pi",
            self.version,
        ]
        _run(*install, env=os.environ | {"PATH": path})

    def command(self, wire, sessions, home, url):
        api = {"chat": "openai-completions", "responses": "openai-responses"}.get(wire)
        provider = {
            "baseUrl": f"{url}/v1" if api else url,
            "api": api or "anthropic-messages",
            "apiKey": "k",
            "models": [{"id": "m", "contextWindow": WINDOW}],
        }
        (home / ".pi/agent").mkdir(parents=True)
        (home / ".pi/agent/models.json").write_text(json.dumps({"providers": {"local": provider}}))
        pi = CACHE / "pi/node_modules/.bin/pi"
        return [CACHE / "node/bin/node", pi, "--model", "local/m", "-p", "go"]

    def check(self, sessions, home, project):
        pass


def environment(home, url):
    """The same for all, and nothing of the user's: no keys, proxies or telemetry."""
    return {
        "PATH": os.defpath,
        "HOME": str(home),
        "LANG": "C.UTF-8",
        "OPENAI_BASE_URL": f"{url}/v1",
        "ANTHROPIC_BASE_URL": url,
        "OPENAI_API_KEY": "k",
        "ANTHROPIC_API_KEY": "k",
        "AGNO_TELEMETRY": "false",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "PI_OFFLINE": "1",
        "PI_TELEMETRY": "0",
        "NODE_COMPILE_CACHE": str(CACHE / "node-compiled"),
    }


CONTENDERS = {
    "agentm": AgentmCommand("with_session.py", peer=False),
    "agentm-api": AgentmApi("with_agent.py", peer=False),
    "pi": Pi(),
    "agno": Python("with_agno.py", ("agno==3.1.10", *SDKS)),
    "openai-agents": Python(
        "with_openai_agents.py", ("openai-agents==0.30.0", SDKS[0]), ("chat", "responses")
    ),
    "pydantic-ai": Python(
        "with_pydantic_ai.py", ("pydantic-ai-slim[openai,anthropic]==2.85.0", *SDKS)
    ),
    "bare": Python("bare.py", ("httpx2", "msgspec"), peer=False),
}
