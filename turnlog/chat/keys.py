"""The chat's own commands, and the keys that it adds to the usual ones for editing a line."""

from collections.abc import Callable
from typing import Protocol

from prompt_toolkit.filters import Condition, has_completions, is_searching
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from turnlog.chat.screen import Screen
from turnlog.messages import When

COMMANDS = {
    "exit": "Leave the chat",
    "keys": "List the keys",
    "next": "Send the words after it once this turn has ended",
}
KEYS = {
    "Enter": "Send. While it works, the model hears it at its next step",
    "Ctrl-Q": "Send for after this turn",
    "Alt-Enter": "A new line; so is Ctrl-J, or \\ and Enter",
    "Tab": "Complete a /command or an @path",
    "Up, Ctrl-R": "Earlier prompts",
    "Shift-Tab": "The next permission mode",
    "Esc, Ctrl-C": "Interrupt",
    "Ctrl-D": "Leave; so does Ctrl-C twice",
}


class Actions(Protocol):
    """What the keys can make the chat do."""

    screen: Screen

    def submit(self, when: When) -> None: ...
    def reply(self) -> None: ...
    def next_mode(self) -> None: ...
    def interrupt(self) -> object: ...
    def break_off(self) -> None: ...
    def leave(self) -> None: ...


def bindings(chat: Actions) -> KeyBindings:
    keys, screen = KeyBindings(), chat.screen
    drafting, replying = Condition(lambda: screen.drafting), Condition(lambda: screen.replying)

    def bind(*sequence: str, to: Callable[[], object], when: object = ~is_searching) -> None:
        def press(_: KeyPressEvent) -> None:
            to()

        keys.add(*sequence, filter=when)(press)  # type: ignore[arg-type]

    def enter() -> None:
        draft, menu = screen.draft, screen.draft.complete_state
        if menu and menu.current_completion and not draft.text.startswith("/"):
            draft.complete_state = None
        elif draft.document.char_before_cursor == "\\" and draft.cursor_position:
            draft.delete_before_cursor()
            draft.insert_text("\n")
        else:
            chat.submit("now")

    def complete() -> None:
        draft, menu = screen.draft, screen.draft.complete_state
        if menu and len(menu.completions) == 1:
            draft.apply_completion(menu.completions[0])
        elif menu:
            draft.complete_next()
        else:
            draft.start_completion(insert_common_part=True)

    bind("enter", to=enter, when=drafting)
    bind("enter", to=chat.reply, when=replying)
    bind("c-q", to=lambda: chat.submit("next"), when=drafting)
    bind("c-q", to=chat.reply, when=replying)
    for sequence in (("escape", "enter"), ("c-j",)):
        bind(*sequence, to=lambda: screen.draft.insert_text("\n"), when=drafting)
    bind("tab", to=complete, when=drafting)
    bind("s-tab", to=chat.next_mode, when=drafting & ~has_completions)
    bind("escape", to=chat.interrupt, when=~is_searching & ~has_completions)
    bind("escape", to=screen.draft.cancel_completion, when=has_completions)
    bind("c-c", to=chat.break_off)
    bind("<sigint>", to=chat.break_off)
    bind("c-d", to=chat.leave, when=~is_searching & Condition(lambda: not screen.app.current_buffer.text))
    bind("c-z", to=screen.app.suspend_to_background)
    return keys
