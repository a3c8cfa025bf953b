"""A server on the SDK that changes and needs things. Given a port, it wants a sign-in."""

import secrets
import sys
import time
from pathlib import Path
from typing import Annotated

import anyio
from mcp import types
from mcp.server.auth import provider
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.shared.auth import OAuthToken
from mcp.shared.exceptions import UrlElicitationRequiredError
from pydantic import BaseModel


class Issuer:
    """Signs anybody in. Its access tokens are the files in its folder."""

    def __init__(self):
        self.clients, self.codes = {}, {}

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_hex()
        given = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = provider.AuthorizationCode(
            code=code, scopes=[], expires_at=time.time() + 60, client_id=client.client_id, **given
        )
        uri = str(params.redirect_uri)
        return provider.construct_redirect_uri(uri, code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, *_):
        Path(f"{(token := secrets.token_hex())}.token").touch()
        return OAuthToken(access_token=token, refresh_token=secrets.token_hex())

    exchange_refresh_token = exchange_authorization_code

    async def load_refresh_token(self, client, refresh_token):
        return provider.RefreshToken(token=refresh_token, client_id=client.client_id, scopes=[])

    async def load_access_token(self, token):
        known = f"{token}.token" in map(str, Path().iterdir())
        return provider.AccessToken(token=token, client_id="any", scopes=[]) if known else None


def access(port, path):
    settings = AuthSettings(
        issuer_url=f"http://127.0.0.1:{port}",
        resource_server_url=f"http://127.0.0.1:{port}/{path}",
        client_registration_options=ClientRegistrationOptions(enabled=True),
        validate_token_resource=False,
    )
    return {"auth": settings, "auth_server_provider": Issuer()}


server = MCPServer("needy", **access(*sys.argv[1:]) if sys.argv[1:] else {})


class Name(BaseModel):
    name: str


def ask_name() -> Elicit[Name]:
    return Elicit("Who are you?", Name)


@server.tool()
def declared(who: Annotated[Name, Resolve(ask_name)]) -> str:
    return who.name


@server.tool()
def embedded() -> str | types.InputRequiredResult:
    wish = types.CreateMessageRequestParams(messages=[], max_tokens=9)
    return types.InputRequiredResult(input_requests={"a": types.CreateMessageRequest(params=wish)})


@server.tool()
def page() -> str:
    page = types.ElicitRequestURLParams(
        message="Link your account.", url="https://example.com/link", elicitation_id="a"
    )
    raise UrlElicitationRequiredError([page])


@server.tool()
async def change(context: Context) -> str:
    server.add_tool(lambda: "New.", name="new")
    server.remove_tool("change")
    await context.notify_tools_changed()
    await anyio.sleep(0.1)  # the notice travels on another stream than the result
    return "Changed."


@server.tool()
async def wait() -> str:
    try:
        Path("began").touch()
        await anyio.sleep_forever()
    finally:
        Path("cancelled").touch()


if sys.argv[1:]:
    transport = "sse" if sys.argv[2] == "sse" else "streamable-http"
    server.run(transport, host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
