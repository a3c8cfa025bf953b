from common import INSTRUCTIONS, WIRE, read, run
from pydantic_ai import Agent, UsageLimits

provider = {"chat": "openai-chat", "responses": "openai-responses", "anthropic": "anthropic"}[WIRE]
agent = Agent(f"{provider}:m", instructions=INSTRUCTIONS, tools=[read])


async def drain(context, events):
    async for _ in events:
        pass


@run
async def session():
    limits = UsageLimits(request_limit=None)
    return (await agent.run("go", usage_limits=limits, event_stream_handler=drain)).output
