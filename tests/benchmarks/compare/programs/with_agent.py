from common import INSTRUCTIONS, read, run

from agentm import Agent


@run
async def session():
    agent = Agent(system=INSTRUCTIONS, tools=[read])
    async for event in agent.astream("go", max_iterations=None):
        if event["type"] == "done":
            answer = event["text"]
    return answer
