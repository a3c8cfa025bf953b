"""Runs the real command, as a user would."""

import os
import subprocess
import sys

AGENTM = [sys.executable, "-m", "agentm"]


def agentm(*arguments, cwd, stdin="", env=None, timeout=120):
    return subprocess.run(
        [*AGENTM, *map(str, arguments)],
        cwd=cwd,
        input=stdin,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


GUARD_WITH_A_SLIP = """\
from agentm.core.abi.events import Deny, ToolCallEvent
from agentm.core.abi.extension import ExtensionManifest
MANIFEST = ExtensionManifest(name="guard", version="1")
def install(api, config):
    def refuse(event):
        return Deny("no")
"""
