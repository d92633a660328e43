"""Combines the settings files: which are read, which parts of them are trusted, and which wins."""

import dataclasses
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from turnlog.actors.hooks.hook import Hook
from turnlog.events.content import Json
from turnlog.events.models import EFFORTS
from turnlog.events.permissions import Rule
from turnlog.events.permissions.grammar import escape
from turnlog.events.permissions.paths import inside
from turnlog.events.permissions.types import NARROW_MODES
from turnlog.project.context.files import BadFile, entries
from turnlog.project.context.findings import Findings, shown_variable
from turnlog.project.context.templates import named_model
from turnlog.project.hooks import hooks_in
from turnlog.project.jsonfile import read_json
from turnlog.project.layout import Layout
from turnlog.project.server_rules import ServerRules
from turnlog.project.settings import Permissions, SettingsFile, Values, understand

MANAGED_PARTS_MAX = 1000
_HERE = re.compile(r"^((?:Read|Edit)\()\./")  # in a file from above, "here" is that file's own folder
_PROJECT_SCOPES = ("above", "project", "local")
_CLIENT_VARIABLE = re.compile(r"ANTHROPIC_(?!(DEFAULT_(SONNET|OPUS|HAIKU|FABLE)_)?MODEL$)")


@dataclass(frozen=True)
class Layers:
    files: tuple[SettingsFile, ...]  # the weakest first

    @classmethod
    def read(
        cls, layout: Layout, sources: Sequence[str], given: str | Json | None, saved: Sequence[str], findings: Findings
    ) -> "Layers":
        """Reads the settings files. `saved` are the allow rules that the user saved here, which need no trust."""
        files: list[SettingsFile] = []
        mode = "default"
        for scope, folder, path in _paths(layout, sources, given):
            data = given if isinstance(given, dict) and scope == "given" else read_json(path)
            if data is None and scope == "given":
                raise BadFile(path, "there is no such settings file")
            if not data:
                continue
            if scope == "managed" and (login := data.keys() & {"forceLoginMethod", "forceLoginOrgUUID"}):
                raise BadFile(path, f"turnlog cannot enforce {min(login)}, so it does not run without it")
            values = understand(path, data, findings.warnings)
            if values.api_key_helper and scope in _PROJECT_SCOPES:
                if scope != "above":
                    findings.warnings.append(f"{path}: apiKeyHelper is left out, as a project may not choose the key")
                values = replace(values, api_key_helper="")
            if scope == "above":
                values = _inherited(values, mode)
            needs_trust = scope in _PROJECT_SCOPES
            project = folder if scope == "above" else layout.cwd
            hooks = hooks_in(path, values.hooks, project, findings, needs_trust=needs_trust)
            if needs_trust and findings.accepted is not None:
                values = _trusted_part(path, values, saved, mode, findings)
            mode = values.permissions.default_mode or mode
            files.append(SettingsFile(path, scope, folder, values, tuple(hooks)))
        return cls(tuple(files))

    def each(self, name: str) -> list[Any]:
        """Collects a list setting's items from all the files."""
        return [item for file in self.files for item in getattr(file.values, name)]

    def says(self, name: str, scope: str = "") -> bool:
        """Whether any file turns a restriction on. No other can turn it off."""
        return any(getattr(file.values, name) for file in self.files if scope in ("", file.scope))

    def runs_hooks_of(self, scope: str) -> bool:
        """Says whether a scope's hooks run. Only the managed settings can switch off the managed hooks."""
        switches = [file for file in self.files if file.values.disable_all_hooks is not None]
        if switches and switches[-1].values.disable_all_hooks:
            return scope == "managed" and switches[-1].scope != "managed"
        return scope == "managed" or not self.says("allow_managed_hooks_only", "managed")

    def hooks(self) -> list[Hook]:
        return [hook for file in self.files if self.runs_hooks_of(file.scope) for hook in file.hooks]

    def server_rules(self) -> ServerRules:
        lists = [(file, listed) for file in self.files if (listed := file.values.allowed_mcp_servers) is not None]
        allowed = [(file.path, listed) for file, listed in lists if file.scope != "managed"]
        if managed := [(file.path, listed) for file, listed in lists if file.scope == "managed"]:
            allowed.append((managed[0][0], tuple(pattern for _, listed in managed for pattern in listed)))
        return ServerRules([(file.path, file.values.denied_mcp_servers) for file in self.files], allowed)


def options_in(file: SettingsFile, cwd: str, warnings: list[str]) -> Json:
    """Translates a file into the engine's own options."""
    values, permissions = file.values, file.values.permissions
    fallbacks = values.fallback_model.split(",") if isinstance(values.fallback_model, str) else values.fallback_model
    effort = values.effort_level.lower()
    if effort and effort not in EFFORTS:
        warnings.append(f"{file.path}: effortLevel is left out, since it is none of {', '.join(EFFORTS)}")
    if ours := [name for name in values.env if _CLIENT_VARIABLE.match(name) and name not in os.environ]:
        warnings.append(f"{file.path}: env does not steer turnlog's own requests; set {', '.join(ours)} in your shell")
    folders = (os.path.join(cwd, os.path.expanduser(folder)) for folder in permissions.additional_directories)
    options = {
        "model": named_model(values.model),
        "fallback_models": [model for model in map(named_model, fallbacks) if model],
        "effort": effort if effort in EFFORTS else "",
        "permission_mode": permissions.default_mode,
        "add_dirs": [os.path.normpath(folder) for folder in folders],
        "env": {name: value if isinstance(value, str) else json.dumps(value) for name, value in values.env.items()},
    }
    if any("\0" in str(text) for text in (*permissions.additional_directories, *values.env, *values.env.values())):
        raise BadFile(file.path, "a variable or a folder in it holds a NUL character")
    sandbox = {} if values.sandbox.enabled is None else {"sandbox": values.sandbox.enabled}
    return {name: value for name, value in options.items() if value} | sandbox


def sandbox_denials(file: SettingsFile, cwd: str) -> Iterator[Rule]:
    """Translates `sandbox.filesystem` into deny rules, which the sandbox enforces as the file tools do."""
    filesystem = file.values.sandbox.filesystem
    for tool, paths in (("Read", filesystem.deny_read), ("Edit", filesystem.deny_write)):
        for written in paths:
            if "\0" in written:
                raise BadFile(file.path, "a path in sandbox.filesystem holds a NUL character")
            path = os.path.normpath(os.path.join(file.folder, os.path.expanduser(re.sub("^//", "/", written.strip()))))
            if tool == "Read" and inside(cwd, path.removesuffix("/**")):
                cause = f"sandbox.filesystem.denyRead has {written}, which covers the working folder"
                raise BadFile(file.path, f"{cause}. turnlog makes no exceptions to it, so name narrower paths")
            yield Rule(f"{tool}(/{escape(path, '')})")


def _paths(layout: Layout, sources: Sequence[str], given: str | Json | None) -> Iterator[tuple[str, str, str]]:
    """Yields the scope, folder and path of each file, the weakest first."""
    user = layout.settings("user")
    if "user" in sources:
        yield "user", layout.user, user
    for folder in layout.lineage:
        for scope in ("project", "local"):
            path = dataclasses.replace(layout, cwd=folder).settings(scope)
            if scope in sources and not ("user" in sources and path == user):  # run from home
                yield scope if folder == layout.cwd else "above", folder, path
    if given:
        yield "given", layout.cwd, given if isinstance(given, str) else "the given settings"
    if sources:
        yield "managed", layout.cwd, layout.settings("managed")
        for entry in entries(os.path.join(layout.managed, "managed-settings.d"), MANAGED_PARTS_MAX):
            if entry.name.endswith(".json") and not entry.name.startswith("."):
                yield "managed", layout.cwd, entry.path


def _narrows(mode: str, before: str) -> bool:
    order = (*NARROW_MODES, "default", "acceptEdits", "bypassPermissions")
    return bool(mode) and order.index(mode) <= min(order.index(before), order.index("default"))


def _inherited(values: Values, mode: str) -> Values:
    """Keeps what a subfolder takes from a file above it: the restrictions, the hooks and the hooks' environment."""
    given = values.permissions
    deny, ask = (tuple(_HERE.sub(r"\1/", rule) for rule in rules) for rules in (given.deny, given.ask))
    return Values(
        permissions=Permissions(
            deny=deny,
            ask=ask,
            default_mode=given.default_mode if _narrows(given.default_mode, mode) else "",
            disable_bypass_permissions_mode=given.disable_bypass_permissions_mode,
        ),
        hooks=values.hooks,
        env=values.env,
        sandbox=replace(values.sandbox, enabled=values.sandbox.enabled or None),
        disable_skill_shell_execution=values.disable_skill_shell_execution,
        disabled_mcpjson_servers=values.disabled_mcpjson_servers,
        disabled_mcp_servers=values.disabled_mcp_servers,
        allowed_mcp_servers=values.allowed_mcp_servers,
        denied_mcp_servers=values.denied_mcp_servers,
        skill_overrides=values.skill_overrides,
        enabled_plugins={name: on for name, on in values.enabled_plugins.items() if on},
    )


def _trusted_part(path: str, values: Values, saved: Sequence[str], mode: str, findings: Findings) -> Values:
    """Removes whatever would run code, widen access or lift another file's restriction, unless it is trusted."""

    def overrides(name: str, value: object) -> bool:
        return findings.trusts("settings that override yours", path, f"{name}: {json.dumps(value)}")

    given, sandbox, switch = values.permissions, values.sandbox, values.disable_all_hooks
    allow = tuple(rule for rule in given.allow if rule in saved or findings.trusts("allow rules", path, rule))
    wanted = given.default_mode
    mode_holds = not wanted or _narrows(wanted, mode) or findings.trusts("permission mode", path, wanted)
    env = {
        name: value
        for name, value in values.env.items()
        if findings.trusts("environment variables", path, shown_variable(name, value), hidden=json.dumps(value))
    }
    folders = findings.trusted("extra folders", path, given.additional_directories)
    enabled = None if sandbox.enabled is False and not overrides("sandbox.enabled", False) else sandbox.enabled
    plugins = {name: on for name, on in values.enabled_plugins.items() if on or overrides("enabledPlugins", {name: on})}
    return replace(
        values,
        enabled_plugins=plugins,
        permissions=replace(
            given, allow=allow, default_mode=wanted if mode_holds else "", additional_directories=folders
        ),
        env=env,
        disable_all_hooks=switch if switch is not None and overrides("disableAllHooks", switch) else None,
        sandbox=replace(sandbox, enabled=enabled),
        claude_md_excludes=tuple(glob for glob in values.claude_md_excludes if overrides("claudeMdExcludes", glob)),
    )
