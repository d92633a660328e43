"""Authentication: bearer tokens, the application's own function, and the principals that they give."""

import asyncio
import difflib
import hmac
import inspect
import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from hashlib import sha256
from pathlib import Path

from starlette.requests import Request

from turnlog.daemon.principals import Principal
from turnlog.events.errors import ConfigError
from turnlog.events.labels import parse_label

Authenticate = Callable[[Request], Principal | Awaitable[Principal | None] | None]
UNNAMED = "token"
_TOKEN = re.compile(r"TURNLOG_TOKEN(?:_(?!FILE$)(\w+?))?(_FILE)?")
_DETAIL = re.compile(r"TURNLOG_(ROLES|LABELS)_(\w+)")
_SENDABLE = re.compile(r"[!-~]+")


def principal_named(name: str) -> Principal:
    return Principal(name, ["admin" if name == UNNAMED else "user"])


def tokens_in(environment: Mapping[str, str]) -> dict[Principal, str]:
    """Reads TURNLOG_TOKEN and TURNLOG_TOKEN_<NAME>, with TURNLOG_ROLES_<NAME> and TURNLOG_LABELS_<NAME>.

    A token's variable, with _FILE added, names a file that holds it.
    """
    tokens: dict[str, str] = {}
    for variable, value in environment.items():
        if found := _TOKEN.fullmatch(variable):
            if (name := (found[1] or UNNAMED).lower()) in tokens:
                raise ConfigError(f"{variable} and another variable both give the token {name!r}")
            tokens[name] = (_text_of(variable, value) if found[2] else value).strip()
    details: dict[tuple[str, str], list[str]] = {}
    for variable, value in environment.items():
        if found := _DETAIL.fullmatch(variable):
            if found[2].lower() not in tokens:  # a misspelt name would leave some token without its restriction
                raise ConfigError(f"{variable} is set, but TURNLOG_TOKEN_{found[2]} is not")
            if not (items := [item.strip() for item in value.split(",") if item.strip()]):
                raise ConfigError(f"{variable} is empty")
            details[found[1], found[2].lower()] = items
        elif meant := _misspelt_detail(variable, tokens):
            raise ConfigError(f"{variable} would restrict no token: write TURNLOG_{meant}_<NAME>")

    def principal(name: str) -> Principal:
        roles = [role for item in details.get(("ROLES", name), ()) for role in item.lower().split()]
        pairs = [parse_label(item) for item in details.get(("LABELS", name), ())]
        if len(dict(pairs)) < len(pairs):
            raise ConfigError(f"TURNLOG_LABELS_{name.upper()} gives a label twice")
        return Principal(name, roles or principal_named(name).roles, dict(pairs))

    return {principal(name): token for name, token in tokens.items()}


def _misspelt_detail(variable: str, names: Collection[str]) -> str:
    """Gives ROLES or LABELS if the variable looks meant to set them, as TURNLOG_LABEL_MIA does; otherwise ""."""
    prefix, *words = variable.upper().split("_")
    if prefix != "TURNLOG" or variable == "TURNLOG_TRACE_LABELS":
        return ""
    if _TOKEN.fullmatch(variable):  # TURNLOG_TOKEN_MIA_ROLES=approver would be a token that anyone can guess
        words = words[-1:] if ("_".join(words[1:-1]).lower() or UNNAMED) in names else []
    close = (found for word in words for found in difflib.get_close_matches(word, ("ROLES", "LABELS"), cutoff=0.8))
    return next(close, "")


def _text_of(variable: str, path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:  # the value is not quoted: it may be a token in the wrong variable
        raise ConfigError(f"cannot read the file that {variable} names: {error.strerror}") from None


class Authenticator:
    """Finds a request's principal: by its token, or else by the application's function."""

    def __init__(self, tokens: Mapping[Principal, str], authenticate: Authenticate | None) -> None:
        for principal, token in tokens.items():
            if not isinstance(token, str):  # neither is quoted: they may have changed places
                raise ConfigError(f"tokens must map each Principal to a string, and has a {type(token).__name__}")
            if not _SENDABLE.fullmatch(token):
                raise ConfigError(f"the token {principal.name!r} is empty, or has a space or a character outside ASCII")
        self._principals = {sha256(token.encode()).digest(): principal for principal, token in tokens.items()}
        if len(self._principals) < len(tokens):
            raise ConfigError("two names have the same token, so the log could not tell who acted")
        self._authenticate = authenticate

    @property
    def nobody_can_approve(self) -> bool:
        roles = {role for principal in self._principals.values() for role in principal.roles}
        return self._authenticate is None and roles.isdisjoint({"approver", "admin"})

    async def principal(self, request: Request) -> Principal | None:
        if (holder := self._holder(request.headers.get("authorization", ""))) or not self._authenticate:
            return holder
        found: object
        if inspect.iscoroutinefunction(self._authenticate):
            found = self._authenticate(request)
        else:  # it may fetch an identity provider's keys
            found = await asyncio.to_thread(self._authenticate, request)
        found = await found if inspect.isawaitable(found) else found
        if not isinstance(found, Principal | None):
            raise TypeError(f"authenticate returned a {type(found).__name__}, and not a Principal or None")
        return found

    def _holder(self, authorization: str) -> Principal | None:
        """Compares every digest, in constant time, so that not even a token's length shows."""
        scheme, _, token = authorization.partition(" ")
        given = sha256(token.strip().encode()).digest()
        found = [principal for digest, principal in self._principals.items() if hmac.compare_digest(digest, given)]
        return found[0] if found and scheme.lower() == "bearer" else None
