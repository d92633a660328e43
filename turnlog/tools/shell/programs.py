"""Describes what well-known programs do with their arguments.

Each function records the paths that a call uses, and returns its effect. "reads" is a promise that the call can do
nothing else, so it needs every option to be one that is listed here.
"""

import os
import re
from collections.abc import Callable
from functools import partial

from turnlog.events.permissions.types import Effect, How
from turnlog.tools.shell.folder import Folder
from turnlog.tools.shell.git import git
from turnlog.tools.shell.nodes import UNKNOWN, is_known
from turnlog.tools.shell.options import Options, read_options
from turnlog.tools.shell.sed import only_prints

Program = Callable[[list[str], Folder], Effect]

_LS = (
    "1aAbBcCdfFgGhHiklmnNopqQrRsStuUvxX --all --almost-all --classify --color? --directory --full-time --inode "
    "--group-directories-first --human-readable --recursive --reverse --size --sort= --time= --time-style= --ignore="
)
_CAT = "AbeEnstTuv --number --number-nonblank --show-all --show-ends --show-tabs --squeeze-blank"
_HEAD = "# qvz nc= --bytes= --lines= --quiet --verbose"
_WC = "clLmw --bytes --chars --lines --max-line-length --words"
_STAT = "Lt c= --dereference --format= --printf= --terse"
_DU = "abchkmsSx d= --all --apparent-size --bytes --exclude= --human-readable --max-depth= --summarize --total"
_GREP = (
    "# abcEFGhHiIlLnoPqrRsvwxzZ ABCefm= --after-context= --before-context= --context= --color? --colour? --count "
    "--exclude= --exclude-dir= --include= --extended-regexp --fixed-strings --perl-regexp --file= --regexp= "
    "--files-with-matches --files-without-match --ignore-case --invert-match --line-buffered --line-number "
    "--line-regexp --max-count= --no-filename --with-filename --no-messages --null --only-matching --quiet "
    "--recursive --dereference-recursive --text --word-regexp --binary-files="
)
_DIFF = (
    "abBcdiNpqrstuwy CUWx= --brief --color? --context? --unified? --exclude= --ignore-all-space --ignore-blank-lines "
    "--ignore-case --ignore-space-change --new-file --recursive --side-by-side --strip-trailing-cr --text "
    "--suppress-common-lines"
)
_CUT = "nsz bcdf= --bytes= --characters= --delimiter= --fields= --complement --only-delimited --output-delimiter="
_NL = "p bdfhilnsvw= --body-numbering= --number-format= --number-separator= --number-width= --starting-line-number="
_SORT = (
    "bcCdfghiMmnrRsuVz kt= --key= --field-separator= --ignore-case --numeric-sort --general-numeric-sort --reverse "
    "--human-numeric-sort --version-sort --stable --unique --zero-terminated"
)
_UNIQ = "cdDiuz fsw= --count --repeated --ignore-case --unique --skip-fields= --skip-chars= --check-chars="
_DATE = "uR I? dr= --date= --reference= --utc --universal --iso-8601? --rfc-3339= --rfc-email"
_SED = "nErsuz ef= i? --expression= --file= --quiet --silent --regexp-extended --separate --null-data"
_RG = (
    "0.abcFHiIlnNopPqsSuUvwx ABCdefgmMrtT= --after-context= --before-context= --context= --color= --column --count "
    "--count-matches --case-sensitive --ignore-case --smart-case --file= --regexp= --files --files-with-matches "
    "--files-without-match --fixed-strings --glob= --iglob= --type= --type-not= --heading --no-heading --hidden --json "
    "--invert-match --line-number --no-line-number --line-regexp --word-regexp --max-columns= --max-count= "
    "--max-depth= --multiline --multiline-dotall --no-filename --with-filename --no-ignore --no-ignore-vcs "
    "--no-messages --null --only-matching --pcre2 --quiet --replace= --sort= --stats --text --trim --vimgrep"
)
_COPY = "afinprRuvT t= --archive --force --no-clobber --recursive --target-directory= --no-target-directory --verbose"


def _promise(effect: Effect, options: Options) -> Effect:
    return effect if options.understood else "runs"


def _silent(args: list[str], folder: Folder) -> Effect:
    return "reads"


def _plain(spec: str, how: How, default: str, args: list[str], folder: Folder) -> Effect:
    options = read_options(spec, args)
    paths = [path for path in options.operands if path != "-" or how == "list"]
    folder.use(how, paths or ([default] if default else []))
    _name_values(options, args, folder)
    return _promise("reads", options)


def _name_values(options: Options, args: list[str], folder: Folder) -> None:
    """Records the values that may name a file: those of unknown options and, for BSD, any after an operand."""
    if not options.understood:
        folder.name(value for _, value in options.given)
    elif options.operands:
        late = set(args[args.index(options.operands[0]) :])
        folder.name(value for _, value in options.given if value in late and folder.is_file(value))


def _which(args: list[str], folder: Folder) -> Effect:
    options = read_options("as", args)
    folder.use("list", (name for name in options.operands if "/" in name))
    return _promise("reads", options)


def _grep(args: list[str], folder: Folder) -> Effect:
    options = read_options(_GREP, args)
    files = options.operands if options.has("-e", "-f", "--regexp", "--file") else options.operands[1:]
    follows = options.has("-R", "--dereference-recursive")
    recursive = follows or options.has("-r", "--recursive")
    folder.use("read", (path for path in options.values("-f", "--file") if path != "-"))
    if recursive or not options.understood:  # `-d recurse` and `--rec` recurse too
        may_recurse = recursive or any(name == "-d" or name.startswith(("--rec", "--d")) for name, _ in options.given)
        folder.use("scan", [path for path in files if path != "-"] or (["."] if may_recurse and not files else []))
    else:
        folder.use("read", (path for path in files if path != "-"))
    if follows or any(UNKNOWN in arg for arg in args):  # an unknown word may be several, and any may be a file
        folder.use("read", [UNKNOWN])
    _name_values(options, args, folder)
    return _promise("reads", options)


def _diff(args: list[str], folder: Folder) -> Effect:
    options = read_options(_DIFF, args)
    folder.use("scan", (path for path in options.operands if path != "-"))
    if any(map(folder.is_folder, options.operands)):  # it follows the links that it finds there
        folder.use("read", [UNKNOWN])
    _name_values(options, args, folder)
    return _promise("reads", options)


def _test(args: list[str], folder: Folder) -> Effect:
    """Records the files that `test` looks at, since its answer tells whether they exist."""
    for before, word, after in zip(["", *args], args, [*args[1:], ""], strict=False):
        if re.fullmatch("-[a-hkprsuwxGLNOS]", before) or {before, after} & {"-nt", "-ot", "-ef"}:
            folder.use("list", [word])
    return "runs" if {"-v", "-R"} & set(args) else "reads"


def _mkdir(args: list[str], folder: Folder) -> Effect:
    options = read_options("pv --parents --verbose", args)
    folder.use("edit", options.operands)
    folder.made += [use.place for use in folder.uses if use.place and use.how == "edit"]
    detours = any(".." in re.sub(r"^(?:\.\./)*", "", path).split("/") for path in options.operands)
    return "runs" if detours else _promise("files", options)  # `mkdir -p ../a/../here/b` also makes `../a`


def _touch(args: list[str], folder: Folder) -> Effect:
    options = read_options("acm dt= --no-create --date=", args)
    folder.use("edit", options.operands)
    return _promise("files", options)


def _transfer(name: str, args: list[str], folder: Folder) -> Effect:
    """Records the sources and destinations of cp, mv and ln."""
    options = read_options(_COPY, args)
    targets = options.values("-t", "--target-directory")
    alone = name == "ln" and len(options.operands) == 1
    *sources, target = [*options.operands, *(targets[-1:] or (["."] if alone or not options.operands else []))]
    whole = options.has("-T", "--no-target-directory")
    merges = False
    for source in sources:
        if name == "ln":
            folder.name([source])
        else:
            folder.use("scan", [source])
        if name == "mv":
            folder.use("sweep", [source])
        within = os.path.join(target, os.path.basename(source.rstrip("/")))
        if whole or folder.is_file(target):
            arrivals = [target]
        else:  # a folder that is missing now may have been made by then
            arrivals = [within] if folder.is_folder(target) else [target, within]
        start = folder.absolute(source) or ""
        plain_file = name != "ln" and os.path.isfile(start) and not os.path.islink(start)
        folder.use("edit" if plain_file or name == "ln" else "sweep", arrivals)
        placed = folder.locate_all(arrivals)
        folder.overwrites += placed if name != "ln" and not options.has("-n", "--no-clobber") else []
        folder.moved_to += placed if name == "mv" else []
        if not plain_file:
            folder.arrivals += [found.real for found in placed]
            merges |= name == "cp" and folder.exists(arrivals[0])  # it would write through the links that are there
    return "runs" if merges or name == "ln" else _promise("files", options)


def _operands(args: list[str]) -> list[str]:
    return read_options("", args).operands


def _writer(args: list[str], folder: Folder) -> Effect:
    recursive = any(re.match(r"-[a-zA-Z]*[rR]|--r", arg) for arg in args)
    folder.use("sweep" if recursive else "edit", _operands(args))
    return "runs"


def _reader(how: How, args: list[str], folder: Folder) -> Effect:
    folder.use_existing(how, _operands(args))
    folder.name(args)
    return "runs"


def _converter(how: How, args: list[str], folder: Folder) -> Effect:
    """Records the operands of a program that reads some of them and may write others."""
    folder.use_existing(how, _operands(args))
    return other(args, folder)


def _sort(args: list[str], folder: Folder) -> Effect:
    if read_options(_SORT, args).understood:
        return _plain(_SORT, "read", "", args, folder)
    folder.use("edit", read_options(f"{_SORT} o= --output=", args).values("-o", "--output"))
    return _converter("read", args, folder)


def _uniq(args: list[str], folder: Folder) -> Effect:
    """Records its input and its output, which is the second operand. To BSD, even an option there is one."""
    options = read_options(_UNIQ, args, leading=True)
    if options.understood and len(options.operands) <= 1:
        return _plain(_UNIQ, "read", "", args, folder)
    return _converter("read", args, folder)


def _date(args: list[str], folder: Folder) -> Effect:
    options = read_options(_DATE, args)
    if not options.understood or not all(word.startswith("+") for word in options.operands):  # it may set the clock
        return other(args, folder)
    folder.use("list", options.values("-r", "--reference"))
    return "reads"


def _filter(args: list[str], folder: Folder) -> Effect:
    """Records the files of awk and the like, whose first operand is a program."""
    options = read_options("efF= v=", args)
    files = options.operands if options.has("-e", "-f", "--expression", "--file") else options.operands[1:]
    folder.use_existing("read", [*options.values("-f", "--file"), *files])
    folder.name(options.operands[:1])
    if any(name == "-i" or name.startswith("--in") for name, _ in options.given):  # in place
        folder.give(files)
    return "runs"


def _sed(args: list[str], folder: Folder) -> Effect:
    options = read_options(_SED, args)
    scripted = options.has("-e", "-f", "--expression", "--file")
    files = options.operands if scripted else options.operands[1:]
    scripts = options.values("-e", "--expression") if scripted else options.operands[:1]
    # BSD takes the first operand for the script even if `-e` follows it.
    in_order = not (scripted and files) or args[-len(files) :] == files
    if any(name == "-i" or name.startswith("--i") for name, _ in options.given):
        folder.use("edit", filter(None, files))
    elif options.understood and in_order and not options.has("-f", "--file") and all(map(only_prints, scripts)):
        folder.use("read", (path for path in files if path != "-"))
        return "reads"
    return _filter(args, folder)


def _rg(args: list[str], folder: Folder) -> Effect:
    options = read_options(_RG, args)
    if not options.understood:
        return _searcher(args, folder)
    paths = options.operands if options.has("-e", "-f", "--regexp", "--file", "--files") else options.operands[1:]
    folder.use("read", (path for path in options.values("-f", "--file") if path != "-"))
    folder.use("list" if options.has("--files") else "scan", [path for path in paths or ["."] if path != "-"])
    # It drops the `=` of `-f=file`, which we would take for part of the name.
    return "runs" if any(value.startswith("=") for value in options.values("-f")) else "reads"


def _searcher(args: list[str], folder: Folder) -> Effect:
    options = read_options("ABCefgmtT= --glob= --type= --regexp= --file=", args)
    paths = options.operands if options.has("-e", "-f", "--regexp", "--file", "--files") else options.operands[1:]
    how: How = "list" if options.has("--files") else "scan"
    folder.use(how, [path for path in paths if folder.exists(path) or not is_known(path)] or ["."])
    return "runs"


def _tar(args: list[str], folder: Folder) -> Effect:
    packs = "--create" in args or bool(args and re.fullmatch("-?[a-zA-Z]{0,20}c[a-zA-Z]*", args[0]))
    return _converter("scan", args, folder) if packs else other(args, folder)


def _dd(args: list[str], folder: Folder) -> Effect:
    folder.use("read", (arg[3:] for arg in args if arg.startswith("if=")))
    folder.use("edit", (arg[3:] for arg in args if arg.startswith("of=")))
    return "runs"


def other(args: list[str], folder: Folder) -> Effect:
    folder.give(args)
    return "runs"


def _each(names: str, program: Program) -> dict[str, Program]:
    return dict.fromkeys(names.split(), program)


PROGRAMS: dict[str, Program] = {
    **_each("echo pwd true false :", _silent),
    **_each("test [ [[", _test),
    **_each("grep egrep fgrep", _grep),
    "ls": partial(_plain, _LS, "list", "."),
    "du": partial(_plain, _DU, "list", "."),
    "stat": partial(_plain, _STAT, "list", ""),
    "cat": partial(_plain, _CAT, "read", ""),
    "head": partial(_plain, _HEAD, "read", ""),
    "tail": partial(_plain, _HEAD, "read", ""),
    "wc": partial(_plain, _WC, "read", ""),
    "cut": partial(_plain, _CUT, "read", ""),
    "nl": partial(_plain, _NL, "read", ""),
    "sort": _sort,
    "uniq": _uniq,
    "date": _date,
    "sed": _sed,
    "rg": _rg,
    "which": _which,
    "diff": _diff,
    "git": git,
    "mkdir": _mkdir,
    "touch": _touch,
    **{name: partial(_transfer, name) for name in ("cp", "mv", "ln")},
    # The rest always need a rule. We know them so that rules on paths, and the store, hold against them.
    **_each("rm rmdir unlink shred tee truncate chmod chown chgrp", _writer),
    **_each(
        "less more tac rev paste join comm cmp column fold base32 base64 od hexdump strings zcat "
        "md5sum sha1sum sha256sum shasum cksum bat source .",
        partial(_reader, "read"),
    ),
    "xxd": partial(_converter, "read"),
    **_each("zip rsync scp", partial(_converter, "scan")),
    **_each("awk gawk mawk jq yq", _filter),
    **_each("ag ack", _searcher),
    "tar": _tar,
    "dd": _dd,
}
