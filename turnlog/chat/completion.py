"""Completing a slash command at the start of the input, and an @path anywhere in it."""

import os
import re
from collections.abc import Callable, Iterator

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from turnlog.chat.paint import exact

ENTRIES_MAX = 200  # offered from one folder
_COMMAND = re.compile(r"/([\w:-]*)")
_MENTION = re.compile(r"(?<![^\s(\[])@((?:\\ |\S)*)\Z")


class Completions(Completer):
    def __init__(self, commands: Callable[[], dict[str, str]], cwd: Callable[[], str]) -> None:
        self._commands, self._cwd = commands, cwd

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        before = document.text_before_cursor[-1000:]
        if command := _COMMAND.fullmatch(before):
            for name, purpose in sorted(self._commands().items()):
                if name.startswith(command[1]) and name.isprintable():
                    yield Completion(f"/{name}", -len(before), display_meta=exact(" ".join(purpose.split())))
        elif mention := _MENTION.search(before):
            yield from self._paths(mention[1])

    def _paths(self, typed: str) -> Iterator[Completion]:
        folder, slash, start = typed.rpartition("/")
        wanted = start.replace("\\ ", " ").lower()
        try:
            with os.scandir(
                os.path.join(self._cwd(), os.path.expanduser((folder + slash).replace("\\ ", " ")))
            ) as found:
                entries = [entry for entry in found if entry.name.lower().startswith(wanted)]
        except (OSError, ValueError):
            return
        visible = (entry for entry in entries if entry.name.isprintable() and (wanted or entry.name[0] != "."))
        for entry in sorted(visible, key=lambda entry: entry.name.lower())[:ENTRIES_MAX]:
            name = entry.name + "/" * os.path.isdir(entry)
            yield Completion(name.replace(" ", "\\ "), -len(start), display=name)
