"""Bearer tokens, and the names that the log records for their holders."""

import hmac
import re
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

from turnlog.events.errors import ConfigError
from turnlog.messages import label

UNNAMED = "token"
_VARIABLE = re.compile(r"TURNLOG_TOKEN(?:_(?!FILE$)(\w+?))?(_FILE)?")
_SENDABLE = re.compile(r"[!-~]+")


def tokens_in(environment: Mapping[str, str]) -> dict[str, str]:
    """By name: TURNLOG_TOKEN and TURNLOG_TOKEN_<NAME>. Either, with _FILE added, names a file that holds one."""
    tokens: dict[str, str] = {}
    for variable, value in environment.items():
        if found := _VARIABLE.fullmatch(variable):
            if (name := (found[1] or UNNAMED).lower()) in tokens:
                raise ConfigError(f"{variable} and another variable both give the token {name!r}")
            tokens[name] = (_text_of(variable, value) if found[2] else value).strip()
    return tokens


def _text_of(variable: str, path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:  # the value is not quoted: it may be a token in the wrong variable
        raise ConfigError(f"cannot read the file that {variable} names: {error.strerror}") from None


class Tokens:
    def __init__(self, by_name: Mapping[str, str]) -> None:
        for name, token in by_name.items():
            if not label(name, "a token's name"):
                raise ConfigError("a token's name cannot be empty")
            if not _SENDABLE.fullmatch(token):
                raise ConfigError(f"the token {name!r} is empty, or has a space or a character outside ASCII")
        self._names = {sha256(token.encode()).digest(): name for name, token in by_name.items()}
        if len(self._names) < len(by_name):
            raise ConfigError("two names have the same token, so the log could not tell who acted")

    def holder(self, authorization: str) -> str | None:
        """Digests are compared, all of them and in constant time, so that not even a token's length shows."""
        scheme, _, token = authorization.partition(" ")
        given = sha256(token.strip().encode()).digest()
        names = [name for digest, name in self._names.items() if hmac.compare_digest(digest, given)]
        return names[0] if names and scheme.lower() == "bearer" else None
