import time
from email.utils import formatdate

import pytest

from agentm.core.abi.errors import ProviderError
from agentm.core.abi.events import RetryEvent
from support.command import agentm, write
from support.counterparts import free_port
from support.server import Failure, Raw, call
from support.wires import chunk

DOWN = Failure(503, "down")
RETRY = "agentm.extensions.builtin.retry"


@pytest.mark.parametrize(
    ("failure", "least", "most"),
    [
        (Failure(429, headers={"Retry-After": 3}), 3, 3),
        (Failure(429, headers={"Retry-After": 3, "retry-after-ms": 2500}), 2.5, 2.5),
        (Failure(429, [{"error": {"details": [{"retryDelay": "7s"}]}}]), 7, 7),
        (lambda _: Failure(503, headers={"Retry-After": formatdate(time.time() + 90)}), 30, 90),
        (Failure(429, headers={"Retry-After": "soon"}), 0, 0),
        (Failure(400, headers={"x-should-retry": "true"}), 0, 0),
    ],
)
async def test_the_wait_is_the_one_that_the_server_names(
    serve, connect, seen, client, failure, least, most
):
    session = await connect(provider=serve(failure, "ok").provider(client=client))
    session.bus.subscribe(RetryEvent, lambda _: session.interrupt())
    assert (await session.prompt("go")).reason == "interrupted"
    assert least <= seen.retries[0].delay <= most


@pytest.mark.parametrize(
    ("failure", "words"),
    [
        (Failure(429, "slow down", {"Retry-After": 3600}), "wait of 3,600 s"),
        (
            Failure(429, {"error": {"message": "No credit", "code": "insufficient_quota"}}),
            "No credit",
        ),
        (Failure(500, "never", {"x-should-retry": "false"}), "never"),
        (Failure(404, b"<h1>Not Found</h1>"), "HTTP 404: Not Found (Check base_url"),
    ],
)
async def test_what_no_wait_would_mend_fails_at_once(talk, failure, words):
    result, server = await talk(failure, "unused")
    assert words in result.detail
    assert len(server.requests) == 1


async def test_waits_double_and_then_the_run_fails_and_can_go_on(connect, seen, start):
    script = [ProviderError("busy", retryable=True)] * 4 + ["ok"]
    session = await start((RETRY, {"delay": 0.004, "retries": 3}), script=script)
    session.bus.subscribe(RetryEvent, seen.retries.append)
    assert (await session.prompt("go")).detail == "busy"
    assert [0.003 <= event.delay / 2**i <= 0.004 for i, event in enumerate(seen.retries)] == [
        True
    ] * 3
    assert (await session.resume()).text == "ok"


@pytest.fixture
def with_fallback(serve, connect, home):
    async def with_fallback(first, second, *atoms, fallbacks='"spare"', url=None):
        main, spare = serve(*first), serve(*second)
        write(
            home / "config.toml",
            f"""
            [models.main]
            provider = "openai"
            model = "big"
            base_url = "{url or main.base_url()}"
            fallbacks = [{fallbacks}]
            [models.spare]
            provider = "anthropic"
            model = "small"
            base_url = "{spare.url}"
            """,
        )
        return await connect(*atoms, model="main"), main, spare

    return with_fallback


@pytest.mark.parametrize(
    "failure", [DOWN, Failure(429, headers={"Retry-After": 3600}), Failure(402)]
)
async def test_a_fallback_takes_over_and_keeps_the_run(with_fallback, seen, failure):
    session, main, spare = await with_fallback([call("read"), failure], [call("read"), "done"])
    result = await session.prompt("go")
    assert [m.model for m in result.messages[1::2]] == ["openai/big", *["anthropic/small"] * 2]
    assert (len(main.requests), spare.refused, seen.retries[0].delay) == (2, [], 0)
    assert "Using spare instead" in seen.warnings[0]


async def test_a_fallback_takes_over_from_a_server_that_is_not_running(with_fallback):
    session, *_ = await with_fallback([], ["done"], url=f"http://127.0.0.1:{free_port()}")
    assert (await session.prompt("go")).text == "done"


async def test_the_first_model_is_tried_again_after_the_cooldown(with_fallback):
    session, *_ = await with_fallback([DOWN, "main"], [call("read")], (RETRY, {"cooldown": 0}))
    assert (await session.prompt("go")).text == "main"


async def test_when_all_are_down_each_is_tried_again(with_fallback):
    session, *_ = await with_fallback([DOWN, DOWN], [DOWN, "spare"])
    assert (await session.prompt("go")).text == "spare"


async def test_a_broken_fallback_does_not_end_the_retries(with_fallback, seen):
    fallbacks = '"deepseek/no-key", "spare"'
    session, *_ = await with_fallback([DOWN, "main"], [Failure(401)], fallbacks=fallbacks)
    assert (await session.prompt("go")).text == "main"
    assert "DEEPSEEK_API_KEY" in seen.warnings[1]


@pytest.mark.parametrize(
    "failure", [Failure(401), Failure(400), Failure(400, "prompt is too long")]
)
async def test_a_fault_in_the_request_goes_to_no_fallback(with_fallback, failure):
    session, _, spare = await with_fallback([failure], ["unused"])
    assert (await session.prompt("go")).failed
    assert not spare.requests


def test_half_a_reply_never_reaches_piped_output(serve, project):
    server = serve(Raw([chunk(content="HALF")], "drop"), "whole")
    done = agentm("-p", "go", cwd=project, env=server.env())
    assert (done.returncode, done.stdout) == (0, "whole\n")
    assert "connection was lost" in done.stderr
