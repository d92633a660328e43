"""Recognises the git commands that only read, in a repository that does not tell git to run anything."""

import glob
import os
import re
from contextlib import suppress

from turnlog.events.permissions.paths import inside
from turnlog.events.permissions.types import Effect
from turnlog.tools.shell.folder import Folder
from turnlog.tools.shell.nodes import is_known
from turnlog.tools.shell.options import Options, read_options

CONFIG_BYTES_MAX = 1 << 20

_HARMLESS_GLOBALS = ("-C", "-P", "--no-pager", "--no-optional-locks", "--version")
_GLOBALS = "pP Cc= --no-pager --no-optional-locks --version --git-dir= --work-tree= --namespace= --config-env="
_SUMMARIES = ("--stat", "--shortstat", "--numstat", "--name-only", "--name-status", "--quiet", "-s", "--no-patch")
_PATCHES = ("-p", "-u", "-U", "--patch", "--unified", "-S", "-G", "--word-diff", "--color-words", "--check")
_DIFF = (
    "bpRsuwz UMC? SG= --patch --no-patch --unified? --stat? --shortstat --numstat --name-only --name-status --summary "
    "--cached --staged --merge-base --check --quiet --exit-code --diff-filter= --color? --no-color --word-diff? "
    "--color-words? --ignore-all-space --ignore-space-change --ignore-blank-lines --find-renames? --no-renames "
    "--no-ext-diff --no-textconv --minimal --patience --histogram"
)
_WALK = (
    "# iE n= --max-count= --skip= --since= --until= --after= --before= --author= --committer= --grep= --all --not "
    "--branches? --tags? --remotes? --merges --no-merges --first-parent --reverse --topo-order --date-order --oneline "
    "--graph --decorate? --no-decorate --abbrev-commit --abbrev? --pretty? --format? --date= --follow --left-right "
    "--count --parents"
)
_REFS = "--list --contains= --merged= --no-merged= --points-at= --sort= --format= --color? --no-color"
_LOOKING = {
    "status": "bsvz u? --short --branch --porcelain? --long --untracked-files? --ignored? --verbose",
    "diff": _DIFF,
    "log": f"{_DIFF} {_WALK}",
    "show": f"{_DIFF} {_WALK}",
    "rev-list": _WALK,
    "shortlog": f"{_WALK} sne --summary --numbered --email",
    "blame": "elnpstw L= --porcelain --line-porcelain --date=",
    "grep": "cEFhHiIlLnoPqvw ABCe= --cached --count --files-with-matches --ignore-case --line-number --name-only",
    "ls-files": "cdmostz --cached --deleted --modified --others --stage --exclude-standard --error-unmatch",
    "ls-tree": "dlrtz --name-only --long",
    "rev-parse": "q --short? --abbrev-ref? --verify --quiet --show-toplevel --show-prefix --git-dir "
    "--is-inside-work-tree --symbolic-full-name",
    "describe": "--tags --always --long --all --dirty? --abbrev? --exact-match",
    "merge-base": "a --all --is-ancestor --fork-point",
    "branch": f"arv --all --remotes --verbose --show-current {_REFS}",
    "tag": f"l n? {_REFS}",
    "remote": "v --verbose",
    "reflog": _WALK,
    "stash": "",
    "worktree": "--porcelain",
}
# With other operands than these, the command changes something. Branches and tags take patterns after --list.
_OPERANDS = {
    "branch": "",
    "tag": "",
    "remote": "|get-url [^ ]+",
    "reflog": "|show(?: .*)?",
    "stash": "list",
    "worktree": "list",
}
_RUNNING_KEY = re.compile(
    rb"\[\s*include|(?:^|\])\s*(?:fsmonitor|external|textconv|command|clean|smudge|process|program|showsignature"
    rb"|promisor|partialclone|ignorerevsfile|orderfile)\b|%G|%\(\*?signature",
    re.IGNORECASE | re.MULTILINE,
)


def without_globals(args: list[str]) -> list[str]:
    """Drops the options before the subcommand, so that `git -C x push` is seen as a push."""
    options = read_options(_GLOBALS, args, leading=True)
    before = args[: len(args) - len(options.operands)]
    return next(([arg] for arg in before if not is_known(arg)), options.operands)


def implied_options(args: list[str]) -> list[str]:
    """Returns the options that a push's refspecs stand for: `+main` forces, and `:main` deletes."""
    marks = {"+": "--force", ":": "--delete"}
    return [marks[arg[0]] for arg in args if arg[:1] in marks] if "push" in args else []


def git(args: list[str], outer: Folder) -> Effect:
    globals_ = read_options(_GLOBALS, args, leading=True)
    if any(value.lower().startswith("alias.") for value in globals_.values("-c", "--config-env")):
        outer.effort.doubt("it defines a git alias")
    folder = Folder(outer.cwd, outer.effort)
    folder.uses, folder.given = outer.uses, outer.given
    for path in globals_.values("-C"):
        found = folder.locate(path)
        folder.cwd = found.real if found else None
    folder.use("list", ["."])
    command, *rest = globals_.operands or [""]
    if command not in _LOOKING:
        _changing(command, rest, folder)
        return "reads" if args == ["--version"] else "runs"

    options = read_options(_LOOKING[command], rest)
    root = _root(folder.cwd)
    _record(command, options, root, folder)
    lists = command in ("branch", "tag") and options.has("-l", "--list")
    harmless = (
        globals_.understood
        and options.understood
        and all(name in _HARMLESS_GLOBALS for name, _ in globals_.given)
        and (lists or re.fullmatch(_OPERANDS.get(command, "(?s).*"), " ".join(options.operands)))
        and not any(re.search(r"%[-+ ]?G|[(=*-]signature", arg) for arg in rest)  # these formats run gpg
        # Where git and we disagree about which word is a value, an option must not hide there.
        and not any(word.startswith("-") for word in (*options.operands, *(value for _, value in options.given)))
    )
    return "reads" if harmless and root and _runs_nothing(root) else "runs"


def _changing(command: str, args: list[str], folder: Folder) -> None:
    options = read_options("me= --message=", args)
    if command == "clean" and not options.has("-n", "--dry-run"):
        folder.use("sweep", options.operands or ["."])
    record = folder.name if command in ("add", "commit") else folder.give  # these two leave the work tree alone
    record([*options.operands, *(value for name, value in options.given if name not in ("-m", "--message"))])


def _record(command: str, options: Options, root: str | None, folder: Folder) -> None:
    contents = (
        (command in ("diff", "log", "show") and options.has(*_PATCHES))
        or command in ("blame", "grep")
        or (command in ("diff", "show") and not options.has(*_SUMMARIES))
        or (command == "status" and options.has("-v", "--verbose"))
    )
    if command in _OPERANDS and not contents:
        return
    if not options.understood:
        folder.name(value for _, value in options.given)
    if options.separator is None:
        named = options.operands[command == "grep" and not options.has("-e") :]
        paths = [path for path in named if folder.exists(path)]
    else:
        named = paths = options.operands[options.separator :]
    folder.use("history" if contents else "list", paths)
    for name in options.operands if command in ("diff", "show", "grep") else ():
        if path := name.partition(":")[2]:  # as in HEAD:src/a.py
            folder.use("history", [path if path.startswith(("./", "../")) else os.path.join(root or ".", path)])
    if command == "diff":  # paths outside a repository are compared as they are on the disk
        tracked = root and all((found := folder.locate(path)) and inside(found.real, root) for path in paths)
        folder.use("scan", [] if tracked and not options.has("--no-index") else paths)
    # `show` prints a blob that is given by its hash whatever paths follow, and whatever summary is asked for.
    narrowed = paths and command != "status" and not any(re.search(r"[:*?\[]", path) for path in named)
    if (contents and not narrowed) or (command == "show" and options.operands):
        folder.use("history", ["." if command == "grep" and not named else root or "."])
    elif not contents and any(re.match(":|.*:$", name) for name in options.operands):
        folder.use("list", [root or "."])


def _root(cwd: str | None) -> str | None:
    """Returns the top of the work tree, or None if git would first find a bare repository, which an edit can make."""
    folder = cwd and os.path.realpath(cwd)
    while folder:
        if os.path.lexists(os.path.join(folder, ".git")):
            return folder
        if os.path.lexists(os.path.join(folder, "HEAD")) or folder == "/":
            break
        folder = os.path.dirname(folder)
    return None


def _runs_nothing(root: str) -> bool:
    """Says whether the repository's settings and hooks name no program. The user's global ones are trusted."""
    with suppress(OSError, ValueError):
        own = os.path.join(root, ".git")
        linked = os.path.isfile(own)
        if linked:
            own = os.path.join(root, os.fsdecode(_read(own)).removeprefix("gitdir:").strip())
        common = os.path.join(own, os.fsdecode(_read(os.path.join(own, "commondir"))).strip())
        config = _read(os.path.join(common, "config")) + b"\n" + _read(os.path.join(own, "config.worktree"))
        modules = [_read(path) for path in glob.glob(os.path.join(glob.escape(common), "modules/*/config"))]
        moved = re.findall(rb'(?i)hookspath\s*=[ \t"]*([^"\r\n]*)', config)
        hooks = [os.path.join(common, "hooks"), *(os.path.join(root, os.fsdecode(path).strip()) for path in moved)]
        return (
            os.path.isfile(os.path.join(own, "HEAD"))  # or git passes it by, and looks further
            and os.path.isdir(os.path.join(common, "objects"))
            and not any(map(_RUNNING_KEY.search, (config, *modules)))
            and (linked or not re.search(rb"(?i)\bworktree\s*=", config))
            and not any(os.path.lexists(os.path.join(folder, "post-index-change")) for folder in hooks)
        )
    return False


def _read(path: str) -> bytes:
    if not os.path.lexists(path):
        return b""
    if not os.path.isfile(path) or os.path.getsize(path) > CONFIG_BYTES_MAX:
        raise ValueError(path)
    with open(path, "rb") as file:
        return file.read()
