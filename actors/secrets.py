"""Model credentials and the daemon's tokens: kept from every child process, and masked before any commit."""

import os
import re
from collections.abc import Mapping

from turnlog.events.content import Content, encode

MASK = "[masked]"
SECRET_CHARS_MIN = 12  # masking a placeholder such as "test" would mangle ordinary text
_CREDENTIAL = re.compile(
    r"ANTHROPIC_\w*(KEY|TOKEN|TOKEN_FILE|SECRET|CUSTOM_HEADERS)|AWS_BEARER_TOKEN_BEDROCK|CLAUDE_CODE_OAUTH_TOKEN"
    r"|TURNLOG_TOKEN\w*"
)
_CLIENT_FIELDS = ("api_key", "auth_token", "access_token", "aws_secret_key", "aws_session_token")


class Secrets:
    def __init__(self) -> None:
        self.variables: set[str] = set()  # beyond the model's and the daemon's
        self._values: tuple[str, ...] = ()
        self._encoded: tuple[bytes, ...] = ()
        for name, value in os.environ.items():
            if _CREDENTIAL.fullmatch(name) and not name.endswith("_FILE"):
                self.add(value)

    def add(self, value: object) -> None:
        if isinstance(value, str) and len(value := value.strip()) >= SECRET_CHARS_MIN:
            self._values = tuple(sorted({*self._values, value}, key=len, reverse=True))
            self._encoded = tuple(encode(secret)[1:-1] for secret in self._values)

    def add_from(self, client: object) -> None:
        for name in _CLIENT_FIELDS:
            self.add(getattr(client, name, None))

    def mask(self, data: bytes) -> bytes:
        """For JSON."""
        for secret in self._encoded:
            data = data.replace(secret, MASK.encode())
        return data

    def masked(self, content: Content) -> Content:
        return Content.encoded(self.mask(content.data))

    def without(self, environment: Mapping[str, str]) -> dict[str, str]:
        return {
            name: value
            for name, value in environment.items()
            if not (name in self.variables or _CREDENTIAL.fullmatch(name) or any(s in value for s in self._values))
        }
