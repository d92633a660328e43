"""Server-sent events, from bytes cut anywhere."""

import re

_PLAIN_FRAME = re.compile(rb"event: (\w+)\ndata: ([^\n]*)")
_ONE_FRAME = re.compile(rb"event: (\w+)\ndata: ([^\r\n]*)\n\n").fullmatch


class Frames:
    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[tuple[bytes, bytes]]:
        """The name and data of each frame that this chunk completes."""
        if not self._unfinished and (whole := _ONE_FRAME(chunk)):  # as a live model sends them
            self._after_cr = False
            return [(whole[1], whole[2])]
        if self._after_cr or b"\r" in chunk:
            chunk = chunk.removeprefix(b"\n") if self._after_cr else chunk
            self._after_cr = chunk.endswith(b"\r")
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if not chunk:
            return []
        ends_a_frame = b"\n\n" in chunk or (chunk[:1] == b"\n" and bool(self._unfinished))
        self._unfinished.append(chunk)
        if not ends_a_frame:  # joining now would make one long frame cost its length squared
            return []
        *frames, rest = b"".join(self._unfinished).split(b"\n\n")
        self._unfinished = [rest] if rest else []
        plain = _PLAIN_FRAME.fullmatch
        return [(found[1], found[2]) if (found := plain(frame)) else _parse(frame) for frame in frames]


def _parse(frame: bytes) -> tuple[bytes, bytes]:
    name, data = b"", []
    for line in frame.split(b"\n"):
        field, _, value = line.partition(b":")
        if field == b"event":
            name = value.strip()
        elif field == b"data":
            data.append(value.removeprefix(b" "))
    return name, b"\n".join(data)
