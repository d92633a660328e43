"""Read: a page of text, an image or a PDF. It also notes which version of the file the model has seen."""

import io
import os
from collections.abc import Callable
from typing import Annotated, BinaryIO

from msgspec import Meta

from turnlog.actors.executor import media
from turnlog.actors.executor.context import CallContext
from turnlog.actors.executor.tool import Inspection, StructTool, ToolError
from turnlog.actors.masking import NO_SECRETS, Masker
from turnlog.events.blocks import as_parts
from turnlog.events.content import Json
from turnlog.events.permissions import Reach
from turnlog.events.plans import digest
from turnlog.events.settings import ToolSpec
from turnlog.tools.builtin import files, paging, paths, seen
from turnlog.tools.builtin.changes import FileInput
from turnlog.tools.builtin.text import SNIFF_BYTES, Format

LINES_BY_DEFAULT = 2000


class ReadInput(FileInput):
    offset: Annotated[int, Meta(ge=0, description="The first line to show.")] = 1
    limit: Annotated[int, Meta(ge=1, description="How many lines.")] = LINES_BY_DEFAULT
    column: Annotated[int, Meta(ge=1, description="Where to go on in a line that was cut.")] = 1
    pages: Annotated[str, Meta(description=f'Of a PDF: "3" or "2-5", at most {media.PAGES_MAX}.')] = ""


class Read(StructTool[ReadInput]):
    Input = ReadInput
    spec = ToolSpec("Read", "builtin", read_only=True, inspects=True)
    description = (
        "Read a text file, an image or a PDF. Each line of text comes after its number and a tab, which are not "
        "part of the file. A long file comes a page at a time, with a note on how to get the next."
    )
    timeout_s = 120.0

    async def inspect(self, args: ReadInput, call: CallContext) -> Inspection:
        found = await call.in_thread(paths.locate, args.file_path, call)
        return paths.inspection(Reach(reads=(found,)), call, file_path=found.path)

    async def run(self, args: ReadInput, call: CallContext) -> object:
        return await call.in_thread(_read, args, call)


def attachment(path: str | os.PathLike[str], chars_max: int, masker: Masker = NO_SECRETS) -> list[Json]:
    """Returns the content blocks that Read would give. Blocks, checks no permission, and raises `ToolError`."""
    with paths.explaining("read", os.fspath(path)), files.open_regular(os.path.realpath(path)) as file:
        shown, _ = _show(file, os.fstat(file.fileno()).st_size, ReadInput(os.fspath(path)), chars_max, bool, masker)
    return as_parts(shown)


class _Binary(ToolError):
    pass


def _read(args: ReadInput, call: CallContext) -> str | list[Json]:
    found = paths.judged(args.file_path, call)
    if not os.path.lexists(found.real) and (names := paths.look_alikes(found, call.policy)):
        raise ToolError(f"There is no file {found.path}. Did you mean {' or '.join(names)}?")
    version = ""
    with paths.explaining("read", found.path), files.open_regular(found.real) as file:
        source, size = file, os.fstat(file.fileno()).st_size
        if size <= files.EDITABLE_BYTES_MAX:  # one copy, so that the digest is of the very bytes that are shown
            data = file.read(files.EDITABLE_BYTES_MAX + 1) or b""
            source, size, version = io.BytesIO(data), len(data), digest(data)
        try:
            shown, span = _show(source, size, args, call.result_chars_max, call.cancelled.is_set, call.masker)
        except _Binary:
            if version:  # that is all there is to know, and enough to let Write replace it
                seen.note(call, found.real, version, seen.WHOLE)
            raise
    notices = call.job.resources.instructions_near(call.state, [found.real])
    if not call.cancelled.is_set():
        if version:
            seen.note(call, found.real, version, span)
        call.notices += notices
    return shown


def _show(
    file: BinaryIO, size: int, args: ReadInput, chars_max: int, cancelled: Callable[[], bool], masker: Masker
) -> tuple[str | list[Json], seen.Span]:
    head = file.read(SNIFF_BYTES)
    file.seek(0)
    if (kind := media.media_type(head[:1024])) == media.PDF:
        blocks = media.pdf(file, size, args.pages, chars_max)
        return blocks, seen.WHOLE if blocks[-1]["type"] == "document" else seen.NOTHING  # an excerpt ends in a note
    if kind:
        return media.image(file, size, kind), seen.WHOLE
    if (stored := Format.of(head)).binary:
        raise _Binary(
            f"{args.file_path} is a binary file of {size:,} bytes, or UTF-16 with no byte order mark: it holds NULs."
        )
    cursor = paging.Cursor(file, stored, cancelled, masker)
    small = size <= files.EDITABLE_BYTES_MAX
    return paging.page(cursor, max(args.offset, 1), args.column, args.limit, chars_max, count=small)
