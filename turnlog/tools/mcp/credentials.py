"""Finds the credentials that are written into an MCP entry's `args` and `url`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from turnlog.actors.secrets import MASK

_NAME = (
    r"(?:key|token|secret|passw(?:or)?d|passphrase|credentials?|authorization|cookie|signature|bearer"
    r"|(?<![a-z])(?:pass|pwd|pat|auth|sig|code))"
)
_SCHEME = r"(?:(?:Bearer|Basic|Token) +)?"
_FLAG = re.compile(rf"--?[\w.-]*{_NAME}", re.IGNORECASE)
_HEADER = re.compile(rf"[\w-]+: *{_SCHEME}(.+)", re.IGNORECASE)
_WHOLE = re.compile(rf"(?!--){_SCHEME}(.+)", re.IGNORECASE | re.DOTALL)
_ASSIGNED = re.compile(rf"(?:--?)?[\w.-]*{_NAME}=(?![^;]*;[\w ]+=){_SCHEME}(.+)", re.IGNORECASE | re.DOTALL)
_INSIDE = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"://[^/\s:@]*:([^/\s]+)@",  # a URL's password
        r"https?://([^/\s:@]+)@",  # a token in the place of a URL's user
        rf"{_NAME}(?:=|: ){_SCHEME}([^\s&;\"']+)",  # a query, a connection string or a header
        rf"{_NAME}[\"']? *[:=] *[\"']{_SCHEME}([^\"']+)",  # JSON, or a quoted value
        rf"\s--[\w-]{{0,40}}{_NAME} +[\"']?(?!-)([^\s\"']+)",  # a flag in a shell's command line
    )
]
_WORD = re.compile(r"[\w+-]{20,}=*")
_RANDOM = re.compile(r"[A-Za-z0-9]{20,}")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_PATH = ("/", "./", "../", "~")
_NOT_LITERAL = re.compile(r"(\$\{\w+(:-)?\}[:/]?)+|\$\w+|true|false|none|oauth2?", re.IGNORECASE)


def masked(entry: Any) -> Any:
    """Returns the entry with a mask in the place of each credential."""
    if not isinstance(entry, dict):
        return entry
    result = dict(entry)
    if isinstance(url := entry.get("url"), str):
        result["url"] = _masked(url, "")
    if isinstance(args := entry.get("args"), list):
        result["args"] = [_masked(arg, str(flag)) for flag, arg in zip(["", *args], args, strict=False)]
    if isinstance(oauth := entry.get("oauth"), dict):
        private = {name: oauth[name] for name in ("clientSecret", "privateKey") if name in oauth}
        result["oauth"] = oauth | {name: MASK for name, text in private.items() if not _is_reference(str(text))}
    return result


def was_masked(entry: Any) -> bool:
    """Tells whether the entry came from a log, which has only the masks."""
    return isinstance(entry, dict) and any(MASK in str(entry.get(field)) for field in ("url", "args", "oauth"))


def found_in(words: Sequence[str]) -> set[str]:
    """Returns the credentials in a command line, or in a list of URLs."""
    pairs = zip(["", *words], words, strict=False)
    return {word[start:end] for flag, word in pairs for start, end in _spans(word, flag)}


def _masked(word: object, flag: str) -> object:
    text, kept, position = str(word), list[str](), 0
    for start, end in sorted(_spans(text, flag)):
        if start >= position:
            kept += [text[position:start], MASK]
        position = max(position, end)
    return "".join(kept) + text[position:] if kept else word


def _spans(word: str, flag: str) -> Iterator[tuple[int, int]]:
    """Yields where the credentials are in one argument. `flag` is the argument before it."""
    matches = [match for pattern in _INSIDE for match in pattern.finditer(word)]
    whole = _WHOLE if _FLAG.fullmatch(flag) else _HEADER if flag in ("-H", "--header") else _ASSIGNED
    matches += filter(None, [whole.fullmatch(word)])
    for match in matches:
        if not (_is_reference(match[1]) or match[1].startswith(_PATH)):
            yield match.span(1)
    if not word.startswith(_PATH):
        yield from (match.span() for match in _WORD.finditer(word) if _looks_random(match))


def _is_reference(text: str) -> bool:
    return bool(_NOT_LITERAL.fullmatch(text))


def _looks_random(match: re.Match[str]) -> bool:
    """Hosted servers put keys in a URL's path, with no name. A pinned commit or image digest is not one."""
    before = match.string[max(match.start() - 7, 0) : match.start()]
    if before.endswith(("@", "#", "sha256:", "${", "://")):
        return False
    if before.endswith("/") and _UUID.fullmatch(match[0]):
        return True
    return any(sum(map(str.isdigit, run)) >= 2 and not run.isdigit() for run in _RANDOM.findall(match[0]))
