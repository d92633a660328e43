"""Parses the text of a rule: `Tool` or `Tool(pattern)`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from turnlog.events.errors import ConfigError
from turnlog.events.settings import FORMER_NAMES

RULE_CHARS_MAX = 10_000
BLANKS = " \t\n"

READERS = ("Read", "Grep", "Glob")
EDITORS = ("Edit", "Write", "MultiEdit", "NotebookEdit")
INERT = (
    "Agent",
    "Skill",
    "TodoWrite",
    "Reminder",
    "AskUserQuestion",
    "ExitPlanMode",
    "Recall",
    "TaskOutput",
    "TaskStop",
)  # they touch nothing themselves
WEB = ("WebFetch", "WebSearch")
BUILT_IN = ("Bash", *READERS, *EDITORS, *INERT, *WEB)
_BY_LOWER_CASE = {name.lower(): name for name in BUILT_IN}
_RULE = re.compile(r"([A-Za-z0-9_.*-]+)[ \t]*(?:\((.*)\))?", re.DOTALL)
_TOKEN = re.compile(r"\\[\\()]|[(),]|\s+")


class Parsed(NamedTuple):
    tool: str
    pattern: str | None  # None: every call. Escapes are still in it.

    @property
    def intended_tool(self) -> str:
        return _BY_LOWER_CASE.get(self.tool.lower(), self.tool)


def parse(text: str) -> Parsed:
    if len(text) > RULE_CHARS_MAX:
        raise unparsable(text, f"it is longer than {RULE_CHARS_MAX} characters")
    bare = text.removeprefix("\ufeff").strip()
    depths = [(token.end(), depth) for token, depth in _depths(bare) if token[0] in "()"]
    if depths and (depths[-1][1] or any(depth < 0 for _, depth in depths)):
        raise unparsable(text, r"its parentheses do not pair up (write \( or \) for one that stands alone)")
    found = _RULE.fullmatch(bare)
    if found is None or [end for end, depth in depths if depth == 0] != ([] if found[2] is None else [len(bare)]):
        raise unparsable(text, "a rule is one Tool or one Tool(pattern)")
    tool, pattern = FORMER_NAMES.get(found[1], found[1]), found[2]
    if tool.lower().startswith("mcp__"):
        tool = tool.replace(".", "_")  # as in the names that the tools are offered under
    if pattern is not None and not (pattern := _trimmed(pattern)):
        raise unparsable(text, f"its parentheses are empty (write {tool} for every call)")
    return Parsed(tool, pattern)


def split_rules(text: str) -> list[str]:
    """Splits a list of rules at commas and spaces outside parentheses."""
    rules, start = [], 0
    for token, depth in _depths(text):
        # The space in `Bash (ls)` is no cut: it would leave `Bash`, which covers every command.
        if depth <= 0 and (token[0] == "," or (token[0].isspace() and not text.startswith("(", token.end()))):
            rules.append(text[start : token.start()])
            start = token.end()
    return [rule.strip() for rule in (*rules, text[start:]) if rule.strip()]


def escape(text: str, special: str = "*") -> str:
    """Returns a pattern that matches `text` alone."""
    return re.sub(f"[{re.escape(special)}()\\\\]", r"\\\g<0>", text)


def unparsable(text: str, cause: str) -> ConfigError:
    return ConfigError(f"The permission rule {text!r:.200} cannot be used: {cause}.")


def _depths(text: str) -> Iterator[tuple[re.Match[str], int]]:
    depth = 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] == "(") - (token[0] == ")")
        yield token, depth


def _trimmed(pattern: str) -> str:
    pattern = pattern.lstrip(BLANKS)
    short = pattern.rstrip(BLANKS)
    escaped_blank = (len(short) - len(short.rstrip("\\"))) % 2
    return pattern[: len(short) + escaped_blank]
