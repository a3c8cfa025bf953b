"""`agentm replay`."""

import asyncio
import sys
from pathlib import Path
from typing import Annotated

import typer

from agentm.authoring.replay import Difference, replay
from agentm.cli import FAILED, options
from agentm.cli.console import print_json, say, with_trust
from agentm.core.abi.messages import AssistantMessage
from agentm.core.lib.history import branch_of
from agentm.core.lib.home import agentm_home
from agentm.core.lib.storing.session_files import find_session, read_session

app = options.new_app()


@app.command(name="replay")
def main(
    session: Annotated[
        str | None, typer.Argument(help="An id or a log's path. By default, this folder's latest.")
    ] = None,
    scenario: options.Scenario = None,
    extension: options.Extensions = None,
    tools: options.Tools = None,
    allow: options.Allow = None,
    read_only: options.ReadOnly = False,
    output_schema: options.OutputSchema = None,
    trust: options.Trust = None,
    as_json: options.AsJson = False,
) -> None:
    """Run a recorded session through today's atoms, with no model and no tool really run.

    Shows the first point where it would now differ, and then exits with 1.
    """
    path = Path(session or "")
    path = path if path.is_file() else find_session(agentm_home(), session, Path.cwd())
    stored = read_session(path)
    entries = branch_of(stored.entries, len(stored.entries))
    shaped = options.flag_atom("--output-schema", "structured_output", file=output_schema)

    async def attempt(trust: bool | None) -> Difference | None:
        name = scenario or stored.header.scenario
        return await replay(
            entries, options.stack_config(name, extension, trust, tools, allow, read_only, *shaped)
        )

    difference = asyncio.run(with_trust(attempt, trust))
    turns = sum(isinstance(entry.record, AssistantMessage) for entry in entries)
    if as_json:
        print_json({"turns": turns, "difference": difference})
    elif difference:
        say(f"Turn {difference.turn} of {turns}: {difference.what}\n{difference.diff}")
    else:
        say(f"No difference in {turns} turn{'' if turns == 1 else 's'}.")
    sys.exit(FAILED if difference else 0)
