"""Tracks which variables are harmless to set, and which have a known value."""

import re
from collections import defaultdict

from turnlog.tools.shell.nodes import NUMBER, Effort
from turnlog.tools.shell.words import NAME, is_plain_sum

# An allow rule looks past these, since no program loads or runs what they hold.
_SAFE = re.compile(
    "CI|NODE_ENV|NO_COLOR|FORCE_COLOR|CLICOLOR|COLUMNS|LINES|RUST_BACKTRACE|RUST_LOG|GOOS|GOARCH|CGO_ENABLED|"
    "PYTHONUNBUFFERED|PYTHONDONTWRITEBYTECODE|PYTHONHASHSEED|LANG|LC_(?:ALL|COLLATE|CTYPE|TIME|NUMERIC)|TZ|TERM"
)
# These change how the shell reads later words, or hold code for it.
_STEERING = re.compile(
    "HOME|PWD|OLDPWD|CDPATH|GLOBIGNORE|EXECIGNORE|ENV|SHELLOPTS|POSIXLY_CORRECT|PS[0-4]|PROMPT_COMMAND|BASH.*"
)
# The shell gives these values of its own.
_SHELLS_OWN = re.compile(
    "_.*|REPLY|OPT.*|S?RANDOM|SECONDS|LINENO|EPOCH.*|E?UID|PPID|GROUPS|PIPESTATUS|FUNCNAME|DIRSTACK|HISTCMD|MAPFILE"
)
_EVALUATED_SUBSCRIPT = re.compile(r"\w\[[^\]]{0,200}(?:\$\(|`)")


def is_safe_prefix(name: str, value: str) -> bool:
    return bool(_SAFE.fullmatch(name) and re.fullmatch(r"[\w.,=@+-]*", value))


def is_own(name: str) -> bool:
    """Says whether only the command line would read the variable. Programs read upper-case names."""
    return bool(re.fullmatch("[a-z][a-z0-9_]*", name)) and not re.search("proxy|^npm_|^histchars|^auto_resume", name)


class Variables:
    """Holds the values of variables that are set in one place only. `settled` checks that at the end."""

    def __init__(self, home: str, effort: Effort, trusting: bool) -> None:
        self._effort, self._trusting = effort, trusting
        self.inherited = {"HOME": home}
        self.known = dict(self.inherited)
        self.splits_as_usual = trusting
        self._setters: dict[str, set[object]] = defaultdict(set)
        self._textual: set[str] = set()  # some value may not be a number
        self._summed: set[str] = set()
        self._bound: set[str] = set()
        self._anything_set = False

    def set(self, name: str, setter: object, value: str) -> None:
        self._setters[name].add(setter)
        if not re.fullmatch(f"-?[0-9{NUMBER}]*", value):
            self._textual.add(name)
        if _STEERING.fullmatch(name):
            self._effort.doubt(f"it sets {name}")
        self.check_subscripts(value)

    def set_anything(self) -> None:
        self._anything_set = True

    def bind(self, name: str, value: str | None) -> None:
        self.known.pop(name, None)
        if self._trusting and value is not None and not _SHELLS_OWN.fullmatch(name):
            self.known[name] = value
            self._bound.add(name)

    def check_subscripts(self, text: str) -> None:
        if _EVALUATED_SUBSCRIPT.search(text):
            self._effort.doubt("a subscript may run commands")

    def sum(self, text: str) -> None:
        """Records the variables in arithmetic, since bash evaluates their values and a subscript can run a command."""
        names = set(re.findall(rf"(?<!\w)(?<!\{{#){NAME}", text)) - {"RANDOM", "SECONDS"}
        self._summed |= names
        if not is_plain_sum(text):
            self._effort.doubt("its arithmetic may run commands")
        if re.search(r"\+\+|--|<<=|>>=|(?<![=!<>])=(?!=)", text):
            for name in sorted(names):
                self.set(name, text, NUMBER)
                if not is_own(name):
                    self._effort.doubt(f"it sets {name}")

    def settled(self) -> bool:
        """Says whether the values that were taken as known really were."""
        numbers = {name for name in self._setters if not _SHELLS_OWN.fullmatch(name)} - self._textual
        if self._summed - numbers or (self._summed and self._anything_set):
            self._effort.doubt("its arithmetic may run commands")
        changed = self._anything_set or any(len(self._setters[name]) > 1 for name in self._bound)
        return not self._trusting or not ("IFS" in self._setters or (self._bound and changed))
