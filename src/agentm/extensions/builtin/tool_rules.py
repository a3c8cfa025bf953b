"""Makes named tools wait for approval, or run one at a time."""

from msgspec import Struct

from agentm.core.abi.errors import ConfigError
from agentm.core.abi.events import Ask, Deny, ToolCallEvent
from agentm.core.abi.extension import ExtensionAPI, ExtensionManifest
from agentm.core.lib.guarding.rules import fits_any
from agentm.core.lib.tools import serialized


class Config(Struct, frozen=True):
    """
    Args:
        approval: Tools that need approval for each call, by name or by a pattern such as `db_*`.
        serialized: Tools of which only one runs at a time, in all the sessions of a process.
            Mount this atom after those that register them.
    """

    approval: tuple[str, ...] = ()
    serialized: tuple[str, ...] = ()


MANIFEST = ExtensionManifest(
    name="tool_rules", version="0.1.0", config=Config, guard=True, opt_in=True
)


def install(api: ExtensionAPI, config: Config) -> None:
    def ask_first(event: ToolCallEvent) -> Ask | None:
        if fits_any(event.name, config.approval):
            return Ask(f"{event.name} needs approval.", rule=event.name)
        return None

    api.require_tools(*config.approval, *config.serialized)
    if config.approval:
        api.bus.subscribe(ToolCallEvent, ask_first)
    if config.serialized:
        _serialize(api, config.serialized)


def _serialize(api: ExtensionAPI, patterns: tuple[str, ...]) -> None:
    originals = {}

    def wrap_tools() -> None:
        for name in api.session.config.tools_below:
            if name not in api.session.tools and fits_any(name, patterns):
                raise ConfigError(f"{name!r} is a specialist's tool: serialise it there")
        # A lock for each name, so that sessions whose lists only overlap still take turns.
        tools = [tool for name, tool in api.session.tools.items() if fits_any(name, patterns)]
        for tool in tools:
            originals[tool.name] = tool
            locks = (f"tool {each.name}" for each in tools)
            api.register_tool(serialized(tool, locks), replaces=True)

    def keep_order(event: ToolCallEvent) -> Deny | None:
        if fits_any(event.name, patterns) and originals.get(event.name, event.tool) is event.tool:
            return Deny(f"{event.name} is not serialised: mount tool_rules after its atom.")
        return None

    api.on_start(wrap_tools)
    api.bus.subscribe(ToolCallEvent, keep_order, scope="session")
