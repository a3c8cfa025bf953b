from agno.agent import Agent
from agno.run.agent import RunEvent
from common import INSTRUCTIONS, WIRE, read, run

if WIRE == "anthropic":
    from agno.models.anthropic import Claude

    model = Claude(id="m")
else:
    from agno.models.openai import OpenAIChat, OpenAIResponses

    model = OpenAIChat(id="m") if WIRE == "chat" else OpenAIResponses(id="m", store=False)


@run
async def session():
    agent = Agent(model=model, instructions=INSTRUCTIONS, tools=[read], telemetry=False)
    last = ""
    async for event in agent.arun("go", stream=True):
        if event.event in (RunEvent.run_content, RunEvent.run_error):
            last = event.content or last
    return last
