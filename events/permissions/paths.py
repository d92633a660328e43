"""Path patterns: gitignore's, with a prefix that says which folder they start in.

A pattern is matched against a path with a slash added, and from its start only, so whatever matches a folder matches
all that is in it. Patterns that restrict are folded, as the file systems of macOS and Windows fold names.
"""

import posixpath
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from turnlog.events.permissions.types import Policy

ANY_FOLDERS = "**"
_SKIP = "(?:[^/]*+/)*?"
_LITERAL = re.compile(r"(?:[^*?\[\\]|\\.)*", re.DOTALL)


def fold(path: str) -> str:
    return path.lower() if path.isascii() else unicodedata.normalize("NFC", path.lower())


def inside(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


class PathPattern(NamedTuple):
    base: str  # a folder, taken literally
    names: tuple[str, ...] = ()  # a glob for each level below it
    floats: bool = False  # the names may start at any depth

    def pinned(self) -> "PathPattern":
        """Returns the pattern as matched at the top level only, with its literal names moved into `base`."""
        literal = [_unescaped(name) for name in takewhile(_LITERAL.fullmatch, self.names)]
        return PathPattern(posixpath.normpath(posixpath.join(self.base, *literal)), self.names[len(literal) :])

    def folded(self) -> "PathPattern":
        return PathPattern(fold(self.base), tuple(map(fold, self.names)), self.floats)


def patterns_of(pattern: str, root: str, policy: Policy, restricts: bool) -> list[PathPattern]:
    """Returns the patterns that a rule's path stands for. Raises ValueError if it is malformed."""
    if restricts:
        pattern = re.sub(r"^\$(?:HOME|\{HOME\})(?=/|$)", "~", pattern)
    names = [name for name in pattern.split("/") if name not in ("", ".")]
    floats = False
    if pattern.startswith("//"):
        bases = ["/"]
    elif pattern.partition("/")[0] == "~":
        bases, names = [policy.home], names[1:]
    elif pattern.startswith("/"):
        meant_absolute = restricts and names and _LITERAL.fullmatch(names[0])
        bases = [root or policy.cwd, *(["/"] if meant_absolute else [])]
    elif ".." in names or not names:
        bases = [policy.cwd]
    else:
        bases = [policy.cwd, *(policy.folders if restricts else ())]
        floats = restricts or "/" not in pattern.rstrip("/") or names[0] == ANY_FOLDERS
    while names and names[-1] == ANY_FOLDERS:
        names.pop()
    while floats and names and names[0] == ANY_FOLDERS:
        names.pop(0)

    # An allow rule follows a link in the folder that it hangs from, but not a link that it names.
    bases += [link.real for link in policy.links if link.path in bases]
    found = [PathPattern(base, tuple(names), floats) for base in dict.fromkeys(bases)]
    if not floats:
        found = [each.pinned() for each in found]
    if ".." in found[0].names:
        raise ValueError("`..` cannot follow a wildcard")
    for name in (name for name in names if name != ANY_FOLDERS):
        _name_regex(fold(name) if restricts else name, restricts)
    if restricts:
        tops = [each.pinned() for each in found]
        found += [PathPattern(link.real, top.names) for top in tops for link in policy.links if link.path == top.base]
    return found


class PathRules:
    """Many rules' patterns, behind one regular expression."""

    def __init__(self, rules: Iterable[tuple[str, PathPattern]], restricts: bool) -> None:
        self._restricts = restricts
        self._rules = [(text, pattern.folded() if restricts else pattern) for text, pattern in rules]
        self._any = re.compile(self._regex(pattern for _, pattern in self._rules)).match

    def __bool__(self) -> bool:
        return bool(self._rules)

    @property
    def first(self) -> str:
        return self._rules[0][0] if self._rules else ""

    def covers(self, path: str) -> bool:
        return self._any(f"{fold(path) if self._restricts else path}/") is not None

    def covering(self, path: str) -> Iterator[str]:
        if self.covers(path):
            path = f"{fold(path) if self._restricts else path}/"
            yield from (text for text, pattern in self._rules if re.match(self._regex([pattern]), path))

    def below(self, folder: str, floating: bool = True) -> Iterator[str]:
        """Yields the rules that could cover something in the folder. `floating` counts those for any depth."""
        folder = fold(folder)
        for text, pattern in self._rules:
            if inside(pattern.base, folder):
                yield text
            elif inside(folder, pattern.base):
                levels = zip(folder[len(pattern.base) :].strip("/").split("/"), pattern.names, strict=False)
                fixed = takewhile(lambda level: level[1] != ANY_FOLDERS, levels)
                if (pattern.floats and floating) or all(re.match(_name_regex(g, True), f"{n}/") for n, g in fixed):
                    yield text

    def _regex(self, patterns: Iterable[PathPattern]) -> str:
        groups: dict[tuple[str, bool], list[str]] = {}
        for pattern in patterns:
            groups.setdefault((pattern.base.rstrip("/"), pattern.floats), []).append(self._names_regex(pattern.names))
        alternatives = (
            f"{re.escape(base)}/{_SKIP if floats else ''}(?:{'|'.join(bodies)})"
            for (base, floats), bodies in groups.items()
        )
        return "|".join(alternatives) or "(?!)"

    def _names_regex(self, names: tuple[str, ...]) -> str:
        runs = [""]
        for name in names:
            if name == ANY_FOLDERS:
                runs.append("")
            else:
                runs[-1] += _name_regex(name, self._restricts)
        return runs[0] + "".join(f"(?>{_SKIP}{run})" for run in runs[1:])


@lru_cache(maxsize=4096)
def _name_regex(glob: str, restricts: bool) -> str:
    """Returns the regular expression for one name and the slash after it."""
    literal = re.escape(_unescaped(glob))
    if _LITERAL.fullmatch(glob):
        return f"{literal}/"
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    try:
        translated = GitIgnoreSpecPattern.pattern_to_regex(f"/{glob}/end")[0] or ""
        first, *rest = (translated[1 : translated.rindex("/end")] + "/").split("[^/]*")
        regex = first + "".join(f"(?>[^/]*?{piece})" for piece in rest)  # atomic, or `*a*a*a*b` would take hours
        with warnings.catch_warnings(action="error"):
            re.compile(regex)
    except (ValueError, re.error, FutureWarning):
        raise ValueError(f"{glob!r:.80} has a bad [range] or a backslash at its end") from None
    return f"(?:{regex}|{literal}/)" if restricts and "[" in glob else regex  # there are folders named `[id]`


def _unescaped(glob: str) -> str:
    return re.sub(r"\\(.)", r"\1", glob, flags=re.DOTALL)
