"""What a process brings to a session: the logged `Config`, and the live things that it describes."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol

from turnlog.actors.worker import Job, SharedResources
from turnlog.events import types as ev
from turnlog.events.blocks import Block
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError, TurnlogError
from turnlog.events.state import State

if TYPE_CHECKING:
    from turnlog.actors.executor.tool import Tool


class MissingTools(TurnlogError):
    """This process lacks what the session's open turn needs. The turn is left as it is, for one that has it."""


class NoCredentials(MissingTools, ConfigError):
    def __init__(self) -> None:
        super().__init__("no API key is set: export ANTHROPIC_API_KEY, or try `turnlog demo`, which needs none")


class NewTurnRefused(MissingTools):
    """This process lacks what the session had. No turn is open, so input is refused and not queued."""


class MissingValues(NewTurnRefused, ConfigError):
    """The store lacks values of variables or headers that the session was given."""


class ContextSource(Protocol):
    """The files around a session. The plain methods run on a thread, and may block."""

    async def prepare(self, job: Job, received: ev.InputReceived) -> ev.InputPrepared: ...

    def instructions_near(self, state: State, paths: Sequence[str]) -> tuple[Block, ...]:
        """Instruction files that apply to files which the model has just read, and that it has not seen."""

    def look_up(self, state: State, kind: str, query: tuple[Block, ...]) -> tuple[Block, ...]:
        """Returns the memories and skills to show for "relevant", and the memory files for a kind of side work."""

    def remember(self, state: State, kind: str, answer: str, asked: str) -> Iterator[tuple[str, str | None]]:
        """Writes the answer to the memory folder, and yields each note's name and new text once it has changed."""


@dataclass(frozen=True, kw_only=True)
class SessionResources(SharedResources):
    tools: Mapping[str, "Tool"]  # the executor's
    context: ContextSource | None = None  # the context loader's
    # From this session's state, a subagent's, and the subagent's new overrides.
    for_subagent: Callable[[State, State, Json], "SessionResources"] | None = None
    releases: Sequence[Callable[[], None]] = ()  # called when the session unloads; they must not block

    def own_of(self, worker: str) -> object:
        """Returns the part that only this worker gets."""
        return self.tools if worker == "tools" else self.context if worker == "context" else None

    def instructions_near(self, state: State, paths: Sequence[str]) -> tuple[Block, ...]:
        return self.context.instructions_near(state, paths) if self.context else ()

    def release(self) -> None:
        for release in self.releases:
            release()


# Why a session is loaded: a caller opens it; a caller sets a schedule; or recovery, or a caller in passing, needs it.
Purpose = Literal["open", "schedule", "passing"]
# From a session's state, any new overrides, and that purpose.
Resolve = Callable[[State, Json, Purpose], Awaitable[SessionResources]]
