"""The floor: stream, decode every event, read the file, encode the history. Nothing else."""

import os

import httpx2
from common import INSTRUCTIONS, WIRE, read, run
from msgspec.json import decode, encode

TOOL = {"name": "read", "description": read.__doc__}
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
# The server is plain HTTP, so loading certificates would only raise the floor.
client = httpx2.AsyncClient(base_url=os.environ["OPENAI_BASE_URL"], timeout=None, verify=False)


async def stream(path, **body):
    content = encode({"model": "m", "stream": True, **body})
    async with client.stream("POST", path, content=content) as response:
        lines = (await response.aread()).split(b"\n")
    return [decode(line[6:]) for line in lines if line.startswith(b"data: {")]


async def chat(history):
    tool = {"type": "function", "function": TOOL | {"parameters": SCHEMA}}
    system = {"role": "system", "content": INSTRUCTIONS}
    events = await stream("chat/completions", messages=[system, *history], tools=[tool])
    deltas = [choice["delta"] for event in events for choice in event["choices"]]
    text = "".join(delta.get("content", "") for delta in deltas)
    if not (calls := [call for delta in deltas for call in delta.get("tool_calls", ())]):
        return text
    result = await read(**decode(calls[0]["function"]["arguments"]))
    history.append({"role": "assistant", "content": text, "tool_calls": calls})
    history.append({"role": "tool", "tool_call_id": calls[0]["id"], "content": result})
    return None


async def responses(history):
    tool = {"type": "function", **TOOL, "parameters": SCHEMA}
    events = await stream("responses", instructions=INSTRUCTIONS, input=history, tools=[tool])
    history += events[-1]["response"]["output"]
    if (call := history[-1])["type"] == "message":
        return call["content"][0]["text"]
    result = await read(**decode(call["arguments"]))
    history.append({"type": "function_call_output", "call_id": call["call_id"], "output": result})
    return None


async def anthropic(history):
    tools = [TOOL | {"input_schema": SCHEMA}]
    events = await stream("messages", system=INSTRUCTIONS, messages=history, tools=tools)
    deltas = [event["delta"] for event in events if "delta" in event]
    text = "".join(delta.get("text", "") for delta in deltas)
    if not (arguments := "".join(delta.get("partial_json", "") for delta in deltas)):
        return text
    call = [event["content_block"] for event in events if "content_block" in event][-1]
    call["input"] = decode(arguments)
    result = {
        "type": "tool_result",
        "tool_use_id": call["id"],
        "content": await read(**call["input"]),
    }
    history.append({"role": "assistant", "content": [{"type": "text", "text": text}, call]})
    history.append({"role": "user", "content": [result]})
    return None


@run
async def session():
    turn = {"chat": chat, "responses": responses, "anthropic": anthropic}[WIRE]
    history = [{"role": "user", "content": "go"}]
    while (answer := await turn(history)) is None:
        pass
    return answer
