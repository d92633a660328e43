"""Where the files are."""

import os
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

from turnlog.project.context.files import BadFile, read_text

MANAGED_FOLDER = "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"


@dataclass(frozen=True)
class Layout:
    cwd: str  # with links resolved, like `home`
    home: str
    managed: str
    user: str
    user_state: str  # where Claude Code keeps the user's MCP servers

    @classmethod
    def of(cls, cwd: str | os.PathLike[str]) -> "Layout":
        home = os.path.realpath(os.path.expanduser("~"))
        moved = os.environ.get("CLAUDE_CONFIG_DIR")
        user = os.path.abspath(os.path.expanduser(moved)) if moved else os.path.join(home, ".claude")
        managed = os.environ.get("TURNLOG_MANAGED_DIR") or MANAGED_FOLDER
        return cls(os.path.realpath(cwd), home, managed, user, os.path.join(user if moved else home, ".claude.json"))

    @cached_property
    def ancestry(self) -> list[str]:
        """From the root of the disk down to the working folder."""
        return [*map(str, reversed(PurePath(self.cwd).parents)), self.cwd]

    @cached_property
    def lineage(self) -> list[str]:
        """From the top of the repository down to the working folder, or that folder alone.

        A home folder that is kept in git does not make everything under it one project.
        """
        for depth, folder in reversed(list(enumerate(self.ancestry))):
            if folder == self.home:
                break
            if os.path.lexists(os.path.join(folder, ".git")):
                return self.ancestry[depth:]
        return [self.cwd]

    @cached_property
    def checkouts(self) -> tuple[str, str] | None:
        """The main checkout and this worktree, if the working folder is in a worktree inside its repository."""
        top = self.lineage[0]
        try:
            link = read_text(f"{top}/.git", 8192) if os.path.isfile(f"{top}/.git") else None
        except BadFile:
            return None
        target = os.path.realpath(os.path.join(top, (link or "").removeprefix("gitdir:").strip()))
        main, found, _ = target.rpartition("/.git/worktrees/")
        return (main, top) if found and main in self.ancestry else None

    @property
    def managed_servers(self) -> str:
        return os.path.join(self.managed, "managed-mcp.json")

    def settings(self, scope: str) -> str:
        return {
            "managed": os.path.join(self.managed, "managed-settings.json"),
            "user": os.path.join(self.user, "settings.json"),
            "project": os.path.join(self.cwd, ".claude", "settings.json"),
            "local": os.path.join(self.cwd, ".claude", "settings.local.json"),
        }[scope]

    def own_folder(self, folder: str) -> str | None:
        """Returns a project's `.claude` folder, if it has one that is not the user's."""
        path = os.path.join(folder, ".claude")
        if folder == self.home or not os.path.isdir(path) or os.path.realpath(path) == os.path.realpath(self.user):
            return None
        return path
