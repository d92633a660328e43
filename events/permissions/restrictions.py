"""Finds the deny or ask rule that a call certainly matches, or that it may match."""

from collections.abc import Iterator, Sequence

from turnlog.events.permissions.paths import PathRules
from turnlog.events.permissions.resemblance import resembled
from turnlog.events.permissions.rules import ToolRules
from turnlog.events.permissions.texts import host_of, spaced
from turnlog.events.permissions.types import Place, Reach, Use

CHANGING = ("edit", "sweep")


def uses_of(reach: Reach) -> list[Use]:
    reads = (Use("read", place) for place in reach.reads)
    edits = (Use("edit", place) for place in reach.edits)
    return [*reads, *edits, *(use for part in reach.parts for use in part.uses)]


def subject_of(tool: str, reach: Reach) -> str:
    if tool != "WebFetch":
        return reach.subject
    host = host_of(reach.subject)
    return "" if "*" in host else host


def covering(paths: PathRules, place: Place) -> Iterator[str]:
    """Yields the rules that cover the path as spelled, or the target of its links."""
    yield from paths.covering(place.path)
    yield from paths.covering(place.real)


def below(paths: PathRules, place: Place, floating: bool = True) -> Iterator[str]:
    yield from paths.below(place.path, floating)
    yield from paths.below(place.real, floating)


def certain(rules: ToolRules, tool: str, reach: Reach, uses: Sequence[Use]) -> str:
    if rules.whole or not (rules.subjects or uses):
        return rules.whole
    return next(_certain(rules, tool, reach, uses), "")


def possible(rules: ToolRules, tool: str, reach: Reach, uses: Sequence[Use]) -> str:
    if not (rules.subjects or uses or reach.parts or reach.opaque):
        return ""
    return next(filter(None, _possible(rules, tool, reach, uses)), "")


def _certain(rules: ToolRules, tool: str, reach: Reach, uses: Sequence[Use]) -> Iterator[str]:
    texts = [text for part in reach.parts for text in (part.text, part.lead + part.text, part.plain, *part.views)]
    texts += [subject_of(tool, reach).lower(), reach.command if reach.opaque else ""]
    texts = list(filter(None, dict.fromkeys(texts)))
    line = spaced(reach.command) if any(rule.line for rule in rules.subjects) else ""
    for rule in rules.subjects:
        if any(pattern.matches(text) for pattern in rule.subjects for text in texts):
            yield rule.text
        if rule.line and rule.line.matches(line):
            yield rule.text
    for use in uses:
        if use.place and use.how in CHANGING:
            yield from covering(rules.edits, use.place)
        elif use.place and use.how != "name":
            # Without the Read tool there is still `ls`: a rule on the whole tool is about contents.
            found = covering(rules.reads, use.place)
            yield from (rule for rule in found if use.how in ("read", "scan") or not is_bare(rule))


def _possible(rules: ToolRules, tool: str, reach: Reach, uses: Sequence[Use]) -> Iterator[str]:
    if reach.opaque or not (reach.command or subject_of(tool, reach)):
        yield from (rule.text for rule in rules.subjects)
    if reach.opaque:
        yield from (rules.reads.first, rules.edits.first)
    starts = [start for part in reach.parts for start in part.starts]
    for rule in rules.subjects:
        if not rule.line and any(pattern.may_match(start) for pattern in rule.subjects for start in starts):
            yield rule.text
    for part in reach.parts:
        yield from resembled(rules.subjects, part)
        yield from (rule for place in part.given for rule in covering(rules.edits, place) if not is_bare(rule))
    for use in uses:
        if use.place is None:
            yield rules.edits.first if use.how in CHANGING else rules.reads.first if use.how != "list" else ""
        elif use.how == "scan":
            yield from below(rules.reads, use.place)
        elif use.how == "sweep":  # or else one rule on `.env` would make every `rm -r build` ask
            yield from below(rules.edits, use.place, floating=False)
        elif use.how == "name":
            yield from (rule for rule in covering(rules.reads, use.place) if not is_bare(rule))


def is_bare(rule: str) -> bool:
    return "(" not in rule.replace("(*)", "")
