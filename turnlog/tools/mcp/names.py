"""`mcp__server__tool`: names that the API accepts, that no two tools share, and that depend on no order.

A character that the API refuses becomes an underscore, as in Claude Code, so that rules written for it hold here.
Only a name that would then collide, or be too long, gets a digest.
"""

import re
from collections import Counter
from collections.abc import Iterable
from hashlib import sha256

NAME_CHARS_MAX = 128
_SERVER_CHARS_MAX = 64
_DIGEST_CHARS = 8


def prefixes(servers: Iterable[str]) -> dict[str, str]:
    """Gives each server a prefix for its tools. None begins with another, so a tool's name says whose it is."""
    labels = _unique(servers, _SERVER_CHARS_MAX)
    for server, label in list(labels.items()):
        if any(label != other and f"{label}__".startswith(f"{other}__") for other in labels.values()):
            labels[server] = _digested(server, label.replace("_", "-"), _SERVER_CHARS_MAX)
    return {server: f"mcp__{label}__" for server, label in labels.items()}


def tool_names(prefix: str, tools: Iterable[str]) -> dict[str, str]:
    return {tool: prefix + label for tool, label in _unique(tools, NAME_CHARS_MAX - len(prefix)).items()}


def _unique(names: Iterable[str], chars_max: int) -> dict[str, str]:
    plain = {name: re.sub(r"[^a-zA-Z0-9_-]", "_", name) for name in names}
    uses = Counter(plain.values())
    return {
        name: label
        if 0 < len(label) <= chars_max and (label == name or uses[label] == 1)
        else _digested(name, label, chars_max)
        for name, label in plain.items()
    }


def _digested(name: str, label: str, chars_max: int) -> str:
    digest = sha256(name.encode(errors="surrogatepass")).hexdigest()[:_DIGEST_CHARS]
    return f"{label[: chars_max - _DIGEST_CHARS - 1]}-{digest}"
