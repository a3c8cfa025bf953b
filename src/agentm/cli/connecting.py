"""The options by which a client finds its gateway."""

from pathlib import Path
from typing import Annotated

import typer

Connect = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS",
        help="unix://PATH, ws://… or wss://…  [default: unix://$AGENTM_HOME/gateway/socket]",
    ),
]
Scenario = Annotated[
    str,
    typer.Option(
        "--scenario", "-s", metavar="NAME", help="One that the gateway serves. [default: its first]"
    ),
]
TokenFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Holds the token. [default: $AGENTM_GATEWAY_TOKEN]"),
]
TlsCa = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The authority to trust for wss://, as PEM.")
]
