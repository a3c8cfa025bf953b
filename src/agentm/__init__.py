"""A substrate for LLM agents: a small kernel, one-file atoms and YAML scenarios."""

__version__ = "0.1.0"

TYPE_CHECKING = False  # type checkers take this name for true, and `typing` is not imported
if TYPE_CHECKING:
    from agentm.core.abi.errors import AgentmError as AgentmError
    from agentm.core.abi.errors import ConfigError as ConfigError
    from agentm.core.abi.errors import ProviderError as ProviderError
    from agentm.core.abi.errors import ToolError as ToolError
    from agentm.core.abi.extension import Command as Command
    from agentm.core.abi.messages import Image as Image
    from agentm.core.abi.ports import Model as Model
    from agentm.multi_agent.orchestrator import OrchestratorAgent as OrchestratorAgent
    from agentm.sdk.agent import Agent as Agent
    from agentm.sdk.direct import acomplete as acomplete
    from agentm.sdk.direct import complete as complete
    from agentm.sdk.interactive import shell as shell
    from agentm.sdk.results import Execution as Execution
    from agentm.sdk.results import MaxIterationsError as MaxIterationsError
    from agentm.sdk.results import ProviderResponse as ProviderResponse
    from agentm.sdk.results import RunError as RunError
    from agentm.sdk.results import StreamEvent as StreamEvent
    from agentm.sdk.results import ToolCall as ToolCall
    from agentm.sdk.skills import load_file_as_string as load_file_as_string
    from agentm.sdk.skills import load_skill as load_skill
    from agentm.sdk.tools import Tool as Tool
    from agentm.sdk.tools import load_tools as load_tools
    from agentm.sdk.tools import tool as tool
else:
    _EXPORTS = {
        "core.abi.errors": "AgentmError ConfigError ProviderError ToolError",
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

    def __getattr__(name):
        """Import a public name when it is first used."""
        if name not in _HOMES:
            raise AttributeError(f"module 'agentm' has no attribute {name!r}")
        return getattr(__import__(f"agentm.{_HOMES[name]}", fromlist=[name]), name)

    def __dir__():
        return [*__all__, "__version__"]
