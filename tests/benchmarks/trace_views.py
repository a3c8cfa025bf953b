"""Times each view of a long trace: `python tests/benchmarks/trace_views.py [SPANS]`."""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
import time

from agentm.core.abi.messages import AssistantMessage, Text, Usage
from agentm.core.abi.session_config import AgentSessionConfig
from agentm.core.runtime.session import AgentSession
from agentm.testing import ScriptedModel, atom, call


@atom
def tools(api):
    @api.register_tool(repeatable=True)
    async def read(path: str) -> str:
        """Return 4 KB."""
        return ("x" * 63 + "\n") * 64


def reply(turn):
    content = Text("word " * 20), call("read", path=f"src/{turn}.py")
    usage = Usage(input=2000 + 30 * turn, output=100, cache_read=1970 + 30 * turn)
    return AssistantMessage(content, "anthropic/claude-sonnet-4-5", usage=usage)


async def record(spans):
    model = ScriptedModel(*map(reply, range(spans // 2)), "Done.")
    atoms = [tools, "agentm.extensions.builtin.observability"]
    config = AgentSessionConfig(extensions=atoms, provider=model, persist=True)
    async with AgentSession(config) as session:
        await session.prompt("go")


def time_command(*arguments):
    began, used = time.perf_counter(), os.times()
    command = [sys.executable, "-m", "agentm", "trace", *arguments]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    cpu = sum(os.times()[2:4]) - sum(used[2:4])
    print(
        f"| `agentm trace {' '.join(arguments)}` | {time.perf_counter() - began:.2f} | {cpu:.2f} |"
    )


def time_page(path):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        began = time.perf_counter()
        page.goto(f"file://{path}", wait_until="commit")
        page.wait_for_selector(".row")
        print(f"| The page's waterfall, in Chromium | {time.perf_counter() - began:.2f} | |")
        page.wait_for_load_state()
        print(f"| All of the page | {time.perf_counter() - began:.2f} | |")


def main(spans="10000"):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["AGENTM_HOME"] = f"{folder}/home"
        asyncio.run(record(int(spans)))
        print("| View | Wall, s | CPU, s |\n|---|---|---|")
        for view in (
            "timeline",
            "messages",
            "spans",
            "tools",
            "usage",
            "--json",
            "--html=run.html",
        ):
            time_command(view)
        time_page(f"{folder}/run.html")


if __name__ == "__main__":
    main(*sys.argv[1:])
