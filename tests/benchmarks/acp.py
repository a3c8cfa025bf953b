"""Times `agentm acp`: `python tests/benchmarks/acp.py [--scale 0.1]`.

The editor here only reads lines of JSON, so that the time is the agent's. The figures for a loaded
session include the replay of all of it, which the protocol requires.
"""

import argparse
import json
import subprocess
import sys

from client_jobs import END, print_table, reading


def converse(env, project, session):
    said = []

    def request(method, **params):
        message = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
        agent.stdin.write(json.dumps(message).encode() + b"\n")
        agent.stdin.flush()
        while "id" not in (message := json.loads(agent.stdout.readline())):
            if (update := message["params"]["update"])["sessionUpdate"] == "agent_message_chunk":
                said.append(update["content"]["text"])
        return message["result"]

    command, pipe = [sys.executable, "-m", "agentm", "acp"], subprocess.PIPE
    with subprocess.Popen(command, cwd=project, env=env, stdin=pipe, stdout=pipe) as agent:
        request("initialize", protocolVersion=1)
        place = {"cwd": str(project), "mcpServers": []}
        if session:
            request("session/load", sessionId=session, **place)
        session = session or request("session/new", **place)["sessionId"]
        done = request("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "Go"}])
        assert done["stopReason"] == "end_turn" and "".join(said).endswith(END)
        return reading(agent.pid)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    print_table("agentm acp", converse, parser.parse_args().scale)
