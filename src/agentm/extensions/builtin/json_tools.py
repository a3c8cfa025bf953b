"""Offers tools whose schemas are in one JSON file, and whose Python handlers another names."""

from pathlib import Path

from msgspec import Struct

from agentm.core.abi.events import Ask, FileAccessEvent
from agentm.core.abi.extension import ExtensionAPI, ExtensionManifest
from agentm.core.lib.tools import handler_tool


class Config(Struct, frozen=True):
    """
    Args:
        schemas: A JSON list of function schemas, in OpenAI's or Anthropic's form.
        handlers: A JSON object that maps each tool's name to `module:function`.
        root: The folder that the handlers' modules are imported from, unless they are installed.
    """

    schemas: Path = Path("Tools/tools.json")
    handlers: Path = Path("Tools/toolsCall.json")
    root: Path = Path()


MANIFEST = ExtensionManifest(name="json_tools", version="0.1.0", config=Config, opt_in=True)


def install(api: ExtensionAPI, config: Config) -> None:
    loaded: set[Path] = set()

    def load() -> None:
        from agentm.core.lib.defining.tool_files import read_tools, sources_of

        files = api.session.cwd / config.schemas, api.session.cwd / config.handlers
        for name, about, schema, handler in read_tools(*files, api.session.cwd / config.root):
            api.register_tool(handler_tool(schema, handler, name=name, description=about))
            loaded.update(path.resolve() for path in sources_of(handler))
        loaded.update(file.resolve() for file in files)

    def guard_loaded(event: FileAccessEvent) -> Ask | None:
        if event.effect != "read" and any(map(Path(event.path).is_relative_to, loaded)):
            return Ask("The file is code or configuration that json_tools loads.")
        return None

    api.on_start(load)
    api.on_reload(load)
    api.bus.subscribe(FileAccessEvent, guard_loaded)
