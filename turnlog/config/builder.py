"""What is gathered for a session's config: from its program, its project's files and its MCP servers."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from turnlog.actors import logs
from turnlog.actors.executor.tool import Tool
from turnlog.actors.hooks.hook import Hook
from turnlog.actors.resources import ContextSource
from turnlog.config.options import AgentDefinition, Options, merged, parse
from turnlog.events.content import Json
from turnlog.events.permissions import Policy, Rule
from turnlog.events.settings import HookPoint
from turnlog.events.state import State
from turnlog.tools.paths import tokens_folder, with_links


@dataclass(kw_only=True)
class ConfigBuilder:
    state: State
    given: Json  # the engine's options under the session's
    options: Options
    aliases: Mapping[str, str]  # of models, on this process's platform
    platform: str
    store_paths: Sequence[str | None]  # its folder, its keys' files and its checkpoints
    tools: dict[str, Tool]
    hooks: list[Hook]
    approver: Callable[..., Any] | None
    summariser: Callable[..., Any] | None
    output_type: Any = None
    program_guards: tuple[HookPoint, ...] = ()
    rules: dict[str, list[Rule]] = field(default_factory=lambda: {"allow": [], "ask": [], "deny": []})  # from files
    guidance: list[str] = field(default_factory=list)  # for the system prompt, ahead of the user's appended text
    agents: dict[str, AgentDefinition] = field(default_factory=dict)  # from files
    agent_hooks: dict[str, list[Hook]] = field(default_factory=dict)  # from files, by agent
    only: tuple[tuple[str, ...], ...] = ()  # a subagent's, as in `Policy`
    skills: dict[str, Callable[[], str]] = field(default_factory=dict)  # their text, for agents that name them
    commands: dict[str, str] = field(default_factory=dict)
    servers: list[Json] = field(default_factory=list)  # the name and status of each MCP server
    mcp_servers: dict[str, Json] = field(default_factory=dict)  # from files
    server_objection: Callable[[str, Sequence[str], str], str] | None = None  # from its name, command and URL
    context: ContextSource | None = None
    key_helper: str = ""
    looks_up: bool = False
    warnings: list[str] = field(default_factory=list)
    releases: list[Callable[[], None]] = field(default_factory=list)

    def fall_back_on(self, options: Json) -> None:
        """Take options from a file, under those that the caller gave."""
        self.given = merged(options, self.given)
        self.options = parse(self.given)

    def warn(self, text: str) -> None:
        """Adds a warning that is also logged, once a session, since a program does not print a config's warnings."""
        self.warnings.insert(0, text)
        before = self.state.logged_config.inventory if self.state.logged_config else None
        if not (before and before.available and text in before.value.get("warnings", ())):
            logs.logger().warning(f"config: {text}", session=self.state.session)

    @property
    def has_servers(self) -> bool:
        return bool(self.mcp_servers or self.options.mcp_servers or self.options.mcp_config)

    @property
    def starts_processes(self) -> bool:
        """Whether its environment matters: to a shell, a command hook or an MCP server."""
        hooks = (hook for hooks in (self.hooks, *self.agent_hooks.values()) for hook in hooks)
        return "Bash" in self.options.tools or self.has_servers or any(isinstance(hook.run, str) for hook in hooks)

    def policy(self) -> Policy:
        options = self.options
        folders = (options.cwd, *options.add_dirs, *([options.memory_dir] if options.memory_dir else []))
        rules = {kind: (*map(Rule, getattr(options, kind)), *found) for kind, found in self.rules.items()}
        tokens = [tokens_folder()] if options.tools or self.context else []  # finding it costs an import
        policy = Policy(
            mode=options.permission_mode,
            allow=rules["allow"],
            ask=rules["ask"],
            deny=rules["deny"],
            cwd=options.cwd,
            home=os.path.expanduser("~"),
            folders=tuple(dict.fromkeys(map(os.path.realpath, folders))),
            hidden=(*filter(None, self.store_paths), *filter(os.path.isdir, tokens)),
            only=self.only,
        )
        return with_links(policy)


def folder_digest(cwd: str) -> str:
    return sha256(os.fsencode(os.path.realpath(cwd))).hexdigest()[:16]
