"""Equips each session as it loads, from three layers of options: files, then the engine's, then its own."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from turnlog.actors import logs
from turnlog.actors.executor.tool import Tool
from turnlog.actors.hooks.hook import Hook
from turnlog.actors.resources import MissingTools, SessionResources
from turnlog.actors.runtime import Runtime
from turnlog.config import agents, models, output
from turnlog.config.builder import ConfigBuilder
from turnlog.config.options import checked, having, loggable, masked_servers, merged, parse, revived, secret_names
from turnlog.events.content import Content, Json
from turnlog.events.errors import ConfigError
from turnlog.events.permissions import check_rule, policy_of
from turnlog.events.permissions.types import NARROW_MODES
from turnlog.events.rules.hooks import GUARDS
from turnlog.events.settings import FORMER_NAMES
from turnlog.events.state import State
from turnlog.events.traits import Trait
from turnlog.store.log import SUBAGENT_MARK
from turnlog.tools.builtin import builtin
from turnlog.tools.functions import FunctionTool

ToolLike = str | Tool | Callable[..., Any]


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
        self.options, self._output_type = self._layer({**models.options_from(os.environ), **options, "tools": names})
        self._hooks, self._approver, self._summariser = list(hooks), approver, summariser
        # From the engine options that a session was logged with, to those that it gets now.
        self.options_for: Callable[[Json], Json] | None = (lambda logged: self.options | logged) if inherit else None
        self._guards = tuple(sorted({hook.spec.point for hook in hooks if hook.spec.point in GUARDS}))
        self._cwd = os.getcwd()
        self._unlogged: dict[str, tuple[Json, Any]] = {}  # by session: secrets and types, which the log cannot hold
        self._runs: dict[str, Json] = {}  # by session: the `this_run` that was given here
        self._kits: dict[str, ConfigBuilder] = {}  # of live sessions, for their subagents

    def _layer(self, given: Mapping[str, Any]) -> tuple[Json, Any]:
        schema = given.get("output_schema")
        options = checked(given if schema is None else {**given, "output_schema": output.schema_for(schema)})
        for behavior in ("allow", "ask", "deny"):
            for rule in options.get(behavior, ()):
                for warning in check_rule(rule, behavior, self._functions):
                    logs.logger().warning(warning)
        if (cwd := options.get("cwd")) and not os.path.isdir(cwd):
            raise ConfigError(f"cwd is not a folder: {cwd}")
        return options, None if isinstance(schema, dict) else schema

    def overrides(self, session: str, given: Mapping[str, Any]) -> Json:
        """Check a session's own options, and keep here what its log will not."""
        options, kind = self._layer(given)
        if "this_run" in options:
            options["this_run"] = self._layer(given["this_run"])[0]
            self._runs[session] = options["this_run"]
        elif session in self._runs:
            self._runs[session] = {name: value for name, value in self._runs[session].items() if name not in options}
        logged = loggable(options)
        secrets, old_kind = self._unlogged.pop(session, ({}, None))
        secrets = {name: value for name, value in secrets.items() if name not in options}
        secrets |= {name: value for name, value in options.items() if value != logged[name] and name != "this_run"}
        kind = kind if "output_schema" in options else old_kind
        if secrets or kind:
            self._unlogged[session] = (secrets, kind)
        return options

    def forget(self, session: str) -> None:
        self._unlogged.pop(session, None)
        self._runs.pop(session, None)

    def output_type(self, session: str, state: State) -> Any:
        return self._output_type_under(session, _value(state.config.overrides if state.logged_config else None))

    def _output_type_under(self, session: str, overrides: Json) -> Any:
        if "output_schema" in overrides.get("this_run", ()):
            return None
        return self._unlogged.get(session, ({}, None))[1] if "output_schema" in overrides else self._output_type

    def _lasting(self, state: State, new: Json) -> Json:
        """The overrides from before that still hold."""
        earlier = _value(state.config.overrides if state.logged_config else None)
        run = earlier.pop("this_run", {})
        own = self._runs.get(state.session, {})
        if state.status == "idle" or state.forked or run == loggable(own):
            run = own
        run = {name: value for name, value in run.items() if name not in new}
        return earlier | {"this_run": run} if run else earlier

    async def equip(self, runtime: Runtime, state: State, new: Json, *, preview: bool = False) -> SessionResources:
        session, logged = state.session, state.logged_config
        lasting = self._lasting(state, new)
        logged_overrides = loggable(lasting | new)
        overrides = revived(lasting) | self._unlogged.get(session, ({}, None))[0] | new
        ours = self.options
        if self.options_for and logged:
            ours = self.options_for(revived(_value(logged.options)))
        _check_variables(state, logged_overrides, overrides)
        if SUBAGENT_MARK in session:
            parent = self._kits.get(session.rpartition(SUBAGENT_MARK)[0])
            if parent is None:
                raise MissingTools(f"session {session} is a subagent's, and runs only with its parent")
            builder = agents.for_child(parent, state, overrides["subagent"])
        else:
            output_type = self._output_type_under(session, overrides)
            run = overrides.pop("this_run", {})
            builder = await self._gather(runtime, state, merged(merged(ours, overrides), run), output_type)
        builder.releases.append(lambda: self._drop_kit(session, builder))
        try:
            resources = builder.assemble(loggable(ours), logged_overrides)
        except BaseException:
            _release(builder)
            raise
        if not preview:
            self._kits[session] = builder
        return resources

    async def _gather(self, runtime: Runtime, state: State, given: Json, output_type: Any) -> ConfigBuilder:
        before = policy_of(state.config.policy) if state.logged_config else None
        given = given | {"cwd": given.get("cwd") or (before.cwd if before else self._cwd)}
        if before and before.mode in NARROW_MODES:  # only saying so widens it
            given.setdefault("permission_mode", before.mode)
        if given.get("setting_sources"):  # a project's own commands work, so the built-in ones do too
            given.setdefault("slash_commands", True)
        self._check_program(state)
        options = parse(given)
        builder = ConfigBuilder(
            runtime=runtime,
            state=state,
            given=given,
            options=options,
            tools={name: builtin(name) for name in options.tools if name not in ("Agent", "Skill")} | self._functions,
            hooks=list(self._hooks),
            approver=self._approver,
            summariser=self._summariser,
            output_type=output_type,
            program_guards=self._guards,
        )
        if before and state.turn:  # a turn that has begun keeps its limits, whoever finishes it
            builder.rules["deny"] += [rule for rule in before.deny if rule.text not in options.deny]
        try:
            if any(given.get(name) for name in having(Trait.READS_FILES)):
                from turnlog.config.files import apply_files

                await runtime.services.threads.run(apply_files, builder)
            if builder.mcp_servers or builder.options.mcp_servers or builder.options.mcp_config:
                from turnlog.config import servers

                await servers.contribute(builder)
            agents.contribute(builder)
            _check_tools(state, builder)
            if builder.options.sandbox:
                from turnlog.tools.builtin.sandbox import check_sandbox

                await runtime.services.threads.run(check_sandbox)
            if builder.options.env:
                builder.environment()  # a reference to nothing fails now, and not in the middle of a turn
        except BaseException:
            _release(builder)
            raise
        return builder

    def _check_program(self, state: State) -> None:
        """An open turn is finished only by a program that has what it began with."""
        turn = state.turn
        if turn is None or turn.stopping:
            return
        functions = [spec.name for spec in state.config.tools if spec.source == "function"]
        if functions and not self._functions:
            raise _lacking(state, "tools", functions)
        if guards := set(state.config.program_guards) - set(self._guards):
            raise _lacking(state, "hooks", guards)
        in_process = _value(state.config.overrides).get("this_run", {}).get("mcp_servers")
        if servers := set(in_process or ()) - set(self._runs.get(state.session, {}).get("mcp_servers", ())):
            raise _lacking(state, "MCP servers", servers)

    def _drop_kit(self, session: str, builder: ConfigBuilder) -> None:
        if self._kits.get(session) is builder:
            del self._kits[session]


def _check_tools(state: State, builder: ConfigBuilder) -> None:
    """A newer version of the same program may have dropped a tool, so long as the open turn does not need it."""
    if (turn := state.turn) and not turn.stopping:
        missing = {spec.name for spec in state.config.tools} - builder.tools.keys() - {"Recall", "ToolSearch"}
        needed = {call.block.name for call in turn.calls if call.phase != "done"}
        if missing & needed or (missing and not builder.tools):
            raise _lacking(state, "tools", missing)


def _check_variables(state: State, logged: Json, known: Json) -> None:
    """A turn must not be finished without the environment that it began with."""
    if state.status == "idle" or (state.turn and state.turn.stopping):
        return
    if missing := secret_names(logged) - secret_names(known):
        raise _lacking(state, "variables or headers", missing)
    if missing := masked_servers(known):
        raise _lacking(state, "credentials of MCP servers", missing)


def _lacking(state: State, kind: str, names: Iterable[str]) -> MissingTools:
    listed = ", ".join(sorted(names))
    return MissingTools(f"the open turn of session {state.session} needs {kind} that are not here: {listed}")


def _release(builder: ConfigBuilder) -> None:
    for release in builder.releases:
        release()


def _value(content: Content | None) -> Json:
    value: Json = content.value if content and content.available else {}
    return value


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
