"""What MCP servers add to a session. A server that is down keeps the place that the log gives it."""

import asyncio
import importlib
from functools import partial
from typing import TYPE_CHECKING

from turnlog.actors import logs
from turnlog.actors.tools.mcp import config, names
from turnlog.events.content import Json, clean
from turnlog.events.errors import ConfigError
from turnlog.events.state import State
from turnlog.setup.kit import Kit, expand

if TYPE_CHECKING:
    from turnlog.actors.tools.mcp.catalog import Catalog
    from turnlog.actors.tools.mcp.pool import Server

_HEAVY_MODULES = ("turnlog.actors.tools.mcp.tools", "anyio._backends._asyncio")
_INSTRUCTIONS = '<mcp-server-instructions tools="{}*">\n{}\n</mcp-server-instructions>'
_imported = False


async def contribute(kit: Kit) -> None:
    entries = await _entries(kit)
    enabled = {name: entry for name, entry in entries.items() if not entry.disabled}
    servers = await _connect(kit, enabled) if enabled else {}
    if servers:
        _offer(kit, servers)
        _warn(kit, servers)
    for name in entries:
        status = "disabled" if name not in servers else "failed" if servers[name].failure else "connected"
        kit.servers.append({"name": name, "status": status})


async def _entries(kit: Kit) -> dict[str, config.Entry]:
    """Sorted by name. Options outrank the files that they name, and those outrank the files that were found."""
    options = kit.options
    given = {} if options.strict_mcp_config else dict(kit.mcp_servers)
    for path in options.mcp_config:
        given |= await kit.runtime.threads.run(config.read_servers, path)
    given |= options.mcp_servers
    return {clean(name): config.parse_entry(name, given[name]) for name in sorted(given)}


async def _connect(kit: Kit, entries: dict[str, config.Entry]) -> dict[str, "Server"]:
    if not _imported:
        await kit.runtime.threads.run(_import)
    from turnlog.actors.tools.mcp.pool import Pool

    pool, env, prefixes = Pool.of(kit.runtime), kit.environment(), names.prefixes(entries)
    servers: dict[str, Server] = {}
    for name, entry in entries.items():
        launch = config.launch_of(name, entry, kit.options.cwd, env, partial(expand, variables=env))
        servers[name] = pool.hold(kit.state.session, launch, prefixes[name])
        kit.releases.append(partial(pool.release, servers[name]))
    if due := [server.refresh() for server in servers.values() if not server.is_current]:
        await asyncio.gather(*due)
    return servers


def _import() -> None:
    global _imported
    try:
        for module in _HEAVY_MODULES:
            importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(f"MCP servers need turnlog's mcp extra: pip install '.[mcp]' ({error})") from None
    _imported = True


def _offer(kit: Kit, servers: dict[str, "Server"]) -> None:
    from turnlog.actors.tools.mcp.tools import ListResources, ReadResource, ServerTool

    definitions = _logged_definitions(kit.state)
    with_resources = {}
    for name, server in servers.items():
        logged = _as_logged(kit.state, definitions, server.prefix)
        catalog = server.catalog or logged
        for tool, offer in sorted(catalog.tools.items()):
            if tool in kit.tools:
                kit.warnings.append(f"MCP server {name}: the program's own {tool} takes the place of the server's")
            else:  # an equal schema may have its keys in another order, which would cost the cache
                kit.tools[tool] = ServerTool(
                    server, tool, logged.tools[tool] if logged.tools.get(tool) == offer else offer
                )
        if text := catalog.instructions.replace("</mcp-server-instructions", "</ mcp-server-instructions"):
            kit.guidance.append(_INSTRUCTIONS.format(server.prefix, text))
        if catalog.has_resources:
            with_resources[name] = server
    for kind in (ListResources, ReadResource) if with_resources else ():
        kit.tools.setdefault(kind.spec.name, kind(with_resources))


def _warn(kit: Kit, servers: dict[str, "Server"]) -> None:
    """Each load finds the same problems, so only those that the session's log lacks go to the logger."""
    found = []
    for name, server in servers.items():
        found += [f"MCP server {name}: {line}" for line in (server.catalog.dropped if server.catalog else ())]
        found += [f"MCP server {name} is not available: {server.failure}"] if server.failure else []
    kit.warnings += found
    inventory = kit.state.logged_config and kit.state.logged_config.inventory
    known = inventory.value.get("warnings", ()) if found and inventory and inventory.available else ()
    for warning in found:
        if warning not in known:
            logs.logger().warning(f"mcp: {warning!r}", session=kit.state.session)


def _logged_definitions(state: State) -> dict[str, Json]:
    logged = state.logged_config and state.logged_config.definitions
    return {tool.get("name"): tool for tool in logged.value} if logged and logged.available else {}


def _as_logged(state: State, definitions: dict[str, Json], prefix: str) -> "Catalog":
    from turnlog.actors.tools.mcp.catalog import Catalog, Offer
    from turnlog.actors.tools.mcp.tools import ListResources, ReadResource

    logged = state.logged_config
    if logged is None:
        return Catalog()
    tools = {
        spec.name: Offer(found.get("description", ""), found["input_schema"], spec.read_only, spec.idempotent)
        for spec in logged.tools
        if spec.source == "mcp" and spec.name.startswith(prefix) and (found := definitions.get(spec.name))
    }
    system = logged.system[0].value["text"] if logged.system and logged.system[0].available else ""
    opening, closing = _INSTRUCTIONS.format(prefix, "\0").split("\0")
    instructions = system.partition(opening)[2].partition(closing)[0]
    return Catalog(tools, instructions, any(logged.tool(kind.spec.name) for kind in (ListResources, ReadResource)))
