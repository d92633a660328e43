"""The `paths:` of a rule file. They are read like the patterns of an allow rule, with braces besides."""

from functools import lru_cache

from turnlog.events.permissions import Policy
from turnlog.events.permissions.paths import PathRules, patterns_of

ALTERNATIVES_MAX = 256


@lru_cache(maxsize=1024)
def scope_of(patterns: tuple[str, ...], base: str) -> PathRules:
    """Raises ValueError if they mean nothing."""
    import bracex

    try:
        spellings = [s for pattern in patterns for s in bracex.expand(pattern, True, ALTERNATIVES_MAX)]
    except bracex.ExpansionLimitException:
        raise ValueError(f"its braces make more than {ALTERNATIVES_MAX} alternatives") from None
    here = Policy(cwd=base)
    return PathRules(((s, found) for s in spellings for found in patterns_of(s, base, here, False)), restricts=False)
