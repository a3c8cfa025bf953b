import json

import pytest

from agentm.cli.trace import app
from agentm.core.abi.messages import AssistantMessage, Text, Thinking, ToolResult, Usage
from agentm.testing import atom, call

HOSTILE = (
    '</script><script>window.pwned=1</script><img src=x onerror="window.pwned=1"><!--<script>'
    "$data ${style} \x1b[?1049h[/dim]\u202e\u2028"
)


def reply(*content, tokens, cached=0, model="anthropic/claude-sonnet-4-5"):
    blocks = tuple(Text(part) if isinstance(part, str) else part for part in content)
    return AssistantMessage(blocks, model, usage=Usage(tokens, 100, cached))


@atom
def tools(api):
    @api.register_tool
    async def change(text: str) -> ToolResult:
        """Pretend to edit a file."""
        diff = f"--- a.py\n+++ a.py\n@@ -1 +1 @@\n-old\n+{text}\n"
        return ToolResult((Text("Changed."),), details={"diff": diff})

    @api.register_tool
    async def fail(text: str) -> str:
        """Raise."""
        raise ValueError(text)

    @api.register_tool
    async def delegate(task: str) -> str:
        """Ask a child."""
        return (await (await api.session.spawn()).prompt(task)).text


@pytest.fixture
def traced(start):
    """`await traced(*script)` opens a session with a log and a trace."""

    async def traced(*script, atoms=(), **config):
        tracing = "agentm.extensions.builtin.observability"
        return await start(tracing, tools, *atoms, script=script, persist=True, **config)

    traced.reply, traced.hostile = reply, HOSTILE
    return traced


@pytest.fixture
async def busy_run(traced):
    """A run with a diff, failures, a child, a cache miss and hostile text in every place."""
    session = await traced(
        reply(Thinking(HOSTILE), "On it.", call("change", text=HOSTILE), tokens=2000),
        reply(call("fail", text=HOSTILE), call(HOSTILE), tokens=3000, cached=2000),
        reply(call("delegate", task="look around"), tokens=4000, cached=3000),
        reply("Nothing here.", tokens=500),
        reply(f"Done. {HOSTILE}", tokens=5000),
    )
    await session.prompt(f"mend it {HOSTILE}")
    return session


@pytest.fixture
def show(project, monkeypatch, capsys):
    """Runs `agentm trace` in this process. Returns its output, parsed if it is JSON."""
    monkeypatch.chdir(project)
    monkeypatch.setenv("COLUMNS", "160")

    def show(*arguments):
        app(list(map(str, arguments)), standalone_mode=False)
        out, show.errors = capsys.readouterr()
        return list(map(json.loads, out.split("\n")[:-1])) if "--json" in arguments else out

    return show
