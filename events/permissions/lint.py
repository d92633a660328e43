"""Checks a rule when it is loaded, so that none quietly means less, or more, than it seems to."""

import re
import unicodedata
from collections.abc import Collection, Iterator

from turnlog.events.permissions.grammar import BUILT_IN, EDITORS, READERS, Parsed, parse
from turnlog.events.permissions.rules import compile_rule
from turnlog.events.permissions.texts import joins_commands
from turnlog.events.permissions.types import Behavior, Policy, Rule

_NOWHERE = Policy()
_RUNS_ANYTHING = re.compile(r"(?:sudo|doas|env|eval|exec|(?:ba|z|da)?sh(?: -c)?)[ :]\*")
_STRIPPED = re.compile(r"(?:timeout|time|nice|nohup|stdbuf|command|builtin)[ :]\*")


def check_rule(text: str, behavior: Behavior, tools: Collection[str] = ()) -> list[str]:
    """Returns warnings about a rule, or raises ConfigError. `tools` names the program's own, if known."""
    compile_rule(Rule(text), behavior, _NOWHERE)
    rule, restricts = parse(text), behavior != "allow"
    doubts = [*_about_tool(rule, restricts, tools), *_about_pattern(rule, restricts)]
    return [f"The {behavior} rule {text!r:.200} {doubt}." for doubt in doubts]


def _about_tool(rule: Parsed, restricts: bool, tools: Collection[str]) -> Iterator[str]:
    tool = rule.tool
    if tool in BUILT_IN or tool in tools:
        return
    if "*" in tool and not restricts and not re.match(r"mcp__[^*]+__", tool):
        yield "is ignored: an allow rule may have * in a tool's name only after mcp__server__"
    elif rule.intended_tool != tool:
        yield f"{'is taken as' if restricts else 'does not allow'} {rule.intended_tool}, which is spelled that way"
    elif tool.lower().startswith("mcp") and not re.match(r"mcp__[^_]|mcp_?\*", tool):
        yield "names no MCP tool: write mcp__server or mcp__server__tool"
    elif tool.startswith("mcp__") and tool.endswith("__"):
        yield f"names no MCP tool: write {tool}*"
    elif "*" not in tool and not tool.startswith("mcp__"):
        from difflib import get_close_matches

        if close := get_close_matches(tool, [*BUILT_IN, *tools], n=1, cutoff=0.74):
            yield f"names no tool known here, though {close[0]} comes close"
        elif tools and restricts:
            yield "names no tool of this session"


def _about_pattern(rule: Parsed, restricts: bool) -> Iterator[str]:
    tool, pattern = rule.intended_tool, rule.pattern
    if pattern is None or pattern == "*":
        return
    if any(unicodedata.category(c) in ("Cf", "Zs", "Cc") and c not in " \t\n" for c in pattern):
        yield "contains an invisible character, which must then be in what it matches"
    if len(pattern) > 1 and pattern[0] == pattern[-1] and pattern[0] in "'\"`" and pattern[0] not in pattern[1:-1]:
        yield "has quotes round its pattern, which needs none"
    if re.match(r"(?:command|file_path|path|pattern|subagent_type|skill)\s*[:=](?!\*)", pattern):
        yield "starts with the name of an input field, but the parentheses hold the value alone"
    if tool in (*READERS, *EDITORS):
        yield from _about_path(tool, pattern, restricts)
    elif tool == "Bash":
        yield from _about_command(pattern, restricts)
    elif tool in ("Agent", "Skill"):
        if re.search(r"[ ,|]", pattern.removesuffix(" *")):
            yield "is matched against one name alone, without arguments"
    elif tool != "WebFetch":
        outcome = "makes every call ask" if restricts else "allows nothing"
        yield f"has a pattern, but {tool} has nothing to match it against, so it {outcome}"


def _about_path(tool: str, pattern: str, restricts: bool) -> Iterator[str]:
    if tool not in ("Read", "Edit"):
        meant = f"{'Read' if tool in READERS else 'Edit'}({pattern})"
        yield f"is taken as {meant}" if restricts else f"is ignored: write {meant}"
    if re.match("/[^/]", pattern):
        also = ", and to be safe from the root as well" if restricts else ""
        yield f"starts from its settings' folder{also}: write /{pattern} for an absolute path or .{pattern}"
    if pattern.startswith("!"):
        yield "makes no exception to other rules: it matches a name that starts with !"
    if "$" in pattern or re.match("~[^/]", pattern):
        yield "is not expanded as a shell would: write ~/ for your home folder, or //an/absolute/path"
    if re.search(r"\{.*,.*\}|[,|] ?[*.~/]|\|", pattern):
        yield "seems to list several paths, but is one pattern: write a rule for each"
    if re.search(r"\\\w", pattern):
        yield "has a backslash, which escapes the next character: folders are separated by /"
    if pattern.endswith(":*"):
        yield "ends in :*, which belongs to commands: write /** for all that is in a folder"


def _about_command(pattern: str, restricts: bool) -> Iterator[str]:
    wild = re.search(r"(?<!\\)\*", pattern)
    if re.search(r":\*.", pattern):
        yield "has :* before its end, where the colon must be in the command"
    if pattern.startswith("^") or re.match(r"[\w-]+ ?\.[*+]\$?$", pattern):
        yield "looks like a regular expression, but only * is special"
    if restricts:
        if not wild and " " not in pattern:
            yield f"matches {pattern} only when it has no arguments: write Bash({pattern} *)"
        if re.match(r"[\w-]+(?:, ?|\|)[\w-]|.*\*, ?\w", pattern):
            yield "seems to list several commands, but is one pattern: write a rule for each"
    elif pattern.startswith("*") or _RUNS_ANYTHING.fullmatch(pattern):
        yield "lets any program run"
    elif _STRIPPED.fullmatch(pattern):
        yield "allows nothing: wrappers are set aside, so name the command that they run"
    elif wild and joins_commands(re.sub(r"'[^']*'|\"[^\"]*\"", "", pattern)):
        yield "allows nothing: each command of a line is matched alone, so write a rule for each"
