import json

import pytest

from agentm.core.abi.messages import Thinking, Usage
from support.server import Failure, Raw, call
from support.wires import anthropic_events

MARKER = b',"cache_control":{"type":"ephemeral"}'


def marked(request):
    return [
        i for i, m in enumerate(request.body["messages"]) if "cache_control" in m["content"][-1]
    ]


async def test_each_request_extends_the_last_also_after_a_resume(serve, connect):
    server = serve([Thinking("Hmm."), call("read", path="a")], "", "one", "two")
    config = {"provider": server.provider("anthropic"), "persist": True}
    session = await connect(**config)
    await session.prompt("go")
    await session.prompt("well?")
    await session.shutdown()
    await (await connect(**config, resume=session.id)).prompt("on")
    bodies = [request.raw.replace(MARKER, b"") for request in server.requests]
    assert len(bodies) == 4
    assert all(bodies[i + 1].startswith(bodies[i].removesuffix(b"]}")) for i in range(3))


async def test_a_marker_stays_at_the_last_requests_end(talk):
    many = [call("read", path=str(number)) for number in range(18)]
    _, server = await talk(many, many, "done", wire="anthropic")
    assert [marked(request) for request in server.requests] == [[0], [0, 2], [2, 4]]
    assert "cache_control" in server.requests[-1].body["system"][0]


async def test_thinking_goes_back_in_order_to_its_own_model_only(serve, connect, monkeypatch):
    first = [Thinking("Hmm.", "sig"), Thinking("", "hidden"), "", call("read")]
    server = serve(first, "done", "other", "back")
    for name, value in server.env("anthropic").items():
        monkeypatch.setenv(name, value)
    session = await connect()
    for model in ("anthropic/m", "anthropic/other", "anthropic/m"):
        await session.set_model(model)
        await session.prompt("go")
    own, other, again = (request.body["messages"][1]["content"] for request in server.requests[1:])
    assert own[:2] == [
        {"type": "thinking", "thinking": "Hmm.", "signature": "sig"},
        {"type": "redacted_thinking", "data": "hidden"},
    ]
    assert (own[2]["type"], other, again) == ("tool_use", own[2:], own)


async def test_a_paused_turn_goes_on(talk):
    paused = Raw(anthropic_events(["Working. "], finish="pause_turn"))
    result, server = await talk(paused, call("read"), "done", wire="anthropic")
    last = server.requests[1].body["messages"][-1]
    assert last == {"role": "assistant", "content": [{"type": "text", "text": "Working."}]}
    assert result.text == "done"


async def test_calls_that_failed_their_schema_do_not_run(talk, seen):
    failed = Raw(anthropic_events([call("read", path="a")], finish="schema_enforcement_failed"))
    result, _ = await talk(failed, "done", wire="anthropic")
    assert (seen.ran, result.messages[2].outcome) == ([], "invalid")


async def test_input_includes_both_cache_counts(talk):
    events = list(anthropic_events(["ok"]))
    events[0]["message"]["usage"] |= {
        "cache_read_input_tokens": 80,
        "cache_creation_input_tokens": 7,
    }
    result, _ = await talk(Raw(events), wire="anthropic")
    assert result.usage == Usage(input=97, output=5, cache_read=80, cache_write=7)


@pytest.mark.parametrize(
    ("complaint", "expected"),
    [
        ("max_tokens: 32000 > 8192, which is the maximum allowed", {"max_tokens": 8192}),
        ("This model does not support effort level 'max'.", {"output_config": {"effort": "high"}}),
        (
            "adaptive thinking is not supported on this model",
            {"thinking": {"type": "enabled", "budget_tokens": 24000}},
        ),
    ],
)
async def test_a_models_own_limits_are_learnt(talk, complaint, expected):
    profile = {"wire": "anthropic", "model": "claude-new", "thinking": "max"}
    _, server = await talk(Failure(400, complaint), call("read"), "done", **profile)
    assert expected.items() <= server.requests[-1].body.items()
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("wire", "complaint"),
    [
        ("anthropic", "messages.1.content.0: Invalid `signature` in `thinking` block"),
        ("responses", "The encrypted content for item rs_1 could not be verified."),
    ],
)
async def test_only_the_reasoning_that_was_refused_is_left_out(talk, wire, complaint):
    old, new = ([Thinking(text, f"{text}-state"), call("read")] for text in ("old", "new"))
    result, server = await talk(
        old, Failure(400, complaint), new, "done", wire=wire, thinking="low"
    )
    sent = json.dumps(server.requests[-1].body)
    assert ("old-state" in sent, "new-state" in sent, result.text) == (False, True, "done")
    assert {"thinking", "reasoning"} & server.requests[-1].body.keys()
