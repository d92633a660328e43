"""What the user must be told about a project's files."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

from turnlog.events.permissions.paths import inside


@dataclass(frozen=True)
class Withheld:
    """Something that would run code or widen access, and so waits until the folder is trusted."""

    kind: str  # a plural, for the warning
    path: str
    detail: str


@dataclass
class Findings:
    warnings: list[str] = field(default_factory=list)
    withheld: list[Withheld] = field(default_factory=list)
    _real_folder: Callable[[str], str] = field(default_factory=lambda: cache(os.path.realpath))

    def withhold(self, kind: str, path: str, *details: str) -> None:
        self.withheld += [Withheld(kind, path, detail) for detail in details]

    def admits(self, path: str, fence: str) -> bool:
        """An untrusted folder may not pull in files from beyond `fence`, by link or by import. Empty: no fence."""
        if not fence:
            return True
        folder, name = os.path.split(path)
        plain = name != ".." and not os.path.islink(path)
        real = os.path.join(self._real_folder(folder), name) if plain else os.path.realpath(path)
        if inside(real, fence):
            return True
        self.withhold("links and imports that lead outside it", path, real)
        return False
