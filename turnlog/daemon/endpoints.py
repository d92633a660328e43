"""An endpoint is declared once: the router, the checks on a request and the OpenAPI document all follow from it."""

import json
from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request

from turnlog.daemon.principals import Role
from turnlog.daemon.problems import invalid
from turnlog.events.content import encode
from turnlog.events.errors import ConfigError, Refused
from turnlog.store.log import SUBAGENT_MARK, check_id, root_of

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])


@dataclass(frozen=True, slots=True, kw_only=True)
class Endpoint:
    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]  # its name is the operation's, and its docstring the summary
    gives: Any  # a type that is sent as JSON, or the media type of a response that the handler makes
    status: int = 200
    query: type[msgspec.Struct] | None = None
    body: Any = None  # a struct, or a union of them
    fails: tuple[int, ...] = ()  # besides the statuses that any request can get
    open: bool = False  # it needs no token
    roles: tuple[Role, ...] = ()  # who may use it besides admins
    scoped: bool = False  # it has no {id}, and keeps to `Access.scope`. If not, principals with a scope are refused
    session_field: str = ""  # the field of the body that names a session
    creates: bool = False  # the session that it names need not exist
    subagents: bool = False  # it acts on a subagent's session too. Any GET can read one

    @property
    def name(self) -> str:
        return self.handler.__name__

    def arguments(self, request: Request, body: bytes) -> dict[str, Any]:
        arguments: dict[str, Any] = dict(request.path_params)
        if "id" in arguments:
            self._check_session(arguments["id"])
        try:
            if self.query:
                arguments["query"] = msgspec.convert(_query_of(request), self.query, strict=False)
            if self.body:
                arguments["body"] = _decode(body.removeprefix(BOM_UTF8).strip() or b"{}", self.body)
        except (ValueError, RecursionError) as error:
            raise invalid(f"bad {'body' if self.body else 'query'}: {error!s:.300} (see /openapi.json)") from None
        if self.session_field and (id := self.session(arguments)):
            self._check_session(id)
        return arguments

    def session(self, arguments: dict[str, Any]) -> str | None:
        """The session that a request names, in its path or in its body."""
        id: str | None = getattr(arguments["body"], self.session_field) if self.session_field else arguments.get("id")
        return id

    def _check_session(self, id: str) -> None:
        try:
            check_id(id)
        except ConfigError as error:
            raise invalid(str(error)) from None
        if SUBAGENT_MARK in id and not (self.method == "GET" or self.subagents):
            raise Refused(f"session {id} is a subagent's: act on {root_of(id)}")


def _decode(body: bytes, kind: Any) -> Any:
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:  # the standard parser takes half a surrogate pair, which `encode` then replaces
        return msgspec.json.decode(encode(json.loads(body.decode())), type=kind)


def _query_of(request: Request) -> dict[str, Any]:
    given = request.query_params
    if any(len(given.getlist(name)) > 1 for name in given if name != "label"):
        raise invalid("a query parameter is given twice")
    return {name: given.getlist(name) if name == "label" else given[name] for name in given}


ENDPOINTS: list[Endpoint] = []


def endpoint(method: str, path: str, gives: Any, **details: Any) -> Callable[[Handler], Handler]:
    def declare(handler: Handler) -> Handler:
        ENDPOINTS.append(Endpoint(method=method, path=path, handler=handler, gives=gives, **details))
        return handler

    return declare
