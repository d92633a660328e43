"""What `WritePlanned` holds: enough to tell whether a file was changed, and to put it back."""

from base64 import b64decode, b64encode
from hashlib import sha256
from typing import Self

import msgspec

from turnlog.events.content import Content


class WritePlan(msgspec.Struct, frozen=True, omit_defaults=True):
    path: str
    before: str | None  # None if there was no file
    after: str
    text: str | None = None  # what the file held
    base64: str | None = None  # the same, where that is not UTF-8

    @classmethod
    def of(cls, path: str, before: str | None, after: str, old: bytes | None) -> Self:
        try:
            return cls(path, before, after, text=None if old is None else old.decode())
        except UnicodeDecodeError as error:
            return cls(path, before, after, base64=b64encode(error.object).decode())

    @classmethod
    def read(cls, content: Content) -> Self:
        return msgspec.json.decode(content.data, type=cls)

    @property
    def old(self) -> bytes | None:
        if self.base64 is not None:
            return b64decode(self.base64)
        return None if self.text is None else self.text.encode()


def digest(data: bytes) -> str:
    return sha256(data).hexdigest()


def file_digest(data: bytes | None) -> str | None:
    return None if data is None else digest(data)
