"""Write: a whole file at once."""

from turnlog.events.settings import ToolSpec
from turnlog.tools.builtin.changes import Change, FileChanger, FileInput
from turnlog.tools.builtin.text import Format, in_terms_of

_NEWLINES = {"\r\n": "CRLF", "\r": "CR"}


class WriteInput(FileInput):
    content: str


class Write(FileChanger[WriteInput]):
    Input = WriteInput
    spec = ToolSpec("Write", "builtin", inspects=True, reconciles=True)
    replaces_all = True
    description = (
        "Create a file, with any missing folders, or replace all of one that you have read. A replaced file keeps "
        "its encoding and line endings. To change part of a file, use Edit."
    )

    def change(self, args: WriteInput, old: bytes | None) -> Change:
        report = f"{'Created' if old is None else 'Replaced'} {args.file_path}"
        if not old or (stored := Format.of(old)).binary:
            return Change(args.content.encode(), f"{report}.")
        text = in_terms_of(stored.decode(old), args.content.removeprefix("\ufeff") if stored.bom else args.content)
        if stored.newline in _NEWLINES and "\n" in text and "\r" not in text:
            text = text.replace("\n", stored.newline)
            report += f", keeping its {_NEWLINES[stored.newline]} line endings"
        return Change(stored.encode(text), f"{report}.")
