"""Resolves a command's arguments to the paths that it uses."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from turnlog.events.permissions.types import How, Place, Use
from turnlog.tools.paths import PATH_CHARS_MAX, place
from turnlog.tools.shell.nodes import PIPE, Effort, is_known, known_start

_STREAMS = ("/dev/null", PIPE)
_FOR_READING = ("/dev/stdin", "/dev/zero", "/dev/urandom")
_FOR_WRITING = ("/dev/stdout", "/dev/stderr")
_OF_ONE_FILE: dict[How, How] = {"scan": "read", "sweep": "edit"}
_FILE_NAME = re.compile(r"(?!-)[\w.-]{0,200}\.[A-Za-z]\w*")
# These mean something else in the shell's process than in ours, or are no files at all.
_OF_THE_PROCESS = re.compile(r"/(?:proc/(?:self|thread-self|[0-9]+)|dev/(?:fd|std[a-z]+|tcp|udp))(?:/|$)")


class Folder:
    """Collects the paths that one command uses, resolved from the folder that it runs in."""

    def __init__(self, cwd: str | None, effort: Effort) -> None:
        self.cwd, self.effort = cwd, effort
        self.uses: list[Use] = []
        self.arrivals: list[str] = []  # where it puts links or folders, behind which we cannot look beforehand
        self.given: list[Place] = []  # paths that the program may change, for all we know
        self.overwrites: list[Place] = []  # where it puts a file, whatever is there
        self.moved_to: list[Place] = []  # where it puts the only copy of a file
        self.made: list[Place] = []  # the folders that it makes

    def locate(self, path: str) -> Place | None:
        absolute = self.absolute(path)
        if absolute is None:
            return None
        self.effort.spend("paths")
        self.effort.spend("entries", absolute.count("/"))
        found = place(absolute, "/", "/")
        if any(_OF_THE_PROCESS.match(each) for each in (os.path.normpath(absolute), found.path, found.real)):
            return None
        if ".." in absolute and re.search("/(?:proc|dev)/", absolute):
            return None
        with suppress(OSError):
            if os.path.exists(absolute) and not (os.path.exists(found.real) and os.path.samefile(absolute, found.real)):
                return None
        return None if re.search("[\ud800-\udfff]", found.path + found.real) else found  # the log holds only UTF-8

    def absolute(self, path: str) -> str | None:
        if not is_known(path) or (self.cwd is None and not path.startswith("/")):
            return None
        absolute = os.path.join(self.cwd or "/", path)
        return absolute if len(absolute) <= PATH_CHARS_MAX else None

    def locate_all(self, paths: Iterable[str]) -> list[Place]:
        return [found for path in paths if (found := self.locate(path))]

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(self.absolute(path) or "")

    def is_file(self, path: str) -> bool:
        return os.path.isfile(self.absolute(path) or "")

    def exists(self, path: str) -> bool:
        return bool(path) and os.path.lexists(self.absolute(path) or "")

    def use(self, how: How, paths: Iterable[str]) -> None:
        for path in paths:
            if path in _STREAMS or path in (_FOR_WRITING if how in ("edit", "sweep") else _FOR_READING):
                continue
            found = self.locate(path)
            is_file = found is not None and os.path.isfile(found.real)
            self.uses.append(Use(_OF_ONE_FILE.get(how, how) if is_file else how, found))
            if found is None:
                self._name_start(path)

    def use_existing(self, how: How, words: Iterable[str]) -> None:
        """Records the words that name something on the disk, or that might."""
        self.use(how, (word for word in words if self.absolute(word) is None or self.exists(word)))

    def name(self, words: Iterable[str]) -> None:
        """Records the words, given to a program that we do not know, that look like something on the disk."""
        for word in words:
            for path in dict.fromkeys((word, word.partition("=")[2], word.removeprefix("@"))):
                if not is_known(path):
                    self._name_start(path)
                elif (self.exists(path) or self.exists(os.path.dirname(path))) and (found := self.locate(path)):
                    self.uses.append(Use("name", found))

    def give(self, words: Sequence[str]) -> None:
        """Like `name`, for a program that may also change those paths, or create a file of such a name."""
        before = len(self.uses)
        self.name(words)
        self.given += [use.place for use in self.uses[before:] if use.place]
        names = (word.rpartition("=")[2] for word in words)
        self.given += self.locate_all(name for name in names if _FILE_NAME.fullmatch(name) and not self.exists(name))

    def _name_start(self, path: str) -> None:
        """Records the folder of a path whose end is unknown, as in `store/$x`."""
        start = os.path.dirname(known_start(path))
        if not is_known(path) and self.exists(start) and (found := self.locate(start)):
            self.uses.append(Use("name", found))
