"""Base64 from outside, as blocks that the API accepts."""

import base64
import io

from turnlog.actors.executor import media
from turnlog.actors.executor.tool import ToolError
from turnlog.events.content import Json


def from_base64(encoded: str, label: str) -> list[Json]:
    """Makes an image block, shrunk if need be, whatever the label claims. Other data becomes a short note."""
    try:
        data = base64.b64decode(encoded)
        kind = media.media_type(data[:64])
        if not kind.startswith("image/"):
            raise ToolError(f"Its {len(data):,} bytes are not an image.")
        return media.image(io.BytesIO(data), len(data), kind)
    except (ToolError, ValueError) as error:
        return [{"type": "text", "text": f"[Left out: {label}. {error}]"}]
