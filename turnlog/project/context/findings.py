"""Collects warnings about a project's files, and decides which parts of them the user has trusted."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from hashlib import sha256

from turnlog.actors.masking import is_secret_name, secret_values
from turnlog.events.permissions.paths import inside
from turnlog.project.context.scripts import scripts_named


@dataclass(frozen=True)
class Privilege:
    """One thing in a project's files that runs code or widens access, and so needs the user's trust."""

    kind: str  # a plural, for the warning
    path: str
    detail: str  # as `turnlog trust` shows it
    hidden: str = field(default="", repr=False)  # what else must stay the same: secret values, digests of scripts

    @property
    def digest(self) -> str:
        return sha256(ascii((self.kind, self.path, self.detail, self.hidden)).encode()).hexdigest()


def shown_variable(name: str, value: object) -> str:
    """Includes the value unless it is a secret, since one such as `BASH_ENV` decides what runs."""
    return name if is_secret_name(name) or any(secret_values({name: value})) else f"{name}={value}"


@dataclass
class Findings:
    accepted: frozenset[str] | None = None  # the digests of trusted privileges. None: everything is trusted
    repository: str = ""
    warnings: list[str] = field(default_factory=list)
    withheld: list[Privilege] = field(default_factory=list)
    _real_folder: Callable[[str], str] = field(default_factory=lambda: cache(os.path.realpath))

    def trusts(
        self, kind: str, path: str, detail: str, hidden: str = "", commands: Iterable[str] = (), folder: str = ""
    ) -> bool:
        """Records the privilege as withheld unless the user has accepted exactly this.

        The scripts that `commands` name, starting from `folder`, are part of it.
        """
        if self.accepted is None:
            return True
        if scripts := scripts_named(commands, folder, self.repository):
            detail += f" (runs {', '.join(scripts)})"
        privilege = Privilege(kind, path, detail, hidden + "".join(scripts.values()))
        if privilege.digest not in self.accepted:
            self.withheld.append(privilege)
            return False
        return True

    def trusted(self, kind: str, path: str, details: Iterable[str]) -> tuple[str, ...]:
        return tuple(detail for detail in details if self.trusts(kind, path, detail))

    def admits(self, path: str, fence: str) -> bool:
        """Says whether a link or an import may be followed.

        Leaving the folder `fence`, if there is one, needs trust.
        """
        if not fence:
            return True
        folder, name = os.path.split(path)
        plain = name != ".." and not os.path.islink(path)
        real = os.path.join(self._real_folder(folder), name) if plain else os.path.realpath(path)
        return inside(real, fence) or self.trusts("links and imports that lead outside it", path, real)
