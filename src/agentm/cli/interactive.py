"""`agentm` with no prompt, at a terminal."""

from agentm.core.abi.errors import ConfigError
from agentm.core.abi.session_config import AgentSessionConfig


def interact(config: AgentSessionConfig, *, yes: bool) -> int:
    raise ConfigError("there is no prompt")
