"""The YAML fields at the top of a skill, command, agent, rule or memory file."""

import difflib
import json
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from turnlog.events.permissions import split_rules
from turnlog.project.context.files import BadFile

FRONTMATTER_CHARS_MAX = 16_000
_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.MULTILINE)
# People write prose and globs here unquoted, colons and brackets included, and other tools let them.
_UNQUOTED = re.compile(
    r"^(description|argument-hint|when_to_use|allowed-tools|paths(?!: *\[)):[ \t]+([^\s|>].*(?:\n[ \t]+\S.*)*)",
    re.MULTILINE | re.IGNORECASE,
)
_ITEM = re.compile(r"(?:\{[^{}]*\}|[^,\n])+")
_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)

Value = str | tuple[str, ...] | None  # None: something nested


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
        """A YAML list, or one line of items between commas."""
        value = self._take(name)
        items = _ITEM.findall(value) if isinstance(value, str) else value
        return tuple(item.strip().strip("\"'") for item in items if item.strip())

    def words(self, name: str) -> tuple[str, ...]:
        """Names or permission rules, which spaces may separate too."""
        value = self._take(name)
        return tuple(word for text in ([value] if isinstance(value, str) else value) for word in split_rules(text))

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
        if value is None:
            raise BadFile(self.path, f"{name} must be text or a list of texts")
        return value


@lru_cache(maxsize=1024)
def key_of(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "").strip()


def near_miss(name: str, candidates: Iterable[str]) -> str | None:
    by_key = {key_of(candidate): candidate for candidate in candidates}
    close = difflib.get_close_matches(key_of(name)[:100], by_key, n=1, cutoff=0.75)
    return by_key[close[0]] if close else None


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
    """From YAML's nodes: every scalar stays text (`no` is no boolean), and aliases are never multiplied out."""
    import yaml

    def value_of(node: Any) -> Value:
        if isinstance(node, yaml.ScalarNode):
            return str(node.value)
        flat = isinstance(node, yaml.SequenceNode) and all(isinstance(item, yaml.ScalarNode) for item in node.value)
        return tuple(item.value for item in node.value) if flat else None

    def mended(field: re.Match[str]) -> str:
        try:
            yaml.compose(field[0], loader)
        except yaml.YAMLError:
            return f"{field[1]}: {json.dumps(field[2], ensure_ascii=False)}" + "\n" * field[2].count("\n")
        return field[0]

    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    try:
        try:
            root = yaml.compose(header, loader)
        except yaml.YAMLError:
            root = yaml.compose(_UNQUOTED.sub(mended, header), loader)
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 2}" if error.problem_mark else ""
        raise ValueError(f"is not valid YAML{line}: {error.problem}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"is not valid YAML: {str(error).splitlines()[0]}") from None
    if root is None:
        return ()
    if not isinstance(root, yaml.MappingNode):
        raise ValueError("is not a list of `name: value` lines")
    fields: dict[str, tuple[str, Value]] = {}
    for key, node in root.value:
        name = str(value_of(key))
        if key_of(name) in fields:
            raise ValueError(f"gives {name} twice")
        fields[key_of(name)] = (name, value_of(node))
    return tuple(fields.values())
