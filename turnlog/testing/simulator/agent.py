"""The agent that is simulated: a user's own, or one drawn from the seed."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from random import Random
from typing import TYPE_CHECKING, Any, Self, get_args

import msgspec

from turnlog.actors.executor.tool import Tool
from turnlog.actors.hooks.hook import Hook, hooks_from
from turnlog.config.output_format import enforceable
from turnlog.events.blocks import BYTES_PER_TOKEN
from turnlog.events.content import Content, Json
from turnlog.events.errors import ConfigError
from turnlog.events.permissions import Mode, Policy, Rule, check_rule
from turnlog.events.permissions.types import BEHAVIORS
from turnlog.events.settings import RULES_VERSION, Config, HookPoint, HookSpec, Settings, SideKind, ToolSpec
from turnlog.testing.simulator.commands import DENY_RULE
from turnlog.tools.functions import FunctionTool

if TYPE_CHECKING:
    from turnlog.engine import Engine

_POINTS = get_args(HookPoint)
_SCHEMA = {"type": "object", "properties": {}}
_OUTPUT = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 0}}}


@dataclass(frozen=True, kw_only=True)
class Agent:
    """Its hooks, approver and approval predicates really run. Of its tools, only those in `run` do.

    The simulator makes up the outcomes of the others, and counts their effects.
    """

    tools: Sequence[Any] = ()  # functions, or `ToolSpec`s
    run: Sequence[Any] = ()  # some of those functions, or their names
    # By tool: what the model may call it with. For other functions, arguments are drawn from the schema.
    inputs: Mapping[str, Sequence[Json]] = field(default_factory=dict)
    allow: Sequence[str] = ()
    ask: Sequence[str] = ()
    deny: Sequence[str] = ()
    permission_mode: Mode = "default"
    settings: Mapping[str, Any] = field(default_factory=dict)
    system_prompt: str = "You are simulated."
    hooks: Mapping[str, Any] | Sequence[HookPoint] = ()  # as for `Engine`; or events whose verdicts are made up
    approver: Callable[..., Any] | bool | None = False  # as for `Engine`; or True for made-up answers
    labels: Mapping[str, str] = field(default_factory=lambda: {"tenant": "simulated"})
    context: Any = None
    reads_files: bool = False
    output_schema: Json | None = None

    @classmethod
    def of(cls, engine: "Engine", **changes: Any) -> Self:
        """The agent that this engine runs: its tools, hooks, approver, rules, settings and prompt."""
        resources = engine.call(engine.adefault_resources())
        config, policy, hooks = resources.config, resources.policy, dict[str, list[Hook]]()
        for hook in resources.hooks:
            hooks.setdefault(hook.spec.point, []).append(hook)
        found: Json = {
            "tools": [tool for name, tool in resources.tools.items() if name != "Recall"],
            **{kind: [rule.text for rule in getattr(policy, kind)] for kind in BEHAVIORS},
            "permission_mode": policy.mode,
            "settings": msgspec.structs.asdict(config.settings),
            "system_prompt": "\n\n".join(part.value["text"] for part in config.system) or cls.system_prompt,
            "hooks": hooks,
            "approver": resources.approver,
            "context": config.context and config.context.value,
            "output_schema": config.output_schema and config.output_schema.value,
        }
        return cls(**found | changes)

    def __post_init__(self) -> None:
        """Refuses what the simulator cannot honour, since a property would then pass without testing anything."""
        for name in self.settings.keys() - Settings.__struct_fields__:
            raise ConfigError(f"there is no setting {name}")
        for kind in ("tools", "run", *BEHAVIORS):
            if isinstance(getattr(self, kind), str):
                raise ConfigError(f"{kind} must be a list" + " of rules" * (kind in BEHAVIORS))
        names = [spec.name for spec in self.specs]
        for name, inputs in self.inputs.items():
            if name not in names:
                raise ConfigError(f"inputs names {name}, which is not one of the tools")
            if not (isinstance(inputs, list | tuple) and inputs):
                raise ConfigError(f"the inputs of {name} must be a list of one or more")
        for name in (name for name in self.tools_that_run if not isinstance(self.real_tools.get(name), FunctionTool)):
            raise ConfigError(f"run names {name}, which is not one of the functions in tools")
        if not (callable(self.approver) or isinstance(self.approver, bool | None)):
            raise ConfigError("approver must be a function, or True for made-up answers")
        self._check_hooks()
        self._check_rules(names)

    def _check_hooks(self) -> None:
        for point in () if self.runs_hooks else self.hooks:
            if point not in _POINTS:
                raise ConfigError(f"{point!r:.80} is not an event: give hooks as for Engine, or a list of events")
        if self.runs_hooks and any(spec.delegates for spec in self.specs):
            raise ConfigError("subagents are made up, so real hooks would miss their calls: leave out the Agent tool")
        for hook in self.placed_hooks if self.runs_hooks else ():
            if "(" in hook.only_if:
                raise ConfigError(f"no path or command is made up, so only_if={hook.only_if!r} cannot be matched")

    def _check_rules(self, names: list[str]) -> None:
        for kind in BEHAVIORS:
            for rule in getattr(self, kind):
                if "(" in rule and rule.partition("(")[0] in names and rule != DENY_RULE:
                    raise ConfigError(f"no path or command is made up, so the rule {rule!r} cannot be matched")
                for warning in check_rule(rule, kind, names) if self.real_tools else ():
                    raise ConfigError(warning)

    @cached_property
    def _tools(self) -> tuple[Tool | ToolSpec, ...]:
        return tuple(map(_as_tool, self.tools))

    @cached_property
    def specs(self) -> tuple[ToolSpec, ...]:
        return tuple(tool if isinstance(tool, ToolSpec) else tool.spec for tool in self._tools)

    @cached_property
    def real_tools(self) -> dict[str, Tool]:
        return {tool.spec.name: tool for tool in self._tools if not isinstance(tool, ToolSpec)}

    @cached_property
    def tools_that_run(self) -> frozenset[str]:
        found = (tool if isinstance(tool, str) else _as_tool(tool) for tool in self.run)
        return frozenset(t if isinstance(t, str) else t.name if isinstance(t, ToolSpec) else t.spec.name for t in found)

    @cached_property
    def arguments(self) -> Mapping[str, Sequence[Json]]:
        """By tool: what the model may call it with."""
        if not (unlisted := [tool for name, tool in self.real_tools.items() if name not in self.inputs]):
            return self.inputs
        from turnlog.testing.arguments import examples

        return {**self.inputs, **{tool.spec.name: examples(tool) for tool in unlisted}}

    @property
    def runs_hooks(self) -> bool:
        return bool(self.hooks) and isinstance(self.hooks, Mapping)

    @property
    def has_code(self) -> bool:
        return bool(self.real_tools) or self.runs_hooks or callable(self.approver)

    @cached_property
    def placed_hooks(self) -> Sequence[Hook]:
        """For events whose verdicts are made up, these only hold the places."""
        return hooks_from(self.hooks if self.runs_hooks else {point: [lambda _: None] for point in self.hooks})

    def config(self) -> Config:
        rules = {kind: tuple(map(Rule, getattr(self, kind))) for kind in BEHAVIORS}
        policy = Policy(mode=self.permission_mode, allow=rules["allow"], ask=rules["ask"], deny=rules["deny"])
        policy = msgspec.structs.replace(policy, cwd=os.getcwd()) if self.has_code else policy
        system = Content.of({"type": "text", "text": self.system_prompt})
        definitions = Content.of([_definition(tool) for tool in self._tools])
        made_up = () if isinstance(self.hooks, Mapping) else map(HookSpec, self.hooks)
        return Config(
            settings=msgspec.convert(self.settings, Settings),
            policy=Content.of(policy),
            system=(system,),
            definitions=definitions if self.specs else None,
            recall=Content.of({"name": "Recall", "input_schema": _SCHEMA}),
            tools=self.specs,
            hooks=tuple((hook.spec for hook in self.placed_hooks) if self.runs_hooks else made_up),
            context=None if self.context is None else Content.of(self.context),
            output_schema=None if self.output_schema is None else Content.of(self.output_schema),
            tokens=(system.size + definitions.size) // BYTES_PER_TOKEN,
            prepares=self.reads_files,
            looks_up=self.reads_files,
            has_approver=bool(self.approver),
            output_format=Content.of(strict) if (strict := enforceable(self.output_schema or {})) else None,
            rules_version=RULES_VERSION,
        )


def _as_tool(given: Any) -> Tool | ToolSpec:
    if isinstance(given, Tool) and given.spec.inspects:
        raise ConfigError(f"no path or command is made up, so {given.spec.name} cannot be simulated: give other tools")
    if isinstance(given, Tool | ToolSpec):
        return given
    if not callable(given):
        raise ConfigError(f"give only functions as tools, or use Agent.of(engine): {given!r:.80} is not one")
    return FunctionTool(given)


def _definition(tool: Tool | ToolSpec) -> Json:
    return {"name": tool.name, "input_schema": {"type": "object"}} if isinstance(tool, ToolSpec) else tool.definition()


_TOOLS = (
    ToolSpec("look", read_only=True),
    ToolSpec("Read", "builtin", read_only=True, inspects=True),
    ToolSpec("charge"),
    ToolSpec("put", idempotent=True),
    ToolSpec("refund", needs_approval=True),
    ToolSpec("export", needs_approval=True),
    ToolSpec("ask", read_only=True),
    ToolSpec("plan", read_only=True),
    ToolSpec("transfer", reconciles=True),
    ToolSpec("Bash", "builtin", inspects=True),
    ToolSpec("Agent", "builtin", idempotent=True, inspects=True, delegates=True),
)
# Each setting's chance of leaving its default, and what it may become.
_SETTINGS: dict[str, tuple[float, Sequence[object]]] = {
    "context_window": (0.5, (3000, 6000, 20_000)),
    "clear_trigger_tokens": (0.3, (None, 1500)),
    "clear_keep_results": (0.3, (0, 1)),
    "autocompact": (0.05, (False,)),
    "fallback_models": (0.3, (["claude-opus-5-6"], ["claude-opus-5-5", "claude-haiku-4-5"])),
    "fast": (0.1, (True,)),
    "thinking": (0.1, (2000,)),
    "thinking_display": (0.1, ("updates",)),
    "retries_max": (0.5, (0, 2, 4)),
    "max_tokens": (0.2, (1000,)),
    "repeats_max": (0.2, (2,)),
    "max_turns": (0.1, (1, 3)),
    "max_budget_usd": (0.1, (0.002, 0.02)),
    "token_budget": (0.05, (500,)),
    "task_budget": (0.05, (20_000,)),
    "on_ask": (0.2, ("deny",)),
    "approval_timeout_s": (0.2, (60.0,)),
    "park_on_rate_limit": (0.5, (True,)),
    "parallel_calls_max": (0.2, (1, 2)),
    "crashes_max": (0.2, (2,)),
    "media_max": (0.3, (2,)),
    "cache_ttl": (0.2, (None, "1h")),
    "stop_blocks_max": (0.3, (1,)),
    "side_work": (0.15, (list(get_args(SideKind)),)),
}


def draw(random: Random) -> Agent:
    tools = [spec for spec in _TOOLS if random.random() < 0.85]
    if random.random() < 0.2:  # the program's next version may think less well of a tool
        tools = [ToolSpec(spec.name) if spec.name in ("put", "look") else spec for spec in tools]
    return Agent(
        tools=tools,
        allow=["Bash"] * (random.random() < 0.6),
        deny=["charge"] * (random.random() < 0.1) + [DENY_RULE] * (random.random() < 0.4),
        permission_mode=random.choice(("default",) * 8 + ("plan", "dontAsk", "bypassPermissions")),
        settings={name: random.choice(values) for name, (odds, values) in _SETTINGS.items() if random.random() < odds}
        | {"slash_commands": True},
        system_prompt=random.choice(("You are simulated.",) * 4 + ("You are long-winded. " * 100,)),
        hooks=[point for point in _POINTS if random.random() < 0.5] if random.random() < 0.4 else [],
        approver=random.random() < 0.3,
        reads_files=random.random() < 0.3,
        output_schema=_OUTPUT if random.random() < 0.1 else None,
    )


def redeployed(agent: Agent, random: Random) -> Agent:
    """The same agent, with a new version of each tool that needs approval."""
    version = str(random.randrange(1000))
    tools = [msgspec.structs.replace(spec, version=version) if spec.needs_approval else spec for spec in agent.specs]
    return replace(agent, tools=tools)
