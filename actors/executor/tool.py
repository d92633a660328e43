"""What the executor needs of a tool."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import msgspec

from turnlog.actors.executor.schema import from_json, schema_of
from turnlog.events.content import Json
from turnlog.events.permissions import Reach
from turnlog.events.settings import ToolSpec
from turnlog.events.types import Deferral

if TYPE_CHECKING:
    from turnlog.actors.executor.context import CallContext

Args = TypeVar("Args")


class ToolError(Exception):
    """The call failed and had no effect. The model gets the message as it stands."""


class OutcomeUnknown(Exception):
    """The call may or may not have taken effect. The model gets the message as it stands."""


class Defer(Exception):
    """Raised by a tool whose result comes later, through `Session.resolve`. Until then, the turn can park.

    timeout_s: after this long, the model is told that the outcome is unknown.
    """

    kind: ClassVar[Deferral] = "result"

    def __init__(self, timeout_s: float | None = None) -> None:
        if timeout_s is not None and not 0 < timeout_s < float("inf"):
            raise ValueError("timeout_s must be a positive number of seconds, or None")
        super().__init__(timeout_s)
        self.timeout_s = timeout_s


class Interrupted(Exception):
    """The work was cut short, by a timeout of the tool's own or a lost connection, and may have taken effect."""

    def __init__(self, how: str) -> None:
        super().__init__(how)
        self.how = how  # completes "This call ...": "timed out after 120 s"


class NotApplied(Exception):
    """From `reconcile`: the lost call surely had no effect, so it may run again."""


@dataclass(frozen=True, slots=True)
class Inspection:
    reach: Reach
    input: Json | None = None  # with its paths made absolute


class Tool(ABC):
    """Its methods run on the actors' loop, so anything that blocks goes through `call.in_thread`."""

    spec: ToolSpec
    description: str
    timeout_s: float | None = None
    deferrable: bool = False  # its definition may stay out of requests until a search loads it
    validates_in_user_code: bool = False  # then `validate` runs on a thread

    @property
    @abstractmethod
    def schema(self) -> Json: ...

    @abstractmethod
    def validate(self, input: Json) -> Any:
        """The arguments that the other methods get. Raises `ToolError` if the input does not fit the schema."""

    @abstractmethod
    async def run(self, args: Any, call: "CallContext") -> object:
        """Text, a list of content blocks, or anything that can be written as JSON."""

    async def inspect(self, args: Any, call: "CallContext") -> Inspection:
        """What the call would touch. It has no permission yet, so it changes nothing and reads no content."""
        return Inspection(Reach())

    async def needs_approval(self, args: Any, call: "CallContext") -> bool:
        """Says whether this call needs approval. It is asked only if the tool's spec has `approval_varies`."""
        return True

    async def reconcile(self, args: Any, call: "CallContext") -> object:
        """The result of a lost call that took effect. Raises `NotApplied` if it did not; any other if unsure."""
        raise NotImplementedError

    async def run_task(self, args: Any, call: "CallContext") -> str:
        """The background work of a call whose `run` used `call.detach()`. The model gets the text as a notice."""
        raise NotImplementedError

    def definition(self) -> Json:
        described = {"description": self.description} if self.description else {}
        return {"name": self.spec.name, **described, "input_schema": self.schema}


class StructTool(Tool, Generic[Args]):
    """A tool whose input is declared as a msgspec struct."""

    Input: ClassVar[type[Any]]

    @property
    def schema(self) -> Json:
        return schema_of(self.Input)

    def validate(self, input: Json) -> Args:
        args: Args = convert_input(input, self.Input)
        return args


def convert_input(input: Json, struct: type[Any]) -> Any:
    try:
        return from_json(input, struct)
    except msgspec.ValidationError as error:
        raise ToolError(f"The input does not fit the tool's schema: {error}") from None
