"""The memory folder: one Markdown note a topic, kept from one session to the next."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

import msgspec

from turnlog.events.errors import Refused
from turnlog.events.permissions import Place, Policy, may_read
from turnlog.project.context import prompts
from turnlog.project.context.access import bars_editing
from turnlog.project.context.files import BadFile, entries, read_text, update_text
from turnlog.project.context.frontmatter import Document

INDEX = "MEMORY.md"
NOTES_MAX = 1000
NOTE_BYTES_MAX = 64 * 1024
INDEX_LINES_MAX = 200
INDEX_CHARS_MAX = 25_000
SHOWN_CHARS_MAX = 60_000  # to the model that extracts or consolidates
_PLAIN_NAME = re.compile(r"\w[\w .-]{0,60}\.md")


@dataclass(frozen=True)
class Note:
    name: str
    path: str
    text: str
    changed_at: float

    @property
    def summary(self) -> str:
        with suppress(BadFile):
            document = Document(self.path, self.text)
            line = document.text("description") or document.body
            return line.partition("\n")[0].lstrip("#- ")[:150]
        return ""

    @property
    def shown(self) -> str:
        changed = datetime.fromtimestamp(self.changed_at, UTC).isoformat(timespec="seconds")
        return prompts.memory_file(self.name, changed, self.text)


@dataclass(frozen=True)
class Memory:
    folder: str

    def notes(self, policy: Policy, warnings: list[str] | None = None) -> list[Note]:
        found, problems = [], [] if warnings is None else warnings
        listed, real = entries(self.folder, NOTES_MAX + 1), os.path.realpath(self.folder)
        if len(listed) > NOTES_MAX:
            problems.append(f"{self.folder}: it holds more than {NOTES_MAX:,} entries, and the rest are left out")
        for entry in listed[:NOTES_MAX]:
            if entry.name.lower().endswith(".md") and not entry.name.startswith("."):
                try:
                    if (note := self._note(entry.name)) and may_read(policy, Place(note.path, f"{real}/{note.name}")):
                        found.append(note)
                except BadFile as error:
                    problems.append(f"{error}, so it is left out")
        return found

    def index(self, policy: Policy) -> str:
        """The start of MEMORY.md, and a line for each note that it does not name. Empty if there are no notes."""
        notes = self.notes(policy)
        written = next((note.text.strip() for note in notes if is_index(note)), "")
        named = set(re.findall(r"[^\s()\[\]/`]+\.md", written))
        others = [f"- {note.name}: {note.summary}" for note in notes if not (is_index(note) or note.name in named)]
        parts = (_head(written.splitlines()), _head(others))
        return prompts.memory_index(self.folder, "\n".join(filter(None, parts))) if any(parts) else ""

    def for_review(self, policy: Policy) -> list[str]:
        """Whole notes, the newest first, as far as they fit."""
        shown, room = [], SHOWN_CHARS_MAX
        for note in sorted(self.notes(policy), key=lambda note: -note.changed_at):
            if len(note.shown) <= room:
                shown.append(note.shown)
                room -= len(note.shown)
        return shown

    def add(self, policy: Policy, answer: str) -> Iterator[tuple[str, str | None]]:
        """Adds what was extracted, and yields each note as it now is. A note only grows, so nothing is lost."""
        for path, text in self._changes(policy, answer).items():
            if text:
                update_text(path, partial(_extended, text), NOTE_BYTES_MAX)
                yield os.path.basename(path), read_text(path, NOTE_BYTES_MAX)

    def revise(self, policy: Policy, answer: str, asked: str) -> Iterator[tuple[str, str | None]]:
        """Applies a consolidation. One file's deletion may rest on another's new text, so any doubt stops it all."""
        changes = self._changes(policy, answer)
        shown: dict[str, str | None] = {}
        for path in changes:
            note = self._note(name := os.path.basename(path))
            if note.shown not in asked if note else prompts.memory_opening(name) in asked:
                raise Refused(f"no memory was changed: {name} was not shown to the model as it is now")
            shown[path] = note.text if note else None
        # Files that gain go first and deletions last, so that stopping half way repeats facts and loses none.
        for path in sorted(changes, key=lambda path: (not changes[path], len(shown[path] or "") - len(changes[path]))):
            replaced = partial(_replaced, path, shown[path], changes[path])
            if changes[path]:
                update_text(path, replaced, NOTE_BYTES_MAX)
                yield os.path.basename(path), changes[path]
            elif shown[path] is not None:
                replaced(read_text(path, NOTE_BYTES_MAX))
                os.unlink(path)
                yield os.path.basename(path), None

    def _note(self, name: str) -> Note | None:
        path = os.path.join(self.folder, name)
        if os.path.islink(path):
            raise BadFile(path, "it is a link")
        with suppress(FileNotFoundError):
            text = read_text(path, NOTE_BYTES_MAX)
            return None if text is None else Note(name, path, text, os.stat(path).st_mtime)
        return None

    def _changes(self, policy: Policy, answer: str) -> dict[str, str]:
        """Parses the answer into texts by path, empty for a deletion. It ignores a code fence round the JSON."""
        try:
            given = msgspec.json.decode(answer[answer.find("{") : answer.rfind("}") + 1], type=dict[str, str | None])
        except msgspec.DecodeError as error:
            raise Refused(f"no memory was changed: the answer is not JSON from names to texts ({error})") from None
        changes = {}
        for name, text in given.items():
            path = os.path.join(self.folder, name)
            if not _PLAIN_NAME.fullmatch(name) or os.path.islink(path) or bars_editing(policy, path):
                raise Refused(f"no memory was changed: {name[:80]!r} is not a name that a note may have")
            if text and "\0" in text:
                raise Refused(f"no memory was changed: {name} would not be text")
            changes[path] = f"{text.strip()}\n" if text and text.strip() else ""
        return changes


def is_index(note: Note) -> bool:
    return note.name.lower() == INDEX.lower()


def _head(lines: list[str]) -> str:
    more = [prompts.MORE_ENTRIES] if len(lines) > INDEX_LINES_MAX else []
    return prompts.cut("\n".join([*lines[:INDEX_LINES_MAX], *more]), INDEX_CHARS_MAX)


def _extended(new: str, old: str | None) -> str:
    if old is None or f"\n{old.strip()}\n" in f"\n{new}" or not old.strip():
        return new
    return old if f"\n{new}" in f"\n{old}\n" else f"{old.rstrip()}\n\n{new}"


def _replaced(path: str, shown: str | None, new: str, old: str | None) -> str:
    if old != shown:
        raise Refused(f"{path} has just changed, so the rest of the memories were left as they are")
    return new
