"""Starting servers, and putting what they offer into a session."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial

from msgspec import structs

from agentm.core.abi.events import Ask, RequestEvent, ToolCallEvent
from agentm.core.abi.extension import Command, ExtensionAPI
from agentm.core.abi.messages import Request
from agentm.core.abi.tool import Tool
from agentm.core.lib.calling import gather
from agentm.core.lib.guarding.rules import allows_tool
from agentm.core.lib.json import encode
from agentm.core.lib.mcp import Server
from agentm.core.lib.mcp.connection import Connection
from agentm.core.lib.mcp.listing import Listing
from agentm.core.lib.mcp.offers import command_of, tools_of
from agentm.core.lib.mcp.search import offer_by_search
from agentm.core.lib.reading.problems import suggest


async def mount(api: ExtensionAPI, servers: Mapping[str, Server], most_bytes: int) -> None:
    """Start side by side the servers that do not run yet. One that fails is left out."""
    cwd = api.session.cwd
    connections = await gather(
        api.shared(("mcp", name, encode(server), cwd), partial(Connection, name, server, cwd))
        for name, server in sorted(servers.items())
    )
    mounted = _Mounted(api)
    for connection in connections:
        mounted.add(connection)
    for note in () if api.session.parent else mounted.notes:
        await api.warn(note)
    working = [connection.name for connection in connections if connection.listing]
    offer_by_search(api, mounted.tools, working, most_bytes)
    api.bus.subscribe(ToolCallEvent, mounted.ask_first)
    api.bus.subscribe(RequestEvent, mounted.add_instructions)
    api.register_command(Command("mcp", "Show the MCP servers", lambda _: mounted.report()))


class _Mounted:
    def __init__(self, api: ExtensionAPI) -> None:
        self._api = api
        self.tools: dict[str, Tool] = {}
        self.notes: list[str] = []
        self._owners: dict[str, Connection] = {}
        self._unasked: set[str] = set()
        self._summaries: list[str] = []

    def add(self, connection: Connection) -> None:
        if (listing := connection.listing) is None:
            self.notes.append(connection.failure)
            return
        server, tools = connection.server, tools_of(self._api, connection, listing)
        self._note_faults(connection, listing, list(tools))
        for own_name, tool in tools.items():
            if not _matches(own_name, server.tools):
                continue
            if tool.name in self.tools:
                self.notes.append(_set_aside(connection, own_name, f"{tool.name} is taken"))
                continue
            self.tools[tool.name] = self._api.register_tool(tool)
            self._owners[tool.name] = connection
            if _matches(own_name, server.unasked):
                self._unasked.add(tool.name)
        for prompt in listing.prompts:
            self._api.register_command(command_of(self._api, connection, prompt))
        names = [name for name, owner in self._owners.items() if owner is connection]
        counts = f"{connection.name}: {len(names)} tools, {len(listing.prompts)} prompts"
        self._summaries.append("\n  ".join([counts, *names]))

    def ask_first(self, event: ToolCallEvent) -> Ask | None:
        if allows_tool(self._api, event.name):
            return None
        if (owner := self._owners.get(event.name)) and event.name not in self._unasked:
            return Ask(f"This is a tool of the MCP server {owner.name}.", rule=event.name)
        return None

    def add_instructions(self, event: RequestEvent) -> Request:
        """Those of the servers that have a tool in this request."""
        owners = (self._owners.get(spec.name) for spec in event.request.tools)
        sections = [
            f"Instructions from the MCP server {owner.name}:\n{owner.listing.instructions}"
            for owner in dict.fromkeys(owners)
            if owner and owner.listing and owner.listing.instructions
        ]
        system = "\n\n".join(filter(None, (event.request.system, *sections)))
        return structs.replace(event.request, system=system)

    def report(self) -> str:
        return "\n".join([*self._summaries, *self.notes])

    def _note_faults(self, connection: Connection, listing: Listing, names: list[str]) -> None:
        server = connection.server
        for name, why in listing.set_aside.items():
            if _matches(name, server.tools):
                self.notes.append(_set_aside(connection, name, why))
        for pattern in (*server.tools, *server.unasked):
            if pattern != "*" and not any(
                fnmatchcase(n, pattern) for n in (*names, *listing.set_aside)
            ):
                hint = suggest(pattern, names)
                self.notes.append(
                    f"the MCP server {connection.name} has no tool {pattern!r}. {hint}"
                )


def _set_aside(connection: Connection, name: str, why: str) -> str:
    return f"the tool {name!r} of the MCP server {connection.name} is set aside: {why}"


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
