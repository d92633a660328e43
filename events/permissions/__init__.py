"""Permission rules and modes, as pure functions.

A tool's `inspect` describes a call as a `Reach`, which is logged. `judge` weighs that against a `Policy`, so a replay
can judge the same call under other rules.
"""

from turnlog.events.permissions.grammar import split_rules
from turnlog.events.permissions.grants import changes_nothing
from turnlog.events.permissions.judge import judge, policy_of, reach_of
from turnlog.events.permissions.lint import check_rule
from turnlog.events.permissions.rules import named_paths
from turnlog.events.permissions.suggestions import suggest_rules
from turnlog.events.permissions.types import Behavior, Mode, Part, Place, Policy, Reach, Rule, Use, Verdict, parse_mode
from turnlog.events.permissions.visibility import hides, may_read, may_read_all

__all__ = [
    "Behavior",
    "Mode",
    "Part",
    "Place",
    "Policy",
    "Reach",
    "Rule",
    "Use",
    "Verdict",
    "changes_nothing",
    "check_rule",
    "hides",
    "judge",
    "may_read",
    "may_read_all",
    "named_paths",
    "parse_mode",
    "policy_of",
    "reach_of",
    "split_rules",
    "suggest_rules",
]
