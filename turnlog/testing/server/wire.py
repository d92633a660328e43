"""A message as server-sent events."""

from turnlog.testing.server.blocks import CALLS
from turnlog.testing.server.shapes import JSON, encode

DELTA_CHARACTERS_MIN = 16
DELTAS_MAX = 64

_KNOWN_AT_END = ("server_tool_use", "output_tokens_details", "iterations")
_KNOWN_AT_START = ("cache_creation", "service_tier", "speed", "inference_geo")
_STOP_FIELDS = ("stop_reason", "stop_sequence", "stop_details", "container")


def frame(event: JSON) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), encode(event))


PING = frame({"type": "ping"})


def opening_usage(usage: JSON) -> JSON:
    return {**{name: value for name, value in usage.items() if name not in _KNOWN_AT_END}, "output_tokens": 1}


def opening_frame(message: JSON) -> bytes:
    opened = {**message, **dict.fromkeys(_STOP_FIELDS), "content": [], "usage": opening_usage(message["usage"])}
    return frame({"type": "message_start", "message": opened})


def unfinished(message: JSON) -> bytes:
    """A message's frames up to its stop reason."""
    blocks = (block_frames(index, block) for index, block in enumerate(message["content"]))
    return opening_frame(message) + b"".join(b"".join([*carrying, *last]) for carrying, last in blocks)


def closing_frames(message: JSON) -> list[bytes]:
    delta = {name: message[name] for name in _STOP_FIELDS if name in message}
    usage = {name: value for name, value in message["usage"].items() if name not in _KNOWN_AT_START}
    return [frame({"type": "message_delta", "delta": delta, "usage": usage}), frame({"type": "message_stop"})]


def block_frames(index: int, block: JSON) -> tuple[list[bytes], list[bytes]]:
    """The frames that carry a block, and those that finish it: its signature, if it has one, and its stop."""
    kind = block["type"]
    deltas: list[JSON] = []
    last: list[JSON] = []
    empty: JSON = {}
    if kind == "text":
        citations = block.get("citations") or []
        empty = {"text": "", "citations": []} if citations else {"text": ""}
        deltas = [{"type": "citations_delta", "citation": citation} for citation in citations]
        deltas += [{"type": "text_delta", "text": piece} for piece in _pieces(block["text"])]
    elif kind == "thinking":
        empty = {"thinking": "", "signature": ""}
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in _pieces(block["thinking"])]
        last = [{"type": "signature_delta", "signature": block["signature"]}] if block["signature"] else []
    elif kind in CALLS:
        empty = {"input": {}}
        text = getattr(block, "raw_input", None)
        if text is None:
            text = encode(block["input"]).decode() if block["input"] else ""
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in ("", *_pieces(text))]
    elif kind == "compaction":
        empty = {name: None for name in ("content", "encrypted_content") if name in block}
        deltas = [{"type": "compaction_delta", **{name: block[name] for name in empty}}]

    def framed(deltas: list[JSON]) -> list[bytes]:
        return [frame({"type": "content_block_delta", "index": index, "delta": delta}) for delta in deltas]

    start = frame({"type": "content_block_start", "index": index, "content_block": {**block, **empty}})
    return [start, *framed(deltas)], [*framed(last), frame({"type": "content_block_stop", "index": index})]


def _pieces(text: str) -> list[str]:
    size = max(DELTA_CHARACTERS_MIN, -(-len(text) // DELTAS_MAX))
    return [text[start : start + size] for start in range(0, len(text), size)]
