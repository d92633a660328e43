"""Reading and changing a project's small files, which may turn out to be huge, pipes or loops of links."""

import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from hashlib import sha256
from itertools import islice

from turnlog.events.errors import ConfigError
from turnlog.tools.builtin.files import open_regular, replace_bytes
from turnlog.tools.builtin.text import Format

MARKDOWN_BYTES_MAX = 256 * 1024
TREE_ENTRIES_MAX = 2000
UPDATE_TRIES_MAX = 100


class BadFile(ConfigError):
    def __init__(self, path: str, cause: str) -> None:
        super().__init__(f"{path}: {cause}")
        self.cause = cause


def read_text(path: str, bytes_max: int = MARKDOWN_BYTES_MAX, errors: str = "strict") -> str | None:
    """Reads text with plain line ends and no BOM. Returns None for a missing file, and raises `BadFile`."""
    data = _read_bytes(path, bytes_max)
    return None if data is None else _decoded(path, data, errors)


def update_text(path: str, change: Callable[[str | None], str], bytes_max: int) -> None:
    """Atomic, and stored as the file was. If another writer gets in first, `change` is given the newer text."""
    for _ in range(UPDATE_TRIES_MAX):
        data = _read_bytes(path, bytes_max)
        old = None if data is None else _decoded(path, data, "strict")
        if (new := change(old)) == old:
            return None
        stored = Format.of(data or b"")
        if len(encoded := stored.encode(new.replace("\n", stored.newline))) > bytes_max:
            raise BadFile(path, f"it would be larger than {bytes_max // 1024:,} KiB")
        with suppress(_Overtaken):
            return replace_bytes(path, encoded, partial(_require_unchanged, path, data, bytes_max))
    raise BadFile(path, "something else keeps changing it")


class _Overtaken(Exception):
    pass


def _require_unchanged(path: str, data: bytes | None, bytes_max: int) -> None:
    if _read_bytes(path, bytes_max) != data:
        raise _Overtaken


def _read_bytes(path: str, bytes_max: int) -> bytes | None:
    if not os.path.lexists(path):
        return None
    try:
        with open_regular(os.path.realpath(path, strict=True) if os.path.islink(path) else path) as file:
            if (size := os.fstat(file.fileno()).st_size) > bytes_max:
                raise BadFile(path, f"it is larger than {bytes_max // 1024:,} KiB")
            return file.read(size) or b""
    except FileNotFoundError:
        if os.path.islink(path):
            raise BadFile(path, "it is a link to nothing") from None
        return None
    except OSError as error:
        raise BadFile(path, (error.strerror or str(error)).lower()) from None


def _decoded(path: str, data: bytes, errors: str) -> str:
    stored = Format.of(data)
    if stored.binary:
        raise BadFile(path, "it holds NULs, so it is binary, or UTF-16 with no byte order mark")
    try:
        return data[len(stored.bom) :].decode(stored.codec, errors).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise BadFile(path, f"byte {error.start} is not {stored.codec}; save the file as UTF-8") from None


def entries(folder: str, limit: int) -> list[os.DirEntry[str]]:
    """The first `limit` that the system lists, by name. A folder that is missing has none."""
    try:
        with os.scandir(folder) as found:
            return sorted(islice(found, limit), key=lambda entry: entry.name)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise BadFile(folder, (error.strerror or "it cannot be listed").lower()) from None


def markdown_under(root: str, warnings: list[str]) -> list[str]:
    """The paths of the Markdown files at any depth. Links are followed, each folder once."""
    found: list[str] = []
    waiting, visited, room = deque([root] if os.path.lexists(root) else []), set(), TREE_ENTRIES_MAX + 1
    while waiting and room:
        folder = waiting.popleft()
        if (real := os.path.realpath(folder)) in visited:
            continue
        visited.add(real)
        try:
            listed = entries(folder, room)
        except BadFile as error:
            warnings.append(str(error))
            continue
        room -= len(listed)
        for entry in listed:
            if entry.name.startswith("."):
                continue
            if os.path.isdir(entry.path):
                waiting.append(entry.path)
            elif entry.name.lower().endswith(".md"):
                found.append(entry.path)
    if not room:
        warnings.append(f"{root}: it holds more than {TREE_ENTRIES_MAX:,} entries, and the rest are left out")
    return sorted(found)


def first_spelling(folder: str, name: str) -> str | None:
    """The file as it should be named, or as a system that ignores letter case lets it be."""
    stem, suffix = os.path.splitext(name)
    for spelling in (name, name.lower(), stem.capitalize() + suffix, name.upper()):
        if os.path.lexists(path := os.path.join(folder, spelling)):
            return path
    return None


def digest(text: str) -> str:
    """Makes a short hash for a block's id. Ids cannot be erased, so they must not spell out a path."""
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]
