"""What an Edit or a Write changes, as the lines of a unified diff without its file names."""

import difflib
from collections.abc import Sequence

from turnlog.events.content import Json
from turnlog.events.plans import digest

TOOLS = ("Edit", "Write")
CONTEXT_LINES = 2
MATCHED_LINES_MAX = 500  # matching can take cubic time, so a longer change is shown as all out and all in


def proposed(tool: str, given: object) -> str:
    """Makes a diff from the call alone, so it has no line numbers."""
    fields = given if isinstance(given, dict) else {}
    old, new = (fields.get("old_string"), fields.get("new_string")) if tool == "Edit" else ("", fields.get("content"))
    if not (isinstance(old, str) and isinstance(new, str)):
        return ""
    hunks = _hunks(_lines(old), _lines(new), context=MATCHED_LINES_MAX)
    return "\n".join(line for _, _, lines in hunks for line in lines)


def planned(tool: str, given: Json, plan: Json) -> str:
    """Makes a diff against the old file, if applying the call literally gives the bytes that were planned."""
    old = plan.get("text")
    if tool not in TOOLS or not isinstance(old, str):
        return ""
    new = given["content"] if tool == "Write" else old.replace(given["old_string"], given["new_string"])
    if digest(new.encode()) != plan["after"]:
        return ""
    hunks = _hunks(_lines(old), _lines(new), CONTEXT_LINES)
    return "\n".join(line for was, now, lines in hunks for line in (f"@@ -{was + 1} +{now + 1} @@", *lines))


def shared_start(one: Sequence[object], other: Sequence[object]) -> int:
    """How many items they begin with in common."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (ours, theirs) in pairs if ours != theirs), min(len(one), len(other)))


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _hunks(old: list[str], new: list[str], context: int) -> list[tuple[int, int, list[str]]]:
    """Returns each hunk's start in the old and the new text, and its lines."""
    same_start = shared_start(old, new)
    same_end = shared_start(old[same_start:][::-1], new[same_start:][::-1])
    start, end = max(0, same_start - context), max(0, same_end - context)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if min(len(old), len(new)) > MATCHED_LINES_MAX:
        return [(start, start, [*(f"-{line}" for line in old), *(f"+{line}" for line in new)])]
    hunks = []
    for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(context):
        lines: list[str] = []
        for kind, first, last, new_first, new_last in group:
            lines += [(" " if kind == "equal" else "-") + line for line in old[first:last]]
            lines += [f"+{line}" for line in new[new_first:new_last] if kind != "equal"]
        hunks.append((start + group[0][1], start + group[0][3], lines))
    return hunks
