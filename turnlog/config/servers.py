"""What MCP servers add to a session. A server that is down keeps the place that the log gives it."""

import asyncio
import importlib
import os
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from turnlog.actors import logs
from turnlog.actors.services import Services
from turnlog.config.builder import ConfigBuilder
from turnlog.config.environment import Variables, expand
from turnlog.events.content import Json, clean
from turnlog.events.errors import ConfigError
from turnlog.events.state import State
from turnlog.tools.mcp import config, names

if TYPE_CHECKING:
    from turnlog.tools.mcp.catalog import Catalog
    from turnlog.tools.mcp.pool import Server

_HEAVY_MODULES = ("turnlog.tools.mcp.tools", "anyio._backends._asyncio")
_INSTRUCTIONS = '<mcp-server-instructions tools="{}*">\n{}\n</mcp-server-instructions>'
_imported = False


async def contribute(builder: ConfigBuilder, services: Services, env: Variables) -> None:
    entries = await _entries(builder, services)
    enabled = {name: entry for name, entry in entries.items() if not entry.disabled}
    servers = await _connect(builder, services, env, enabled) if enabled else {}
    if servers:
        _offer(builder, servers)
        _warn(builder, servers)
    for name in entries:
        status = "disabled" if name not in servers else "failed" if servers[name].failure else "connected"
        builder.servers.append({"name": name, "status": status})


async def _entries(builder: ConfigBuilder, services: Services) -> dict[str, config.Entry]:
    """Sorted by name. Options outrank the files that they name, and those outrank the files that were found."""
    options = builder.options
    entries = {} if options.strict_mcp_config else _parsed(builder.mcp_servers)
    for path in options.mcp_config:
        entries |= await services.threads.run(config.read_servers, path)
    entries |= _parsed(options.mcp_servers)
    return {clean(name): entries[name] for name in sorted(entries)}


def _parsed(servers: dict[str, Json]) -> dict[str, config.Entry]:
    return {name: config.parse_entry(name, given) for name, given in servers.items()}


async def _connect(
    builder: ConfigBuilder, services: Services, env: Variables, entries: dict[str, config.Entry]
) -> dict[str, "Server"]:
    if not _imported:
        await services.threads.run(import_client)
    from turnlog.tools.mcp.pool import Pool

    pool, prefixes = Pool.of(services), names.prefixes(entries)
    options, servers = builder.options, dict[str, "Server"]()
    personal = options.inherit_env and not builder.state.logged_labels
    # An entry may ask by name for the cloud's credentials, which it does not inherit.
    named = {name: os.environ[name] for name in services.secrets.cloud & os.environ.keys() if options.inherit_env} | env
    for name, entry in entries.items():
        launch = config.launch_of(name, entry, options.cwd, env, partial(expand, variables=named), personal=personal)
        if objection := builder.server_objection and builder.server_objection(name, launch.argv, launch.url):
            builder.warnings.append(f"MCP server {name} is not started: {objection}")
            continue
        servers[name] = pool.hold(builder.state.session, launch, prefixes[name])
        builder.releases.append(partial(pool.release, servers[name]))
        builder.releases.append(services.secrets.register(builder.state.session, launch.credentials))
    if due := [server.refresh() for server in servers.values() if not server.is_current]:
        await asyncio.gather(*due)
    return servers


def import_client() -> None:
    """Loads the `mcp` package, which takes most of a second."""
    global _imported
    try:
        for module in _HEAVY_MODULES:
            importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(f"MCP servers need turnlog's mcp extra: pip install '.[mcp]' ({error})") from None
    _imported = True


def _offer(builder: ConfigBuilder, servers: dict[str, "Server"]) -> None:
    from turnlog.tools.mcp.tools import ListResources, ReadResource, ServerTool

    definitions = _logged_definitions(builder.state)
    with_resources = {}
    for name, server in servers.items():
        logged = _as_logged(builder.state, definitions, server.prefix)
        catalog = server.catalog or logged
        for tool, offer in sorted(catalog.tools.items()):
            if tool in builder.tools:
                builder.warnings.append(f"MCP server {name}: the program's own {tool} takes the place of the server's")
                continue
            if logged.tools.get(tool) == offer:  # its keys may be in another order, which would cost the cache
                offer = replace(offer, schema=logged.tools[tool].schema)
            builder.tools[tool] = ServerTool(server, tool, offer)
        if text := catalog.instructions.replace("</mcp-server-instructions", "</ mcp-server-instructions"):
            builder.guidance.append(_INSTRUCTIONS.format(server.prefix, text))
        if catalog.has_resources:
            with_resources[name] = server
    for kind in (ListResources, ReadResource) if with_resources else ():
        builder.tools.setdefault(kind.spec.name, kind(with_resources))


def _warn(builder: ConfigBuilder, servers: dict[str, "Server"]) -> None:
    """Reports the servers' problems. Each load finds the same ones, so only new ones go to the logger."""
    found = []
    for name, server in servers.items():
        found += [f"MCP server {name}: {line}" for line in (server.catalog.dropped if server.catalog else ())]
        found += [f"MCP server {name} is not available: {server.failure}"] if server.failure else []
    builder.warnings += found
    inventory = builder.state.logged_config and builder.state.logged_config.inventory
    known = inventory.value.get("warnings", ()) if found and inventory and inventory.available else ()
    for warning in found:
        if warning not in known:
            logs.logger().warning(f"mcp: {warning!r}", session=builder.state.session)


def _logged_definitions(state: State) -> dict[str, Json]:
    return {tool.get("name", ""): tool for tool in state.config.all_definitions()} if state.logged_config else {}


def _as_logged(state: State, definitions: dict[str, Json], prefix: str) -> "Catalog":
    from turnlog.tools.mcp.catalog import Catalog, Offer
    from turnlog.tools.mcp.tools import ListResources, ReadResource

    logged = state.logged_config
    if logged is None:
        return Catalog()
    tools = {
        spec.name: Offer(found.get("description", ""), found["input_schema"], spec.read_only)
        for spec in logged.tools
        if spec.source == "mcp" and spec.name.startswith(prefix) and (found := definitions.get(spec.name))
    }
    system = logged.system[0].value["text"] if logged.system and logged.system[0].available else ""
    opening, closing = _INSTRUCTIONS.format(prefix, "\0").split("\0")
    instructions = system.partition(opening)[2].partition(closing)[0]
    return Catalog(tools, instructions, any(logged.tool(kind.spec.name) for kind in (ListResources, ReadResource)))
