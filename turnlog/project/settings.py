"""Parses one settings file. A key that may be a restriction which turnlog would miss is an error."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, get_args

import msgspec

from turnlog.actors.hooks.hook import Hook
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError
from turnlog.events.permissions import Behavior, Mode, check_rule, parse_mode
from turnlog.project.context.files import BadFile
from turnlog.project.context.frontmatter import RESTRICTING_EVENTS, key_of, near_miss
from turnlog.project.jsonfile import convert
from turnlog.project.server_rules import Patterns

# These only concern Claude Code's own screen or housekeeping, so passing over them is no news.
_COSMETIC = frozenset(
    key_of(name)
    for name in (
        "$schema", "$comment", "//", "statusLine", "theme", "editorMode", "verbose", "spinnerTipsEnabled",
        "spinnerVerbs", "showTurnDuration", "preferredNotifChannel", "autoUpdates", "autoUpdatesChannel",
        "feedbackSurveyState", "skipDangerousModePermissionPrompt", "terminalProgressBarEnabled",
    )
)  # fmt: skip
_MISPLACED = ("deny", "ask", "disallowedTools")
# These restrict something that turnlog does, in a way that it cannot enforce.
_UNENFORCED = {
    "availableModels": "",
    "deniedModels": "",
    "disableSideloadFlags": "",
    "strictPluginOnlyCustomization": "",
    "policyHelper": "",
    "ignorePatterns": "; deny Read(pattern) instead",
    "permissions.blockReadsOutsideWorkingDirectories": "; such reads ask, and Read rules can deny them",
    "sandbox.credentials": "; name the files in sandbox.filesystem.denyRead",
}
_SWITCHES = (
    "allowedMcpServers", "deniedMcpServers", "disabledMcpjsonServers", "disableSkillShellExecution",
    "allowManagedHooksOnly", "allowManagedPermissionRulesOnly", "disableBypassPermissionsMode",
)  # fmt: skip
_MODES = {key_of(mode): mode for mode in (*get_args(Mode), "manual")} | {"auto": "default"}
_check_rule = lru_cache(maxsize=8192)(check_rule)  # the files are read again for every turn


class Permissions(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    default_mode: str = ""
    additional_directories: tuple[str, ...] = ()
    disable_bypass_permissions_mode: str | bool = False


class Filesystem(msgspec.Struct, frozen=True, rename="camel"):
    deny_read: tuple[str, ...] = ()
    deny_write: tuple[str, ...] = ()


class Sandbox(msgspec.Struct, frozen=True):
    enabled: bool | None = None
    filesystem: Filesystem = Filesystem()


class Values(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """The keys that turnlog acts on."""

    permissions: Permissions = Permissions()
    hooks: Json = {}
    disable_all_hooks: bool | None = None
    env: dict[str, str | int | float | bool] = {}
    sandbox: Sandbox = Sandbox()
    model: str = ""
    fallback_model: str | tuple[str, ...] = ()
    api_key_helper: str = ""
    effort_level: str = ""
    language: str = ""
    claude_md_excludes: tuple[str, ...] = ()
    disable_skill_shell_execution: bool = False
    enable_all_project_mcp_servers: bool = False
    enabled_mcpjson_servers: tuple[str, ...] = ()
    disabled_mcpjson_servers: tuple[str, ...] = ()
    disabled_mcp_servers: tuple[str, ...] = ()
    allowed_mcp_servers: Patterns | None = None  # an empty list allows none
    denied_mcp_servers: Patterns = ()
    skill_overrides: dict[str, Literal["on", "name-only", "user-invocable-only", "off"]] = {}
    enabled_plugins: dict[str, bool | list[str]] = {}  # only their guards are read
    allow_managed_mcp_servers_only: bool = False  # it always holds, since no file can widen another's list
    allow_managed_hooks_only: bool = False
    allow_managed_permission_rules_only: bool = False


@dataclass(frozen=True)
class SettingsFile:
    path: str
    scope: str  # managed, given, local, project, above or user
    folder: str  # where its relative paths start
    values: Values
    hooks: tuple[Hook, ...] = ()


def understand(path: str, data: Json, warnings: list[str]) -> Values:
    """Raises `BadFile`. An allow rule that cannot be parsed is only left out, since that widens nothing."""
    known, unknown = _sorted_out(path, data, Values)
    for name, value in unknown.items():
        _check_stray(path, name, value)
    ignored = [*unknown, *["enabledPlugins"] * bool(known.get("enabledPlugins"))]
    for section, kind in (("permissions", Permissions), ("sandbox", Sandbox)):
        if isinstance(known.get(section), dict):
            known[section], unknown = _sorted_out(path, known[section], kind)
            ignored += [f"{section}.{name}" for name in unknown]
            for name, value in unknown.items():
                _check_within(path, section, name, value)
    if isinstance(sandbox := known.get("sandbox"), dict) and isinstance(sandbox.get("filesystem"), dict):
        sandbox["filesystem"], unknown = _sorted_out(path, sandbox["filesystem"], Filesystem)
        ignored += [f"sandbox.filesystem.{name}" for name in unknown]
        for name in (name for name, value in unknown.items() if value and not key_of(name).startswith("allow")):
            raise BadFile(path, f"turnlog cannot enforce sandbox.filesystem.{name}")
    if ignored:
        warnings.append(f"{path}: turnlog does not act on {', '.join(ignored)}")
    values = convert(path, known, Values)
    given = values.permissions
    permissions = msgspec.structs.replace(
        given,
        allow=tuple(_sound(path, given.allow, "allow", warnings)),
        ask=tuple(_sound(path, given.ask, "ask", warnings)),
        deny=tuple(_sound(path, given.deny, "deny", warnings)),
        default_mode=_mode(path, given.default_mode, warnings),
    )
    return msgspec.structs.replace(values, permissions=permissions)


def _sorted_out(path: str, data: Json, kind: type[msgspec.Struct]) -> tuple[Json, Json]:
    """The keys that `kind` has, whatever their letter case, under their proper names; and the rest."""
    proper = {key_of(name): name for name in kind.__struct_encode_fields__}
    known, unknown = {}, {}
    for written, value in data.items():
        if value is None or key_of(written) in _COSMETIC:
            continue
        name = proper.get(key_of(written))
        if name is None:
            unknown[written] = value
        elif name in known:
            raise BadFile(path, f'"{name}" is given twice, in two spellings; merge the two')
        else:
            known[name] = value
    return known, unknown


def _check_enforced(path: str, name: str, value: Any) -> None:
    if value is not False and (meant := near_miss(name, _UNENFORCED, cutoff=0.95)):
        raise BadFile(path, f"turnlog cannot enforce {meant}, so it does not run without it{_UNENFORCED[meant]}")


def _check_stray(path: str, name: str, value: Any) -> None:
    _check_enforced(path, name, value)
    if value and (meant := near_miss(name, RESTRICTING_EVENTS, cutoff=0.88)):
        raise BadFile(path, f'"{name}" has no effect there: it goes in "hooks", as "{meant}"')
    if value is not False and (meant := near_miss(name, _SWITCHES, cutoff=0.93)):
        place = ' in "permissions"' if meant == "disableBypassPermissionsMode" else ""
        raise BadFile(path, f'there is no setting "{name}"; did you mean "{meant}"{place}?')
    holds_denials = isinstance(value, dict) and any(key_of(key) == "deny" for key in value)
    if meant := "permissions" if holds_denials else near_miss(name, ("permissions", "hooks", "sandbox")):
        raise BadFile(path, f'there is no setting "{name}"; did you mean "{meant}"?')
    if value and near_miss(name.rpartition(".")[2], _MISPLACED):
        raise BadFile(path, f'"{name}" has no effect there: rules go in "permissions", under "deny" or "ask"')


def _check_within(path: str, section: str, name: str, value: Any) -> None:
    _check_enforced(path, f"{section}.{name}", value)
    if section == "sandbox":
        if meant := near_miss(name, ["enabled", "filesystem"]) or ("filesystem" if "deny" in key_of(name) else None):
            raise BadFile(path, f'there is no setting sandbox.{name}; did you mean "{meant}"?')
    elif meant := near_miss(name, Permissions.__struct_encode_fields__):
        if meant not in ("allow", "additionalDirectories"):
            raise BadFile(path, f'there is no setting permissions.{name}; did you mean "{meant}"?')
    elif value and isinstance(value, list | dict):
        raise BadFile(path, f'there is no setting permissions.{name}; rules go under "allow", "ask" or "deny"')


def _sound(path: str, rules: tuple[str, ...], behavior: Behavior, warnings: list[str]) -> Iterator[str]:
    for rule in rules:
        try:
            warnings += [f"{path}: {warning}" for warning in _check_rule(rule, behavior)]
        except ConfigError as error:
            if behavior != "allow":
                raise BadFile(path, f"permissions.{behavior} is wrong: {error}") from None
            warnings.append(f"{path}: an allow rule is left out: {error}")
        else:
            yield rule


def mode_named(written: str) -> Mode:
    """Parses a mode. `auto` needs a classifier, so here it asks about what that would have judged."""
    return parse_mode(_MODES.get(key_of(written), written))


def _mode(path: str, written: str, warnings: list[str]) -> str:
    if key_of(written) == "auto":
        warnings.append(f"{path}: turnlog has no auto mode, so it uses the default one")
    try:
        return written and mode_named(written)
    except ConfigError as error:
        raise BadFile(path, str(error)) from None
