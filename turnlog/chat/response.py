"""One response on its way to the screen.

Its text can come twice, as deltas and in logged blocks, or in blocks alone: when another process runs the turn, when
the request was not streamed, or when deltas were lost. Each character is shown once, by whichever brings it first.
"""

from collections.abc import Iterable

from rich.text import Text

from turnlog.chat.markdown import MarkdownStream
from turnlog.chat.page import Page
from turnlog.chat.paint import Lines, Painter, styled
from turnlog.events.blocks import Block
from turnlog.events.content import Json

THOUGHT_ROWS = 3  # of each stretch of thinking, unless --verbose is given


class _Cursor:
    """How far the deltas and the blocks have come through one kind of text, and how much of it is shown."""

    def __init__(self) -> None:
        self._reached = {"delta": 0, "block": 0}
        self.shown = 0

    def unseen(self, source: str, text: str) -> str:
        start = self._reached[source]
        self._reached[source] += len(text)
        new, self.shown = text[self.shown - start :], max(self.shown, start + len(text))
        return new


class Response:
    def __init__(self, request: int, page: Page, painter: Painter, verbose: bool) -> None:
        self.request = request
        self.deaf = False  # deltas were lost, so the rest of them have no known place
        self.doing = ""  # what the model is writing, if that is not shown
        self.calls = 0
        self._page, self._painter, self._verbose = page, painter, verbose
        self._cursors = {"text": _Cursor(), "thinking": _Cursor()}
        self._markdown: MarkdownStream | None = None
        self._text: list[str] = []  # since the last frame
        self._thought: list[str] = []

    @property
    def said_anything(self) -> bool:
        return bool(self.calls or any(cursor.shown for cursor in self._cursors.values()))

    def delta(self, kind: str, text: str) -> None:
        if not self.deaf:
            self._show(kind, self._cursors[kind].unseen("delta", text))

    def raw(self, event: Json) -> None:
        """Text blocks that follow each other are one text, as around a citation. Any other block ends it."""
        if event.get("type") == "content_block_start" and (block := event["content_block"])["type"] != "text":
            self.pause()
            self.doing = f"Writing a call to {block['name']}" if "name" in block else "Thinking"

    def blocks(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            if cursor := self._cursors.get(block.kind):
                self._show(block.kind, cursor.unseen("block", block.content.value.get(block.kind) or ""))
            elif block.kind.endswith("tool_use") and not self.doing:
                self.pause()

    def _draw(self) -> None:
        """The text that has gathered, in one piece."""
        if self._markdown and self._text:
            self._page.extend(self._markdown.feed("".join(self._text)))
            self._text = []

    def pause(self) -> None:
        """End the text or the thought that is under way."""
        if self._markdown:
            self._draw()
            self._page.extend(self._markdown.finish())
            self._markdown = None
            self._page.close()
        if thought := "".join(self._thought).strip():
            self._page.add(self._draw_thought(thought))
        self._thought = []

    def preview(self) -> Lines:
        """Called at each frame. It also puts on the page what has been completed since the last."""
        if self._markdown:
            self._draw()
            return self._markdown.preview()
        self._thought = ["".join(self._thought)]
        recent = self._thought[0][-self._painter.room() * THOUGHT_ROWS :]
        return ["", *self._quietly(" ".join(recent.split()))[-THOUGHT_ROWS:]] if recent.strip() else []

    def _show(self, kind: str, text: str) -> None:
        if not text:
            return
        if kind == "thinking":
            if self._markdown:
                self.pause()
            self._thought.append(text)
            return
        if self._markdown is None:
            self.pause()
            self._markdown, self.doing = MarkdownStream(self._painter), ""
            self._page.open()
        self._text.append(text)

    def _draw_thought(self, thought: str) -> Lines:
        if self._verbose:
            return self._quietly(thought)
        words, limit = " ".join(thought.split()), (self._painter.room(2) - 8) * THOUGHT_ROWS
        return self._quietly(words if len(words) <= limit else f"{words[:limit].rsplit(' ', 1)[0]} …")

    def _quietly(self, text: str) -> Lines:
        return self._painter.wrapped(styled(text, "dim italic"), Text("∴ ", "dim"))
