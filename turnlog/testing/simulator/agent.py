"""The agent that is simulated: a user's own, or one drawn from the seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any, get_args

import msgspec

from turnlog.config.output_format import enforceable
from turnlog.events.blocks import BYTES_PER_TOKEN
from turnlog.events.content import Content, Json
from turnlog.events.errors import ConfigError
from turnlog.events.permissions import Mode, Policy, Rule
from turnlog.events.settings import RULES_VERSION, Config, HookPoint, HookSpec, Settings, SideKind, ToolSpec

_SCHEMA = {"type": "object", "properties": {}}
_OUTPUT = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 0}}}


@dataclass(frozen=True, kw_only=True)
class Agent:
    """Tools are described, never run: the simulator makes up their outcomes."""

    tools: Sequence[Any] = ()  # `@tool` functions, or `ToolSpec`s
    inputs: Mapping[str, Sequence[Json]] = field(default_factory=dict)  # by tool: what the model may call it with
    allow: Sequence[str] = ()
    ask: Sequence[str] = ()
    deny: Sequence[str] = ()
    permission_mode: Mode = "default"
    settings: Mapping[str, Any] = field(default_factory=dict)
    system_prompt: str = "You are simulated."
    hooks: Sequence[HookPoint] = ()
    approver: bool = False
    reads_files: bool = False
    output_schema: Json | None = None

    def __post_init__(self) -> None:
        """A slip here would let a property pass without testing anything."""
        for name in self.settings.keys() - Settings.__struct_fields__:
            raise ConfigError(f"there is no setting {name}")
        for name, inputs in self.inputs.items():
            if name not in [spec.name for spec in self.specs]:
                raise ConfigError(f"inputs names {name}, which is not one of the tools")
            if not (isinstance(inputs, list | tuple) and inputs):
                raise ConfigError(f"the inputs of {name} must be a list of one or more")
        for kind in ("allow", "ask", "deny"):
            if isinstance(getattr(self, kind), str):
                raise ConfigError(f"{kind} must be a list of rules")

    @property
    def specs(self) -> tuple[ToolSpec, ...]:
        return tuple(getattr(tool, "spec", tool) for tool in self.tools)

    def config(self) -> Config:
        rules = {kind: tuple(map(Rule, getattr(self, kind))) for kind in ("allow", "ask", "deny")}
        policy = Policy(mode=self.permission_mode, allow=rules["allow"], ask=rules["ask"], deny=rules["deny"])
        system = Content.of({"type": "text", "text": self.system_prompt})
        definitions = Content.of([{"name": spec.name, "input_schema": {"type": "object"}} for spec in self.specs])
        return Config(
            settings=msgspec.convert(self.settings, Settings),
            policy=Content.of(policy),
            system=(system,),
            definitions=definitions if self.specs else None,
            recall=Content.of({"name": "Recall", "input_schema": _SCHEMA}),
            tools=self.specs,
            hooks=tuple(HookSpec(point) for point in self.hooks),
            output_schema=None if self.output_schema is None else Content.of(self.output_schema),
            tokens=(system.size + definitions.size) // BYTES_PER_TOKEN,
            prepares=self.reads_files,
            looks_up=self.reads_files,
            has_approver=self.approver,
            output_format=Content.of(strict) if (strict := enforceable(self.output_schema or {})) else None,
            rules_version=RULES_VERSION,
        )


_TOOLS = (
    ToolSpec("look", read_only=True),
    ToolSpec("Read", "builtin", read_only=True, inspects=True),
    ToolSpec("charge"),
    ToolSpec("put", idempotent=True),
    ToolSpec("refund", needs_approval=True),
    ToolSpec("export"),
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
        deny=["charge"] * (random.random() < 0.1),
        permission_mode=random.choice(("default",) * 8 + ("plan", "dontAsk", "bypassPermissions")),
        settings={name: random.choice(values) for name, (odds, values) in _SETTINGS.items() if random.random() < odds}
        | {"slash_commands": True},
        system_prompt=random.choice(("You are simulated.",) * 4 + ("You are long-winded. " * 100,)),
        hooks=[point for point in get_args(HookPoint) if random.random() < 0.5] if random.random() < 0.4 else [],
        approver=random.random() < 0.3,
        reads_files=random.random() < 0.3,
        output_schema=_OUTPUT if random.random() < 0.1 else None,
    )


def redeployed(agent: Agent, random: Random) -> Agent:
    """The same agent, with a new version of each tool that needs approval."""
    version = str(random.randrange(1000))
    tools = [msgspec.structs.replace(spec, version=version) if spec.needs_approval else spec for spec in agent.specs]
    return replace(agent, tools=tools)
