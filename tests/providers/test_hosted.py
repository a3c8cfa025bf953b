"""What the hosted models are known to refuse or to do, with their errors as users report them."""

import pytest

from agentm.core.abi.messages import Thinking
from support.server import Failure, Raw, call
from support.wires import EVENTS

NO_TOOLS = Failure(
    400,
    "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
)


async def test_a_model_that_takes_tools_only_on_responses_is_reached_there(serve, connect, client):
    server = serve(NO_TOOLS, [Thinking("Hmm.", "state"), call("read")], "one", NO_TOOLS, "two")
    config = {"provider": server.provider("openai", client=client), "persist": True}
    session = await connect(**config)
    assert (await session.prompt("go")).text == "one"
    await session.shutdown()
    assert (await (await connect(**config, resume=session.id)).prompt("on")).text == "two"
    wires = [request.wire for request in server.requests]
    assert wires == ["openai", "responses", "responses", "openai", "responses"]
    assert [b'"state"' in request.raw for request in server.requests[2:]] == [True, False, True]


async def test_where_there_is_no_responses_such_a_model_goes_without_reasoning(talk, seen):
    result, server = await talk(NO_TOOLS, Failure(404), call("read"), "done")
    assert (result.text, server.requests[-1].body["reasoning_effort"]) == ("done", "none")
    assert "without reasoning" in seen.warnings[0]


@pytest.mark.parametrize("wire", ["openai", "responses"])
@pytest.mark.parametrize(
    ("level", "nearest"), [("off", "low"), ("minimal", "low"), ("max", "xhigh")]
)
async def test_an_effort_that_is_refused_gives_way_to_the_nearest(talk, seen, wire, level, nearest):
    refusal = Failure(
        400,
        f"Unsupported value: '{level}' is not supported with the 'm' model. "
        "Supported values are: 'low', 'medium', 'high', and 'xhigh'. (reasoning.effort)",
    )
    _, server = await talk(refusal, call("read"), "done", wire=wire, thinking=level)
    body = server.requests[2].body
    assert (body.get("reasoning_effort") or body["reasoning"]["effort"]) == nearest
    assert "takes only the efforts low, medium, high, xhigh" in seen.warnings[0]


@pytest.mark.parametrize(
    "complaint",
    [
        """invalid reasoning value: 'minimal' (must be "high", "medium", "low", or "none")""",
        "Input should be 'low', 'medium' or 'high', 'input': 'minimal'",
        "Invalid reasoning_effort: minimal. Valid values are: high, low, medium, none",
    ],
    ids=["ollama", "vllm", "gemini"],
)
async def test_other_servers_list_their_efforts_in_other_words(talk, complaint):
    _, server = await talk(Failure(400, complaint), "done", thinking="minimal")
    assert server.requests[1].body["reasoning_effort"] == "low"


@pytest.mark.parametrize(
    ("complaint", "expected", "warned"),
    [
        (
            'To turn thinking off on this model, send "thinking": {"type": "between_tools"}',
            {"thinking": {"type": "between_tools"}},
            False,
        ),
        (
            '"thinking.type.disabled" is not supported for this model. '
            'Use "thinking.type.adaptive" and "output_config.effort" to control thinking behavior.',
            {"output_config": {"effort": "low"}},
            True,
        ),
    ],
)
async def test_off_is_the_least_that_a_claude_can_think(talk, seen, complaint, expected, warned):
    profile = {"wire": "anthropic", "model": "claude-new", "thinking": "off"}
    _, server = await talk(Failure(400, complaint), call("read"), "done", **profile)
    assert expected.items() <= server.requests[2].body.items()
    assert bool(seen.warnings) == warned


@pytest.mark.parametrize("wire", ["anthropic", "responses"])
async def test_thinking_that_is_not_shown_is_no_stall(talk, seen, wire):
    events = list(EVENTS[wire](["Let me see.", Thinking("Hmm.", "state"), "done"]))
    kinds = [(each.get("content_block") or each.get("item") or {}).get("type") for each in events]
    events.insert(kinds.index("thinking" if wire == "anthropic" else "reasoning") + 1, 0.6)
    result, _ = await talk(Raw(events), wire=wire, stall_timeout=0.3)
    assert (result.text.endswith("done"), seen.retries) == (True, [])


@pytest.mark.parametrize(
    "code",
    [
        "bio_policy",
        "misalignment_policy_violation",
        "data_residency_mismatch",
        "image_too_large",
        "credit_balance_exhausted",
        "project_spend_limit_exceeded",
    ],
)
async def test_a_response_that_failed_for_good_is_not_sent_again(talk, code):
    failed = {"type": "response.failed", "response": {"error": {"code": code, "message": "No."}}}
    result, server = await talk(Raw([failed]), wire="responses")
    assert (result.reason, len(server.requests)) == ("error", 1)


async def test_deepseek_has_a_switch_for_thinking(talk):
    _, server = await talk("ok", provider="deepseek", thinking="off")
    body = server.requests[0].body
    assert (body["thinking"], "reasoning_effort" in body) == ({"type": "disabled"}, False)


@pytest.mark.parametrize(
    "complaint",
    ["max_tokens must be less than or equal to 4096", "The maximum context length is 8192 tokens"],
)
async def test_nvidia_is_asked_for_a_long_reply_unless_it_objects(talk, complaint):
    result, server = await talk(Failure(400, complaint), call("read"), "done", provider="nvidia")
    asked = [request.body.get("max_tokens") for request in server.requests]
    assert (result.text, asked) == ("done", [16_384, None, None])


async def test_a_gemini_that_refuses_a_level_goes_on_with_its_own(talk, seen):
    refusal = Failure(400, "Thinking level MINIMAL is not supported for this model.")
    result, _ = await talk(refusal, "done", provider="gemini", thinking="minimal")
    assert (result.text, "reasoning_effort" in seen.warnings[0]) == ("done", True)
