"""The full terminal: finished lines go to the scrollback, and live ones stay at its foot."""

import asyncio
import sys
import time
from contextlib import redirect_stderr, redirect_stdout, suppress
from typing import TYPE_CHECKING, Any

from prompt_toolkit.application import Application
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.search import stop_search

from agentm.core.abi.ports import Question
from agentm.terminal.completion import Suggestion
from agentm.terminal.editor import Editor
from agentm.terminal.keys import key_bindings
from agentm.terminal.layout import Rows
from agentm.terminal.lines import Line, clip, styled
from agentm.terminal.menu import Menu
from agentm.terminal.scrollback import FramedOutput, ScrollbackRenderer
from agentm.terminal.settings import style_of
from agentm.terminal.stray import StrayOutput

if TYPE_CHECKING:
    from agentm.terminal.client import Terminal

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
# All in seconds.
_FRAME = 1 / 60
_SPIN = 0.1
_ESCAPE_WAIT = 0.03  # for the rest of a key that begins with Esc
_PAUSE = 0.4  # in the typing, before a key can answer a question that came unasked
_SECOND_CTRL_C = 2.0


class Screen:
    def __init__(self, terminal: "Terminal") -> None:
        self.terminal = terminal
        self.editor = Editor(lambda: terminal.commands, lambda: terminal.folder)
        self.stray = StrayOutput(self._show_stray)
        self.menu: Menu | None = None
        self.in_burst = False  # the key being handled came in one read with another
        self._loop = asyncio.get_running_loop()
        self._typed_at = self._cancelled_at = self._busy_since = -_SECOND_CTRL_C
        self._spinner: asyncio.TimerHandle | None = None
        self._output = FramedOutput()
        self._rows = Rows(self)
        self._app = Application[None](
            self._rows.layout,
            style_of(terminal.settings),
            include_default_pygments_style=False,
            key_bindings=key_bindings(self),
            erase_when_done=True,
            min_redraw_interval=_FRAME,
            max_render_postpone_time=None,
            terminal_size_polling_interval=None,
            input=Vt100Input(sys.stdin),
            output=self._output,
        )
        self._renderer = ScrollbackRenderer(
            self._app.renderer.style, self._output, terminal.transcript
        )
        self._app.renderer = self._renderer
        self._app.ttimeoutlen = self._app.timeoutlen = _ESCAPE_WAIT
        self._app.key_processor.after_key_press += self._after_key
        self.editor.buffer.on_text_insert += self._forget_ctrl_c

    @property
    def width(self) -> int:
        return self._output.get_size().columns

    @property
    def height(self) -> int:
        return self._output.get_size().rows

    @property
    def choosing(self) -> bool:
        return bool(self.menu and self.menu.armed and self.menu.question.choices)

    @property
    def suggestions(self) -> list[Suggestion]:
        typing = self._app.layout.has_focus(self._rows.draft) and not self.menu
        return self.editor.suggestions if typing else []

    async def run(self, ready: asyncio.Event) -> None:
        self._output.write_raw("\r\x1b[K")  # the echo of what was typed ahead
        with redirect_stdout(self.stray), redirect_stderr(self.stray), suppress(EOFError):
            await self._app.run_async(ready.set, set_exception_handler=False, handle_sigint=False)

    def close(self) -> None:
        if self._spinner:
            self._spinner.cancel()
        with suppress(OSError):  # the terminal may be gone
            self._renderer.print_finished()

    def refresh(self) -> None:
        if self.terminal.busy and not (self._spinner or self.menu):
            self._busy_since = time.monotonic()
            self._spin()
        self._app.invalidate()

    def clear(self) -> None:
        self._renderer.clear()

    async def ask(self, question: Question) -> str | None:
        self.menu = menu = Menu(question)
        transcript = self.terminal.transcript
        if question.detail:
            transcript.pose(question)
        self.refresh()
        buffer, layout = self.editor.buffer, self._app.layout
        try:
            # Only a selector that the user has just called up takes keys at once.
            if question.detail or buffer.text or transcript.activity or not transcript.status.model:
                await self._pause_in_typing()
            menu.armed, draft = True, buffer.document
            if layout.is_searching:
                stop_search()
            buffer.reset()
            layout.focus(self._rows.menu if question.choices else self._rows.draft)
            self._app.invalidate()
            try:
                return await menu.answer
            finally:
                buffer.reset(draft)
        finally:
            self.menu = None
            layout.focus(self._rows.draft)
            self.refresh()

    def send(self) -> None:
        draft = self.editor.buffer.text
        text = self.editor.pastes.unfold(draft)
        if self.menu and self.menu.armed:
            self.menu.close(text.strip() or None)
        elif self.terminal.enter(text, draft):
            self.editor.clear()

    def escape(self) -> None:
        if self.menu:
            self.menu.close(None)
        elif self.suggestions:
            self.editor.dismiss()
        else:
            self.terminal.interrupt()

    def cancel(self) -> None:
        """Ctrl-C stops the nearest thing: the run, the draft, or the program."""
        if self._exits_next() or not (self.terminal.busy or self.menu or self.editor.buffer.text):
            self.terminal.exit()
        elif self.terminal.transcript.status.busy:
            self.terminal.interrupt()
        elif self.menu:
            self.menu.close(None)
        else:
            self.editor.clear()
        self._cancelled_at = time.monotonic()
        self._loop.call_later(_SECOND_CTRL_C + _FRAME, self._app.invalidate)

    def activity(self) -> Line:
        if not self._spinner or not self.terminal.busy:
            return []
        seconds = time.monotonic() - self._busy_since
        frame = _SPINNER[int(seconds / _SPIN) % len(_SPINNER)]
        doing = self.terminal.transcript.activity or "Working"
        rest = styled("hint", f" {seconds:.0f}s · esc interrupts")
        return clip([styled("spinner", f"{frame} {doing}"), rest], self.width)

    def hint(self) -> str:
        if self._exits_next():
            return "Press ctrl-c again to exit"
        if self.menu and not self.menu.armed:
            return (
                "The question waits for a pause in your typing" if self.editor.buffer.text else ""
            )
        return self.menu.hint if self.menu else ""

    def _exits_next(self) -> bool:
        return time.monotonic() - self._cancelled_at < _SECOND_CTRL_C

    def _forget_ctrl_c(self, sender: Any) -> None:
        self._cancelled_at = -_SECOND_CTRL_C

    def _spin(self) -> None:
        """Nothing is scheduled while there is no work, or while the work waits for a person."""
        working = self.terminal.busy and not self.menu
        self._spinner = self._loop.call_later(_SPIN, self._spin) if working else None
        self._app.invalidate()

    async def _pause_in_typing(self) -> None:
        """A `y` or an Enter that was meant for the draft must never approve anything."""
        self._typed_at = time.monotonic()
        while (left := self._typed_at + _PAUSE - time.monotonic()) > 0:
            await asyncio.sleep(left)

    def _after_key(self, sender: Any) -> None:
        self._typed_at, self.in_burst = time.monotonic(), True
        self._loop.call_soon(setattr, self, "in_burst", False)

    def _show_stray(self, lines: list[Line]) -> None:
        self.terminal.transcript.block(lines, "stray")
        self._app.invalidate()
