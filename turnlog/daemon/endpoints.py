"""An endpoint is declared once: the router, the checks on a request and the OpenAPI document all follow from it."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request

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

    @property
    def name(self) -> str:
        return self.handler.__name__

    def arguments(self, request: Request, body: bytes) -> dict[str, Any]:
        arguments: dict[str, Any] = dict(request.path_params)
        if "id" in arguments:
            self._check_session(arguments["id"])
        try:
            if self.query:
                if len(request.query_params.multi_items()) > len(request.query_params):
                    raise invalid("a query parameter is given twice")
                arguments["query"] = msgspec.convert(dict(request.query_params), self.query, strict=False)
            if self.body:
                # The standard parser takes half a surrogate pair, which `encode` then replaces.
                given = encode(json.loads(body.decode("utf-8-sig").strip() or "{}"))
                arguments["body"] = msgspec.json.decode(given, type=self.body)
        except (ValueError, RecursionError) as error:
            raise invalid(f"bad {'body' if self.body else 'query'}: {error!s:.300} (see /openapi.json)") from None
        return arguments

    def _check_session(self, id: str) -> None:
        try:
            check_id(id)
        except ConfigError as error:
            raise invalid(str(error)) from None
        if SUBAGENT_MARK in id and self.method != "GET":
            raise Refused(f"session {id} is a subagent's: act on {root_of(id)}")


ENDPOINTS: list[Endpoint] = []


def endpoint(method: str, path: str, gives: Any, **details: Any) -> Callable[[Handler], Handler]:
    def declare(handler: Handler) -> Handler:
        ENDPOINTS.append(Endpoint(method=method, path=path, handler=handler, gives=gives, **details))
        return handler

    return declare
