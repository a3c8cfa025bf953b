"""Agent and skill files, and a model that plays several agents at once."""

import asyncio
import re
import subprocess

from agentm.core.abi.messages import AssistantMessage, ToolResult
from agentm.testing import ScriptedModel, call
from support.command import write


def agent_text(name, *fields):
    lines = ["---", f"name: {name}", f"description: The {name}", *fields, "---", f"Role: {name}."]
    return "\n".join(lines) + "\n"


def add_agent(project, name, *fields, folder=".agentm/agents"):
    return write(project / folder / f"{name}.md", agent_text(name, *fields))


def add_skill(project, name, *fields, folder=".agentm/skills", body=None):
    lines = ["---", f"name: {name}", f"description: About {name}", *fields, "---"]
    text = "\n".join([*lines, body or f"Steps of {name}."])
    return write(project / folder / name / "SKILL.md", text)


def delegate(agent, task="Do it."):
    return call("delegate", agent=agent, task=task)


def role_of(request):
    found = re.search(r"Role: ([\w-]+)", request.system)
    return found[1] if found else "root"


def tools_of(request):
    return {tool.name for tool in request.tools}


def results(session):
    return [message for message in session.messages if isinstance(message, ToolResult)]


class Cast(ScriptedModel):
    """Has a script for each role, and finds its place in it from the request's own history."""

    def __init__(self, **scripts):
        super().__init__()
        self.scripts = scripts

    async def __call__(self, request, on_delta):
        turn = sum(isinstance(message, AssistantMessage) for message in request.messages)
        script = self.scripts.get(role_of(request), ())
        self.replies.append(script[turn] if turn < len(script) else "Done.")
        return await super().__call__(request, on_delta)

    def sent(self, role):
        return [request for request in self.requests if role_of(request) == role]


async def gone(pid):
    """Wait for a process to end. One that nobody has reaped counts as ended."""
    async with asyncio.timeout(10):
        ask = ["ps", "-o", "stat=", "-p", str(pid)]
        while subprocess.run(ask, capture_output=True, text=True).stdout.strip()[:1] not in "Z":
            await asyncio.sleep(0.02)
