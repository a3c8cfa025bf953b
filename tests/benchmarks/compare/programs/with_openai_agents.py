from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner, function_tool
from common import INSTRUCTIONS, WIRE, read, run
from openai import AsyncOpenAI

kind = OpenAIChatCompletionsModel if WIRE == "chat" else OpenAIResponsesModel
model = kind("m", AsyncOpenAI())
agent = Agent("coder", instructions=INSTRUCTIONS, model=model, tools=[function_tool(read)])


@run
async def session():
    result = Runner.run_streamed(agent, "go", max_turns=10_000)
    async for _ in result.stream_events():
        pass
    return result.final_output
