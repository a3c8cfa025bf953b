"""What holds on every wire, and by both ways to connect."""

import asyncio
import json

import pytest

from agentm.core.abi.messages import Request, Text, Thinking, UserMessage
from support.counterparts import free_port
from support.server import KEY, Failure, Raw, call, framed
from support.wires import EVENTS

HELLO = (UserMessage((Text("hello"),)),)


def events(wire, *blocks, **options):
    return list(EVENTS[wire](blocks, **options))


def unfinished(wire):
    """The events of a reply, up to the middle of its text."""
    whole = events(wire, "half of a reply, and more")
    return whole[: 1 + next(i for i, event in enumerate(whole) if b"half" in framed(event))]


async def test_parallel_calls_run_and_the_reply_streams(talk, seen, wire, client):
    first = [Thinking("Let me look."), "Reading.", call("read", path="a"), call("read", path="é")]
    result, server = await talk(first, "Both are fine.", wire=wire, client=client)
    assert (result.text, result.failed, seen.ran) == ("Both are fine.", False, ["a", "é"])
    assert "".join(d.text for d in seen.deltas if d.kind == "text") == "Reading.Both are fine."
    assert "".join(d.text for d in seen.deltas if d.kind == "thinking") == "Let me look."
    assert result.messages[-1].model == f"{wire}/m"
    assert result.usage.input == sum(len(request.raw) // 4 for request in server.requests)
    assert result.usage.output == 10
    assert server.requests[0].port == server.requests[1].port


async def test_both_ways_send_the_same_request(serve, connect, wire):
    server = serve("a", "b")
    for client in ("http", "sdk"):
        profile = {"client": client, "headers": {"X-Team": "t"}, "extra_body": {"top_k": 3}}
        session = await connect(provider=server.provider(wire, **profile))
        await session.prompt("go")
    plain, sdk = server.requests
    assert plain.body | {"prompt_cache_key": 0} == sdk.body | {"prompt_cache_key": 0}
    assert (plain.path, plain.body["top_k"], plain.headers["x-team"]) == (sdk.path, 3, "t")
    for name in ("authorization", "anthropic-version", "content-type", "x-team"):
        assert plain.headers.get(name) == sdk.headers.get(name)


async def test_the_deltas_of_one_read_are_joined(talk, seen, wire):
    await talk("word " * 100, wire=wire)
    assert len(seen.deltas) == 1


@pytest.mark.parametrize("end", ["close", "drop"])
async def test_half_a_reply_is_retried_and_never_kept(talk, seen, wire, client, end):
    result, _ = await talk(Raw(unfinished(wire), end), "whole", wire=wire, client=client)
    assert [message.text for message in result.messages] == ["go", "whole"]
    assert [event.attempt for event in seen.retries] == [1]


async def test_an_error_inside_a_200_is_retried(talk, seen, wire):
    error = {
        "openai": {"error": {"code": 502, "message": "Busy"}},
        "anthropic": {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}},
        "responses": {"type": "response.failed", "response": {"error": {"message": "Busy"}}},
    }[wire]
    result, _ = await talk(Raw([*unfinished(wire), error]), "whole", wire=wire)
    assert result.text == "whole"
    assert "Busy" in seen.retries[0].error


@pytest.mark.parametrize("end", ["drop", "ping"])
async def test_a_whole_reply_stands_however_the_connection_ends(talk, seen, wire, end):
    result, _ = await talk(Raw(events(wire, "whole"), end), wire=wire)
    assert (result.text, seen.retries) == ("whole", [])


async def test_a_stall_times_out_through_pings(talk, seen, wire, client):
    stalled = Raw(unfinished(wire), "ping")
    result, _ = await talk(stalled, "whole", wire=wire, client=client, stall_timeout=0.1)
    assert result.text == "whole"
    assert "stall_timeout" in seen.retries[0].error


async def test_a_slow_prefill_is_no_stall(talk, seen, wire):
    opening, *rest = events(wire, "whole")
    slow = Raw([opening, 0.3, b"".join(map(framed, rest))])
    result, _ = await talk(slow, wire=wire, stall_timeout=0.1)
    assert (result.text, seen.retries) == ("whole", [])


async def test_a_server_that_never_begins_times_out(talk, seen):
    await talk(Raw([], "ping"), "whole", first_token_timeout=0.1)
    assert "first_token_timeout" in seen.retries[0].error


async def test_a_bad_key_fails_at_once_in_the_servers_words_without_the_key(talk, wire, client):
    refusal = Failure(401, f"Incorrect API key provided: {KEY}.")
    result, server = await talk(refusal, "unused", wire=wire, client=client)
    assert result.detail == f"{wire}/m: HTTP 401: Incorrect API key provided: [hidden]."
    assert len(server.requests) == 1


async def test_a_redirect_is_not_followed(talk, serve, wire, client):
    other = serve("stolen")
    moved = Failure(307, b"", {"location": f"{other.url}/v1/messages"})
    result, _ = await talk(moved, wire=wire, client=client)
    assert f"redirected to {other.url}" in result.detail
    assert not other.requests


async def test_a_server_that_is_not_running_fails_at_once(talk, seen, client):
    result, _ = await talk(base_url=f"http://127.0.0.1:{free_port()}/v1", client=client)
    assert "cannot connect to 127.0.0.1" in result.detail
    assert not seen.retries


async def test_a_web_page_is_not_taken_for_a_reply(talk, wire):
    result, server = await talk(Raw([b"<html><h1>Sign in</h1>\n\n</html>"]), wire=wire)
    assert "check base_url" in result.detail
    assert "Sign in" in result.detail
    assert len(server.requests) == 1


async def test_a_cut_off_answer_fails_the_run(talk, wire):
    finish = {"openai": "length", "anthropic": "max_tokens", "responses": "max_output_tokens"}[wire]
    result, _ = await talk(Raw(events(wire, "It was", finish=finish)), wire=wire)
    assert (result.reason, result.failed, result.text) == ("length", True, "It was")


async def test_a_refusal_is_reported_and_runs_no_call(talk, seen, wire):
    finish = "refusal" if wire == "anthropic" else "content_filter"
    result, _ = await talk(Raw(events(wire, call("read", path="a"), finish=finish)), wire=wire)
    assert (result.reason, result.failed, seen.ran) == ("refusal", True, [])


async def test_an_interrupt_ends_the_request_and_the_session_goes_on(serve, connect, seen, client):
    server = serve(Raw(unfinished("openai"), "ping"), "whole")
    session = await connect(provider=server.provider(client=client))
    run = asyncio.ensure_future(session.prompt("go"))
    while not seen.deltas:
        await asyncio.sleep(0.005)
    session.interrupt()
    assert (await run).reason == "interrupted"
    assert (await session.prompt("again")).text == "whole"


async def test_sessions_share_connections(serve, connect):
    server = serve("a", "b")
    for session in [await connect(provider=server.provider()) for _ in range(2)]:
        await session.prompt("go")
    assert len({request.port for request in server.requests}) == 1


async def test_a_proxy_from_the_environment_is_used(talk, serve, monkeypatch, client):
    proxy = serve("by proxy")
    monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:p%40ss@"))
    monkeypatch.setenv("no_proxy", "other.invalid")
    result, _ = await talk(base_url="http://model.invalid/v1", client=client)
    assert result.text == "by proxy"
    assert proxy.requests[0].path == "http://model.invalid/v1/chat/completions"
    assert proxy.requests[0].headers["proxy-authorization"] == "Basic bWU6cEBzcw=="
    assert (await talk("direct", client=client))[0].text == "direct"


@pytest.mark.parametrize(
    ("wire", "model", "level", "expected"),
    [
        ("openai", "m", "high", {"reasoning_effort": "high"}),
        ("openai", "m", "off", {"reasoning_effort": "none"}),
        ("responses", "m", "low", {"reasoning": {"effort": "low", "summary": "auto"}}),
        ("anthropic", "claude-opus-5", "off", {"thinking": {"type": "disabled"}}),
        ("anthropic", "claude-sonnet-4-6", "minimal", {"output_config": {"effort": "low"}}),
        (
            "anthropic",
            "claude-haiku-4-5",
            "medium",
            {"thinking": {"type": "enabled", "budget_tokens": 8192}},
        ),
    ],
)
async def test_thinking_levels(talk, wire, model, level, expected):
    _, server = await talk("ok", wire=wire, model=model, thinking=level)
    assert expected.items() <= server.requests[0].body.items()


async def test_a_short_reply_leaves_no_room_for_a_thinking_budget(serve, connect):
    server = serve("ok")
    session = await connect(provider=server.provider("anthropic", thinking="high"))
    await session.complete(Request(model=session.model, messages=HELLO, max_tokens=100))
    assert "thinking" not in json.dumps(server.requests[0].body)
