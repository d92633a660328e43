"""Which other sites' pages may call the daemon from a browser. By default, none may."""

import re
from collections.abc import Collection

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.types import ASGIApp

from turnlog.daemon.problems import forbidden
from turnlog.events.errors import ConfigError

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?")
_DEFAULT_PORT = re.compile(r"^(http://.+):80$|^(https://.+):443$")


class Origins:
    def __init__(self, allowed: Collection[str]) -> None:
        self._allowed = [_origin(given) for given in ([allowed] if isinstance(allowed, str) else allowed)]

    def around(self, app: ASGIApp) -> ASGIApp:
        """Answers preflight requests, which carry no token, and marks responses as readable by these origins."""
        if not self._allowed:
            return app
        methods = ("GET", "POST", "PUT", "PATCH", "DELETE")
        return CORSMiddleware(
            app, self._allowed, methods, allow_headers=["*"], allow_credentials=True, expose_headers=["retry-after"]
        )

    def check(self, request: Request) -> None:
        """Refuses another site's request that has no bearer token: a browser adds cookies to one unasked."""
        headers = request.headers
        origin = headers.get("origin")
        if origin is None or origin in self._allowed or headers.get("authorization", "").lower().startswith("bearer "):
            return
        if headers.get("sec-fetch-site") != "same-origin" and origin.partition("://")[2] != headers.get("host"):
            raise forbidden("this origin is not among the daemon's allowed ones")


def _origin(given: str) -> str:
    """Writes an origin as browsers send it."""
    origin = _DEFAULT_PORT.sub(r"\1\2", given.strip().lower().removesuffix("/"))
    if not _ORIGIN.fullmatch(origin):
        raise ConfigError(f"{given!r:.80} is not an origin such as https://shop.example, with no path or wildcard")
    return origin
