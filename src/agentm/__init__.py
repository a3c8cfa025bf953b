"""A substrate for LLM agents: a small kernel, one-file atoms and YAML scenarios."""

__version__ = "0.2.0"

_EXPORTS = {
    "core.abi.errors": "AgentmError ConfigError ProviderError ToolError",
    "core.abi.events": "Ask Deny",
    "core.abi.extension": "Command",
    "core.abi.messages": "Image",
    "core.abi.ports": "Model",
    "multi_agent.orchestrator": "OrchestratorAgent",
    "sdk.agent": "Agent",
    "sdk.direct": "acomplete complete",
    "sdk.interactive": "shell",
    "sdk.results": "Execution MaxIterationsError ProviderResponse RunError StreamEvent ToolCall",
    "sdk.skills": "load_file_as_string load_skill",
    "sdk.tools": "Tool load_tools tool",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    """Import a public name when it is first used."""
    if name not in _HOMES:
        raise AttributeError(f"module 'agentm' has no attribute {name!r}")
    return getattr(__import__(f"agentm.{_HOMES[name]}", fromlist=[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
