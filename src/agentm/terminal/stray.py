"""What a tool or a library prints, which would otherwise land among the live rows."""

import asyncio
import io
from collections.abc import Callable

from agentm.terminal.lines import Line, clip, safe, styled


class StrayOutput(io.TextIOBase):
    """Stands in for standard output and standard error, on any thread."""

    encoding = "utf-8"

    def __init__(self, show: Callable[[list[Line]], None]) -> None:
        self._show = show
        self._loop = asyncio.get_running_loop()
        self._rest = ""

    def write(self, text: str) -> int:
        if not isinstance(text, str):  # how libraries tell a text stream from a binary one
            raise TypeError("write() takes str")
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._add, text)
        return len(text)

    def unfinished(self, width: int) -> list[Line]:
        return [clip(self._line(self._rest), width)] if self._rest.strip() else []

    def _add(self, text: str) -> None:
        *ended, rest = (self._rest + text).split("\n")
        self._rest = rest[rest.rstrip("\r").rfind("\r") + 1 :]  # a progress bar's last state
        self._show([safe(self._line(row)) for row in ended])

    def _line(self, row: str) -> Line:
        return [styled("tool-output", row.rstrip("\r").rpartition("\r")[2])]
