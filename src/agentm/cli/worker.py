"""`agentm worker`: run the trials of `agentm eval --engine temporal`."""

import asyncio
import logging
import signal
from typing import Annotated

import typer

from agentm.cli import console, options

app = options.new_app()


@app.command()
def worker(
    queue: Annotated[str, typer.Option(metavar="NAME", help="Temporal's task queue.")] = "agentm",
    jobs: Annotated[int, typer.Option("--jobs", "-j", min=1, help="Trials at a time.")] = 16,
    rpm: Annotated[
        float | None, typer.Option(min=0.01, help="This worker's requests a minute to each model.")
    ] = None,
    trust: options.Trust = None,
) -> None:
    """Run trials until stopped, in a copy of the folder where the eval is run. Start one a core.

    TEMPORAL_ADDRESS and AGENTM_POSTGRES_URL name the servers. Whoever can write to that database
    can run commands here.
    """
    from agentm.evals.temporal.worker import work

    async def run() -> None:
        stop = asyncio.Event()
        for ending in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(ending, stop.set)
        await work(queue=queue, jobs=jobs, rpm=rpm, trust=trust, tell=console.tell, stop=stop)

    # It would add a traceback to each failure that is reported here in a line.
    logging.getLogger("temporalio.activity").setLevel(logging.ERROR)
    asyncio.run(run())
