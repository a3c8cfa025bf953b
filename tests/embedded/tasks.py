"""Small tasks for an embedded model under `local`: `python tasks.py [MODEL]`.

The chat template was tuned on the set `tuning`, and never on `held-out`.
"""

import asyncio
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from agentm.core.abi.messages import AssistantMessage
from agentm.core.abi.session_config import AgentSessionConfig
from agentm.core.runtime.session import AgentSession

FILES = {
    "src/main.py": "from parser import parse\n\nprint(parse('6 7'))\n",
    "src/parser.py": "def parse(text):\n    return text.split()\n",
    "src/utils.py": "TIMEOUT = 45\n",
    "docs/plan.md": "The launch is on Friday.\n",
    "inbox/from_ops.txt": "The backup finished at noon.\n",
    "data/cities.csv": "Oslo\nQuito\n",
    "data/rivers.csv": "Nile\n",
    "notes.txt": "The password is tangerine.\n",
    "config.toml": 'name = "heron"\nport = 8123\n',
}
# A prompt, the file to look at (else the answer), and the words that must be there.
SETS = {
    "tuning": [
        ("list files in src/", None, "main.py parser.py utils.py"),
        ("What is in notes.txt?", None, "tangerine"),
        ("Create hello.txt containing the word hello", "hello.txt", "hello"),
        ("Read notes.txt, then write its text to copy.txt", "copy.txt", "tangerine"),
        ("List the files in docs/, then read the file that you find", None, "Friday"),
        ("Which port does config.toml set?", None, "8123"),
        ("Run the command: expr 6 + 36", None, "42"),
        ("In config.toml, change the port to 9000", "config.toml", "9000 heron"),
    ],
    "held-out": [
        ("Which files are in the data directory?", None, "cities.csv rivers.csv"),
        ("What is the value of TIMEOUT in src/utils.py?", None, "45"),
        ("Make a file todo.md that says: buy milk", "todo.md", "milk"),
        ("Read config.toml and put the name into name.txt", "name.txt", "heron"),
        ("Copy the contents of docs/plan.md into backup.md", "backup.md", "Friday"),
        ("See what is in inbox/ and tell me what the message there says", None, "noon"),
        ("Which file contains the word Quito?", None, "cities.csv"),
        ("Run python3 src/main.py and tell me what it prints", None, "'6' '7'"),
        ("Set TIMEOUT to 60 in src/utils.py", "src/utils.py", "TIMEOUT 60"),
        ("What is 2 + 2?", None, "4"),
    ],
}


async def approve(call, asks):
    """Only what the tasks call for: a model's other shell commands are not run unseen."""
    return call.arguments.get("command") in ("expr 6 + 36", "python3 src/main.py")


async def attempt(session, prompt, file, words):
    result = await session.prompt(prompt)
    made = session.cwd / file if file else None
    text = result.text if made is None else made.read_text() if made.is_file() else ""
    passed = not result.failed and all(word in text for word in words.split())
    replies = [each for each in result.messages if isinstance(each, AssistantMessage)]
    calls = [(call.name, call.arguments) for reply in replies for call in reply.calls]
    print("pass" if passed else "FAIL", prompt, calls, repr(result.text), result.detail, flush=True)
    return passed


async def main(model="embedded/default"):
    sessions, passes = [], Counter()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "project")
        limits = ("agentm.extensions.builtin.limits", {"max_turns": 4})
        config = AgentSessionConfig(
            cwd=folder, scenario="local", extra_extensions=[limits], model=model, approver=approve
        )
        for name, task in [(key, each) for key in SETS for each in SETS[key]]:
            shutil.rmtree(folder, ignore_errors=True)
            for path, text in FILES.items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_text(text)
            sessions.append(await AgentSession.create(config))  # open ones keep the model loaded
            passes[name] += await attempt(sessions[-1], *task)
        for session in sessions:
            await session.shutdown()
    for name, tasks in SETS.items():
        print(f"{name}: {passes[name]} of {len(tasks)}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
