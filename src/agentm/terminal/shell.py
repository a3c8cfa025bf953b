"""A `!command`, which takes the same path as the model's calls."""

from agentm.core.abi.errors import AgentmError
from agentm.core.abi.events import ToolCallEvent
from agentm.core.abi.messages import Text, UserMessage
from agentm.core.runtime.session import AgentSession


class TypedShell:
    _running: tuple[str, object] | None = None  # the session and the command

    async def run(self, session: AgentSession, command: str) -> None:
        """The model gets the output with the user's next message."""
        if not command or "bash" not in session.tools:
            raise AgentmError("this scenario has no shell" if command else "try: !git status")
        self._running = session.id, command
        try:
            result = await session.call_tool("bash", {"command": command})
        finally:
            self._running = None
        if result.outcome in ("ok", "error"):
            report = f"The user ran this in the shell:\n$ {command}\n{result.text}"
            await session.queue(UserMessage((Text(report),), source="shell"))

    def is_typed(self, call: ToolCallEvent) -> bool:
        """If so, nobody need be asked about it."""
        command = call.arguments.get("command")
        return call.name == "bash" and self._running == (call.session, command)
