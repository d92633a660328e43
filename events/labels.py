"""Labels: the names and values that a session is created with, such as its tenant. They never change."""

import difflib
import re
from collections.abc import Collection, Mapping

from turnlog.events.content import Content, clean
from turnlog.events.errors import ConfigError, Refused

Labels = Mapping[str, str]
LABELS_MAX = 32
VALUE_CHARS_MAX = 256
OWNER = "turnlog/owner"  # the label that names the user whose session it is
REDACTED = "[redacted]"  # what a redaction leaves in place of the text, in a label as anywhere else
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_./-]{0,62}")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ufeff]")


class LabelConflict(Refused):
    """The session exists, and lacks a label that the caller gave. The message does not say what it has."""

    def __init__(self, session: str, name: str, value: str) -> None:
        super().__init__(f"session {session} was not created with the label {name}={value}, and labels cannot change")


def checked_labels(given: Labels | None) -> dict[str, str]:
    """Returns the labels in the order of their names, or raises `ConfigError`."""
    if given is None:
        return {}
    if not isinstance(given, Mapping) or len(given) > LABELS_MAX:
        raise ConfigError(f'labels must be a mapping of at most {LABELS_MAX} names, such as {{"tenant": "acme"}}')
    for name, value in given.items():
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise ConfigError(f"{name!r:.80} cannot name a label: use a letter, then up to 62 letters, digits and _./-")
        if not isinstance(value, str) or not 0 < len(value) <= VALUE_CHARS_MAX:
            raise ConfigError(f"the label {name} must be a string of 1 to {VALUE_CHARS_MAX} characters")
        if value != clean(value).strip() or _CONTROL.search(value):  # it would look like another, and not match it
            raise ConfigError(f"the label {name} must be plain text on one line, with no space at either end")
    return dict(sorted(given.items()))


def parse_label(text: str) -> tuple[str, str]:
    """Reads NAME=VALUE."""
    name, equals, value = text.partition("=")
    if not equals:
        raise ConfigError(f"a label is written NAME=VALUE, not {text!r:.80}")
    [label] = checked_labels({name.strip(): value.strip()}).items()
    return label


def near_miss(text: str, known: Collection[str]) -> str:
    """Returns the known name or value that `text` may be a misspelling of, or "". Another number is no misspelling."""
    if text in known:
        return ""
    digits = re.sub(r"\D", "", text)
    alike = {one.casefold(): one for one in sorted(known) if re.sub(r"\D", "", one) == digits}
    return next((alike[close] for close in difflib.get_close_matches(text.casefold(), alike, 1, cutoff=0.75)), "")


def format_labels(labels: Labels) -> str:
    return ", ".join(f"{name}={value}" for name, value in labels.items())


def require_labels(session: str, found: Labels, given: Labels | None) -> None:
    """Raises `LabelConflict` unless the session has every label that was given."""
    for name, value in (given or {}).items():
        if found.get(name) != value:
            raise LabelConflict(session, name, value)


def as_content(labels: Labels | None) -> Content | None:
    return Content.of(labels) if labels else None
