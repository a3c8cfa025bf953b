# What `__init__.py` exports lazily, for type checkers and editors.
from agentm.core.abi.errors import AgentmError as AgentmError
from agentm.core.abi.errors import ConfigError as ConfigError
from agentm.core.abi.errors import ProviderError as ProviderError
from agentm.core.abi.errors import ToolError as ToolError
from agentm.core.abi.events import Ask as Ask
from agentm.core.abi.events import Deny as Deny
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

__version__: str
