"""Authors. The name of whoever caused an event is content, so that it can be erased.

Code gives and reads it as `by`. In the log, `by` is empty and `author` has the name; in format 1, `by` has it.
"""

from copy import copy
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import astuple, force_setattr, replace

from turnlog.events.content import Content

E = TypeVar("E")


class Authored:
    """For an event with the fields `by` and `author`. If it has an author, `by` is empty until that is loaded."""

    __slots__ = ()
    if TYPE_CHECKING:

        @property
        def by(self) -> str: ...

        @property
        def author(self) -> Content | None: ...

    def __post_init__(self: Any) -> None:
        if self.author is not None:
            force_setattr(self, "by", str(self.author.value) if self.author.available else "")

    # An event equals itself whether or not its content is loaded, and so must whatever is folded from it.
    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _stored_fields(self) == _stored_fields(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(_stored_fields(self))


def with_author(event: E) -> E:
    """Makes `by` content, unless the rules chose the event, and so named no person."""
    found: Any = event
    if isinstance(event, Authored) and event.by and event.author is None and not found.decided:
        return replace(found, author=Content.of(event.by))  # type: ignore[no-any-return]
    return event


def without_name(event: E) -> E:
    """The event as it is to be stored: its author's name is in its content alone."""
    if isinstance(event, Authored) and event.author is not None:
        force_setattr(nameless := copy(event), "by", "")  # type: ignore[arg-type]
        return nameless
    return event


def author_of(event: object) -> Content | None:
    return event.author if isinstance(event, Authored) else None


def _stored_fields(event: Any) -> tuple[Any, ...]:
    return astuple(without_name(event))
