"""The OpenAPI document, made from the endpoints and the types that they check requests against."""

from collections.abc import Sequence
from typing import get_args

import msgspec
from starlette.routing import compile_path

from turnlog import __version__
from turnlog.config.options import Options
from turnlog.daemon.endpoints import Endpoint
from turnlog.daemon.shapes import ROOT_ID, Failure, Seq
from turnlog.events.content import Json

_FAILURES = {
    400: "The request is malformed.",
    401: "The token is missing or wrong.",
    403: "The caller's roles or labels do not allow this.",
    404: "There is no such session, or it has been deleted, or it is not the caller's.",
    408: "The body came too slowly.",
    409: "The session's state, or its owner, does not allow this now.",
    413: "The body is too large.",
    422: "The options or values cannot be used as they are.",
    429: "The session's queue of inputs is full.",
    500: "The log is damaged, or the daemon is at fault.",
    503: "The store has failed, or the daemon is stopping or at a limit. Try again.",
}


def document(endpoints: Sequence[Endpoint], root_path: str) -> Json:
    used = (kind for one in endpoints for kind in (one.gives, one.body) if kind and not isinstance(kind, str))
    kinds = list(dict.fromkeys((Failure, Options, *used)))
    schemas, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    components["Options"]["description"] = "A session's own options. The daemon decides which a caller may set."
    for option in components["Options"]["properties"].values():
        option.pop("default", None)  # the daemon's own flags say
    as_json = {kind: {"application/json": {"schema": schema}} for kind, schema in zip(kinds, schemas, strict=True)}
    paths: Json = {}
    for one in endpoints:
        paths.setdefault(compile_path(one.path)[1], {})[one.method.lower()] = _operation(one, as_json)
    return {
        "openapi": "3.1.0",
        "info": {"title": "turnlog", "version": __version__},
        "servers": [{"url": root_path or "/"}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(one: Endpoint, as_json: dict[object, Json]) -> Json:
    given = {one.gives: {}} if isinstance(one.gives, str) else as_json[one.gives]
    failures = {status: {"description": _FAILURES[status], "content": as_json[Failure]} for status in _failures(one)}
    responses = {one.status: {"description": "Success.", "content": given}, **failures}
    operation: Json = {
        "operationId": one.name,
        "summary": one.handler.__doc__ or "",
        "parameters": _parameters(one),
        "responses": {str(status): response for status, response in responses.items()},
    }
    if one.body:
        required = bool(get_args(one.body)) or any(field.required for field in msgspec.structs.fields(one.body))
        operation["requestBody"] = {"required": required, "content": as_json[one.body]}
    return operation | ({"security": []} if one.open else {"x-roles": [*one.roles, "admin"]})


def _failures(one: Endpoint) -> list[int]:
    statuses = {500, 503, *one.fails}
    if not one.open:
        statuses |= {401, 403}
    if one.query or one.body:
        statuses |= {400, 408, 413} if one.body else {400}
    if one.query and "label" in one.query.__struct_fields__:
        statuses.add(422)
    if "{id}" in one.path or one.session_field:
        statuses |= {400, 404} if one.method == "GET" else {400, 404, 409}
    return sorted(statuses)


def _parameters(one: Endpoint) -> list[Json]:
    subagent = r"(~[0-9]{1,10}){0,16}" if one.method == "GET" or one.subagents else ""
    in_path: Json = {"id": {"pattern": f"^{ROOT_ID}{subagent}$"}, "tool_use_id": {"minLength": 1, "maxLength": 256}}
    in_path["name"] = {"pattern": r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"}
    found: list[Json] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", **in_path[name]}}
        for name in compile_path(one.path)[2]
    ]
    if one.query:
        fields = msgspec.json.schema_components([one.query])[1][one.query.__name__]["properties"]
        found += [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
        if "after" in fields:
            found.append({"name": "Last-Event-ID", "in": "header", "schema": msgspec.json.schema(Seq)})
    return found
