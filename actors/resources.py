"""What a process brings to a session: the logged `Config`, and the live things that it describes."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from turnlog.events import types as ev
from turnlog.events.blocks import Block
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError, TurnlogError
from turnlog.events.permissions import Policy
from turnlog.events.settings import Config
from turnlog.events.state import State

if TYPE_CHECKING:
    from turnlog.actors.executor.tool import Tool
    from turnlog.actors.hooks.hook import Hook
    from turnlog.actors.worker import Job


class MissingTools(TurnlogError):
    """This process lacks what the session's open turn needs. The turn is left as it is, for one that has it."""


class NoCredentials(MissingTools, ConfigError):
    def __init__(self) -> None:
        super().__init__("no API key is set: export ANTHROPIC_API_KEY, or try `turnlog demo`, which needs none")


class ContextSource(Protocol):
    """The files around a session. The plain methods run on a thread, and may block."""

    async def prepare(self, job: "Job", received: ev.InputReceived) -> ev.InputPrepared: ...

    def instructions_near(self, state: State, paths: Sequence[str]) -> tuple[Block, ...]:
        """Instruction files that apply to files which the model has just read, and that it has not seen."""

    def look_up(self, state: State, kind: str, query: tuple[Block, ...]) -> tuple[Block, ...]:
        """For "relevant", the memories and skills to show. For a kind of side work, the memory files."""

    def remember(self, state: State, kind: str, answer: str, asked: str) -> Iterator[tuple[str, str | None]]:
        """Writes the answer to the memory folder, and yields each note's name and new text once it has changed."""


@dataclass(frozen=True, kw_only=True)
class SessionResources:
    config: Config
    policy: Policy
    tools: Mapping[str, "Tool"]
    environment: Callable[[], dict[str, str]]  # for commands, hooks and servers: free of credentials
    hooks: Sequence["Hook"] = ()  # in the order of `config.hooks`
    approver: Callable[..., Any] | None = None
    summariser: Callable[..., Any] | None = None
    check_output: Callable[[str], object] | None = None  # the parsed answer; raises ValueError if it does not fit
    context: ContextSource | None = None
    prices: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    key_helper: str = ""  # the command that prints the API key
    sandbox: bool = False
    releases: Sequence[Callable[[], None]] = ()  # called when the session unloads; they must not block

    def release(self) -> None:
        for release in self.releases:
            release()


# From a session's state, any new overrides, and whether a caller asked for it, as opposed to recovery.
Resolve = Callable[[State, Json, bool], Awaitable[SessionResources]]
