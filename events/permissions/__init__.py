"""Permission rules and modes, as pure functions."""

from turnlog.events.permissions.judge import hides, judge, may_read, policy_of
from turnlog.events.permissions.types import Mode, Place, Policy, Reach, Rule, Verdict

__all__ = ["Mode", "Place", "Policy", "Reach", "Rule", "Verdict", "hides", "judge", "may_read", "policy_of"]
