"""Asks before the shell, paths outside the project, secret files, and writes to code that loads."""

from msgspec import Struct

from agentm.core.abi.events import Ask, FileAccessEvent, ToolCallEvent
from agentm.core.abi.extension import ExtensionAPI, ExtensionManifest
from agentm.core.lib.guarded_paths import GuardedPaths


class Config(Struct, frozen=True):
    """
    Args:
        secrets: More files that take approval to touch, as patterns of a `.gitignore`.
        protected: More files that take approval to write.
        unattended_atoms: Let `--yes` approve writing an atom or an agent.
    """

    secrets: tuple[str, ...] = ()
    protected: tuple[str, ...] = ()
    unattended_atoms: bool = False


MANIFEST = ExtensionManifest(
    name="approval", version="0.1.0", provides_role=("approval_policy",), config=Config, guard=True
)


def install(api: ExtensionAPI, config: Config) -> None:
    paths = GuardedPaths(api.session, config.secrets, config.protected)

    def guard_shell(event: ToolCallEvent) -> Ask | None:
        return Ask("It runs a command.") if "execute" in event.tool.effects else None

    # One handler for each objection, so that allowing a folder does not allow its secrets.
    # No reason names the path: grep compares a file's reasons with those of its root.
    def guard_outside(event: FileAccessEvent) -> Ask | None:
        outside = paths.is_outside(event.path)
        return Ask("The path is outside the project.", _detail(event)) if outside else None

    def guard_secrets(event: FileAccessEvent) -> Ask | None:
        secret = paths.is_secret(event.path, event.named)
        return Ask("The file may hold secrets.", _detail(event)) if secret else None

    def guard_loaded(event: FileAccessEvent) -> Ask | None:
        if event.effect == "read":
            return None
        names = paths.names_of(event.path, event.named)
        if not any(map(paths.is_protected, names)):
            return None
        needs_person = not config.unattended_atoms and any(map(paths.is_atom_or_agent, names))
        reason = "The file is code or configuration that git or agentm loads."
        return Ask(reason, _detail(event), needs_person=needs_person)

    api.bus.subscribe(ToolCallEvent, guard_shell)
    for guard in (guard_outside, guard_secrets, guard_loaded):
        api.bus.subscribe(FileAccessEvent, guard)


def _detail(event: FileAccessEvent) -> str:
    """The call shows the path, but not where a link leads."""
    return "" if event.named == event.path else f"{event.named} leads to {event.path}"
