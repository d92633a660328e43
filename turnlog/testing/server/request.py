"""The record of one request and of what became of it."""

import threading
from collections.abc import Mapping
from functools import cached_property

from turnlog.testing.server.billing import price_usd
from turnlog.testing.server.blocks import as_blocks
from turnlog.testing.server.prompt import split_body, split_messages
from turnlog.testing.server.shapes import JSON, decode


class Request:
    """One `POST /v1/messages`."""

    def __init__(self, body: bytes, headers: Mapping[str, str]) -> None:
        self._sent: tuple[bytes, Mapping[str, str]] | None = (body, headers)
        self.size = len(body)
        self.purpose = headers.get("x-turnlog-purpose", "main")
        self.model = ""
        self.tokens = 0
        """The size of the prompt, cached or not."""
        self.status: int | None = None
        """None if the script sends no response."""
        self.error: str | None = None
        """Why validation refused it."""
        self.usage: JSON = {}
        """As far as the client has been told."""
        self.missed_tokens = 0
        """Tokens of the prompt that were still in the cache, but that no marker found."""
        self.closed = threading.Event()
        """Set if the client hangs up before the response is over."""

    def __repr__(self) -> str:
        error = f": {self.error}" if self.error else ""
        return f"<Request {self.purpose} {self.model}, {self.tokens} tokens, status {self.status}{error}>"

    @property
    def cost_usd(self) -> float:
        return price_usd(self.model, self.usage)

    @property
    def body(self) -> bytes:
        return self._kept()[0]

    @property
    def headers(self) -> Mapping[str, str]:
        """Names match in any letter case."""
        return self._kept()[1]

    @cached_property
    def json(self) -> JSON:
        parsed: JSON = decode(self.body)
        return parsed

    @property
    def messages(self) -> list[JSON]:
        messages: list[JSON] = self.json["messages"]
        return messages

    @property
    def tool_names(self) -> list[str]:
        tools = decode(split_body(self.body).get("tools", b"null")) or []
        return [tool["name"] for tool in tools if "name" in tool]

    @property
    def results(self) -> list[JSON]:
        """The `tool_result` blocks of the last user turn."""
        return [block for block in self._last_user_turn if block["type"] == "tool_result"]

    @property
    def text(self) -> str:
        """All the text of the last user turn, that of its tool results included, a line break between blocks."""
        parts = [
            part
            for block in self._last_user_turn
            for part in (as_blocks(block.get("content")) if block["type"] == "tool_result" else [block])
        ]
        return "\n".join(part["text"] for part in parts if part["type"] == "text")

    @cached_property
    def _last_user_turn(self) -> list[JSON]:
        # Scripts ask for this at every step of a long session, so the rest of the history is left unparsed.
        blocks: list[JSON] = []
        for raw in reversed(split_messages(split_body(self.body))):
            message = decode(raw)
            if message["role"] == "user":
                blocks[:0] = as_blocks(message["content"])
            elif blocks and message["role"] == "assistant":
                break
        return blocks

    def forget(self) -> None:
        """Let go of the body and headers, and keep the figures."""
        self._sent = None
        for cached in ("json", "_last_user_turn"):
            vars(self).pop(cached, None)

    def _kept(self) -> tuple[bytes, Mapping[str, str]]:
        if self._sent is None:
            raise LookupError("this request's body and headers were not kept, as the server has keep=False")
        return self._sent
