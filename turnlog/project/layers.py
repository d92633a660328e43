"""The settings files together: which are read, what an untrusted one may say, and who wins."""

import dataclasses
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from turnlog.events.content import Json
from turnlog.events.models import EFFORTS
from turnlog.project.context.files import BadFile, entries
from turnlog.project.context.findings import Findings
from turnlog.project.context.templates import plain_model
from turnlog.project.jsonfile import read_json
from turnlog.project.layout import Layout
from turnlog.project.settings import Sandbox, SettingsFile, Values, understand

MANAGED_PARTS_MAX = 1000
_HERE = re.compile(r"^((?:Read|Edit)\()\./")  # in a file from above, "here" is that file's own folder
_CLIENT_VARIABLES = ("ANTHROPIC_", "CLAUDE_CODE_USE_")


@dataclass(frozen=True)
class Layers:
    files: tuple[SettingsFile, ...]  # the weakest first

    @classmethod
    def read(
        cls, layout: Layout, sources: Sequence[str], given: str | Json | None, saved: Sequence[str] | None,
        findings: Findings,
    ) -> "Layers":  # fmt: skip
        """`saved` is None for a trusted folder; for another, the allow rules that the user saved there."""
        files = list(_restrictions_from_above(layout, sources))
        for scope, path in _paths(layout, sources, given):
            data = given if isinstance(given, dict) and scope == "given" else read_json(path)
            if data is None and scope == "given":
                raise BadFile(path, "there is no such settings file")
            if data:
                values = understand(path, data, findings.warnings)
                if saved is not None and scope in ("project", "local"):
                    values = _restrained(path, values, saved, findings)
                files.append(SettingsFile(path, scope, values))
        return cls(tuple(files))

    def each(self, name: str) -> list[Any]:
        """A list's items from all the files."""
        return [item for file in self.files for item in getattr(file.values, name)]

    def says(self, name: str, scope: str = "") -> bool:
        """Whether any file turns a restriction on. No other can turn it off."""
        return any(getattr(file.values, name) for file in self.files if scope in ("", file.scope))

    def with_hooks(self) -> list[SettingsFile]:
        """Only the managed settings can switch off their own hooks."""
        switches = [file for file in self.files if file.values.disable_all_hooks is not None]
        disabled = bool(switches and switches[-1].values.disable_all_hooks)
        if disabled and switches[-1].scope == "managed":
            return []
        managed_only = disabled or self.says("allow_managed_hooks_only", "managed")
        return [file for file in self.files if file.values.hooks and (file.scope == "managed" or not managed_only)]


def options_in(file: SettingsFile, cwd: str, warnings: list[str]) -> Json:
    """As the engine's own options."""
    values, permissions = file.values, file.values.permissions
    fallbacks = values.fallback_model.split(",") if isinstance(values.fallback_model, str) else values.fallback_model
    effort = values.effort_level.lower()
    if effort and effort not in EFFORTS:
        warnings.append(f"{file.path}: effortLevel is left out, since it is none of {', '.join(EFFORTS)}")
    if ours := [name for name in values.env if name.startswith(_CLIENT_VARIABLES)]:
        warnings.append(f"{file.path}: env does not steer turnlog's own requests; set {', '.join(ours)} in your shell")
    folders = (os.path.join(cwd, os.path.expanduser(folder)) for folder in permissions.additional_directories)
    options = {
        "model": plain_model(values.model),
        "fallback_models": [model for model in map(plain_model, fallbacks) if model],
        "effort": effort if effort in EFFORTS else "",
        "permission_mode": permissions.default_mode,
        "add_dirs": [os.path.normpath(folder) for folder in folders],
        "env": {name: value if isinstance(value, str) else json.dumps(value) for name, value in values.env.items()},
    }
    if any("\0" in str(text) for text in (*permissions.additional_directories, *values.env, *values.env.values())):
        raise BadFile(file.path, "a variable or a folder in it holds a NUL character")
    sandbox = {} if values.sandbox.enabled is None else {"sandbox": values.sandbox.enabled}
    return {name: value for name, value in options.items() if value} | sandbox


def _restrictions_from_above(layout: Layout, sources: Sequence[str]) -> Iterator[SettingsFile]:
    """Starting in a subfolder must not shed the repository's deny and ask rules."""
    for folder in layout.lineage[:-1]:
        for scope in ("project", "local"):
            path = dataclasses.replace(layout, cwd=folder).settings(scope)
            if scope in sources and (data := read_json(path)):
                given = understand(path, data, []).permissions
                deny, ask = (tuple(_HERE.sub(r"\1/", rule) for rule in rules) for rules in (given.deny, given.ask))
                yield SettingsFile(path, "above", Values(permissions=type(given)(deny=deny, ask=ask)))


def _paths(layout: Layout, sources: Sequence[str], given: str | Json | None) -> Iterator[tuple[str, str]]:
    user = layout.settings("user")
    for scope in ("user", "project", "local"):
        is_users = scope == "project" and "user" in sources and layout.settings(scope) == user  # run from home
        if scope in sources and not is_users:
            yield scope, layout.settings(scope)
    if given:
        yield "given", given if isinstance(given, str) else "the given settings"
    if sources:
        yield "managed", layout.settings("managed")
        for entry in entries(os.path.join(layout.managed, "managed-settings.d"), MANAGED_PARTS_MAX):
            if entry.name.endswith(".json") and not entry.name.startswith("."):
                yield "managed", entry.path


def _restrained(path: str, values: Values, saved: Sequence[str], findings: Findings) -> Values:
    """Without all that would run code, widen access or lift another file's restriction."""
    given = values.permissions
    findings.withhold("hooks", path, *_hook_lines(values.hooks))
    findings.withhold("allow rules", path, *(rule for rule in given.allow if rule not in saved))
    findings.withhold("permission mode", path, *filter(None, [given.default_mode]))
    findings.withhold("environment variables", path, *values.env)
    findings.withhold("extra folders", path, *given.additional_directories)
    lifted = {
        "disableAllHooks": values.disable_all_hooks is not None,
        "sandbox.enabled: false": values.sandbox.enabled is False,
        "claudeMdExcludes": values.claude_md_excludes,
    }
    findings.withhold("settings that override yours", path, *(name for name, present in lifted.items() if present))
    allow = tuple(rule for rule in given.allow if rule in saved)
    return replace(
        values,
        permissions=replace(given, allow=allow, default_mode="", additional_directories=()),
        hooks={},
        env={},
        disable_all_hooks=None,
        sandbox=Sandbox(values.sandbox.enabled or None),
        claude_md_excludes=(),
    )


def _hook_lines(hooks: Json) -> Iterator[str]:
    """As written, since no field of a hook is beneath the notice of someone deciding whether to trust it."""
    for event, listed in hooks.items():
        for entry in listed if isinstance(listed, list) else [listed]:
            yield f"{event}: {json.dumps(entry, ensure_ascii=False)}"
