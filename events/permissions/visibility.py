"""Decides what the model is not shown: tools that are denied outright, and files that a search must skip."""

from functools import lru_cache

from turnlog.events.permissions.paths import PathRules
from turnlog.events.permissions.restrictions import below, covering, is_bare
from turnlog.events.permissions.rules import lists_of, rules_for, store_patterns
from turnlog.events.permissions.types import Place, Policy


def hides(policy: Policy, tool: str) -> bool:
    """Says whether every call of the tool is denied, so that it need not be offered."""
    return bool(rules_for(policy, tool).deny.whole)


def may_read(policy: Policy, place: Place, searched: Place | None = None) -> bool:
    """Says whether a search may show this file. An ask rule hides it too, unless that rule covers `searched`."""
    covers = _unseen(policy, searched).covers
    return not covers(place.real) and (place.path == place.real or not covers(place.path))


def may_read_all(policy: Policy, folder: Place) -> bool:
    """Says whether `may_read` holds for all that could be in the folder, symlinks aside."""
    return not any(below(_unseen(policy, folder), folder))


@lru_cache(maxsize=256)
def _unseen(policy: Policy, searched: Place | None) -> PathRules:
    deny, ask, _ = lists_of(policy)
    asked = set(covering(ask.reads, searched)) if searched else {rule.text for rule in ask.rules if is_bare(rule.text)}
    rules = [*deny.rules, *(rule for rule in ask.rules if rule.text not in asked)]
    patterns = [(rule.text, path) for rule in rules for path in rule.reads]
    return PathRules([*store_patterns(policy), *patterns], restricts=True)
