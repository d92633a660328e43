"""Images and PDFs: their size in tokens, and the limits on them."""

import binascii
import io
import re
from dataclasses import dataclass

import imagesize

from turnlog.testing.server.errors import Refused
from turnlog.testing.server.shapes import JSON, expect, expect_one_of

IMAGE_BASE64_BYTES_MAX = 10 * 1024 * 1024
SIDE_PIXELS_MAX = 8000
MANY_IMAGES = 20
MANY_IMAGES_SIDE_PIXELS_MAX = 2000
PIXELS_PER_TOKEN = 750
IMAGE_TOKENS_MAX = 4800  # larger pictures are scaled down before the model sees them
PAGE_TOKENS = 2000  # also stands for media behind a URL, which is never fetched

_MAGIC = {
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    "application/pdf": re.compile(rb"%PDF-"),
}
_IMAGE_TYPES = tuple(kind for kind in _MAGIC if kind.startswith("image/"))
_PDF_PAGE = re.compile(rb"/Type\s*/Page\b")


@dataclass(frozen=True, slots=True)
class Media:
    path: str  # within its message
    is_image: bool
    tokens: int = PAGE_TOKENS
    pages: int = 1
    longest_side: int = 0
    problem: str | None = None


def inspect_media(block: JSON, path: str) -> Media:
    is_image = block["type"] == "image"
    source = block["source"]
    if source["type"] != "base64":
        return Media(path, is_image)
    expect(source, f"{path}.source", {"type": str, "media_type": str, "data": str}, {})
    media_type, encoded = source["media_type"], source["data"]
    expect_one_of(media_type, f"{path}.source.media_type", _IMAGE_TYPES if is_image else ("application/pdf",))
    if is_image and len(encoded) > IMAGE_BASE64_BYTES_MAX:
        problem = f"image exceeds 10 MB maximum: {len(encoded)} bytes > {IMAGE_BASE64_BYTES_MAX} bytes"
        return Media(path, is_image, problem=problem)
    try:
        data = binascii.a2b_base64(encoded, strict_mode=True)
    except ValueError:
        return Media(path, is_image, problem="invalid base64 data")
    if not _MAGIC[media_type].match(data):
        return Media(path, is_image, problem=f"Could not process {block['type']}: the data is not {media_type}")
    if not is_image:
        pages = len(_PDF_PAGE.findall(data)) or 1
        return Media(path, is_image, pages * PAGE_TOKENS, pages)
    width, height = imagesize.get(io.BytesIO(data))
    if width <= 0 or height <= 0:
        return Media(path, is_image, problem="Could not process image")
    tokens = min(-(-width * height // PIXELS_PER_TOKEN), IMAGE_TOKENS_MAX)
    return Media(path, is_image, tokens, longest_side=max(width, height))


def check_media(media: dict[str, Media], model_window: int) -> None:
    """Checks a request's images and documents, which `media` has by their full paths."""
    if broken := [path for path, item in media.items() if item.problem]:
        details = {"error_code": "media_processing_failed", "paths": broken}
        raise Refused(f"{broken[0]}: {media[broken[0]].problem}", details=details)

    count, count_max = sum(item.pages for item in media.values()), 100 if model_window <= 200_000 else 600
    if count > count_max:
        raise Refused(f"too many images and PDF pages: {count} > {count_max} maximum")

    many = sum(item.is_image for item in media.values()) > MANY_IMAGES
    side_max = MANY_IMAGES_SIDE_PIXELS_MAX if many else SIDE_PIXELS_MAX
    if large := [path for path, item in media.items() if item.longest_side > side_max]:
        scope = " for many-image requests" if many else ""
        raise Refused(
            f"{large[0]}: At least one of the image dimensions exceed max allowed size{scope}: {side_max} pixels",
            details={"error_code": "image_dimensions_too_large", "paths": large, "max_side_length_pixels": side_max},
        )
