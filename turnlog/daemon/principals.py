"""Principals: who makes a request, in which roles, and for which sessions."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal, get_args

from turnlog.events.errors import ConfigError
from turnlog.events.labels import Labels, checked_labels
from turnlog.messages import LABEL_CHARS_MAX

Role = Literal["user", "approver", "auditor", "callback", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)
OWNER = "turnlog/owner"  # the label that names the user whose session it is


@dataclass(frozen=True, slots=True)
class Principal:
    """A caller of the daemon. With `labels`, it reaches only sessions that have them all, and its new ones get them.

    The log records `name` as the author of what it does, and a user's sessions are those created under that name.
    """

    name: str
    roles: Collection[str] = ("user",)
    labels: Labels = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        try:
            checked_labels({OWNER: self.name})
        except ConfigError:
            raise ConfigError(
                f"{self.name!r:.80} cannot be a principal's name: use 1 to {LABEL_CHARS_MAX} characters of plain text, "
                "with no space at either end"
            ) from None
        roles = frozenset([self.roles] if isinstance(self.roles, str) else self.roles)
        for role in roles.difference(ROLES):
            raise ConfigError(f"{self.name} cannot have the role {role!r:.40}: the roles are {', '.join(ROLES)}")
        if OWNER in (labels := checked_labels(self.labels)):
            raise ConfigError(f"a principal cannot have the label {OWNER}, which the daemon sets from its name")
        object.__setattr__(self, "roles", roles)
        object.__setattr__(self, "labels", labels)
