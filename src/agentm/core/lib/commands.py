"""The form of a slash command, which clients must tell from a prompt just as the session does."""

import re

_COMMAND = re.compile(r"/([A-Za-z][\w:-]*)(?:\s+(.*))?", re.DOTALL)


def parse_command(text: str) -> tuple[str, str]:
    """The name and the arguments of `/name arguments`. Both are empty for any other text."""
    parsed = _COMMAND.fullmatch(text)
    return (parsed[1], (parsed[2] or "").strip()) if parsed else ("", "")
