"""Encryption at rest. Each session has a random key that seals its data, and a master key wraps those keys."""

import codecs
import hmac
import os
from functools import cached_property
from pathlib import Path
from typing import Self

from turnlog.events.errors import ConfigError
from turnlog.store.errors import StoreError
from turnlog.store.files import write_new

Key = str | os.PathLike[str] | bytes | None  # a master key: the path of its file, or its bytes
KEY_BYTES = 32
_NONCE_BYTES = 12
_FILE_BYTES_MAX = 1024


class Cipher:
    """AES-256-GCM under one key. `place` says where a value belongs, so that it cannot be passed off as another."""

    def __init__(self, key: bytes) -> None:
        from cryptography.exceptions import InvalidTag  # here, since listing sessions needs no cipher
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        self._key, self._aes, self._invalid = key, AESGCM(key), InvalidTag

    def seal(self, data: bytes, place: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._aes.encrypt(nonce, data, place)

    def open(self, sealed: bytes, place: bytes) -> bytes:
        """Raises `ValueError` if it is damaged."""
        try:
            return self._aes.decrypt(sealed[:_NONCE_BYTES], memoryview(sealed)[_NONCE_BYTES:], place)
        except self._invalid:
            raise ValueError("it cannot be decrypted") from None

    def blind(self, data: bytes) -> bytes:
        """A hash by which to index `data`. It says nothing once the key is gone."""
        return hmac.digest(hmac.digest(self._key, b"blind", "sha256"), data, "sha256")[:16]


class MasterKey:
    """Wraps the sessions' keys. A store that has no master key wraps them with zeros, which only detects damage."""

    def __init__(self, secret: bytes | None = None, file: str | None = None) -> None:
        self.secret, self.file = secret, file
        self.fingerprint = hmac.digest(secret, b"fingerprint", "sha256")[:16].hex() if secret else ""

    @classmethod
    def of(cls, key: Key) -> Self:
        if key is None or (isinstance(key, bytes) and len(key) == KEY_BYTES):
            return cls(key)
        if not isinstance(key, str | os.PathLike):
            raise ConfigError(f"a master key is the path of its file, or {KEY_BYTES} bytes")
        if _parsed(os.fsencode(key)):  # an error about a missing file would print it
            raise ConfigError("give the path of the master key's file, and not the key's text")
        try:
            with Path(key).expanduser().open("rb") as file:
                secret = _parsed(file.read(_FILE_BYTES_MAX))
        except OSError as error:
            raise ConfigError(f"cannot read the master key in {key}: {error.strerror}") from None
        if not secret:
            raise ConfigError(f"{key} holds no master key, which is 64 hex digits: `turnlog keygen FILE` makes one")
        return cls(secret, os.path.realpath(os.path.expanduser(key)))

    @cached_property
    def _cipher(self) -> Cipher:
        return Cipher(self.secret or bytes(KEY_BYTES))

    def new_key(self) -> bytes:
        """A random key for a session, wrapped."""
        return self.wrap(os.urandom(KEY_BYTES))

    def wrap(self, key: bytes) -> bytes:
        return self._cipher.seal(key, b"key")

    def unwrap(self, wrapped: bytes) -> bytes | None:
        """None if it is damaged."""
        try:
            return self._cipher.open(wrapped, b"key")
        except ValueError:
            return None

    def rewrap(self, wrapped: bytes, new: "MasterKey") -> bytes:
        """A damaged key stays as it is."""
        return new.wrap(key) if (key := self.unwrap(wrapped)) else wrapped

    def check(self, fingerprint: str, location: object) -> None:
        """Raise unless this is the key of the store that has this fingerprint."""
        if fingerprint == self.fingerprint:
            return
        if not self.secret:
            raise StoreError(f"the store at {location} is encrypted: name its master key's file in TURNLOG_KEY_FILE")
        if not fingerprint:
            raise StoreError(
                f"the store at {location} has no master key: to give it this one, "
                "run `turnlog rekey FILE` with TURNLOG_KEY_FILE unset"
            )
        raise StoreError(f"the master key that was given is not the key of the store at {location}")


def generate(path: str | os.PathLike[str]) -> None:
    """Write a new master key to a private file. It never overwrites one, since a lost key is a lost store."""
    write_new(Path(path).expanduser().absolute(), os.urandom(KEY_BYTES).hex().encode() + b"\n")


def _parsed(text: bytes) -> bytes | None:
    try:
        secret = bytes.fromhex(text.removeprefix(codecs.BOM_UTF8).decode("ascii"))
    except ValueError:
        return None
    return secret if len(secret) == KEY_BYTES else None
