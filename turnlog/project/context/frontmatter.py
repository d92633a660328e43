"""The YAML fields at the top of a skill, command, agent, rule or memory file."""

import difflib
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import count
from typing import Any

from turnlog.events.permissions import split_rules
from turnlog.project.context.files import BadFile

FRONTMATTER_CHARS_MAX = 16_000
RESTRICTING_EVENTS = ("PreToolUse", "PermissionRequest", "UserPromptSubmit", "PostToolUse")
NESTED_VALUES_MAX = 2000
_OPENING = re.compile(r"\s*+(?:<!--(?:(?!-->).)*+-->\s*+)*+---+[ \t]*\n", re.DOTALL)
_CLOSING = re.compile(r"^---+[ \t]*$", re.MULTILINE)
_FIELD = re.compile(r"([A-Za-z_][\w-]*)[ \t]*:(.*)", re.DOTALL)
_HASH = re.compile(r"""^description: +[^\s"'|>].* #\S""", re.IGNORECASE | re.MULTILINE)
_PROSE = ("description", "whentouse", "argumenthint")
# A line that starts with one of these, or nearly, is a field even in the middle of unquoted prose.
_FIELDS = (
    "name", "description", "when_to_use", "argument-hint", "arguments", "tools", "allowed-tools", "disallowed-tools",
    "model", "color", "permissionMode", "permissions", "maxTurns", "skills", "hooks", "mcpServers", "isolation",
    "readonly", "sandbox", "deny", "agent", "disable-model-invocation", "user-invocable", "paths", "effort",
    "license", "compatibility", "metadata", "version", "author", "tags", "category", "memory", "background",
)  # fmt: skip
_LIMITS = ("tools", "allowedtools", "disallowedtools", "permissionmode", "maxturns", "hooks", "disablemodelinvocation")
_ITEM = re.compile(r"(?:\{[^{}]*\}|[^,\n])+")
_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)

Value = str | list[Any] | dict[str, Any]


class Document:
    """A field's name matches in any letter case, with or without hyphens and underscores."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        self._taken: set[str] = set()
        try:
            header, self.body = _split(text)
            self._fields = {key_of(name): (name, value) for name, value in _parse(header)} if header.strip() else {}
        except ValueError as error:
            raise BadFile(path, f"its frontmatter {error}") from None

    def text(self, name: str) -> str:
        value = self._take(name)
        return value.strip() if isinstance(value, str) else f"[{', '.join(value)}]"

    def items(self, name: str) -> tuple[str, ...]:
        """Reads a YAML list, or one line of items between commas."""
        value = self._take(name)
        items = _ITEM.findall(value) if isinstance(value, str) else value
        return tuple(item.strip().strip("\"'") for item in items if item.strip())

    def words(self, name: str) -> tuple[str, ...]:
        """Names or permission rules, which spaces may separate too."""
        value = self._take(name)
        return tuple(word for text in ([value] if isinstance(value, str) else value) for word in split_rules(text))

    def mapping(self, name: str) -> dict[str, Any]:
        self._taken.add(key_of(name))
        value = self._fields.get(key_of(name), ("", ""))[1] or {}
        if not isinstance(value, dict):
            raise BadFile(self.path, f"{name} must be a mapping")
        return {key: _typed(key, item) for key, item in value.items()}

    def refuse(self, limits: Iterable[str]) -> None:
        """Raises `BadFile` if the file sets one of these limits, which turnlog cannot enforce."""
        for name in limits:
            self._taken.add(key_of(name))
            value = self._fields.get(key_of(name), ("", ""))[1]
            if value and _FLAGS.get(str(value).lower(), str(value).lower() != "none"):
                raise BadFile(self.path, f"turnlog cannot enforce its {name}")

    def flag(self, name: str, default: bool) -> bool:
        word = self.text(name).lower()
        if word and word not in _FLAGS:
            raise BadFile(self.path, f"{name} must be true or false")
        return _FLAGS.get(word, default)

    def untaken(self, harmless: Iterable[str], limits: Iterable[str]) -> list[str]:
        """The fields that nobody has asked for. One that looks like a misspelling of `limits` is an error."""
        known = self._taken | set(map(key_of, harmless))
        rest = [name for key, (name, _) in self._fields.items() if key not in known]
        for name in rest:
            if meant := near_miss(name, limits):
                raise BadFile(self.path, f"there is no field {name}; did you mean {meant}?")
        return rest

    def _take(self, name: str) -> str | tuple[str, ...]:
        self._taken.add(key_of(name))
        value = self._fields.get(key_of(name), ("", ""))[1]
        if isinstance(value, dict) or not all(isinstance(item, str) for item in value):
            raise BadFile(self.path, f"{name} must be text or a list of texts")
        return value if isinstance(value, str) else tuple(value)


@lru_cache(maxsize=1024)
def key_of(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "").strip()


def near_miss(name: str, candidates: Iterable[str], cutoff: float = 0.75) -> str | None:
    by_key = {key_of(candidate): candidate for candidate in candidates}
    close = difflib.get_close_matches(key_of(name)[:100], by_key, n=1, cutoff=cutoff)
    return by_key[close[0]] if close else None


def _typed(key: str, value: Any) -> Any:
    """Gives the numbers and flags of a hook the types that they have in a settings file."""
    if isinstance(value, dict):
        return {name: _typed(name, item) for name, item in value.items()}
    if isinstance(value, list):
        return [_typed("", item) for item in value]
    if key == "timeout" and re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return float(value)
    return _FLAGS.get(value.lower(), value) if key == "async" else value


def _split(text: str) -> tuple[str, str]:
    opening = _OPENING.match(text)
    if opening is None:
        return "", text.strip()
    closing = _CLOSING.search(text, opening.end())
    if closing is None:
        raise ValueError("has no closing ---")
    if closing.start() > FRONTMATTER_CHARS_MAX:
        raise ValueError(f"is longer than {FRONTMATTER_CHARS_MAX:,} characters")
    return text[opening.end() : closing.start()], text[closing.end() :].strip()


@lru_cache(maxsize=4096)
def _parse(header: str) -> tuple[tuple[str, Value], ...]:
    """Reads valid YAML as YAML. Anything else is read field by field, since people write prose and globs unquoted."""
    header = re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), header)
    header = re.sub(r"(?m)^([A-Za-z_][\w-]*):(?=[^\s/])", r"\1: ", header)
    try:
        # YAML would take `argument-hint: [a: b]` for a list, and the end of `Fixes #3` for a comment.
        fields = _yaml(header)
        if any(key_of(name) in _PROSE and _is_nested(value) for name, value in fields) or _HASH.search(header):
            fields = [field for chunk in _chunks(header) for field in _field(chunk)]
    except ValueError as error:
        try:
            fields = [field for chunk in _chunks(header) for field in _field(chunk)]
        except ValueError:
            raise error from None
    seen: set[str] = set()
    for name, _ in fields:
        if key_of(name) in seen:
            raise ValueError(f"gives {name} twice")
        seen.add(key_of(name))
    return tuple(fields)


def _is_nested(value: Value) -> bool:
    return isinstance(value, dict) or not all(isinstance(item, str) for item in value)


def _chunks(header: str) -> Iterator[str]:
    """Cuts the header before each field. Inside prose, only a known field starts a new one."""
    lines: list[str] = []
    in_prose = False
    for line in header.split("\n"):
        field = _FIELD.match(line)
        if field and (
            not in_prose or near_miss(field[1], _FIELDS, 0.8) or re.match(r"context: *(fork|inline) *$", line)
        ):
            yield "\n".join(lines)
            lines, in_prose = [], key_of(field[1]) in _PROSE and not re.match(r"""\s*([|>]|(["']).*\2\s*$)""", field[2])
        lines.append(line)
    yield "\n".join(lines)


def _field(chunk: str) -> list[tuple[str, Value]]:
    field = _FIELD.match(chunk)
    if field is None:
        return _yaml(chunk)
    name, text = field[1], field[2].strip()
    prose = key_of(name) in _PROSE
    try:
        found = _yaml(chunk)
        if not prose or (len(found) == 1 and not _is_nested(found[0][1]) and not _HASH.match(chunk)):
            return found
    except ValueError:
        if not prose and "\n" in text:  # a list of globs, at best: anything else might hide a limit
            items = [re.fullmatch(r"\s*- +(.*)", line) for line in text.split("\n") if line.strip()]
            if not all(items):
                raise
            return [(name, [item[1].strip() for item in items if item])]
        if not prose and text.startswith(("[", "{", '"', "'")) and not re.match(r"""(["']).*\1$|\{[^:]*\}""", text):
            raise
    if prose and any(
        (inner := _FIELD.match(line.strip())) and key_of(inner[1]) in _LIMITS for line in text.split("\n")[1:]
    ):
        raise ValueError(f"has a field indented under {name}")
    quoted = prose and len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return [(name, text[1:-1] if quoted else text)]


def _yaml(text: str) -> list[tuple[str, Value]]:
    """Works on YAML's nodes, so that every scalar stays text (`no` is no boolean) and aliases stay bounded."""
    import yaml

    values = count()

    def value_of(node: Any) -> Value:
        if next(values) > NESTED_VALUES_MAX:
            raise ValueError(f"has more than {NESTED_VALUES_MAX:,} values")
        if isinstance(node, yaml.ScalarNode):
            return str(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [value_of(item) for item in node.value]
        if len(found := dict(pairs(node))) < len(node.value):
            raise ValueError("gives a nested field twice")
        return found

    def pairs(node: Any) -> list[tuple[str, Value]]:
        return [(str(value_of(key)), value_of(item)) for key, item in node.value]

    try:
        root = yaml.compose(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        if root is not None and not isinstance(root, yaml.MappingNode):
            raise ValueError("is not a list of `name: value` lines")
        return [] if root is None else pairs(root)
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 2}" if error.problem_mark else ""
        raise ValueError(f"is not valid YAML{line}: {error.problem}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"is not valid YAML: {str(error).splitlines()[0]}") from None
