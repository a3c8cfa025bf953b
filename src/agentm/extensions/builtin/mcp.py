"""Offers the tools, resources and prompts of MCP servers, from a manifest or `.mcp.json`."""

import os
from contextlib import suppress
from importlib.util import find_spec

from msgspec import Struct

from agentm.core.abi.errors import ConfigError
from agentm.core.abi.extension import ExtensionAPI, ExtensionManifest
from agentm.core.lib.mcp import Server

FILE = ".mcp.json"


class Config(Struct, frozen=True):
    """
    Args:
        servers: Servers by name, which replace those of the same name in the files.
        files: Also start the servers in `$AGENTM_HOME/.mcp.json` and the project's `.mcp.json`.
        search_above: When the tools' schemas take more bytes than this, the model gets a search
            that loads them as it needs them.
    """

    servers: dict[str, Server] = {}
    files: bool = True
    search_above: int = 12_000


MANIFEST = ExtensionManifest(
    name="mcp", version="0.1.0", provides_role=("mcp",), config=Config, opt_in=True
)


class _Servers(dict[str, Server]):
    """A port, so that children get the servers of their root and never read the files again."""


def install(api: ExtensionAPI, config: Config) -> None:
    async def start() -> None:
        api.register_port(_Servers, servers := await _servers(api, config))
        if not servers:
            return
        if not find_spec("mcp"):
            raise ConfigError(
                'MCP servers need the extra: run `pip install ".[mcp]"` in agentm\'s source folder'
            )
        from agentm.core.lib.mcp.mounting import mount

        await mount(api, servers, config.search_above)

    api.on_start(start)


async def _servers(api: ExtensionAPI, config: Config) -> _Servers:
    if api.session.parent:
        with suppress(ConfigError):  # a child in a process of its own has no parent's to share
            return api.get_port(_Servers)
    found = (await _from_files(api) if config.files else {}) | config.servers
    return _Servers({name: each for name, each in found.items() if not each.disabled})


async def _from_files(api: ExtensionAPI) -> dict[str, Server]:
    session, servers = api.session, dict[str, Server]()
    for folder in dict.fromkeys((session.home, session.cwd)):
        # A sandbox holds the name with an empty folder while a command runs.
        present = os.path.lexists(folder / FILE) and not os.path.isdir(folder / FILE)
        if present and (folder == session.home or session.env.trusts(FILE)):
            from agentm.core.lib.mcp.files import read_servers

            servers |= await read_servers(api, folder / FILE)
    return servers
