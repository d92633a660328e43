"""Principals: who makes a request, in which roles, and for which sessions."""

import math
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal, get_args

from turnlog.events.errors import ConfigError
from turnlog.events.labels import OWNER, Labels, checked_labels
from turnlog.messages import LABEL_CHARS_MAX

Role = Literal["user", "approver", "auditor", "callback", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)


@dataclass(frozen=True, slots=True)
class Principal:
    """A caller of the daemon. With `labels`, it reaches only sessions that have them all, and its new ones get them.

    The log records `name` as the author of what it does, and a user's sessions are those created under that name.
    `expires_at` is when its credential ends, in seconds since the epoch. Its open streams send nothing after that.
    """

    name: str
    roles: Collection[str] = ("user",)
    labels: Labels = field(default_factory=dict, hash=False)
    expires_at: float = field(default=math.inf, compare=False, kw_only=True)

    @property
    def expired(self) -> bool:
        return time.time() >= self.expires_at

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
        if not isinstance(self.expires_at, int | float) or math.isnan(self.expires_at):
            raise ConfigError(f"expires_at must be seconds since the epoch, and not {self.expires_at!r:.80}")
        object.__setattr__(self, "roles", roles)
        object.__setattr__(self, "labels", labels)
