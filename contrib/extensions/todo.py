"""Gives the model a to-do list, and reminds it once if it stops with items open."""

from msgspec import Struct

from agentm.core.abi.entries import Note
from agentm.core.abi.events import Continue, DecideTurnActionEvent, Stop
from agentm.core.abi.extension import Command, ExtensionAPI, ExtensionManifest

MANIFEST = ExtensionManifest(name="todo", version="0.1.0", opt_in=True)


class Item(Struct):
    task: str
    done: bool = False


def install(api: ExtensionAPI, config: object) -> None:
    session = api.session

    def show(arguments: str = "") -> str:
        items = session.notes("todo")[-1] if session.notes("todo") else []
        return "\n".join(f"[{'x' if i['done'] else ' '}] {i['task']}" for i in items) or "No items."

    @api.register_tool(effects=["read"], repeatable=True)
    async def todo(items: list[Item]) -> str:
        """Replace your to-do list. Keep one for any task of several steps."""
        await session.append(Note("todo", items))
        return show()

    async def remind(event: DecideTurnActionEvent) -> Continue | None:
        listing = show()
        if event.action != Stop() or "[ ]" not in listing or listing in session.notes("reminded"):
            return None
        await session.append(Note("reminded", listing))
        return Continue(f"Items are still open. Do them, or say why not.\n{listing}")

    api.register_command(Command("todo", "Show the model's to-do list", show))
    api.bus.subscribe(DecideTurnActionEvent, remind)
