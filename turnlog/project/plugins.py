"""Finds the guards of Claude Code's plugins. turnlog runs no plugin, so a call that one would guard asks instead."""

import os
from collections.abc import Iterator

import msgspec

from turnlog.actors.hooks.hook import Hook, hooks_from_settings
from turnlog.events.content import Json
from turnlog.project.jsonfile import convert, read_json
from turnlog.project.layers import Layers
from turnlog.project.layout import Layout


class _Installation(msgspec.Struct, rename="camel"):
    install_path: str = ""


class _Registry(msgspec.Struct):
    plugins: dict[str, list[_Installation] | _Installation] = {}


class _Manifest(msgspec.Struct):
    hooks: str | Json | list[str | Json] = []  # files, or their contents


def plugin_guards(layout: Layout, layers: Layers) -> Iterator[Hook]:
    """Yields a hook that asks for each PreToolUse hook of an enabled plugin that is installed."""
    switches = {name: on for file in layers.files for name, on in file.values.enabled_plugins.items()}
    if not (any(switches.values()) and layers.runs_hooks_of("plugin")):
        return
    path = os.path.join(layout.user, "plugins", "installed_plugins.json")
    for name, found in convert(path, read_json(path) or {}, _Registry).plugins.items():
        folders = {one.install_path for one in (found if isinstance(found, list) else [found]) if one.install_path}
        for folder in sorted(folders) if switches.get(name) else ():
            yield from _guards_in(folder, layout.cwd)


def plugin_guard(_: Json) -> Json:
    reason = "A plugin's hook guards this call, and turnlog runs no plugin. Turn it off in enabledPlugins to skip this."
    return {"hookSpecificOutput": {"permissionDecision": "ask", "permissionDecisionReason": reason}}


def _guards_in(folder: str, cwd: str) -> Iterator[Hook]:
    path = os.path.join(folder, ".claude-plugin", "plugin.json")
    named = convert(path, read_json(path) or {}, _Manifest).hooks
    for source in ["hooks/hooks.json", *(named if isinstance(named, list) else [named])]:
        given = (read_json(os.path.join(folder, source)) or {}) if isinstance(source, str) else source
        events = given.get("hooks", given)
        guards = events.get("PreToolUse") if isinstance(events, dict) else None
        for hook in hooks_from_settings({"PreToolUse": guards or []}, folder, cwd)[0]:
            if not hook.background:
                yield Hook(plugin_guard, matcher=hook.matcher, only_if=hook.only_if, point=hook.point, project_dir=cwd)
