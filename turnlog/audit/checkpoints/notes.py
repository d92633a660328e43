"""C2SP's signed-note and tlog-checkpoint formats, with Ed25519 keys written as Go's `note` package writes them."""

import os
import re
from base64 import b64decode, b64encode
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Self

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from turnlog.audit.anchors import File
from turnlog.events.errors import ConfigError, TurnlogError
from turnlog.store.files import write_new

NOTE_BYTES_MAX = 100_000
_ED25519 = b"\1"
_PRIVATE = "PRIVATE+KEY+"
_NAME = r"[!-*,-~]{1,200}"  # printable ASCII but for the plus sign
_KEY = re.compile(rf"({_NAME})\+([0-9a-fA-F]{{8}})\+([A-Za-z0-9+/]{{44}})")
_HASH = r"[A-Za-z0-9+/]{43}="
_CHECKPOINT = re.compile(rf"(.+)\n([1-9][0-9]{{0,17}})\n({_HASH})\n(?:.+\n)*")
_SIGNATURE = re.compile(r"— ([^\s+]+) ([A-Za-z0-9+/]+=*)")
_PROOF = re.compile(rf"old ([0-9]{{1,18}})\n((?:{_HASH}\n){{0,63}})\n")


class CheckpointFailed(TurnlogError):
    """A checkpoint or a proof is not genuine, or the store is not what a checkpoint says that it was."""


class PublicKey(msgspec.Struct, frozen=True):
    name: str
    key: bytes

    @classmethod
    def of(cls, given: File) -> Self:
        """Takes the key's text, or the path of a file that holds it."""
        text = os.fspath(given).strip()
        if not _KEY.fullmatch(text) and _PRIVATE not in text:
            text = _read(given, "public key")
        if _PRIVATE in text:
            raise ConfigError("that is a signing key, which must stay secret: give its public key")
        name, id, key = _parse_key(text, "public key")
        if cls(name, key).id != id:
            raise ConfigError("the public key does not match its own checksum, so it has been miscopied")
        return cls(name, key)

    @property
    def id(self) -> bytes:
        return sha256(f"{self.name}\n".encode() + _ED25519 + self.key).digest()[:4]

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{encoded(_ED25519 + self.key)}"

    def has_signed(self, note: str) -> bool:
        """Signatures by other keys, such as a witness's, are ignored."""
        text, _, lines = note.rpartition("\n\n")
        for line in filter(None, map(_SIGNATURE.fullmatch, lines.split("\n"))):
            with suppress(ValueError, InvalidSignature):
                signature = b64decode(line[2], validate=True)
                if (line[1], signature[:4]) == (self.name, self.id):
                    Ed25519PublicKey.from_public_bytes(self.key).verify(signature[4:], f"{text}\n".encode())
                    return True
        return False


class SigningKey:
    def __init__(self, name: str, seed: bytes) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(seed)
        self.secret = encoded(_ED25519 + seed)
        self.public = PublicKey(name, self._key.public_key().public_bytes_raw())

    @classmethod
    def read(cls, path: File) -> Self:
        if _PRIVATE in os.fspath(path):  # an error about a missing file would print it
            raise ConfigError("give the path of the signing key's file, and not the key's text")
        if not (text := _read(path, "signing key")).startswith(_PRIVATE):
            raise ConfigError(f"{path} holds no signing key: `turnlog keygen --signing FILE` makes one")
        name, id, seed = _parse_key(text.removeprefix(_PRIVATE), "signing key")
        if (key := cls(name, seed)).public.id != id:
            raise ConfigError(f"the signing key in {path} does not match its own checksum")
        return key

    def sign(self, text: str) -> str:
        return f"{text}\n— {self.public.name} {encoded(self.public.id + self._key.sign(text.encode()))}\n"


def generate_signing_key(path: File, name: str | None = None) -> str:
    """Writes a new signing key to a private file, and returns its public key. `name` heads its checkpoints."""
    name = f"turnlog/{os.urandom(8).hex()}" if name is None else name
    if not re.fullmatch(_NAME, name):
        raise ConfigError("a key's name is up to 200 ASCII characters, with no space or +, such as example.com/agents")
    key = SigningKey(name, os.urandom(32))
    write_new(Path(path).expanduser().absolute(), f"{_PRIVATE}{name}+{key.public.id.hex()}+{key.secret}\n".encode())
    return str(key.public)


def public_key(signing_key: File) -> str:
    return str(SigningKey.read(signing_key).public)


class Checkpoint(msgspec.Struct, frozen=True):
    origin: str
    size: int  # the number of checkpoints so far, with this one
    root: bytes
    note: str

    @classmethod
    def signed(cls, key: SigningKey, size: int, root: bytes) -> Self:
        return cls(key.public.name, size, root, key.sign(f"{key.public.name}\n{size}\n{encoded(root)}\n"))

    @classmethod
    def parse(cls, note: str) -> Self:
        """Reads a checkpoint as an editor may have saved it, and checks no signature."""
        note = _as_written(note)
        text, _, signatures = note.rpartition("\n\n")
        found = _CHECKPOINT.fullmatch(f"{text}\n")
        if not found or not all(map(_SIGNATURE.fullmatch, signatures.splitlines())):
            raise CheckpointFailed(
                "this is not a checkpoint, which is a name, a number, a hash, an empty line and a signature, in UTF-8"
            )
        return cls(found[1], int(found[2]), b64decode(found[3]), note)

    @classmethod
    def verified(cls, note: str, *keys: PublicKey) -> Self:
        """Reads a checkpoint that one of these keys must have signed, under its own name."""
        checkpoint = cls.parse(note)
        if not any(key.name == checkpoint.origin and key.has_signed(checkpoint.note) for key in keys):
            raise CheckpointFailed(
                f"checkpoint {checkpoint.size} of {checkpoint.origin:.200} has no valid signature by the key "
                f"{keys[0].name}+{keys[0].id.hex()}: it has been changed, or another key signed it"
            )
        return checkpoint


def format_consistency(old_size: int, proof: list[bytes], new: Checkpoint) -> str:
    """Writes a consistency proof as the body of an add-checkpoint request in C2SP's tlog-witness."""
    return "\n".join([f"old {old_size}", *map(encoded, proof), "", new.note])


def parse_consistency(text: str) -> tuple[int, list[bytes], str]:
    """Returns the earlier size, the proof and the later checkpoint's note."""
    if not (found := _PROOF.match(text := _as_written(text))):
        raise CheckpointFailed("this is not a proof from `turnlog checkpoint --prove`")
    return int(found[1]), list(map(b64decode, found[2].split())), text[found.end() :]


def encoded(data: bytes) -> str:
    return b64encode(data).decode()


def _as_written(text: str) -> str:
    if not isinstance(text, str) or len(text) > NOTE_BYTES_MAX:
        raise CheckpointFailed(f"a checkpoint is a text of at most {NOTE_BYTES_MAX:,} characters")
    return "".join(f"{line.rstrip()}\n" for line in text.removeprefix("\ufeff").strip().splitlines())


def _read(path: File, what: str) -> str:
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(NOTE_BYTES_MAX).strip()
    except OSError as error:
        raise ConfigError(f"cannot read a {what} from {os.fspath(path):.300}: {error.strerror}") from None


def _parse_key(text: str, what: str) -> tuple[str, bytes, bytes]:
    if not (found := _KEY.fullmatch(text)) or not (data := b64decode(found[3])).startswith(_ED25519):
        raise ConfigError(f"that is not an Ed25519 {what} of the form NAME+ID+KEY, as `turnlog keygen --signing` makes")
    return found[1], bytes.fromhex(found[2]), data[1:]
