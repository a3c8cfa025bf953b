"""The live rows at the foot of the terminal, from top to bottom."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.layout import (
    BufferControl,
    ConditionalContainer,
    Container,
    Dimension,
    FormattedTextControl,
    HSplit,
    Layout,
    Window,
)
from prompt_toolkit.layout.processors import AfterInput, ConditionalProcessor
from prompt_toolkit.widgets import SearchToolbar

from agentm.terminal.keys import menu_bindings
from agentm.terminal.lines import Line, clip, safe, styled, width_of
from agentm.terminal.menu import listing
from agentm.terminal.status_line import status_line

if TYPE_CHECKING:
    from agentm.terminal.screen import Screen

_FIXED_ROWS = 6  # a gap, the activity, two rules, the status, and one left to the scrollback
_WAITING_ROWS = 3


class Rows:
    """Shares out the height, so that the whole never outgrows the terminal."""

    def __init__(self, screen: "Screen") -> None:
        self._screen = screen
        search = SearchToolbar(
            ignore_case=True,
            backward_search_prompt="Search history: ",
            forward_search_prompt="Search forward: ",
        )
        hint = ConditionalProcessor(
            AfterInput(lambda: _joined([self._hint()])),
            Condition(lambda: not screen.editor.buffer.text) & ~is_searching,
        )
        self.draft = Window(
            BufferControl(
                screen.editor.buffer,
                input_processors=[hint],
                search_buffer_control=search.control,
                preview_search=True,
            ),
            height=lambda: Dimension(min=1, max=self._share),
            dont_extend_height=True,
            wrap_lines=True,
            get_line_prefix=self._prefix,
            style="class:input-field",
        )
        self.menu = _window(self._menu, focusable=True, key_bindings=menu_bindings(screen))
        rows: list[Container] = [
            _window(self._above),
            ConditionalContainer(self.menu, Condition(lambda: screen.menu is not None)),
            ConditionalContainer(self.draft, Condition(self._shows_draft)),
            search.container,
            _window(self._below),
            Window(height=Dimension(preferred=0)),  # takes the rows that were just given up
        ]
        self.layout = Layout(HSplit(rows), self.draft)

    @property
    def _share(self) -> int:
        """The most rows for the draft, or for a list."""
        return max((self._screen.height - _FIXED_ROWS) // 2 - 1, 1)

    def _shows_draft(self) -> bool:
        menu = self._screen.menu
        return not (menu and menu.question.choices) or bool(self._screen.editor.buffer.text)

    def _above(self) -> list[Line]:
        screen, width = self._screen, self._screen.width
        waiting = [
            clip([styled("hint", f"↳ queued: {text}")], width)
            for text in screen.terminal.transcript.status.waiting[-_WAITING_ROWS:]
        ]
        live = [*screen.terminal.transcript.live(), *screen.stray.unfinished(width)]
        room = screen.height - _FIXED_ROWS - self._share - len(waiting) - 1
        live = live[-room:] if room > 0 and not (screen.menu or screen.suggestions) else []
        activity = [screen.activity(), *waiting]
        return [*live, *([[]] if any(activity) else []), *activity, self._rule()]

    def _menu(self) -> list[Line]:
        menu = self._screen.menu
        return menu.lines(self._screen.width, self._share) if menu else []

    def _below(self) -> list[Line]:
        screen, width = self._screen, self._screen.width
        if suggestions := screen.suggestions:
            items = [(each.label, each.about) for each in suggestions]
            return [self._rule(), *listing(items, screen.editor.current, width, self._share)]
        if hint := screen.hint():
            return [self._rule(), clip([styled("hint", hint)], width)]
        return [self._rule(), status_line(screen.terminal.transcript.status, width)]

    def _rule(self) -> Line:
        return [styled("separator", "─" * self._screen.width)]

    def _hint(self) -> Line:
        screen = self._screen
        steering = screen.terminal.transcript.activity and "Type to steer it at its next turn"
        text = "" if screen.menu else steering or screen.terminal.settings.hint
        return clip([styled("hint", text)], screen.width - width_of(self._prompt()) - 1)

    def _prompt(self) -> Line:
        return safe([styled("prompt", self._screen.terminal.settings.prompt)])

    def _prefix(self, line: int, wraps: int) -> StyleAndTextTuples:
        prompt = self._prompt()
        return _joined([[("", " " * width_of(prompt))] if line or wraps else prompt])


def _window(lines: Callable[[], list[Line]], **options: object) -> Window:
    control = FormattedTextControl(lambda: _joined(lines()), show_cursor=False, **options)  # type: ignore[arg-type]
    return Window(control, dont_extend_height=True)


def _joined(lines: list[Line]) -> StyleAndTextTuples:
    fragments: StyleAndTextTuples = [part for line in lines for part in (*line, ("", "\n"))]
    return fragments[:-1]
