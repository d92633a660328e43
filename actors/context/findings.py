"""What the user must be told about a project's files."""

import os
from dataclasses import dataclass, field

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

    def withhold(self, kind: str, path: str, *details: str) -> None:
        self.withheld += [Withheld(kind, path, detail) for detail in details]

    def admits(self, path: str, fence: str) -> bool:
        """An untrusted folder may not pull in files from beyond `fence`, by link or by import. Empty: no fence."""
        if not fence or inside(real := os.path.realpath(path), fence):
            return True
        self.withhold("links and imports that lead outside it", path, real)
        return False
