"""Detects a text file's encoding and line endings, which Read hides from the model and a change must keep.

Text is UTF-8 unless a byte order mark says otherwise. No other encoding is guessed at: a byte that does not
decode is shown as an escape such as `\\xe9`, and that escape in a change stands for the byte again.
"""

import codecs
import re
from dataclasses import dataclass

from turnlog.actors.executor.tool import ToolError

SNIFF_BYTES = 1 << 16
_BOMS = {  # the UTF-32 marks first, since one begins with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
    b"": "utf-8",
}
_UNDECODED = re.compile("[\udc80-\udcff]")  # what `surrogateescape` makes of such bytes
_ESCAPE = re.compile(r"\\x([89a-f][0-9a-f])")


@dataclass(frozen=True, slots=True)
class Format:
    bom: bytes
    codec: str
    newline: str  # the commonest line ending
    binary: bool

    @classmethod
    def of(cls, data: bytes) -> "Format":
        bom = next(bom for bom in _BOMS if data.startswith(bom))
        head = data[len(bom) : SNIFF_BYTES].decode(_BOMS[bom], "replace")
        newline = "\n"
        if 2 * head.count("\r\n") > head.count("\n"):
            newline = "\r\n"
        elif "\r" in head and "\n" not in head:
            newline = "\r"
        return cls(bom, _BOMS[bom], newline, "\0" in head)

    @property
    def errors(self) -> str:
        return "surrogateescape" if self.codec == "utf-8" else "replace"

    def decode(self, data: bytes) -> str:
        """Decodes the file so that `encode` gives the same bytes back."""
        text = data[len(self.bom) :].decode(self.codec, self.errors)
        if self.codec != "utf-8" and self.encode(text) != data:
            raise ToolError(f"The file is marked as {self.codec} but is not valid, so it was left as it is.")
        return text

    def encode(self, text: str) -> bytes:
        return self.bom + text.encode(self.codec, self.errors)


def has_undecoded(text: str) -> bool:
    return not text.isascii() and _UNDECODED.search(text) is not None


def escaped(text: str) -> str:
    return _UNDECODED.sub(lambda found: f"\\x{ord(found[0]) & 0xFF:02x}", text).replace("\0", "␀")


def in_terms_of(file_text: str, given: str) -> str:
    """Converts the model's text so that it can be found in, or put into, a file that may not be UTF-8."""
    if not has_undecoded(file_text):
        return given
    present = set(file_text)
    for character in sorted(set(given) - present):
        if not character.isascii():
            raise ToolError(
                f"The file is not UTF-8 and its encoding is not known, so {character!r} cannot be used in it. "
                "Write such characters as Read shows them (\\xNN), or convert the file first, say with iconv."
            )

    def unescape(found: re.Match[str]) -> str:
        byte = chr(0xDC00 + int(found[1], 16))
        if found[0] not in literal:
            return byte
        if byte in present:
            raise ToolError(f"The file holds {found[0]} both as text and as a byte, so it is unclear which is meant.")
        return found[0]

    literal = {found[0] for found in _ESCAPE.finditer(file_text)}
    return _ESCAPE.sub(unescape, given)
