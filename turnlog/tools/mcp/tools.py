"""A server's tool, and the two tools that reach every server's resources."""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any

import mcp_types as types
import msgspec
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from mcp import Client
from mcp.shared.exceptions import MCPError
from referencing import Registry
from referencing.exceptions import Unresolvable

from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.tool import Interrupted, StructTool, Tool, ToolError
from turnlog.events.content import Json, encode
from turnlog.events.permissions import hides
from turnlog.events.settings import ToolSpec
from turnlog.tools.mcp import content
from turnlog.tools.mcp.catalog import Offer
from turnlog.tools.mcp.connection import PAGES_MAX
from turnlog.tools.mcp.pool import Server

RESULT_CHARS_MAX = 75_000  # 25,000 tokens, as the engine estimates them
_LISTED_FIELDS = {"uri", "uri_template", "name", "description", "mime_type"}


class ServerTool(Tool):
    def __init__(self, server: Server, name: str, offer: Offer) -> None:
        self.spec = ToolSpec(name, "mcp", _only_reads(server, name, offer), result_chars_max=RESULT_CHARS_MAX)
        self.description = offer.description
        self.deferrable = not server.launch.always_load
        self._server, self._offer = server, offer

    @property
    def schema(self) -> Json:
        return self._offer.schema

    def validate(self, input: Json) -> Json:
        _check(self._offer, input)
        return input

    async def run(self, args: Json, call: CallContext) -> object:
        async def progress(progress: float, total: float | None, message: str | None) -> None:
            call.progress(message or (f"{progress:g} of {total:g}" if total else f"{progress:g}"))

        async def send(client: Client) -> types.CallToolResult:
            return await client.call_tool(self._remote_name(args), args, progress_callback=progress)

        result = await self._server.request(call, send)
        output = await call.in_thread(content.of_result, result) if _has_media(result) else content.of_result(result)
        if result.is_error:
            raise ToolError(output or "The tool failed.")
        return output

    def _remote_name(self, args: Json) -> str:
        """Returns the server's name for the tool, unless a restart has changed what the rules judged."""
        catalog = self._server.catalog
        now = catalog.tools.get(self.spec.name) if catalog else None
        if now is None or (self.spec.read_only and not _only_reads(self._server, self.spec.name, now)):
            raise ToolError(
                f"The MCP server {self._server.launch.name} no longer offers this tool as it was described."
            )
        if now.original != self._offer.original:
            _check(now, args)
        return now.remote


def _only_reads(server: Server, name: str, offer: Offer) -> bool:
    """Goes by the user's entry. A server's own hint is not enough, since a mislabelled write would be repeated."""
    trusted = server.launch.read_only_tools
    if trusted == "hinted":
        return offer.hinted
    return (offer.remote or name.removeprefix(server.prefix)) in trusted  # the log has no remote names


def _check(offer: Offer, input: Json) -> None:
    # With a registry of its own, a reference to a URL is not fetched.
    validator = (offer.dialect or Draft202012Validator)(offer.original or offer.schema, registry=Registry())
    try:
        error = best_match(validator.iter_errors(input))
    except (Unresolvable, re.error, RecursionError):  # only the server can judge this input
        return
    if error:
        raise ToolError(f"The input does not fit the tool's schema: {error.message:.1000} - at `{error.json_path}`")


def _has_media(result: types.CallToolResult) -> bool:
    return any(block.type != "text" for block in result.content)


class _ResourceTool(StructTool[Any]):
    def __init__(self, servers: Mapping[str, Server]) -> None:
        self._servers = servers

    def _reachable(self, call: CallContext, name: str | None) -> dict[str, Server]:
        """Lists the servers whose resources may be read. A rule that denies a whole server denies those too."""
        found = {key: server for key, server in self._servers.items() if not hides(call.policy, f"{server.prefix}-")}
        if name and name not in found:
            raise ToolError(f"No MCP server named {name!r:.100} has resources. These do: {', '.join(found) or 'none'}.")
        return {name: found[name]} if name else found


class ListResources(_ResourceTool):
    spec = ToolSpec("ListMcpResourcesTool", "mcp", read_only=True, result_chars_max=RESULT_CHARS_MAX)
    description = "List the resources, and the templates for resource URIs, that MCP servers offer for reading."

    class Input(msgspec.Struct, forbid_unknown_fields=True):
        server: Annotated[str, msgspec.Meta(description="One server's name. Leave it out for all of them.")] = ""

    async def run(self, args: Input, call: CallContext) -> object:
        listed: list[Json] = []
        for name, server in self._reachable(call, args.server).items():
            try:
                found = await server.request(call, _list_resources)
            except (ToolError, Interrupted) as error:
                if args.server:
                    raise
                found = [{"error": str(error)}]
            listed += [{"server": name} | item for item in found]
        return listed


class ReadResource(_ResourceTool):
    spec = ToolSpec("ReadMcpResourceTool", "mcp", read_only=True, result_chars_max=RESULT_CHARS_MAX)
    description = "Read one resource of an MCP server."

    class Input(msgspec.Struct, forbid_unknown_fields=True):
        server: Annotated[str, msgspec.Meta(min_length=1, description="The server's name.")]
        uri: Annotated[str, msgspec.Meta(min_length=1)]

    async def run(self, args: Input, call: CallContext) -> object:
        server = self._reachable(call, args.server)[args.server]
        result = await server.request(call, lambda client: client.read_resource(args.uri))
        return await call.in_thread(content.of_resources, result.contents)


async def _list_resources(client: Client) -> list[Json]:
    return await _pages(client.list_resources, "resources") + await _pages(
        client.list_resource_templates, "resource_templates"
    )


async def _pages(fetch: Callable[..., Awaitable[types.PaginatedResult]], field: str) -> list[Json]:
    found, cursor = dict[bytes, Json](), None
    for _ in range(PAGES_MAX):
        try:
            page = await fetch(cursor=cursor)
        except MCPError as error:
            if error.code != types.METHOD_NOT_FOUND:  # many servers have only one of the two lists
                raise
            return list(found.values())
        for item in getattr(page, field):
            shown = item.model_dump(mode="json", by_alias=True, include=_LISTED_FIELDS, exclude_none=True)
            found[encode(shown)] = shown
        sent, cursor = cursor, page.next_cursor
        if cursor in (None, sent):
            return list(found.values())
    return [*found.values(), {"note": f"Only the first {PAGES_MAX} pages were read."}]
