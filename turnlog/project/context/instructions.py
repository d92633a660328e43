"""Instruction files: CLAUDE.md and its kin, rules, and what they import.

A file and its imports make one block. *Standing* files apply from the start. The others, in subfolders or with
`paths:`, arrive when the model first reads a file that they cover, and are kept up to date from then on.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property

from turnlog.events.blocks import Block, text_block
from turnlog.events.permissions import Policy
from turnlog.events.permissions.paths import PathRules, inside
from turnlog.project.context import prompts
from turnlog.project.context.access import bars_reading
from turnlog.project.context.files import BadFile, digest, first_spelling, markdown_under, read_text
from turnlog.project.context.findings import Findings
from turnlog.project.context.frontmatter import Document
from turnlog.project.context.mentions import mentioned
from turnlog.project.context.scopes import scope_of

IMPORT_HOPS_MAX = 4
INSTRUCTION_CHARS_MAX = 300_000  # of the standing files together, and of those that one read brings in
_STANDING, _NEARBY = "file-", "near-"


@dataclass(frozen=True)
class Shelf:
    """A folder that may hold instruction files."""

    folder: str
    names: tuple[str, ...]
    rules: str = ""  # a folder of rules
    base: str = ""  # where their `paths:` start
    fence: str = ""


@dataclass(frozen=True)
class _Source:
    path: str
    fence: str
    scope: str = ""  # in words; empty for a standing file
    is_rule: bool = False
    paths: PathRules | None = None

    @property
    def id(self) -> str:
        return (_NEARBY if self.scope else _STANDING) + digest(self.path)


@dataclass(frozen=True)
class Instructions:
    shelves: tuple[Shelf, ...] = ()  # the most general first
    cwd: str = ""
    nested_names: tuple[str, ...] = ()
    nested_fence: str = ""
    excluded: tuple[str, ...] = ()  # globs over absolute paths
    accepted: frozenset[str] | None = None  # as in `Findings`
    checkouts: tuple[str, str] | None = None  # the main checkout, and the worktree inside it that we are in

    def check(self, policy: Policy, findings: Findings) -> None:
        reading = _Reading(policy, findings)
        findings.warnings += self._rules[1].warnings
        findings.withheld += self._rules[1].withheld
        for source in self._standing():
            reading.block(source)
        for rule in self._rules[0] if self.accepted is not None else ():
            if rule.scope:  # its imports may need trust too
                _Reading(policy, findings).block(rule)

    def current(self, policy: Policy, told: Sequence[Block]) -> list[Block]:
        """Returns a block for every file in force, and a retraction for each that has ceased to be."""
        reading = _Reading(policy, Findings(self.accepted))
        blocks = {source.id: reading.block(source) for source in self._standing()}
        for old in told:
            if old.id.startswith((_STANDING, _NEARBY)) and not blocks.get(old.id):
                blocks[old.id] = self._renewed(policy, old)
        return [block for block in blocks.values() if block]

    def near(self, policy: Policy, paths: Sequence[str], known: set[str]) -> list[Block]:
        """Returns the instructions that cover any of `paths`, except those whose ids are in `known`."""
        sources = {source.id: source for path in paths for source in self._covering(path)}
        reading = _Reading(policy, Findings(self.accepted))
        return [block for id, source in sources.items() if id not in known and (block := reading.block(source))]

    def _renewed(self, policy: Policy, old: Block) -> Block | None:
        path = prompts.source_of(old.text)
        if not old.id.endswith(digest(path)):  # a redaction has changed it, so its file is unknown
            return None
        sources = (*self._rules[0], *self._nested(path)) if old.id.startswith(_NEARBY) else ()
        source = next((source for source in sources if source.id == old.id), None)
        fresh = source and _Reading(policy, Findings(self.accepted)).block(source)
        return fresh or text_block(prompts.instructions_gone(path), "instructions", old.id)

    def _standing(self) -> Iterator[_Source]:
        for shelf in self.shelves:
            for name in shelf.names:
                path = find_instructions(shelf.folder, name)
                if path and not self._is_excluded(path):
                    yield _Source(path, shelf.fence)
            if shelf.rules:
                yield from (rule for rule in self._rules[0] if not rule.scope and inside(rule.path, shelf.rules))

    def _covering(self, path: str) -> Iterator[_Source]:
        yield from self._nested(path)
        for rule in self._rules[0]:
            if rule.paths and rule.paths.covers(path):
                yield rule

    def _nested(self, path: str) -> Iterator[_Source]:
        """Yields the instruction files in the folders below the working one, down to the path's own."""
        if not (self.nested_names and inside(path, self.cwd)):
            return
        folder = self.cwd
        for part in os.path.relpath(path, self.cwd).split("/")[:-1]:
            folder = os.path.join(folder, part)
            for name in self.nested_names:
                file = os.path.join(folder, name)
                if os.path.lexists(file) and not (self._is_excluded(file) or self._repeats_standing(file)):
                    yield _Source(file, self.nested_fence, f"files under {folder}")

    @cached_property
    def _rules(self) -> tuple[list[_Source], Findings]:
        rules, findings = [], Findings(self.accepted)
        for shelf in self.shelves:
            for path in markdown_under(shelf.rules, findings.warnings) if shelf.rules else ():
                if not self._is_excluded(path) and findings.admits(path, shelf.fence):
                    rules.append(_rule(path, shelf, findings))
        return rules, findings

    def _is_excluded(self, path: str) -> bool:
        return any(fnmatchcase(path, pattern) for pattern in self.excluded) or self._has_worktree_copy(path)

    def _has_worktree_copy(self, path: str) -> bool:
        """The worktree's own version stands for the main checkout's. An untracked file has no such copy."""
        if self.checkouts is None:
            return False
        main, worktree = self.checkouts
        copy = os.path.join(worktree, os.path.relpath(path, main))
        return inside(path, main) and not inside(path, worktree) and os.path.lexists(copy)

    def _repeats_standing(self, path: str) -> bool:
        """Whether this is a nested checkout's copy of a file that the working folder has too."""
        folder, name = os.path.split(path)
        folder, name = (os.path.dirname(folder), f".claude/{name}") if folder.endswith("/.claude") else (folder, name)
        try:
            return os.path.isfile(f"{folder}/.git") and read_text(path) == read_text(os.path.join(self.cwd, name))
        except BadFile:
            return False


def find_instructions(folder: str, name: str) -> str | None:
    path = os.path.join(folder, name)
    if name == "AGENTS.md":  # in small letters, it is more likely a page of documentation
        return path if os.path.lexists(path) else None
    return first_spelling(*os.path.split(path))


def _rule(path: str, shelf: Shelf, findings: Findings) -> _Source:
    try:
        patterns = Document(path, read_text(path, errors="replace") or "").items("paths")
        paths = scope_of(patterns, shelf.base) if patterns else None
    except ValueError as error:  # a rule whose scope is unclear had better apply everywhere than nowhere
        findings.warnings.append(str(error) if isinstance(error, BadFile) else f"{path}: paths is wrong: {error}")
        return _Source(path, shelf.fence)
    return _Source(path, shelf.fence, f"files that match {', '.join(patterns)}" if paths else "", True, paths)


@dataclass
class _Reading:
    """One pass over some files, in which each is read once however many others import it."""

    policy: Policy
    findings: Findings
    seen: set[str] = field(default_factory=set)
    room: int = INSTRUCTION_CHARS_MAX

    def block(self, source: _Source) -> Block | None:
        path = source.path
        # A Read rule cannot switch instructions off, but neither can a link by this name get round one.
        linked = os.path.islink(path) or os.path.islink(os.path.dirname(path))
        if not self.findings.admits(path, source.fence) or (linked and self._is_barred(path, path)):
            return None
        try:
            text = self._text(path, source.is_rule)
        except BadFile as error:
            self.findings.warnings.append(str(error))
            text = prompts.not_loaded(error.cause)
        if not text:
            return None
        whole = "\n\n".join([text, *self._imports(path, text, source.fence)])
        return text_block(prompts.instructions(path, source.scope, whole), "instructions", source.id)

    def _imports(self, path: str, text: str, fence: str) -> Iterator[str]:
        """Level by level, so that a file counts as being as few hops away as it can be."""
        level = [(path, text)]
        for hop in range(1, IMPORT_HOPS_MAX + 2):
            wanted = [(by, found) for by, said in level for found in mentioned(said, _home_of(by))]
            level = []
            for importer, found in wanted:
                real = os.path.realpath(found)
                if real in self.seen or os.path.isdir(real):
                    continue
                if hop > IMPORT_HOPS_MAX:
                    self._leave_out(importer, real, f"it is more than {IMPORT_HOPS_MAX} imports away")
                elif self.findings.admits(found, fence) and not self._is_barred(importer, found):
                    try:
                        level.append((real, self._text(real)))
                    except BadFile as error:
                        self._leave_out(importer, real, error.cause)
            yield from (prompts.imported(file, said) for file, said in level if said)

    def _text(self, path: str, is_rule: bool = False) -> str:
        if (real := os.path.realpath(path)) in self.seen:
            return ""
        self.seen.add(real)
        text = read_text(path, errors="replace") or ""
        if len(text) > self.room:
            raise BadFile(path, f"with it, the instruction files pass {INSTRUCTION_CHARS_MAX:,} characters")
        self.room -= len(text)
        if "\ufffd" in text:
            self.findings.warnings.append(f"{path}: some of its characters are unreadable; save it as UTF-8")
        return Document(path, text).body if is_rule else text.strip()

    def _is_barred(self, importer: str, path: str) -> bool:
        if barred := bars_reading(self.policy, path):
            self._leave_out(importer, os.path.realpath(path), "the permission rules do not let it be read")
        return barred

    def _leave_out(self, importer: str, path: str, why: str) -> None:
        self.findings.warnings.append(f"{importer}: {path} is left out: {why}")


def _home_of(path: str) -> str:
    """Returns the folder in which a file's imports start: its own, and not that of a link to it."""
    return os.path.dirname(os.path.realpath(path))
