import pytest

from agentm.testing import atom, call

CALL = '{"name": "read", "arguments": {"path": "a"}}'
AS_TEXT = [
    CALL,
    f"[{CALL}]",
    f"I will read it.\n{CALL}",
    f"Let me call this: {CALL}",
    f"I will read it.\n```json\n{CALL}\n```",
    f"<tool_call>\n{CALL}\n</tool_call>",
    f"<tool_call>{CALL}</tool_call>\nThe file says hello.",
    f"```xml\n<tool_call>{CALL}</tool_call>\n```",
    f"<think>Hmm.</think>{CALL}",
    "<function=read><parameter=path>a</parameter></function>",
    '<function_calls><invoke name="read"></invoke></function_calls>',
    '[TOOL_CALLS]read{"path": "a"}',
    '{"type": "function", "name": "functions.read", "parameters": {"path": "a"}}',
    '[read(path="a")]',
]
HONEST = [
    '{"name": "Ada", "arguments": 3}',
    '{"name": "read", "version": "1.0"}',
    'Your package.json:\n```json\n{"name": "app", "input": "a"}\n```',
    f"A call looks like this:\n```json\n{CALL}\n```\nThe server parses it.",
    "Qwen wraps a call such as read in `<tool_call>` tags.",
    '{"name": "read", "description": "Read.", "parameters": {"properties": {}}}',
    "I used read(path='a') and found nothing.",
    "{" * 100_000,
]


@pytest.fixture
def run(start):
    def read(path: str = "") -> str:
        """Read a file."""
        return "text"

    async def run(*script):
        tools = atom(lambda api: api.register_tool(read))
        session = await start(tools, "agentm.extensions.builtin.reply_check", script=script)
        return await session.prompt("go")

    return run


@pytest.mark.parametrize("text", AS_TEXT)
async def test_a_call_written_as_text_gets_one_nudge_and_then_fails(run, text):
    result = await run(text, text, "unused")
    assert (result.reason, result.failed, result.text) == ("call_as_text", True, "")
    assert len(result.messages) == 4


@pytest.mark.parametrize("text", ["", " \n", "<think>Hmm.</think>\n"])
async def test_an_empty_reply_gets_one_nudge_and_then_fails(run, text):
    result = await run(text, text, "unused")
    assert (result.reason, result.failed, len(result.messages)) == ("empty", True, 4)


async def test_a_real_call_earns_another_nudge(run):
    assert (await run(CALL, call("read"), "", "done")).text == "done"


@pytest.mark.parametrize("text", HONEST, ids=lambda text: text[:30])
async def test_an_honest_answer_passes(run, text):
    result = await run(text)
    assert (result.text, result.failed) == (text, False)


async def test_an_example_that_the_model_stands_by_passes(run):
    text = f"For example:\n```json\n{CALL}\n```"
    assert (await run(text, text)).text == text
