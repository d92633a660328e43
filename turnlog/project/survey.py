"""Everything that the files around one folder say, as far as that folder is trusted."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from turnlog.config.options import AgentDefinition
from turnlog.events.content import Json
from turnlog.events.models import model_id
from turnlog.events.rules.commands import HELP
from turnlog.project.agents import agents_in
from turnlog.project.context import prompts
from turnlog.project.context.findings import Findings
from turnlog.project.context.instructions import Instructions, Shelf, find_instructions
from turnlog.project.context.templates import Template, templates_in
from turnlog.project.layers import Layers
from turnlog.project.layout import Layout
from turnlog.project.servers import servers_for

_SHARED, _PRIVATE, _COMMON = ("CLAUDE.md", ".claude/CLAUDE.md"), ("CLAUDE.local.md",), ("AGENTS.md",)


@dataclass(frozen=True)
class Survey:
    layout: Layout
    sources: Sequence[str]
    trusted: bool
    layers: Layers
    findings: Findings

    @classmethod
    def of(
        cls, layout: Layout, sources: Sequence[str], *, trusted: bool, saved: Sequence[str] = (),
        given: str | Json | None = None,
    ) -> "Survey":  # fmt: skip
        """Raises `ConfigError` if a settings file cannot be understood."""
        findings = Findings()
        layers = Layers.read(layout, sources, given, None if trusted else saved, findings)
        return cls(layout, sources, trusted, layers, findings)

    def servers(self) -> dict[str, Json]:
        return servers_for(self.layout, self.sources, self.layers, self.trusted, self.findings)

    def agents(self) -> dict[str, AgentDefinition]:
        """The project's beat the user's."""
        found = agents_in(self.layout.user, "", self.findings) if "user" in self.sources else {}
        for folder in self._own_folders():
            found |= agents_in(folder, self._fence(), self.findings)
        return found

    def templates(self) -> dict[str, Template]:
        """The user's beat the project's, unless that would put a command over a skill."""
        listed: list[Template] = []
        for folder in self._own_folders():
            found = templates_in(folder, self._fence(), self.findings).values()
            listed += found if self.trusted else map(self._restrained, found)
        if "user" in self.sources:
            listed += templates_in(self.layout.user, "", self.findings).values()
        if self.layers.says("disable_skill_shell_execution"):
            listed = [replace(template, commands_barred=prompts.COMMAND_DISABLED) for template in listed]
        if self.layers.says("allow_managed_permission_rules_only", "managed"):
            listed = [replace(template, allowed=()) for template in listed]
        listed = [replace(t, model=model_id(t.model)) if t.model else t for t in listed]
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
        return Instructions(tuple(shelves), layout.cwd, names, self._fence(), excluded)

    def _names(self, folder: str, names: tuple[str, ...]) -> tuple[str, ...]:
        return names if self.layout.own_folder(folder) else tuple(name for name in names if "/" not in name)

    def _own_folders(self) -> Iterator[str]:
        if "project" in self.sources:
            yield from filter(None, map(self.layout.own_folder, self.layout.lineage))

    def _fence(self, folder: str = "") -> str:
        """The repository; or for a file above it, that file's own folder."""
        top = self.layout.lineage[0]
        return "" if self.trusted else min(folder or top, top, key=len)

    def _restrained(self, template: Template) -> Template:
        self.findings.withhold("commands in templates", template.path, *template.commands)
        self.findings.withhold("allowed-tools", template.path, *template.allowed)
        return replace(template, allowed=(), commands_barred=prompts.COMMAND_UNTRUSTED)
