"""Grep: ripgrep, or a stand-in for it, in two passes.

The first finds the files that match, on every core. They are sorted, and those that the rules deny are dropped.
The second takes lines from as few of the rest as the page needs. So no denied line is ever in hand, pages follow
one another in a fixed order, and a pattern that matches everything costs little more than one that does not.
"""

import os
import re
import shutil
import stat
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from itertools import islice
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, field

from turnlog.actors import processes
from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.tool import Inspection, StructTool, ToolError
from turnlog.actors.masking import Masker
from turnlog.events.permissions import Reach, may_read
from turnlog.events.settings import ToolSpec
from turnlog.tools.builtin import files, paths

ENTRIES_BY_DEFAULT = 250
LINE_CHARS_MAX = 500
OUTPUT_BYTES_MAX = 64 << 20
_BATCHES = (16, 128)  # files in the second pass's first run, and in each later one
_NOTE_CHARS = 100
_STARTUP_VARIABLES = ("HOME", "PYTHONHOME", "LD_LIBRARY_PATH")
_PLACE = re.compile(r"[:-](\d+[:-])?")  # between a line and its file's name
_SKIPPED = (".git", ".hg", ".svn", ".jj")

Match = tuple[str, str]  # a file as the model will see it, and its count if that was asked for
Lines = Annotated[int, Meta(ge=0, le=1000)]
Line = Annotated[str, Meta(max_length=8192)]


class GrepInput(msgspec.Struct, forbid_unknown_fields=True):
    pattern: Annotated[Line, Meta(min_length=1, description="A regular expression, in ripgrep's syntax.")]
    path: Annotated[str, Meta(description="A file or a folder. The working folder unless given.")] = ""
    glob: Annotated[Line, Meta(description="Only these files: `*.py`, `*.{ts,tsx}`, `!*.lock`.")] = ""
    type: Annotated[Line, Meta(description="Only this ripgrep file type: py, js, rust.")] = ""
    output_mode: Literal["files_with_matches", "content", "count"] = "files_with_matches"
    ignore_case: Annotated[bool, Meta(description="Ignore letter case.")] = field(default=False, name="-i")
    numbered: Annotated[bool, Meta(description="Show line numbers.")] = field(default=True, name="-n")
    only_matching: Annotated[bool, Meta(description="Show only what matched.")] = field(default=False, name="-o")
    after: Annotated[Lines, Meta(description="Lines to show after a match.")] = field(default=0, name="-A")
    before: Annotated[Lines, Meta(description="Lines to show before it.")] = field(default=0, name="-B")
    around: Annotated[Lines, Meta(description="Lines to show on both sides.")] = field(default=0, name="-C")
    context: Annotated[Lines, Meta(description="The same as -C.")] = 0
    head_limit: Annotated[int, Meta(ge=0, description="The most entries to show. 0: all that fit.")] = (
        ENTRIES_BY_DEFAULT
    )
    offset: Annotated[int, Meta(ge=0, le=1_000_000, description="Entries to skip.")] = 0
    multiline: Annotated[bool, Meta(description="Let a match span lines, and `.` match a line break.")] = False


class Grep(StructTool[GrepInput]):
    Input = GrepInput
    spec = ToolSpec("Grep", "builtin", read_only=True, inspects=True)
    description = (
        "Search the contents of files with ripgrep. It lists the files that match; set output_mode to `content` "
        "for the lines themselves, or `count`. Git-ignored and binary files are skipped."
    )
    timeout_s = 60.0

    async def inspect(self, args: GrepInput, call: CallContext) -> Inspection:
        if "\0" in args.pattern + args.glob + args.type:
            raise ToolError("The input contains a NUL character. In a pattern, write it as \\x00.")
        root = await call.in_thread(paths.locate, args.path, call)
        return paths.inspection(Reach(reads=(root,)), call, path=root.path)

    async def run(self, args: GrepInput, call: CallContext) -> str:
        search = await call.in_thread(_Search, args, call)
        shown_max = min(args.head_limit or call.result_chars_max, call.result_chars_max // 2)
        wanted = args.offset + shown_max + 1
        matches = await search.matching_files()
        if args.output_mode == "content":
            entries = await search.lines(matches, wanted)
            if args.offset:  # a private key's first line may be on an earlier page
                entries[args.offset :] = await call.in_thread(_masked_from, entries, args.offset, call.masker)
        elif args.output_mode == "count":
            counts = await call.in_thread(_take, matches, None)
            total = f"[{sum(int(count) for _, count in counts):,} matching lines in {len(counts):,} files.]"
            entries = [f"{name}:{count}" for name, count in counts[:wanted]]
            return _page(entries, args.offset, shown_max, call.result_chars_max) + f"\n{total}" * (len(counts) > 1)
        else:
            entries = [name for name, _ in await call.in_thread(_take, matches, wanted)]
        return _page(entries, args.offset, shown_max, call.result_chars_max)


class _Search:
    def __init__(self, args: GrepInput, call: CallContext) -> None:
        """Prepares a search. Blocks."""
        self._args, self._call = args, call
        self._program, self._env = _searcher(call.env)
        self._cwd = os.path.realpath(call.cwd)
        self._root = paths.judged(args.path, call)
        with paths.explaining("search", self._root.path):
            self._is_folder = stat.S_ISDIR((status := os.stat(self._root.real)).st_mode)
            if not self._is_folder:
                files.require_regular(status)
            if not os.access(self._root.real, os.R_OK):
                raise PermissionError("permission denied")

    async def matching_files(self) -> Iterator[Match]:
        """Finds the files that match. Reading the iterator blocks, so do that on a thread."""
        args = self._args
        globs = args.glob.split(",") if "{" not in args.glob else [args.glob]
        options = [
            *(f"--glob={glob.strip().removeprefix('./')}" for glob in globs if glob.strip()),
            *(f"--glob=!{name}" for name in _SKIPPED),
            *([f"--type={args.type}"] if args.type else []),
            "--count" if args.output_mode == "count" else "--files-with-matches",
            "--hidden",
            "--null",
        ]
        folder, name = (self._root.real, "") if self._is_folder else os.path.split(self._root.real)
        output = await self._run(options, [f"./{name}"], folder)
        if output.dropped:
            raise ToolError("Too many files match to list them. Use a narrower path or glob.")
        return self._readable(output.data)

    def _readable(self, listing: bytes) -> Iterator[Match]:
        if self._args.output_mode == "count":
            found = re.findall(r"([^\0]+)\0(\d+)\r?\n", os.fsdecode(listing))
        else:
            found = [(name, "") for name in os.fsdecode(listing).split("\0")[:-1]]
        for name, count in sorted(found):
            file = paths.below(self._root, name.removeprefix("./")) if self._is_folder else self._root
            if may_read(self._call.policy, file, self._root):
                yield paths.shortened(file.real, self._cwd), count

    async def lines(self, matches: Iterator[Match], wanted: int) -> list[str]:
        args, found = self._args, list[str]()
        around = args.around or args.context
        before, after = args.before or around, args.after or around
        columns = LINE_CHARS_MAX + self._call.masker.context_chars
        options = [
            *(f"--before-context={before}", f"--after-context={after}", f"--max-count={wanted}"),
            *(f"--max-columns={columns}", "--max-columns-preview", "--no-heading", "--threads=1"),
            "--line-number" if args.numbered else "--no-line-number",
            *(["--only-matching"] if args.only_matching else []),
        ]
        while len(found) < wanted and (batch := await self._call.in_thread(_take, matches, _BATCHES[bool(found)])):
            output = await self._run(options, names := [name for name, _ in batch], self._cwd)
            found += ["--"] if found and (before or after) else []
            found += await self._call.in_thread(self._first_lines, output.data, wanted - len(found), names)
            if output.dropped and len(found) < wanted:
                if len(found) > args.offset + self._call.result_chars_max // LINE_CHARS_MAX:  # a page of long lines
                    break
                raise ToolError("That offset is too far into the results. Use a narrower pattern, path or glob.")
        return found

    def _first_lines(self, output: bytes, count: int, names: list[str]) -> list[str]:
        lines = [processes.as_text(line.rstrip(b"\r")) for line in output.split(b"\n", count)[:-1]]
        for at, line in enumerate(lines):
            if len(line) > LINE_CHARS_MAX:
                place = _PLACE.match(line, max((len(name) for name in names if line.startswith(name)), default=0))
                cut = LINE_CHARS_MAX + (place.end() if place else 0)
                if rest := line[cut:]:
                    lines[at] = f"{self._call.masker.excerpt('', line[:cut], rest)} [... omitted end of long line]"
        return lines

    async def _run(self, options: list[str], targets: list[str], cwd: str) -> processes.Capture:
        args = self._args
        # Each value is joined to its option, and the files follow `--`, so none can be taken for an option.
        argv = [
            *(*self._program, "--no-config", "--no-messages", "--no-ignore-messages", "--color=never"),
            *("--with-filename", "--crlf", f"--regexp={args.pattern}", *options),
            *(["--ignore-case"] if args.ignore_case else []),
            *(["--multiline", "--multiline-dotall"] if args.multiline else []),
            *("--", *targets),
        ]
        with paths.explaining("run", argv[0]):
            done = await processes.run(argv, cwd=cwd, env=self._env, timeout_s=None, output_bytes_max=OUTPUT_BYTES_MAX)
        # When they are silent, 1 means no match, and 2 that some file could not be opened.
        if done.code and (done.code not in (1, 2) or done.stderr.total):
            raise ToolError(f"The search failed: {done.stderr.text().strip() or f'ripgrep ended with {done.code}'}")
        return done.stdout


@cache
def ripgrep() -> str | None:
    return shutil.which("rg", path=os.pathsep.join(filter(os.path.isabs, os.get_exec_path())))


def _searcher(env: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    """Returns the search program's arguments and its environment."""
    if program := ripgrep():
        return [program], env
    # A search needs no approval, so nothing in the project or the session's variables may choose what is imported.
    specs = filter(None, map(find_spec, ("bracex", "pathspec")))
    libraries = {os.path.dirname(os.path.dirname(spec.origin)) for spec in specs if spec.origin}
    kept = {name: value for name, value in os.environ.items() if name in _STARTUP_VARIABLES}
    script = os.path.join(os.path.dirname(__file__), "plain_grep.py")
    return [sys.executable, "-PSXutf8", script], kept | {"PYTHONPATH": os.pathsep.join(libraries)}


def _take(matches: Iterator[Match], count: int | None) -> list[Match]:
    return list(islice(matches, count))


def _masked_from(lines: list[str], offset: int, masker: Masker) -> list[str]:
    before, rest = ("".join(f"{line}\n" for line in part) for part in (lines[:offset], lines[offset:]))
    return masker.excerpt(before, rest, "").split("\n")[:-1]


def _page(entries: list[str], offset: int, entries_max: int, chars_max: int) -> str:
    if len(entries) <= offset:
        return f"There are only {len(entries)} entries, so none is left at that offset." if entries else "No matches."
    shown, room = list[str](), chars_max - 2 * _NOTE_CHARS
    for entry in entries[offset : offset + entries_max]:
        if (room := room - len(entry) - 1) < 0 and shown:
            break
        shown.append(entry)
    if (following := offset + len(shown)) < len(entries):
        shown.append(f"[There are more. Use offset={following} for the next ones, or narrow the search.]")
    return "\n".join(shown)
