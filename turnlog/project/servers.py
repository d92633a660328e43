"""The MCP servers that files name: the user's, the folder's `.mcp.json`, and the user's for this folder."""

import json
import os
from collections.abc import Sequence
from typing import Any

import msgspec

from turnlog.events.content import Json
from turnlog.events.errors import ConfigError
from turnlog.project.context.files import BadFile, read_text
from turnlog.project.context.findings import Findings, shown_variable
from turnlog.project.jsonfile import convert, read_json
from turnlog.project.layers import Layers
from turnlog.project.layout import Layout
from turnlog.tools.mcp.config import parse_entry

USER_STATE_BYTES_MAX = 64 << 20


class _Servers(msgspec.Struct, frozen=True, rename="camel"):
    mcp_servers: dict[str, Any] = {}


class _ForFolder(_Servers, frozen=True):
    disabled_mcp_servers: tuple[str, ...] = ()
    enabled_mcpjson_servers: tuple[str, ...] = ()
    disabled_mcpjson_servers: tuple[str, ...] = ()


class _UserState(_Servers, frozen=True):
    """The file also holds the user's account and history, which are skipped and never decoded."""

    projects: dict[str, msgspec.Raw] = {}


def servers_for(layout: Layout, sources: Sequence[str], layers: Layers, findings: Findings) -> dict[str, Json]:
    """Returns the entries as written: variables are filled in when a server starts."""
    users, here = _Servers(), _ForFolder()
    shared: dict[str, Json] = {}
    path = os.path.join(layout.cwd, ".mcp.json")
    try:
        if "user" in sources or "local" in sources:
            users, here = _user_state(layout)
    except BadFile as error:  # it also says which of the project's servers the user has switched off
        findings.warnings.append(f"{error}, so its MCP servers and the project's are left out")
        return {}
    try:
        if "project" in sources:
            shared = _sound(path, _shared(path, layers, here), findings)
    except BadFile as error:
        findings.warnings.append(f"{error}, so its MCP servers are left out")
    found = (
        _sound(layout.user_state, users.mcp_servers if "user" in sources else {}, findings)
        | {name: server for name, server in shared.items() if _is_trusted(path, name, server, findings)}
        | _sound(layout.user_state, here.mcp_servers if "local" in sources else {}, findings)
    )
    off = {*here.disabled_mcp_servers, *layers.each("disabled_mcp_servers")}
    return {name: server for name, server in found.items() if name not in off and server.get("disabled") is not True}


def managed_servers(layout: Layout) -> dict[str, Json] | None:
    """Returns the only servers that may run, if an administrator has listed them. Raises `BadFile`."""
    data = read_json(layout.managed_servers)
    return None if data is None else convert(layout.managed_servers, data, _Servers).mcp_servers


def _sound(path: str, servers: dict[str, Any], findings: Findings) -> dict[str, Json]:
    """Keeps the valid entries, and warns of each of the others."""
    sound = {}
    for name, server in servers.items():
        try:
            parse_entry(name, server, f"{path}: ")
            sound[name] = server
        except ConfigError as error:
            findings.warnings.append(f"{error}, so it is left out")
    return sound


def _is_trusted(path: str, name: str, server: Json, findings: Findings) -> bool:
    words = [str(word) for word in (server.get("command", ""), *server.get("args", ()))]
    whole = json.dumps(server, sort_keys=True)
    return findings.trusts("MCP servers", path, f"{name}: {_outline(server)}", whole, words, os.path.dirname(path))


def _shared(path: str, layers: Layers, here: _ForFolder) -> dict[str, Json]:
    data = read_json(path) or {}
    if "mcpServers" not in data and data.keys() - {"$schema"}:
        raise BadFile(path, 'it has no "mcpServers"')
    enabled = {*layers.each("enabled_mcpjson_servers"), *here.enabled_mcpjson_servers}
    disabled = {*layers.each("disabled_mcpjson_servers"), *here.disabled_mcpjson_servers}
    every = layers.says("enable_all_project_mcp_servers") or not enabled
    servers = convert(path, data, _Servers).mcp_servers
    return {name: server for name, server in servers.items() if (every or name in enabled) and name not in disabled}


def _user_state(layout: Layout) -> tuple[_Servers, _ForFolder]:
    text = read_text(layout.user_state, USER_STATE_BYTES_MAX)
    try:
        state = msgspec.json.decode(text or "{}", type=_UserState)
        entry = next((state.projects[folder] for folder in reversed(layout.lineage) if folder in state.projects), None)
        return state, _ForFolder() if entry is None else msgspec.json.decode(entry, type=_ForFolder)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadFile(layout.user_state, f"it cannot be understood ({error})") from None


def _outline(server: Json) -> str:
    """Leaves out the values of headers and of secret variables."""
    hidden = {key: list(value) for key, value in server.items() if isinstance(value, dict)}
    if env := server.get("env"):
        hidden["env"] = [shown_variable(name, value) for name, value in env.items()]
    return json.dumps(server | hidden, ensure_ascii=False)
