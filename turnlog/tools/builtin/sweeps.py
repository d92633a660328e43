"""Finds the guarded files in the folders that a command would remove, move or overwrite as a whole.

A rule such as `Edit(.env)` holds at any depth, so only the disk can tell whether `rm -r build` would break it.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from turnlog.events.content import clean
from turnlog.events.errors import ConfigError
from turnlog.events.permissions import Part, Place, Policy, Reach, Use
from turnlog.events.permissions.paths import PathPattern
from turnlog.events.permissions.rules import lists_of
from turnlog.tools.builtin.sandbox_guards import matching


def with_guarded_files(reach: Reach, policy: Policy) -> Reach:
    """Adds such a file to the paths that its part may change, which makes the command ask. It blocks."""
    deny, ask, _ = lists_of(policy)
    patterns = [pattern for rule in (*deny.rules, *ask.rules) for pattern in rule.edits if pattern.floats]
    return replace(reach, parts=tuple(_searched(part, patterns) for part in reach.parts)) if patterns else reach


def _searched(part: Part, patterns: Sequence[PathPattern]) -> Part:
    places = [use.place for use in part.uses if use.how == "sweep" and use.place]
    if not places:
        return part
    try:
        found = matching(patterns, [path for place in places for path in (place.path, place.real)])
    except ConfigError:  # there is too much to search, so it may change anything
        return replace(part, uses=(*part.uses, Use("sweep")))
    return replace(part, given=(*part.given, *(Place(path, path) for path in map(clean, sorted(found)))))
