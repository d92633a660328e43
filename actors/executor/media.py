"""Images and PDFs as content blocks that the API will accept, however many the conversation gathers."""

import base64
import io
import re
from typing import TYPE_CHECKING, BinaryIO

from turnlog.actors.executor.tool import ToolError
from turnlog.events.content import Json
from turnlog.events.rules.media import EDGE_PX_MAX_AMONG_MANY as EDGE_PX_MAX

if TYPE_CHECKING:
    from PIL.Image import Image
    from pypdf import PdfReader

PDF = "application/pdf"
SENT_BYTES_MAX = 3_700_000  # under 5 MB once it is base64
FILE_BYTES_MAX = 256 << 20
PIXELS_MAX = 80_000_000
PAGES_MAX = 20
PAGES_BY_DEFAULT = 10
_INSTALL = "which turnlog's media extra provides"
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a.*\x00",
    "image/webp": rb"RIFF....WEBP",
    "image/bmp": rb"BM....\x00{4}",
    "image/tiff": rb"II\*\x00|MM\x00\*",
    PDF: rb"%PDF-\d",
}
_SENT_AS_THEY_ARE = ("image/png", "image/jpeg", "image/gif", "image/webp")
_PAGES = re.compile(r"\s*(\d{1,9})\s*(?:(-)\s*(\d{0,9})\s*)?")


def media_type(head: bytes) -> str:
    """Returns an image's or a PDF's type, or nothing. It goes by content, since the API refuses a wrong type."""
    return next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, head, re.DOTALL)), "")


def image(file: BinaryIO, size: int, kind: str) -> list[Json]:
    import imagesize

    try:
        width, height = imagesize.get(file)
    except ValueError:
        width = height = -1
    if min(width, height) <= 0:
        raise ToolError("The image is damaged: its size cannot be read.")
    if width * height > PIXELS_MAX or size > FILE_BYTES_MAX:
        raise ToolError(f"The image is too large to open: {width}x{height} pixels in {size:,} bytes.")
    file.seek(0)
    if kind in _SENT_AS_THEY_ARE and max(width, height) <= EDGE_PX_MAX and size <= SENT_BYTES_MAX:
        return [_block("image", kind, file.read())]
    try:
        picture = _shrunk(file)
        kind, data = _encoded(picture, lossless=kind != "image/jpeg")
    except ImportError:
        raise ToolError(
            f"The image ({kind}, {width}x{height} pixels, {size:,} bytes) must be shrunk or converted before it can "
            f"be shown. That needs Pillow, {_INSTALL}."
        ) from None
    except Exception as error:
        raise ToolError(f"The image is damaged: {error}") from None
    note = f"[The image is {width}x{height} pixels, and is shown at {picture.width}x{picture.height}.]"
    return [_block("image", kind, data), _text(note)]


def _shrunk(file: BinaryIO) -> "Image":
    from PIL import Image, ImageOps

    picture: Image.Image = Image.open(file)
    picture.draft(None, (EDGE_PX_MAX, EDGE_PX_MAX))
    ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode.startswith("I;16"):  # converting it would clip nearly every value to white
        picture = picture.convert("I").point(lambda value: value / 256)
    picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    picture.thumbnail((EDGE_PX_MAX, EDGE_PX_MAX))
    return picture


def _encoded(picture: "Image", *, lossless: bool) -> tuple[str, bytes]:
    """Encodes an image without loss if that fits, so that screenshots stay sharp, and else as JPEG."""
    from PIL import Image

    if lossless:
        picture.save(out := io.BytesIO(), "PNG", compress_level=3)
        if out.tell() <= SENT_BYTES_MAX:
            return "image/png", out.getvalue()
    flat = Image.new("RGB", picture.size, "white")
    flat.paste(picture, mask=picture if picture.mode == "RGBA" else None)
    for quality in (85, 60, 30):  # pure noise fits at the second
        flat.save(out := io.BytesIO(), "JPEG", quality=quality)
        if out.tell() <= SENT_BYTES_MAX:
            break
    return "image/jpeg", out.getvalue()


def pdf(file: BinaryIO, size: int, pages: str, chars_max: int) -> list[Json]:
    if size > FILE_BYTES_MAX:
        raise ToolError(f"The PDF is over {FILE_BYTES_MAX >> 20} MB, which is too large to open.")
    try:
        from pypdf import PdfReader
    except ImportError:
        if pages or size > SENT_BYTES_MAX:
            raise ToolError(f"Taking pages out of a PDF ({size:,} bytes) needs pypdf, {_INSTALL}.") from None
        return [_block("document", PDF, file.read())]
    try:
        reader = PdfReader(file)
        if reader.is_encrypted and not reader.decrypt(""):
            raise ToolError("The PDF needs a password.")
        total = len(reader.pages)
        chosen = _chosen(pages, total)
        if len(chosen) == total and size <= SENT_BYTES_MAX and not reader.is_encrypted:
            file.seek(0)
            return [_block("document", PDF, file.read())]
        return _excerpt(reader, chosen, chars_max)
    except ToolError:
        raise
    except Exception as error:
        raise ToolError(f"The PDF cannot be read: {error}") from None


def _chosen(pages: str, total: int) -> range:
    if not total:
        raise ToolError("The PDF has no pages.")
    if not pages:
        return range(total if total <= PAGES_MAX else PAGES_BY_DEFAULT)
    if not (found := _PAGES.fullmatch(pages)):
        raise ToolError(f'pages must be one page or one range, such as "3" or "2-5", not {pages!r}.')
    first = int(found[1])
    last = min(total, int(found[3] or total) if found[2] else first)
    if not 1 <= first <= last:
        raise ToolError(f"The PDF has pages 1 to {total}, so {pages.strip()} is none of them.")
    return range(first - 1, min(last, first - 1 + PAGES_MAX))


def _excerpt(reader: "PdfReader", chosen: range, chars_max: int) -> list[Json]:
    from pypdf import PdfWriter

    while True:
        writer = PdfWriter()
        for index in chosen:
            writer.add_page(reader.pages[index], excluded_keys=("/Annots",))  # links would pull in other pages
        writer.write(out := io.BytesIO())
        note = f"Pages {chosen.start + 1} to {chosen.stop} of {len(reader.pages)}. Use `pages` for others."
        if out.tell() <= SENT_BYTES_MAX:
            return [_block("document", PDF, out.getvalue()), _text(f"[{note}]")]
        if len(chosen) == 1:
            words = reader.pages[chosen.start].extract_text()[: chars_max - 200]
            return [_text(f"{words}\n[{note} The page is too large to send, so this is only its text.]")]
        chosen = chosen[: len(chosen) // 2]


def _block(kind: str, media_type: str, data: bytes) -> Json:
    return {
        "type": kind,
        "source": {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()},
    }


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
