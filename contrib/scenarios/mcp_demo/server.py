"""A small MCP server with tools, a resource and a prompt. It keeps its notes in memory."""

from datetime import datetime
from zoneinfo import ZoneInfo, available_timezones

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("demo")
notes: list[str] = []
READ_ONLY = ToolAnnotations(read_only_hint=True)


@server.tool(annotations=READ_ONLY)
def add(a: float, b: float) -> float:
    """Add two numbers."""
    return a + b


@server.tool(annotations=READ_ONLY)
def convert_time(time: datetime, source: str, target: str) -> str:
    """Convert a time, such as 2027-03-01T09:00, between zones such as Europe/Paris."""
    for zone in {source, target} - available_timezones():
        raise ToolError(f"there is no time zone {zone!r}")
    local = time if time.tzinfo else time.replace(tzinfo=ZoneInfo(source))
    return local.astimezone(ZoneInfo(target)).isoformat()


@server.tool()
def add_note(text: str) -> str:
    """Keep a note. The resource notes://all has them all."""
    notes.append(text)
    return f"Kept as note {len(notes)}."


@server.tool()
def forget_notes() -> str:
    """Delete every note."""
    notes.clear()
    return "Forgotten."


@server.resource("notes://all")
def all_notes() -> str:
    """Every note so far."""
    return "\n".join(notes) or "There are no notes."


@server.prompt()
def summarise(audience: str) -> str:
    """Sum up the notes for somebody."""
    return f"Sum up these notes for {audience}:\n{all_notes()}"


if __name__ == "__main__":
    server.run()
