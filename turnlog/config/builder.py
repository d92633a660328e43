"""A session's resources while it is being gathered, and its assembly into what is logged and what is live."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from hashlib import sha256
from typing import Any

from turnlog.actors.executor.tool import Tool
from turnlog.actors.hooks.hook import Hook
from turnlog.actors.masking import secret_values
from turnlog.actors.resources import ContextSource, SessionResources
from turnlog.actors.runtime import Runtime
from turnlog.config import models, output, prompts
from turnlog.config.options import AgentDefinition, Options, merged, parse, resolved_models
from turnlog.config.output_format import enforceable
from turnlog.events.blocks import BYTES_PER_TOKEN
from turnlog.events.content import Content, Json, contents_of, map_content
from turnlog.events.deferred import SEARCH
from turnlog.events.errors import ConfigError
from turnlog.events.permissions import Policy, Rule, hides
from turnlog.events.settings import RULES_VERSION, Config, HookPoint, Settings
from turnlog.events.state import State
from turnlog.store import secrets
from turnlog.tools.builtin import builtin
from turnlog.tools.paths import tokens_folder, with_links
from turnlog.version import __version__

_CODING_TOOLS = frozenset({"Read", "Write", "Edit", "Bash", "Glob", "Grep"})
_BASIC_VARIABLES = ("HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR")
_BASIC_PATH = "/usr/local/bin:/opt/homebrew/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
_REFERENCE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


@dataclass(kw_only=True)
class ConfigBuilder:
    runtime: Runtime
    state: State
    given: Json  # the engine's options under the session's
    options: Options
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

    def environment(self) -> dict[str, str]:
        ours = self.runtime.services.secrets.without(os.environ)
        basic = {name: ours[name] for name in _BASIC_VARIABLES if name in ours}
        basic["PATH"] = f"{_BASIC_PATH}:{os.path.expanduser('~/.local/bin')}"
        given = self.options.env
        found = secrets.resolved(self.runtime.services.log, self.state.session, given)
        added = {name: expand(value, ours) if value == given[name] else value for name, value in found.items()}
        return (ours if self.options.inherit_env else basic) | self.runtime.services.secrets.without(added)

    def _secrets(self) -> Iterator[str]:
        """The secret values that this session was given, for its commands and its MCP servers."""
        if self.options.env:
            with suppress(ConfigError):  # then no command can start either, and the call says why
                environment = self.environment()
                yield from secret_values({name: environment.get(name) for name in self.options.env})
        for server in (*self.mcp_servers.values(), *self.options.mcp_servers.values()):
            for given in (server.get("env"), server.get("headers")) if isinstance(server, dict) else ():
                yield from secret_values(given) if isinstance(given, dict) else ()

    def policy(self) -> Policy:
        options, store = self.options, self.runtime.services.log.backend.folder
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
            hidden=(*([store] if store else []), *filter(os.path.isdir, tokens)),
            only=self.only,
        )
        return with_links(policy)

    def assemble(self, logged_options: Json, logged_overrides: Json) -> SessionResources:
        options, policy, tools = self.options, self.policy(), dict(self.tools)
        offered = [tool.definition() for name, tool in tools.items() if not hides(policy, name)]
        if deferred := self._deferred(offered, policy):
            from turnlog.tools.builtin.tool_search import ToolSearch

            tools[SEARCH] = ToolSearch(deferred.value)
            offered = [*(found for found in offered if not tools[found["name"]].deferrable), tools[SEARCH].definition()]
        definitions = Content.of([*offered, *options.server_tools]) if offered or options.server_tools else None
        recall = None
        if "Recall" not in tools and not hides(policy, "Recall"):
            tools["Recall"] = builtin("Recall")
            recall = _recall_definition()
        system = tuple(Content.of({"type": "text", "text": text}) for text in self._system(policy) if text.strip())
        brief = options.subagent or {}
        config = Config(
            settings=self._settings(),
            policy=Content.of(policy),
            system=system,
            definitions=definitions,
            recall=recall,
            tools=tuple(
                tool.spec for tool in tools.values() if tool.spec.name != "Recall" or not hides(policy, "Recall")
            ),
            hooks=tuple(hook.spec for hook in self.hooks),
            extra_body=_content(options.extra_body),
            output_schema=None if options.output_schema is None else Content.of(options.output_schema),
            context=None if options.context is None else Content.of(options.context),
            options=_content(logged_options),
            overrides=_content(logged_overrides),
            commands=_content(self.commands),
            inventory=_content(self._inventory()),
            tokens=sum(content.size for content in (*system, definitions) if content) // BYTES_PER_TOKEN,
            prepares=self.context is not None,
            looks_up=self.looks_up,
            has_approver=self.approver is not None,
            program_guards=self.program_guards,
            agent=brief.get("type", ""),
            background=brief.get("background", False),
            folder=folder_digest(options.cwd),
            engine_version=__version__,
            app_version=options.app_version,
            output_format=_content(enforceable(options.output_schema)) if options.output_schema else None,
            rules_version=RULES_VERSION,
            deferred=deferred,
        )
        self.releases.append(
            self.runtime.services.secrets.register(self.state.session, self._secrets(), masks=options.mask_secrets)
        )
        schema = options.output_schema
        return SessionResources(
            config=self._sharing_content(config),
            policy=policy,
            tools=tools,
            environment=cache(self.environment),
            hooks=tuple(self.hooks),
            approver=self.approver,
            summariser=self.summariser,
            check_output=None if schema is None else output.checker(schema, self.output_type),
            context=self.context,
            prices=options.prices,
            key_helper=self.key_helper,
            sandbox=options.sandbox,
            releases=self.releases,
        )

    def _deferred(self, offered: list[Json], policy: Policy) -> Content | None:
        """Returns the definitions to keep out of requests, if they are large enough for a search to pay."""
        limit = self.options.defer_tools_above_tokens
        found = [definition for definition in offered if self.tools[definition["name"]].deferrable]
        if not found or limit is None or SEARCH in self.tools or hides(policy, SEARCH):
            return None
        content = Content.of(found)
        return content if content.size // BYTES_PER_TOKEN > limit else None

    def _settings(self) -> Settings:
        values = {name: getattr(self.options, name) for name in Settings.__struct_fields__}
        values |= resolved_models(
            self.options, self.runtime.model.aliases, planning=self.options.permission_mode == "plan"
        )
        values["platform"] = models.platform_for(self.state, self.options.platform, self.runtime.model.platform)
        return Settings(**values)

    def _system(self, policy: Policy) -> list[str]:
        options, codes = self.options, bool(_CODING_TOOLS & self.tools.keys())
        base = (prompts.CODING if codes else "") if options.system_prompt is None else options.system_prompt
        layers = "\n\n".join(text for text in (base, *self.guidance, options.append_system_prompt) if text)
        if not codes:
            return [layers]
        # The facts stay as they were logged, since changing a word would cost the whole cached history.
        logged = self.state.logged_config
        facts = logged.system[-1].value["text"] if logged and logged.system and logged.system[-1].available else ""
        fresh = prompts.machine_facts(policy.cwd, policy.folders)
        return [layers, facts if facts.partition("\n")[0] == fresh.partition("\n")[0] else fresh]

    def _inventory(self) -> Json:
        found = {
            "mcp_servers": self.servers,
            "agents": sorted(self.agents) if "Agent" in self.tools else [],
            "agent_details": {
                name: {"description": agent.description, "model": agent.model}
                for name, agent in self.agents.items()
                if "Agent" in self.tools
            },
            "skills": sorted(self.skills),
            "hooks": [hook.describe() for hook in self.hooks],
            "key_helper": bool(self.key_helper),
            "warnings": self.warnings,
        }
        return {name: items for name, items in found.items() if items}

    def _sharing_content(self, config: Config) -> Config:
        """What is logged already is referred to, so an unchanged config is an equal one."""
        known = {content.data: content for content in contents_of(self.state.logged_config) if content.available}
        mask = self.runtime.services.secrets.mask
        return map_content(config, lambda content: known.get(mask(content.data), content)) if known else config


def expand(text: str, variables: dict[str, str]) -> str:
    """Fill in ${NAME} and ${NAME:-default}."""

    def value(found: re.Match[str]) -> str:
        if found[1] not in variables and found[2] is None:
            raise ConfigError(f"${{{found[1]}}} is not set, or holds a model credential")
        return variables.get(found[1]) or found[2] or ""

    return _REFERENCE.sub(value, text)


def folder_digest(cwd: str) -> str:
    return sha256(os.fsencode(os.path.realpath(cwd))).hexdigest()[:16]


def _content(value: Json | None) -> Content | None:
    return Content.of(value) if value else None


@cache
def _recall_definition() -> Content:
    return Content.of(builtin("Recall").definition())
