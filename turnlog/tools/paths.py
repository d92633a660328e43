"""Paths as the permission rules must see them: as spelled, and as the file system will take them."""

import os

from msgspec.structs import replace

from turnlog.events.permissions import Place, Policy, named_paths

PATH_CHARS_MAX = 4096


def place(path: str, cwd: str, home: str) -> Place:
    """Resolves `path`, whether or not a file is there. Raises ValueError for what cannot be a path."""
    if len(path) > PATH_CHARS_MAX:
        raise ValueError(f"The path is longer than {PATH_CHARS_MAX} characters.")
    if "\0" in path:
        raise ValueError("The path contains a NUL character.")
    if path == "~" or path.startswith("~/"):
        path = home + path[1:]
    joined = os.path.join(cwd, path)
    real = _resolve(joined)
    spelled = _tidy(joined)
    before, parent, after = f"{joined}/".rpartition("/../")
    if parent and _resolve(spelled) != real:  # `..` came after a symlink, so dropping both would name another file
        spelled = _tidy(f"{_resolve(before + parent)}/{after}")
    return Place(spelled, real)


def with_links(policy: Policy) -> Policy:
    """Adds the targets of symlinks in the rules' paths, so that each rule holds for the real path too."""
    bare = replace(policy, links=())
    named = (Place(path, _resolve(path)) for path in named_paths(bare) if "\0" not in path)
    return replace(bare, links=tuple(link for link in named if link.path != link.real))


def _tidy(path: str) -> str:
    return os.path.normpath("/" + path.lstrip("/"))  # normpath would keep two leading slashes


def _resolve(path: str) -> str:
    real = os.path.realpath(path)
    # At a symlink loop realpath gives up and only tidies the rest, so `loop/../link` comes back as a link.
    return real if real == path else _tidy(os.path.realpath(real))


def tokens_folder() -> str:
    """Returns where the tokens of MCP sign-ins are kept. Like the store, it is out of every tool's reach."""
    import platformdirs

    return os.path.join(platformdirs.user_config_dir("turnlog"), "mcp-tokens")
