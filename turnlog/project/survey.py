"""Reads all the files around one folder, and keeps what needs no trust or has it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from turnlog.actors.hooks.hook import Hook
from turnlog.events.content import Json
from turnlog.events.rules.commands import HELP
from turnlog.project.agents import AgentFile, agents_in
from turnlog.project.context import prompts
from turnlog.project.context.findings import Findings
from turnlog.project.context.instructions import Instructions, Shelf, find_instructions
from turnlog.project.context.templates import Template, templates_in
from turnlog.project.hooks import hooks_in
from turnlog.project.layers import Layers
from turnlog.project.layout import Layout
from turnlog.project.servers import servers_for

_SHARED, _PRIVATE, _COMMON = ("CLAUDE.md", ".claude/CLAUDE.md"), ("CLAUDE.local.md",), ("AGENTS.md",)


@dataclass(frozen=True)
class Survey:
    layout: Layout
    sources: Sequence[str]
    layers: Layers
    findings: Findings

    @classmethod
    def of(
        cls, layout: Layout, sources: Sequence[str], *, accepted: frozenset[str] | None = None,
        saved: Sequence[str] = (), given: str | Json | None = None,
    ) -> "Survey":  # fmt: skip
        """Reads a folder's settings. `accepted` is as in `Findings`. Raises `ConfigError` for a malformed file."""
        findings = Findings(accepted, layout.lineage[0])
        return cls(layout, sources, Layers.read(layout, sources, given, saved, findings), findings)

    def servers(self) -> dict[str, Json]:
        return servers_for(self.layout, self.sources, self.layers, self.findings)

    def agents(self) -> dict[str, AgentFile]:
        """The project's beat the user's."""
        found: dict[str, AgentFile] = {}
        if "user" in self.sources:
            found |= agents_in(self.layout.user, "", partial(self._agent_hooks, self.layout.cwd, False), self.findings)
        for folder in self._own_folders():
            read_hooks = partial(self._agent_hooks, os.path.dirname(folder), True)
            found |= agents_in(folder, self._fence(), read_hooks, self.findings)
        return found

    def templates(self) -> dict[str, Template]:
        """The user's beat the project's, unless that would put a command over a skill."""
        listed: list[Template] = []
        for folder in self._own_folders():
            found = templates_in(folder, self._fence(), self.findings).values()
            listed += map(self._trusted_part, found)
        if "user" in self.sources:
            listed += templates_in(self.layout.user, "", self.findings).values()
        if self.layers.says("disable_skill_shell_execution"):
            listed = [replace(template, commands_barred=prompts.COMMAND_DISABLED) for template in listed]
        if self.layers.says("allow_managed_permission_rules_only", "managed"):
            listed = [replace(template, allowed=()) for template in listed]
        listed = [self._overridden(template) for template in listed]
        for template in listed:
            if template.name in HELP:
                self.findings.warnings.append(f"{template.path}: typing /{template.name} runs the built-in command")
        return dict(sorted({t.name: t for t in sorted(listed, key=lambda t: t.is_skill)}.items()))

    def instructions(self) -> Instructions:
        if not self.sources:
            return Instructions()
        layout, project = self.layout, "project" in self.sources
        shelves = [Shelf(layout.managed, ("CLAUDE.md",))]
        if "user" in self.sources:
            shelves.append(Shelf(layout.user, ("CLAUDE.md",), os.path.join(layout.user, "rules"), layout.cwd))
        shared: tuple[str, ...] = _SHARED if project else ()
        if project and not any(find_instructions(f, name) for f in layout.ancestry for name in self._names(f, shared)):
            shared = (*_COMMON, *shared)
        names = (*shared, *(_PRIVATE if "local" in self.sources else ()))
        for folder in layout.ancestry:
            rules = os.path.join(own, "rules") if project and (own := layout.own_folder(folder)) else ""
            shelves.append(Shelf(folder, self._names(folder, names), rules, folder, self._fence(folder)))
        excluded = tuple(self.layers.each("claude_md_excludes"))
        return Instructions(
            tuple(shelves), layout.cwd, names, self._fence(), excluded, self.findings.accepted, layout.checkouts
        )

    def _names(self, folder: str, names: tuple[str, ...]) -> tuple[str, ...]:
        return names if self.layout.own_folder(folder) else tuple(name for name in names if "/" not in name)

    def _own_folders(self) -> Iterator[str]:
        if "project" in self.sources:
            yield from filter(None, map(self.layout.own_folder, self.layout.lineage))

    def _fence(self, folder: str = "") -> str:
        """The repository; or for a file above it, that file's own folder."""
        top = self.layout.lineage[0]
        return "" if self.findings.accepted is None else min(folder or top, top, key=len)

    def _agent_hooks(self, project: str, needs_trust: bool, path: str, given: Json) -> list[Hook]:
        hooks = hooks_in(path, given, project, self.findings, needs_trust=needs_trust)
        hooks = [replace(hook, point="SubagentStop") if hook.point == "Stop" else hook for hook in hooks]
        return hooks if self.layers.runs_hooks_of("agent") else []

    def _trusted_part(self, template: Template) -> Template:
        trusts, path, cwd = self.findings.trusts, template.path, self.layout.cwd
        if self.findings.accepted is None:
            return template
        verdicts = [
            trusts("commands in templates", path, command, "", [_in_folder(command, template.folder)], cwd)
            for command in template.commands
        ]
        barred = "" if all(verdicts) else prompts.COMMAND_UNTRUSTED
        allowed = self.findings.trusted("allowed-tools", path, template.allowed)
        return replace(template, allowed=allowed, commands_barred=barred)

    def _overridden(self, template: Template) -> Template:
        """Applies `skillOverrides`. No file can switch on what another has switched off."""
        uses = {file.values.skill_overrides.get(template.name) for file in self.layers.files}
        if uses.isdisjoint(("off", "user-invocable-only")):
            return template
        return replace(template, for_model=False, for_user=template.for_user and "off" not in uses)


def _in_folder(command: str, folder: str) -> str:
    return command.replace("${CLAUDE_SKILL_DIR}", folder)
