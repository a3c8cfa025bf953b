"""What the keys do, beyond the readline editing that prompt_toolkit brings."""

from typing import TYPE_CHECKING

from prompt_toolkit.filters import Condition, is_searching
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys

from agentm.terminal.menu import Menu

if TYPE_CHECKING:
    from agentm.terminal.screen import Screen

HELP = {
    "enter": "Send; during a run, steer it at its next turn",
    "alt-enter, ctrl-j, \\ enter": "New line",
    "esc": "Interrupt; close a menu",
    "ctrl-c": "Interrupt, or clear the draft; with neither, or twice, exit",
    "ctrl-d": "Exit, if the draft is empty",
    "up, down, ctrl-r": "Earlier input, and a search of it",
    "tab": "Complete a /command or an @file",
    "ctrl-g": "Edit the draft in $EDITOR",
    "ctrl-o": "Show the latest tool result whole",
    "ctrl-l": "Clear the screen",
    "alt-a": "Choose an agent",
    "!command": "Run it in the shell, and show the model its output",
}

_SHIFT_ENTER = "\x1b[27;2;13~"
_STEPS = {"up": -1, "c-p": -1, "down": 1, "c-n": 1}


def key_bindings(screen: "Screen") -> KeyBindings:
    keys = KeyBindings()
    choosing = Condition(lambda: screen.choosing)
    editing = ~choosing & ~is_searching
    suggesting = editing & Condition(lambda: bool(screen.suggestions))
    terminal, editor, buffer = screen.terminal, screen.editor, screen.editor.buffer

    def enter(event: KeyPressEvent) -> None:
        # A line feed in a burst of keys is an Enter that was typed before the prompt was up.
        if event.data == _SHIFT_ENTER or (event.data == "\n" and not screen.in_burst):
            buffer.insert_text("\n")
        elif buffer.document.char_before_cursor == "\\":
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        elif screen.suggestions and not buffer.text.startswith("/"):
            editor.complete()
        else:
            if screen.suggestions:
                editor.complete()
            screen.send()

    def step(event: KeyPressEvent) -> None:
        steps = _STEPS[event.key_sequence[0].key]
        if screen.suggestions:
            editor.move(steps)
        else:
            (buffer.auto_down if steps > 0 else buffer.auto_up)()
            editor.dismiss()

    for key in _STEPS:
        keys.add(key, filter=editing)(step)
    keys.add("enter", filter=editing)(enter)
    keys.add("c-j", filter=editing)(enter)
    keys.add("escape", "enter", filter=editing)(lambda _: buffer.insert_text("\n"))
    keys.add("tab", filter=suggesting)(lambda _: editor.complete())
    keys.add(Keys.BracketedPaste, filter=editing)(
        lambda event: buffer.insert_text(editor.pastes.fold(event.data))
    )
    keys.add("escape", filter=~is_searching)(lambda _: screen.escape())
    keys.add("c-c", filter=~is_searching)(lambda _: screen.cancel())
    keys.add("c-d", filter=editing & Condition(lambda: not buffer.text))(lambda _: terminal.exit())
    keys.add("c-g", filter=editing)(lambda _: _ignore(buffer.open_in_editor()))
    keys.add("c-l")(lambda _: terminal.clear())
    keys.add("c-o")(lambda _: terminal.transcript.show_last())
    keys.add("c-z")(lambda event: event.app.suspend_to_background())
    keys.add("escape", "a", filter=editing)(lambda _: terminal.enter("/agent"))
    return keys


def menu_bindings(screen: "Screen") -> KeyBindings:
    """For as long as a menu has the focus."""
    keys = KeyBindings()

    def press(event: KeyPressEvent) -> None:
        menu, key = screen.menu, event.key_sequence[0].key
        assert isinstance(menu, Menu)
        if key in _STEPS:
            menu.move(_STEPS[key])
        elif key in (Keys.Enter, Keys.ControlJ):
            menu.choose()
        elif key == Keys.Backspace:
            menu.narrow(menu.filter[:-1])
        elif not isinstance(key, Keys):
            menu.press(key)

    for key in (*_STEPS, "enter", "c-j", "backspace", Keys.Any, Keys.BracketedPaste):
        keys.add(key)(press)
    return keys


def _ignore(result: object) -> None:
    """prompt_toolkit would run an awaitable that a handler returns, and a task runs itself."""
