"""Files that can make other programs run code, or change the rules themselves. Changing one always asks."""

from collections.abc import Sequence

from turnlog.events.permissions.paths import fold, inside
from turnlog.events.permissions.restrictions import CHANGING
from turnlog.events.permissions.types import Policy, Use

PROTECTED = (
    *(".git", ".gitconfig", ".config/git", ".claude", ".claude.json", ".mcp.json", ".envrc", ".ripgreprc"),
    *(".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases"),
    *(".zshrc", ".zshenv", ".zprofile", ".zlogin", ".zlogout", ".kshrc", ".cshrc", ".tcshrc", ".config/fish"),
)


def protected_name(policy: Policy, uses: Sequence[Use]) -> str:
    for use in uses:
        if use.place is None or use.how not in CHANGING:
            continue
        if use.how == "sweep" and any(inside(folder, use.place.real) for folder in (*policy.folders, policy.home)):
            return use.place.path  # the protected files are among what it holds
        for path in (use.place.path, use.place.real):
            # A working folder may itself lie under such a name, as a worktree or a memory folder under `.claude` does.
            start = max((folder.rfind("/") for folder in policy.folders if inside(path, folder)), default=0)
            tail = f"{fold(path[start:])}/"
            if name := next((name for name in PROTECTED if f"/{name}/" in tail), ""):
                return name
    return ""
