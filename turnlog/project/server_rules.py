"""Decides which MCP servers `allowedMcpServers` and `deniedMcpServers` let start."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

import msgspec

from turnlog.events.permissions.texts import Wildcard

_URL = re.compile(r"(?:([^:/]*)://)?(?:[^/?#]*@)?(\[[^\]]*\]|[^:/?#]*)(?::([^/?#]*))?(.*)", re.DOTALL)
_PORTS = {"http": "80", "https": "443"}


class ServerPattern(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    server_name: str = ""
    server_command: tuple[str, ...] = ()
    server_url: str = ""

    def __post_init__(self) -> None:
        if sum(map(bool, msgspec.structs.astuple(self))) != 1:
            raise ValueError("give one of serverName, serverCommand and serverUrl")


Patterns = tuple[ServerPattern | str, ...]  # text is a name


@dataclass(frozen=True)
class ServerRules:
    denied: Sequence[tuple[str, Patterns]]  # each with the file that it is from
    allowed: Sequence[tuple[str, Patterns]]  # a server must pass every list, so that no file widens another's

    def objection(self, name: str, argv: Sequence[str], url: str) -> str:
        """Says why the server may not start, or nothing. Its variables must have been filled in."""
        for path, listed in self.denied:
            if any(_matches(pattern, name, argv, url, denies=True) for pattern in _patterns(listed)):
                return f"deniedMcpServers in {path} names it"
        for path, listed in self.allowed:
            patterns = _patterns(listed)
            # Anyone can choose a name, so where the list has commands or URLs, those decide.
            exact = [one for one in patterns if (one.server_command and argv) or (one.server_url and url and not argv)]
            if not any(_matches(pattern, name, argv, url, denies=False) for pattern in exact or patterns):
                return f"allowedMcpServers in {path} does not name it"
        return ""


def _patterns(listed: Patterns) -> list[ServerPattern]:
    return [ServerPattern(one) if isinstance(one, str) else one for one in listed if one]


def _matches(pattern: ServerPattern, name: str, argv: Sequence[str], url: str, denies: bool) -> bool:
    if pattern.server_name:
        return _fits(pattern.server_name.strip().lower(), name.lower()) if denies else pattern.server_name == name
    if command := pattern.server_command:
        return tuple(argv[: len(command)] if denies else argv) == command
    return bool(url) and not argv and _url_matches(pattern.server_url, url, denies)


def _url_matches(pattern: str, url: str, denies: bool) -> bool:
    """Part by part, so that a * in the host cannot reach into the path. A denial covers any scheme."""
    try:
        parts = urlsplit(url)
        port = str(parts.port or _PORTS.get(parts.scheme, ""))
    except ValueError:
        return denies
    found = _URL.fullmatch(pattern.strip())
    assert found  # every part is optional
    scheme, host, wanted_port, path = (part or "" for part in found.groups())
    same_host = _fits(host.lower().strip("[]").rstrip("."), (parts.hostname or "").rstrip("."))
    rest = (parts.path or "/") + (f"?{parts.query}" if parts.query and "?" in path else "")
    same_path = path in ("", "/") or _fits(path.rstrip("/"), rest.rstrip("/")) or _fits(path, f"{rest.rstrip('/')}/")
    if denies:
        return same_host and same_path and _fits(wanted_port or "*", port)
    same_port = _fits(wanted_port or _PORTS.get(parts.scheme, ""), port)
    return same_host and same_path and same_port and _fits(scheme.lower() or "*", parts.scheme)


def _fits(pattern: str, text: str) -> bool:
    return Wildcard(tuple(pattern.split("*"))).matches(text)
