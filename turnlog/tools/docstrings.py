"""Splits a function's docstring into the tool's description and a note for each parameter."""

import re
from collections.abc import Collection

_HEADING = re.compile(r"(Args|Arguments|Param(eter)?s|(Keyword|Other) (Args|Arguments|Param(eter)?s)):?", re.IGNORECASE)
_UNDERLINE = re.compile(r"-{3,}")
_FIELD = re.compile(r"[:@](param|parameter|arg|argument|key|keyword|type)\s[^:]*?(\w+):.*")
_ENTRY = re.compile(r"\**(\w+)\s*([(:].*)?")


def read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """Knows the Google, NumPy, Sphinx and Epydoc styles. All but the parameters' notes stays in the description."""
    if "\n" not in text:
        return text, {}
    import docstring_parser

    try:
        parsed = docstring_parser.parse(text)
    except IndexError:  # its Sphinx reader fails on a line that begins with two colons
        return text, {}
    notes = {param.arg_name.lstrip("*"): param.description for param in parsed.params if param.description}
    if not notes:
        return text, {}
    rest = _without_notes(text, {param.arg_name.lstrip("*") for param in parsed.params})
    opening = (parsed.description or "").strip()
    return opening if rest.split() == opening.split() else rest, notes


def _without_notes(text: str, names: Collection[str]) -> str:
    lines, kept = text.splitlines(), list[str]()
    in_section, note_depth = False, None
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        words, depth = line.strip(), len(line) - len(line.lstrip())
        if note_depth is not None and (depth > note_depth or not words):
            continue
        if note_depth is not None:
            kept.append("")
        note_depth = None
        underlined = bool(_UNDERLINE.fullmatch(following.strip()))
        field, entry = _FIELD.fullmatch(words), _ENTRY.fullmatch(words)
        if _HEADING.fullmatch(words) and (underlined or words.endswith(":")):
            in_section = True
        elif (field and field[2] in names) or (in_section and entry and entry[1] in names):
            note_depth = depth
        elif not (in_section and _UNDERLINE.fullmatch(words)):
            in_section = in_section and not (underlined or (depth == 0 and words.endswith(":")))
            kept.append(line)
    return re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip()
