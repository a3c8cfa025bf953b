from common import run

from agentm.core.abi.session_config import AgentSessionConfig
from agentm.core.runtime.session import AgentSession


@run
async def session():
    async with AgentSession(AgentSessionConfig(scenario="local")) as session:
        result = await session.prompt("go")
        return result.detail or result.text
