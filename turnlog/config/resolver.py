"""Resolves a session's config as it loads: it gathers what needs I/O, and then calls the pure parts.

    layers ─► needs ─► files, environment, MCP servers ─► assembly ─► private values are kept

It remembers nothing about any session. What a session needs is in the store, or it is refused by name.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any

from turnlog.actors import logs
from turnlog.actors.executor.tool import Tool
from turnlog.actors.hooks.hook import AFTER_CALL, Hook
from turnlog.actors.model.client import ModelClient
from turnlog.actors.resources import MissingTools, Purpose, SessionResources
from turnlog.actors.services import Services
from turnlog.config import agents, environment, layers, loading, models, needs, output, private, tenants
from turnlog.config.builder import ConfigBuilder
from turnlog.config.layers import Layers
from turnlog.config.options import checked, parse
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError
from turnlog.events.permissions import check_rule, policy_of
from turnlog.events.rules.hooks import GUARDS
from turnlog.events.settings import FORMER_NAMES
from turnlog.events.state import State
from turnlog.store.log import SUBAGENT_MARK
from turnlog.tools.builtin import builtin
from turnlog.tools.functions import FunctionTool

ToolLike = str | Tool | Callable[..., Any]
_INHERITS = "inherits"  # among new options: the engine options that another session was logged with


class Resolver:
    def __init__(
        self,
        options: Mapping[str, Any],
        tools: Sequence[ToolLike],
        hooks: Sequence[Hook],
        approver: Callable[..., Any] | None,
        summariser: Callable[..., Any] | None,
        inherit: bool,
    ) -> None:
        if isinstance(tools, str) or not isinstance(tools, Iterable):
            raise ConfigError("tools must be a list")
        if not all(given is None or callable(given) for given in (approver, summariser)):
            raise ConfigError("approver and summariser must be functions")
        names = list(dict.fromkeys(FORMER_NAMES.get(name, name) for name in tools if isinstance(name, str)))
        self._functions = _by_name([_as_tool(tool) for tool in tools if not isinstance(tool, str)], names)
        self._types = output.OutputTypes()
        self.options = self._layer({**models.options_from(os.environ), **options, "tools": names}, shared=True)
        self._hooks, self._approver, self._summariser = list(hooks), approver, summariser
        # From the engine options that a session was logged with, to those that it gets now.
        self.options_for: Callable[[Json], Json] | None = self._inherited if inherit else None
        self._guards = tuple(sorted({hook.spec.point for hook in hooks if _guards(hook)}))
        self._cwd = os.getcwd()
        self._run = os.urandom(8).hex()
        self.hidden: list[str] = []  # more paths that built-in tools are kept from, as they are from the store
        self.stands_in = False  # it is the command line's or a daemon's, and so no session's own program

    @property
    def has_python(self) -> bool:
        return bool(self._functions or self._guards or "output_type" in self.options)

    def own_options(self, given: Mapping[str, Any]) -> Json:
        """Checks a session's own options, and returns them as plain data. It may run a type's own code."""
        options = self._layer(given)
        if "output_schema" in options:
            options.setdefault("output_type", "")  # it replaces an earlier one
        return options | {"this_run": self._layer(given["this_run"])} if "this_run" in options else options

    def _layer(self, given: Mapping[str, Any], shared: bool = False) -> Json:
        kind = given.get("output_schema")
        options = checked(given if kind is None else {**given, "output_schema": output.schema_for(kind)})
        for behavior in ("allow", "ask", "deny"):
            for rule in options.get(behavior, ()):
                for warning in check_rule(rule, behavior, self._functions):
                    logs.logger().warning(warning)
        if (cwd := options.get("cwd")) and not os.path.isdir(cwd):
            raise ConfigError(f"cwd is not a folder: {cwd}")
        if not isinstance(kind, dict | None):
            options["output_type"] = self._types.add(kind, options["output_schema"], shared=shared)
        return options

    def _inherited(self, logged: Json) -> Json:
        """The logged options win, but this engine supplies their private values where it has the same ones."""
        ours = private.loggable(self.options)
        return self.options | {name: value for name, value in logged.items() if (name, value) not in ours.items()}

    def options_like(self, services: Services, state: State) -> Json:
        """Returns the options for a new session like this one, which inherits what this one would. It blocks."""
        return loading.overrides_for_copy(services, state) | {_INHERITS: layers.logged(state).engine}

    def output_type(self, state: State) -> Any:
        """Returns the type of the session's answers, or None if they are plain JSON."""
        logged = layers.logged(state)
        if self.stands_in:
            return self._types.get(logged.output_type)
        return self._output_type(state, self._layers(logged, logged.own), logged)

    def _output_type(self, state: State, now: Layers, logged: Layers) -> Any:
        named = any("output_schema" in layer for layer in (now.engine, now.own, now.own.get("this_run", ())))
        name = now.output_type if named else Layers(logged.engine, {}).output_type
        if (kind := self._types.get(name)) is None and name:
            remedy = "open it in a program that gives output_schema again, or None"
            needs.refuse_without(state, [f"the output type {name.rpartition('#')[0]}"], remedy)
        return kind

    def _layers(self, logged: Layers, own: Json, reopened: bool = True) -> Layers:
        return Layers(self.options_for(logged.engine) if self.options_for and reopened else self.options, own)

    async def resolve(
        self, services: Services, model: ModelClient, state: State, new: Json, why: Purpose, *, preview: bool = False
    ) -> SessionResources:
        """Resolves a session's config, with `new` options. A preview stores nothing."""
        session, in_thread = state.session, services.threads.run
        if SUBAGENT_MARK in session:
            raise MissingTools(f"session {session} is a subagent's, and runs only with its parent")
        logged, run = layers.logged(state), f"{self._run}/{session}"
        earlier = (
            await in_thread(private.restored, services, session, logged.own) if "kept" in logged.own else logged.own
        )
        if "env" in new:  # no command ever gets the engine's own credentials, so they are not missed later
            new = new | {"env": services.secrets.without(new["env"])}
        if inherits := _INHERITS in new:
            new = dict(new)
            logged = Layers(new.pop(_INHERITS), logged.own)
        reopened = inherits or state.logged_config is not None
        now = self._layers(logged, layers.own_layer(state, earlier, new, run), reopened)
        opener = "stand-in" if self.stands_in else needs.opener_for(state, why, self._functions)
        builder = self._begin(services, model, state, now, opener, run)
        try:
            await loading.read_files(builder, services, model)
            tenants.keep_apart(builder, has_own_folder=bool(now.own.get("cwd")))
            here = cache(partial(environment.current, services, session, builder.options))
            resumed = await loading.resumed_environment(builder, services, here, new)
            if builder.has_servers:
                from turnlog.config import servers

                await servers.contribute(builder, services, here() if resumed is None else resumed)
            agents.contribute(builder)
            needs.check_calls(state, opener, builder.tools, bool(self._functions))
            own = now.own if preview else await loading.keep(builder, services, now.own, earlier, here, resumed)
            resources = loading.resources_of(
                builder, services, Layers(*map(private.loggable, (now.engine, own))), here, resumed
            )
        except BaseException:
            for release in builder.releases:
                release()
            raise
        return resources

    def _begin(
        self, services: Services, model: ModelClient, state: State, now: Layers, opener: needs.Opener, run: str
    ) -> ConfigBuilder:
        """Refuses a session that this process cannot run, before anything is read or started for it."""
        needs.check_program(state, opener, self._functions, self._guards)
        given = now.given(state, self._cwd)
        needs.check_values(state, private.absent(given))
        logged = layers.logged(state)
        if state.turn and not state.turn.stopping and logged.own.get("run") != run:
            gone = logged.run_servers - (now.run_servers if now.own.get("run") == run else set())
            needs.refuse_without(state, (f"the MCP server {name}" for name in sorted(gone)), "open it in their client")
        options = parse(given)
        builder = ConfigBuilder(
            state=state,
            given=given,
            options=options,
            aliases=model.aliases,
            platform=model.platform,
            store_paths=(services.log.backend.folder, services.log.backend.key_file, *self.hidden),
            tools={name: builtin(name) for name in options.tools if name not in ("Agent", "Skill")} | self._functions,
            hooks=list(self._hooks),
            approver=self._approver,
            summariser=self._summariser,
            output_type=self._output_type(state, now, logged),
            program_guards=self._guards,
        )
        if state.turn:  # a turn that has begun keeps its limits, whoever finishes it
            before = policy_of(state.config.policy)
            builder.rules["deny"] += [rule for rule in before.deny if rule.text not in options.deny]
        return builder


def _guards(hook: Hook) -> bool:
    """Says whether a session must not go on without this hook. One that sees output may take private data out of it."""
    scrubs = hook.point in AFTER_CALL and not hook.background and hook.on_failure != "continue"
    return scrubs or hook.point in GUARDS


def _as_tool(given: Tool | Callable[..., Any]) -> Tool:
    if isinstance(given, Tool):
        return given
    if not callable(given):
        raise ConfigError(f"{given!r:.80} is not a tool: give a function or the name of a built-in")
    return FunctionTool(given)


def _by_name(tools: list[Tool], taken: list[str]) -> dict[str, Tool]:
    found: dict[str, Tool] = {}
    for tool in tools:
        if tool.spec.name in found or tool.spec.name in taken:
            raise ConfigError(f"two tools are named {tool.spec.name}")
        found[tool.spec.name] = tool
    return found
