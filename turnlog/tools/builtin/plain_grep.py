"""A stand-in for ripgrep where none is installed: the options that Grep uses, with the same output.

It runs as a program of its own, because nothing can stop a thread that is inside a regular expression. It imports
nothing of turnlog, so that it starts quickly.
"""

import io
import os
import re
import sys
import warnings
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, chain, islice
from typing import TextIO

import bracex
from pathspec import GitIgnoreSpec

HELD_CHARS_MAX = 64 << 20  # of one line, or of one file in a multiline search
_BLOCK_CHARS = 1 << 16
_TYPES = {
    "c": "c h", "cpp": "cpp cc cxx h hh hpp hxx inl", "cs csharp": "cs", "css": "css scss", "csv": "csv",
    "dart": "dart", "elixir": "ex exs eex", "go": "go", "haskell": "hs lhs", "html": "html htm ejs",
    "java": "java jsp properties", "js": "js jsx mjs cjs vue", "json": "json", "kotlin": "kt kts", "lua": "lua",
    "md markdown": "md markdown mdx", "perl": "pl pm", "php": "php", "protobuf": "proto", "py python": "py pyi",
    "r": "R r Rmd", "rst": "rst", "ruby": "rb gemspec", "rust": "rs", "scala": "scala sbt", "sh": "sh bash zsh",
    "sql": "sql", "swift": "swift", "tf": "tf tfvars", "toml": "toml", "ts typescript": "ts tsx mts cts",
    "txt": "txt", "vue": "vue", "xml": "xml xsd xsl", "yaml": "yaml yml", "zig": "zig",
}  # fmt: skip
_CLASSES = {
    "alnum": "a-zA-Z0-9", "alpha": "a-zA-Z", "blank": r" \t", "digit": "0-9", "lower": "a-z", "upper": "A-Z",
    "punct": r"!-/:-@\[-`{-~", "space": r" \t-\r", "word": "a-zA-Z0-9_", "xdigit": "0-9a-fA-F",
}  # fmt: skip

Options = defaultdict[str, list[str]]
# Ignore rules, the strongest first, each with what to cut from a path and what to put before it.
Ignores = tuple[tuple[GitIgnoreSpec, int, str], ...]


class Refusal(Exception):
    pass


class Walk:
    def __init__(self, globs: list[str], kind: str) -> None:
        try:
            self._globs = GitIgnoreSpec.from_lines(chain(*(bracex.expand(glob, keep_escapes=True) for glob in globs)))
        except (ValueError, bracex.ExpansionLimitException) as error:
            raise Refusal(f"error parsing glob: {error}") from None
        self._chosen_only = any(not glob.startswith("!") for glob in globs)
        endings = next((endings for names, endings in _TYPES.items() if kind in names.split()), "")
        if kind and not endings:
            raise Refusal(f"unrecognized file type: {kind}. Use a glob.")
        self._endings = tuple(f".{ending}" for ending in endings.split()) or ("",)

    def files(self) -> Iterator[str]:
        """Yields the files under the current folder, without following links."""
        pending = [("", *_ignores_above())]
        while pending:
            prefix, ignores, in_repository = pending.pop()
            try:
                entries = list(os.scandir(prefix or "."))
            except OSError:
                continue
            if any(entry.name in (".git", ".gitignore", ".ignore") for entry in entries):
                ignores, in_repository = _entering(prefix or ".", len(prefix), "", ignores, in_repository)
            for entry in entries:
                path = prefix + entry.name
                if entry.is_dir(follow_symlinks=False):
                    if self._wants(f"{path}/", ignores):
                        pending.append((f"{path}/", ignores, in_repository))
                elif (
                    path.endswith(self._endings) and entry.is_file(follow_symlinks=False) and self._wants(path, ignores)
                ):
                    yield f"./{path}"

    def _wants(self, path: str, ignores: Ignores) -> bool:
        if (chosen := self._globs.check_file(path).include) is not None:
            return chosen
        if self._chosen_only and not path.endswith("/"):
            return False
        verdicts = (spec.check_file(lead + path[cut:]).include for spec, cut, lead in ignores)
        return not next((ignored for ignored in verdicts if ignored is not None), False)


def _ignores_above() -> tuple[Ignores, bool]:
    names = os.getcwd().rstrip("/").split("/")
    above: tuple[Ignores, bool] = ((), False)
    for depth in range(1, len(names)):
        above = _entering("/".join(names[:depth]) or "/", 0, "/".join(names[depth:]) + "/", *above)
    return above


def _entering(folder: str, cut: int, lead: str, ignores: Ignores, in_repository: bool) -> tuple[Ignores, bool]:
    names = [".gitignore", ".ignore"] if in_repository else [".ignore"]
    if os.path.exists(os.path.join(folder, ".git")):  # the rules of an outer repository stop here
        names = [os.path.expanduser("~/.config/git/ignore"), ".git/info/exclude", ".gitignore", ".ignore"]
        ignores, in_repository = (), True
    for path in filter(os.path.isfile, (os.path.join(folder, name) for name in names)):
        with suppress(OSError), open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            ignores = ((GitIgnoreSpec.from_lines(line for line in file if _applies(line, lead)), cut, lead), *ignores)
    return ignores, in_repository


def _applies(rule: str, searched: str) -> bool:
    """Says whether an ignore pattern counts: it must be well formed, and not ignore the searched folder."""
    try:
        return not (GitIgnoreSpec.from_lines([rule]).match_file(searched) and searched)
    except (ValueError, re.error):
        return False


class Search:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._multiline = "multiline" in options
        self._before, self._after = self._number("before-context"), self._number("after-context")
        self._printed = False
        pattern = re.sub(r"\[:(\w+):\]", lambda found: _CLASSES.get(found[1], found[0]), options["regexp"][0])
        flags = re.MULTILINE | (re.IGNORECASE if "ignore-case" in options else 0) | (re.DOTALL * self._multiline)
        try:
            with warnings.catch_warnings(action="error"):  # syntax that would silently mean something else here
                self._regex = re.compile(pattern, flags)
        except (re.error, Warning, OverflowError, RecursionError) as error:
            raise Refusal(f"regex parse error: {error} (ripgrep is not installed, so the syntax is Python's)") from None

    def report(self, path: str) -> Iterator[str]:
        with suppress(OSError), open(path, "rb") as raw:
            codec = "utf-16" if raw.peek(2)[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
            file = io.TextIOWrapper(raw, codec, "replace", newline="\n")
            pieces = _whole(file) if self._multiline else _lines(file)
            hits = self._starts(pieces) if self._multiline else filter(None, map(self._regex.search, pieces))
            if "files-with-matches" in self._options:
                yield f"{path}\0" if next(hits, None) else ""
            elif "count" in self._options:
                count = sum(1 for _ in hits)
                yield f"{path}\0{count}\n" if count else ""
            else:
                yield from self._excerpts(path, self._marked(pieces))

    def _starts(self, texts: Iterator[str]) -> Iterator[re.Match[str]]:
        """Yields the first match that begins on each line."""
        for text in texts:
            at = 0
            while at < len(text) and (found := self._regex.search(text, at)) and found.start() < len(text):
                yield found
                at = text.find("\n", max(found.start(), found.end() - 1)) + 1 or len(text)

    def _marked(self, pieces: Iterator[str]) -> Iterator[tuple[str, list[str]]]:
        """Gives each line with the parts of it that matched."""
        if not self._multiline:
            yield from ((line, [found[0] for found in self._regex.finditer(line)]) for line in pieces)
            return
        for text in pieces:
            lines, parts = text.removesuffix("\n").split("\n"), defaultdict(list)
            ends, index = list(accumulate(len(line) + 1 for line in lines)), 0
            for found in self._regex.finditer(text):
                while index < len(ends) and ends[index] <= found.start():
                    index += 1
                for number, part in enumerate(found[0].removesuffix("\n").split("\n"), index):
                    parts[number].append(part)
            yield from ((line, parts.get(number, [])) for number, line in enumerate(lines))

    def _excerpts(self, path: str, marked: Iterator[tuple[str, list[str]]]) -> Iterator[str]:
        earlier: deque[tuple[int, str]] = deque(maxlen=self._before)
        matches_left, shown_until = self._number("max-count"), -1
        for number, (line, parts) in enumerate(marked, 1):
            if parts and matches_left:
                if self._printed and (self._before or self._after) and number - len(earlier) > shown_until + 1:
                    yield "--\n"
                yield from (self._line(path, "-", *context) for context in earlier)
                texts = filter(None, parts) if "only-matching" in self._options else [line]
                yield from (self._line(path, ":", number, text) for text in texts)
                earlier.clear()
                self._printed, matches_left, shown_until = True, matches_left - 1, number + self._after
            elif number <= shown_until:
                yield self._line(path, "-", number, line)
            elif matches_left:
                earlier.append((number, line))
            else:
                return

    def _line(self, path: str, mark: str, number: int, text: str) -> str:
        if len(text) > (width := self._number("max-columns")):
            text = f"{text[:width]} [... omitted end of long line]"
        return mark.join([path, *([str(number)] if "line-number" in self._options else []), text]) + "\n"

    def _number(self, option: str) -> int:
        return int(self._options.get(option, ["0"])[0])


def _whole(file: TextIO) -> Iterator[str]:
    if "\0" not in (text := file.read(_BLOCK_CHARS)):
        text += "".join(islice(iter(lambda: file.read(_BLOCK_CHARS), ""), HELD_CHARS_MAX // _BLOCK_CHARS))
        if len(text) > HELD_CHARS_MAX:
            raise Refusal("a file is too large for a multiline search without ripgrep. Narrow the path or glob.")
        yield text.replace("\r\n", "\n")


def _lines(file: TextIO) -> Iterator[str]:
    def blocks() -> Iterator[list[str]]:
        while (block := file.read(_BLOCK_CHARS)) and "\0" not in block:  # a NUL means that the file is binary
            block += file.readline(HELD_CHARS_MAX)
            yield block.replace("\r\n", "\n").removesuffix("\n").split("\n")

    return chain.from_iterable(blocks())


def main(words: list[str]) -> int:
    options: Options = defaultdict(list)
    for word in words[: words.index("--")]:
        name, _, value = word.removeprefix("--").partition("=")
        options[name].append(value)
    try:
        search, walk = Search(options), Walk(options["glob"], "".join(options["type"]))
        for target in words[words.index("--") + 1 :]:
            for path in walk.files() if target == "./" else [target]:
                sys.stdout.buffer.writelines(map(os.fsencode, search.report(path)))
    except Refusal as refusal:
        print(refusal, file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
