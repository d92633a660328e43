"""Finding secrets in text: given values, well-known token shapes, private keys and passwords in URLs.

This is on every step's path. Each search is linear, and the costly patterns are tried only where a cheap scan points.
"""

import os
import re
import string
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from turnlog.actors.spellings import Span, Spellings

MASK = "[masked]"
VALUE_CHARS_MIN = 8  # a shorter value would match ordinary text
_KEY_CHARS_MAX = 16_384
_CONTEXT_CHARS = 4096  # enough to see a token whole, or one of a private key's markers

_SECRET_NAME = re.compile(
    r"(^|_)(\w*(SECRETS?|TOKEN|PASSWORD|PASSWD|PASSPHRASE|APIKEY)|KEY|PASS|PAT|CREDENTIALS?|AUTH|AUTHORIZATION|COOKIE)"
    r"(_|$)|_PWD$"
)
# With one of these words, a variable says where a secret is or how it is used.
_ABOUT_A_SECRET = re.compile(
    r"(^|_)(PUBLIC|PUBLISHABLE)_|_(FILE|PATH|DIR|SOCK|URL|URI|ENDPOINT|HOST|DOMAIN|NAME|USER|USERNAME|ID|ARN|TYPE|MODE"
    r"|METHOD|PROVIDER|HEADER|PREFIX|ALGORITHM|TTL|TIMEOUT|EXPIRY|LIMIT|COMMAND)$"
    r"|(^|_)(CACHE|SORT|PRIMARY|PARTITION|ROUTING|PROJECT|GPG)_KEY$"
)
# A word or two, a number, a path, or a placeholder.
_ORDINARY = re.compile(
    r"[A-Za-z][a-z]{0,14}|[A-Z]{1,15}|[a-z]{1,10}[-_ ][a-z]{1,10}|[\d.]{1,11}|[~.]*(/[\w.@-]{1,24})+/?"
    r"|\$\{?[A-Za-z_]+\}?|(.)\2*"
)

# Each alternative starts with a literal, which lets the search skip other characters quickly.
_TOKEN = re.compile(
    r"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{40,}|gl(?:pat|rt|dt|ptt)-[\w-]{20,}"  # GitHub, GitLab
    r"|sk_(?:live|test)_[A-Za-z0-9]{16,}|rk_(?:live|test)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9]{24,}"  # Stripe
    r"|sk-(?:ant-[a-z]+\d\d|proj|svcacct|admin|or-v1)-[\w-]{32,}|sk-(?<!\wsk-)[A-Za-z0-9]{32,}"  # model providers
    r"|xox[abeprs]-\d[\w-]{16,}|xapp-\d-[\w-]{16,}"  # Slack
    r"|A(?<!\wA)(?:[KS]IA[A-Z0-9]{16}|Iza[\w-]{35})(?!\w)|GOCSPX-[\w-]{28}|ya29\.[\w-]{30,}"  # AWS, Google
    r"|npm_[A-Za-z0-9]{36}\b|pypi-AgE[\w-]{50,}|hf_[A-Za-z0-9]{34}\b|dckr_pat_[\w-]{27,}"  # registries
    r"|SG\.[\w-]{22}\.[\w-]{43}|shp(?:at|ca|pa|ss)_[a-f0-9]{32}|do[opr]_v1_[a-f0-9]{64}|hvs\.[\w-]{24,}"
    r"|AGE-SECRET-KEY-1[A-Z0-9]{58}|eyJ(?<![\w-]eyJ)[\w-]{10,}+\.eyJ[\w-]{10,}+\.[\w-]{16,}",  # age, signed JWTs
    re.ASCII,
)
# Every token is in a long run of these characters.
_RUN_TABLE = bytes(ord("x" if chr(byte) in f"{string.ascii_letters}{string.digits}_-." else " ") for byte in range(256))
_RUN = b"x" * 20
_URL_PASSWORD = re.compile(r"://[^\s:/?#\"'<>\[\]]{0,256}:([^\s/?#\"'<>`]{1,512})@(?=[\w\[$%{])")
_PLACEHOLDER = re.compile(r"[$%{\[(].*|\*+|x+|\.+|(your|my)?[-_]?(pass(word|wd)?|pwd?|secret|token)", re.IGNORECASE)
# NAME=value, as in a .env file or the output of `env`. Source code has spaces, brackets or lower case here.
_NAME_ENDS = ("KEY", "KEY_BASE", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "PASS", "_PWD", "_PAT")
_ASSIGNED = re.compile(
    f"=(?:{'|'.join(f'(?<={end}=)' for end in _NAME_ENDS)})"
    r"""(["']?)([^\s"'`$<>(){}\[\],;=\\]{8,512}+={0,2})\1(?=\s|$)"""
)
_NAME_BEFORE = re.compile(r"(?<!\w)[A-Z][A-Z0-9_]*$")
_KEY_MARKER = re.compile(r"-----(BEGIN|END) [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
_KEY_LINE = re.compile(r"(?:(?<=\\n)|(?<![A-Za-z0-9+/\\]))[A-Za-z0-9+/]{40,}+={0,2}(?![^\s\\\"'])")
_KEY_LAST_LINE = re.compile(r"[A-Za-z0-9+/]{2,39}+={0,2}(?=(?:\r?\n|\\n)[^\n\\]*$)")
_LONG_WORD = re.compile(r"""[^\s"'`<>(){}\[\],;]{12,}""")
_LINE = re.compile(r"[^\r\n]+")
_STRUCTURE = frozenset({"type", "tool_use_id", "id", "media_type"})


def secret_values(variables: Mapping[str, object]) -> Iterator[str]:
    """The values that are secret by their variable's name, and the passwords in any that are URLs."""
    for name, value in variables.items():
        if isinstance(value, str):
            found = [value.strip().removeprefix("Bearer ").removeprefix("Basic ")] if is_secret_name(name) else []
            found += [unquote(password) for password in _URL_PASSWORD.findall(value)] if "://" in value else []
            yield from (text for text in found if len(text) >= VALUE_CHARS_MIN and not _ORDINARY.fullmatch(text))


@lru_cache(maxsize=1024)
def is_secret_name(name: str) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).upper()
    return bool(_SECRET_NAME.search(name)) and not _ABOUT_A_SECRET.search(name)


class Masker:
    """Replaces secrets by `MASK`: these values and, with `shapes`, whatever looks like a secret."""

    def __init__(self, values: Iterable[str], *, shapes: bool = True) -> None:
        self._values, self._shapes = Spellings(values), shapes
        self._finders = [self._values.find, *([_private_keys, _tokens, _url_passwords, _assignments] if shapes else [])]
        self.context_chars = max(_CONTEXT_CHARS, self._values.chars_max)  # what `excerpt` needs on each side

    def text(self, text: str) -> str:
        return text if len(text) < VALUE_CHARS_MIN else _without(text, self._spans(text), 0, len(text))

    def excerpt(self, before: str, text: str, after: str) -> str:
        """Masks text that is cut from between `before` and `after`, since a part of a secret cannot be found later."""
        if not (text and (before or after)):
            return text
        before = before[-self.context_chars :]
        whole = before + text + after[: self.context_chars]
        return _without(whole, self._spans(whole), len(before), len(before) + len(text))

    def shortened(self, text: str, limit: int, how: str) -> str:
        """Keeps the start and the end of a long text, with a note that says `how` the rest went."""
        if len(text) <= limit:
            return text
        half = limit // 2
        head, gap, tail = text[:half], text[half : len(text) - half], text[len(text) - half :]
        note = f"[{len(gap):,} characters {how}.]"
        return f"{self.excerpt('', head, gap + tail)}\n{note}\n{self.excerpt(head + gap, tail, '')}"

    def unfinished(self, text: str) -> int:
        """Counts the characters at the end of growing output that may turn out to be the start of a secret."""
        word = _LONG_WORD.match(text[::-1]) if self._shapes else None
        return max(self._values.begun(text), word.end() if word and any(map(str.isalpha, word[0])) else 0)

    def _spans(self, text: str) -> list[Span]:
        return sorted(span for find in self._finders for span in find(text))

    def json(self, value: Any) -> Any:
        """Mask the strings in JSON data, apart from media, signed thinking and the fields that make a block."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return [self.json(item) for item in value]
        if isinstance(value, dict) and value.get("type") not in ("base64", "thinking", "redacted_thinking"):
            return {key: item if key in _STRUCTURE else self.json(item) for key, item in value.items()}
        return value


NO_SECRETS = Masker((), shapes=False)


def _without(text: str, spans: list[Span], start: int, stop: int) -> str:
    """Returns `text[start:stop]` with the sorted spans masked. Line breaks stay, and so line numbers do."""
    kept, done = list[str](), start
    for first, last in spans:
        first, last = max(first, start), min(last, stop)
        if first < last and done < last:
            lines = _LINE.sub(MASK, text[max(first, done) : last])
            kept += [lines.removeprefix(MASK)] if first < done else [text[done:first], lines]
            done = last
    return "".join([*kept, text[done:stop]])


def _tokens(text: str) -> Iterator[Span]:
    runs, stop = text.encode("ascii", "replace").translate(_RUN_TABLE) + b" ", 0
    while (start := runs.find(_RUN, stop)) >= 0:
        stop = runs.find(b" ", start)
        for found in _TOKEN.finditer(text, start, stop):
            if not found[0].islower() or any(map(str.isdigit, found[0])):  # not sk_test_xxxxxxxxxxxxxxxx
                yield found.span()


def _url_passwords(text: str) -> Iterator[Span]:
    if "@" in text:
        yield from (found.span(1) for found in _URL_PASSWORD.finditer(text) if not _PLACEHOLDER.fullmatch(found[1]))


def _assignments(text: str) -> Iterator[Span]:
    for found in _ASSIGNED.finditer(text) if "=" in text else ():
        name, value = _NAME_BEFORE.search(text, max(0, found.start() - 64), found.start()), found[2]
        if name and is_secret_name(name[0]) and any(map(str.isdigit, value)) and not _ORDINARY.fullmatch(value):
            yield found.span(2)


def _private_keys(text: str) -> Iterator[Span]:
    """Finds each line of a key's body, so that line numbers stay. A page may hold only one of the key's markers."""
    if "PRIVATE KEY" not in text:
        return
    markers, done = list(_KEY_MARKER.finditer(text)), 0
    for marker, following in zip(markers, [*markers[1:], None], strict=False):
        if marker[1] == "END":
            start, stop = max(done, marker.start() - _KEY_CHARS_MAX), marker.start()
        elif following and following[1] == "END" and following.start() - marker.end() <= _KEY_CHARS_MAX:
            done = marker.end()
            continue
        else:
            start, stop = (
                marker.end(),
                min(marker.end() + _KEY_CHARS_MAX, following.start() if following else len(text)),
            )
        lines = [found.span() for found in _KEY_LINE.finditer(text, start, stop) if not found[0].islower()]
        if lines and marker[1] == "END":
            after = lines[-1][1] + 2 * text.startswith("\\n", lines[-1][1])
            last = _KEY_LAST_LINE.search(text, after, stop) if stop - after < 1024 else None
            lines += [last.span()] if last else []
        yield from lines
        done = stop


def restored(masked: str, source: str) -> str:
    """Put back the masked lines that `source`, a later version of the same file, still has. Check the result."""
    mask, originals = Masker(secret_values(os.environ)), defaultdict[str, deque[str]](deque)
    for line, seen in zip(source.split("\n"), mask.text(source).split("\n"), strict=False):
        if MASK in seen:
            originals[seen].append(line)
    return "\n".join(originals[line].popleft() if originals.get(line) else line for line in masked.split("\n"))
