"""Follows a command line in the order that it runs, and tracks the folders that the shell may be in."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from turnlog.events.permissions.types import Effect, Part
from turnlog.tools.shell.builtins import BUILTINS
from turnlog.tools.shell.calls import Call, loggable, plainly
from turnlog.tools.shell.changes import Found
from turnlog.tools.shell.commands import ASSIGNMENT
from turnlog.tools.shell.expansion import Expander, Glob
from turnlog.tools.shell.folder import Folder
from turnlog.tools.shell.nodes import (
    NOT_TEXT,
    Block,
    Chain,
    Compound,
    Effort,
    Redirect,
    Simple,
    Word,
    is_known,
)
from turnlog.tools.shell.programs import PROGRAMS
from turnlog.tools.shell.redirects import redirect_part
from turnlog.tools.shell.syntax import parse
from turnlog.tools.shell.variables import Variables, is_own, is_safe_prefix

FOLDERS_MAX = 6
ROUNDS_MAX = 40
Folders = tuple[str | None, ...]  # None: somewhere that we cannot know


class Exits(NamedTuple):
    succeeded: Folders
    failed: Folders


def _union(*groups: Iterable[str | None]) -> Folders:
    folders = tuple(dict.fromkeys(folder for group in groups for folder in group))
    return folders if len(folders) <= FOLDERS_MAX else (*folders[: FOLDERS_MAX - 1], None)


class Walk:
    def __init__(self, cwd: str, home: str, effort: Effort, trusting: bool) -> None:
        self.effort = effort
        self.variables = Variables(home, effort, trusting)
        self.found: list[Found] = []
        self._start: Folders = (cwd,)
        self._inner = False  # in the text of `sh -c` or `eval`
        self._fed = False  # with input from a pipe or a file
        self._undisturbed = True  # nothing so far could have removed a folder

    def run(self, block: Block) -> None:
        self._block(block, self._start)

    def add(self, part: Part, folder: Folder | None = None, globs: Sequence[Glob] = ()) -> None:
        self.effort.spend("commands")
        self._undisturbed &= part.effect in ("reads", "redirect")
        part = replace(part, effect="inner") if self._inner else part
        self.found.append(Found(part, folder or Folder(None, self.effort), globs))

    def run_text(self, text: str, cwd: str | None, same_shell: bool) -> bool:
        if not is_known(text):
            self.effort.doubt("it runs commands that are made as it runs")
        block = parse(NOT_TEXT.sub("$_", text), self.effort)
        outer, self._inner = self._inner, True
        with self._scope(inherits=same_shell):
            after = self._block(block, (cwd,))
        self._inner = outer
        return after != (cwd,)

    @contextmanager
    def _scope(self, inherits: bool = True) -> Iterator[None]:
        """Forgets, on leaving, the variables that were set inside, since that code may not have run."""
        outer = self.variables.known
        self.variables.known = dict(outer if inherits else self.variables.inherited)
        with self.effort:
            yield
        self.variables.known = outer

    def _block(self, block: Block, folders: Folders) -> Folders:
        with self._scope():
            for chain in block:
                after = self._chain(chain, folders)
                folders = folders if chain.background else after
        return folders

    def _chain(self, chain: Chain, folders: Folders) -> Folders:
        exits = Exits(folders, ())
        for pipeline in chain.pipelines:
            before = exits.failed if pipeline.joined_by == "||" else exits.succeeded
            before = before or _union(*exits)  # it should not run, but a rule may still object to it
            if len(pipeline.commands) == 1:
                certain = not pipeline.joined_by and not chain.background
                after = self._command(pipeline.commands[0], before, certain)
            else:
                after, fed = Exits(before, before), self._fed
                for command in pipeline.commands:  # each in a subshell
                    self._command(command, before, certain=False)
                    self._fed = True
                self._fed = fed
            succeeded, failed = after[::-1] if pipeline.negated else after
            if pipeline.joined_by == "||":
                exits = Exits(_union(exits.succeeded, succeeded), failed)
            else:
                exits = Exits(succeeded, _union(exits.failed, failed))
        return _union(*exits)

    def _command(self, command: Simple | Compound, folders: Folders, certain: bool) -> Exits:
        targets = [redirect.target for redirect in command.redirects]
        assignments = command.assignments if isinstance(command, Simple) else []
        if len(assignments) > 1 or (assignments and targets):  # one may use another's new value
            self.variables.known = {k: v for k, v in self.variables.known.items() if k not in _names(assignments)}
        for word in (*assignments, *command.words, *targets):
            for block in word.blocks:
                self._block(block, folders)
            for text in word.sums:
                self.variables.sum(text)
        for cwd in folders:
            for redirect in command.redirects:
                self._redirect(redirect, cwd)
        fed = self._fed
        self._fed = fed or any(redirect.operator.startswith("<") for redirect in command.redirects)
        if isinstance(command, Simple):
            each = [self._simple(command, cwd, certain and len(folders) == 1) for cwd in folders]
            exits = Exits(_union(*(e.succeeded for e in each)), _union(*(e.failed for e in each)))
        else:
            after = self._compound(command, folders)
            exits = Exits(after, after)
        self._fed = fed
        if command.redirects:  # if one fails, the command does not run
            exits = Exits(exits.succeeded, _union(exits.failed, folders))
        return exits

    def _redirect(self, redirect: Redirect, cwd: str | None) -> None:
        expander = Expander(cwd, self.variables, self.effort)
        folder = Folder(cwd, self.effort)
        if part := redirect_part(redirect, expander, folder):
            self.add(part, folder, expander.globs)

    def _simple(self, command: Simple, cwd: str | None, certain: bool) -> Exits:
        expander = Expander(cwd, self.variables, self.effort)
        words = command.words
        if words and words[0].source == "[[":
            args = [(expander.text(word), word) for word in words]
            self._compare_numbers(words)
        else:
            args = list(expander.arguments(words))
        harmless = self._assign(command, expander, certain and not args and not command.redirects)
        if not args:
            if not harmless:
                self.add(Part(text=_written(command.assignments), dependent=True))
            return Exits((cwd,), (cwd,))

        inputs = [r for r in command.redirects if r.operator.startswith("<") and r.descriptor in ("", "0")]
        stdin = expander.text(inputs[-1].target) if inputs and inputs[-1].operator.startswith("<<") else None
        call, values = Call(self, cwd, stdin), [value for value, _ in args]
        call.folder.use("list", expander.listed)
        effect, skipped, appends = call.run(values)
        if not harmless or skipped >= len(args):
            effect, skipped = "exact" if effect == "exact" else "runs", 0
        own = words[words.index(args[skipped][1]) :]
        lead = _written([*command.assignments, *words[: len(words) - len(own)]])
        text, lead = _written(own) + " …" * appends, lead and f"{lead} "
        plain = plainly(values[skipped:]) if harmless and not appends else ""
        if not harmless:
            text, lead = lead + text, ""
        varies = appends or any(not isinstance(piece, str) or not is_known(piece) for w in words for piece in w.pieces)
        dependent = varies or self._fed or (cwd,) != self._start or any(word.blocks for word in words)
        undisturbed = self._undisturbed
        self.add(call.part(effect, text, lead, plain, dependent), call.folder, expander.globs)
        if call.goes_to is None:
            return Exits((cwd,), (cwd,))
        moved = self._move(call.goes_to, cwd, undisturbed)
        # `time` may be the keyword or the program, and cd under the program moves nothing.
        return Exits(_union(moved.succeeded, [cwd]), (cwd,)) if "time" in values[:-1] else moved

    def _move(self, target: str, cwd: str | None, undisturbed: bool) -> Exits:
        folder = Folder(cwd, self.effort)
        found, spelled = folder.locate(target), folder.absolute(target)
        if found is None or spelled is None:
            return Exits((None,), (cwd, None))
        # cd first drops each `name/..`, and asks the file system only if that leads nowhere.
        logical = os.path.normpath(spelled)
        folder.use("list", [logical])
        if folder.uses and folder.uses[0].place != found:
            self.add(Part(text="cd", effect="reads", uses=tuple(folder.uses)))
        both = _union([logical], [found.path])
        sure = undisturbed and all(os.path.isdir(p) and os.access(p, os.X_OK) for p in (spelled, logical))
        return Exits(both, () if sure else (cwd,))

    def _assign(self, command: Simple, expander: Expander, binds: bool) -> bool:
        """Says whether the assignments change nothing that matters."""
        harmless = True
        for word in command.assignments:
            name, value = _names([word])[0], expander.text(word).partition("=")[2]
            if name != "IFS" or not command.words or command.words[0].source != "read":
                self.variables.set(name, word, value)
            if binds:
                self.variables.bind(name, value if is_known(value) and f"{name}+" not in word.source else None)
            harmless &= is_safe_prefix(name, value) or (is_own(name) and not command.words)
        return harmless

    def _compare_numbers(self, words: list[Word]) -> None:
        for before, word, after in zip(words, words[1:], words[2:], strict=False):
            if re.fullmatch("-(?:eq|ne|lt|le|gt|ge)", word.source):
                self.variables.sum(f"{before.source}, {after.source}".replace('"', " "))

    def _compound(self, compound: Compound, folders: Folders) -> Folders:
        if compound.kind == "function":
            return self._function(compound, folders)
        if compound.kind in ("subshell", "group"):
            after = folders
            for block in compound.blocks:
                after = self._block(block, after)
            return after if compound.kind == "group" else folders
        if compound.kind == "branches":
            if not all(is_known(Expander(None, self.variables, self.effort).text(word)) for word in compound.words):
                self.add(Part(text=f"case {_written(compound.words[:1])}", dependent=True))  # it tells of the value
            return self._maybe(compound.blocks, folders)
        self._undisturbed = False  # a later command of the loop may have run already
        after = folders
        for value in self._rounds(compound, folders):
            with self._scope():
                if compound.kind == "for":
                    self.variables.bind(compound.name, value)
                after = _union(after, self._maybe(compound.blocks, folders))
        if after != folders:  # each round starts where the last one ended
            with self._scope():
                self.variables.bind(compound.name, None)
                after = self._maybe(compound.blocks, _union(after, [None]))
        return after

    def _rounds(self, loop: Compound, folders: Folders) -> list[str | None]:
        values: list[str] = []
        for cwd in folders if loop.kind == "for" else ():
            expander, folder = Expander(cwd, self.variables, self.effort), Folder(cwd, self.effort)
            values += [value for value, _ in expander.arguments(loop.words)]
            folder.use("list", expander.listed)
            if folder.uses or not is_own(loop.name):
                effect: Effect = "reads" if is_own(loop.name) else "runs"
                text = f"for {loop.name} in {_written(loop.words)}"
                self.add(Part(text=text, effect=effect, uses=tuple(folder.uses), dependent=True), globs=expander.globs)
        for value in values:
            self.variables.set(loop.name, loop, value)
        known = values and len(values) <= ROUNDS_MAX and all(map(is_known, values))
        return list(dict.fromkeys(values)) if known else [None]

    def _maybe(self, blocks: list[Block], folders: Folders) -> Folders:
        """Follows blocks of which each may or may not run."""
        for block in blocks:
            folders = _union(folders, self._block(block, folders))
        return folders

    def _function(self, function: Compound, folders: Folders) -> Folders:
        """Follows a function's body where it is defined, as if it were called from any folder."""
        if function.name in PROGRAMS or function.name in BUILTINS:
            self.effort.doubt(f"it redefines {function.name}")
        self.add(Part(text=f"{function.name}()", effect="exact", dependent=True))
        anywhere = _union(folders, [None])
        with self._scope(inherits=False):
            after = self._maybe(function.blocks, folders)
            self._maybe(function.blocks, (None,))
        return folders if after == folders else _union(after, anywhere)


def _names(assignments: list[Word]) -> list[str]:
    return [found[1] for word in assignments if (found := ASSIGNMENT.match(word.source.replace("\\\n", "")))]


def _written(words: list[Word]) -> str:
    return loggable(" ".join(word.source for word in words))
