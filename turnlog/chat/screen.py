"""The terminal: a few live rows and the prompt at the bottom, and everything else printed above them, into the
terminal's own scrollback."""

from collections.abc import Callable, Sequence

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer, ThreadedCompleter
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindingsBase
from prompt_toolkit.layout import BufferControl, ConditionalContainer, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.layout.containers import AnyContainer
from prompt_toolkit.layout.dimension import Dimension
from prompt_toolkit.layout.menus import CompletionsMenu
from prompt_toolkit.output import Output
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from turnlog.chat.page import Page
from turnlog.chat.paint import Lines

DRAFT_ROWS_MAX = 12
MENU_ROWS_MAX = 8
ESCAPE_WAIT_S = 0.05  # for the rest of a key that begins with the same byte as Esc

# A terminal that knows these shows the erasing, the new lines and the prompt as one frame.
_BEGIN_FRAME, _END_FRAME = "\x1b[?2026h", "\x1b[?2026l"
_STYLE = Style.from_dict(
    {
        "prompt": "ansicyan bold",
        "answer": "ansiyellow bold",
        "completion-menu": "bg:default fg:default",
        "completion-menu.completion.current": "bg:default fg:default reverse",
        "completion-menu.meta.completion": "bg:default fg:default dim",
        "completion-menu.meta.completion.current": "bg:default fg:default nodim",
        "scrollbar.background": "bg:default",
    }
)


class Screen:
    def __init__(
        self,
        output: Output,
        completer: Completer,
        page: Page,
        above: Callable[[], Lines],
        below: Callable[[], Lines],
    ) -> None:
        """`above` and `below` give the live rows on either side of the prompt."""
        if isinstance(output, Vt100_Output):  # nothing here needs to know its row, and asking would cost every frame
            output.enable_cpr = False
        self.draft = Buffer(completer=ThreadedCompleter(completer), complete_while_typing=True)
        self.reply = Buffer(multiline=False)  # apart from the draft, so that nothing typed there can answer
        self._output, self._page, self._sides = output, page, (above, below)
        self._rows: tuple[Lines, Lines] = ([], [])
        self._replying = False
        search = SearchToolbar(ignore_case=True, backward_search_prompt="history: ", forward_search_prompt="history: ")
        replying = Condition(lambda: self._replying)
        self._windows = (
            _input(BufferControl(self.draft, search_buffer_control=search.control, preview_search=True), "prompt", "›"),
            _input(BufferControl(self.reply), "answer", "?"),
        )
        parts: list[AnyContainer] = [
            _live(lambda: self._rows[0]),
            ConditionalContainer(self._windows[0], ~replying),
            ConditionalContainer(self._windows[1], replying),
            CompletionsMenu(max_height=MENU_ROWS_MAX),
            search,
            _live(lambda: self._rows[1]),
        ]
        self.app: Application[int] = Application(
            Layout(HSplit(parts, window_too_small=Window()), self._windows[0]),
            style=_STYLE,
            output=output,
            erase_when_done=True,
            before_render=lambda _: self._prepare(),
            after_render=lambda _: self._write(_END_FRAME),
        )
        self.app.ttimeoutlen = self.app.timeoutlen = ESCAPE_WAIT_S

    def bind(self, keys: KeyBindingsBase) -> None:
        self.app.key_bindings = keys

    @property
    def replying(self) -> bool:
        return self._replying

    @property
    def drafting(self) -> bool:
        """Neither replying nor searching the history."""
        return self.app.layout.has_focus(self.draft)

    def take_replies(self, replying: bool) -> None:
        """Turn the keyboard to the reply, or back to the draft."""
        if replying != self._replying:
            self._replying = replying
            self.draft.cancel_completion()
            self.reply.reset()
            self.app.layout.focus(self._windows[replying])

    def remember(self, newest_first: Sequence[str]) -> None:
        """Put earlier prompts behind those of this run."""
        draft = self.draft
        draft.history = InMemoryHistory([*reversed(newest_first), *draft.history.get_strings()])
        completing = draft.complete_state is not None
        draft.reset(draft.document)
        if completing:
            draft.start_completion()
        self.app.invalidate()

    def refresh(self) -> None:
        """Draw if there is anything new."""
        if self._live_rows() != self._rows or self._page.has_lines:
            self.app.invalidate()

    def flush(self) -> None:
        """Print what is left, once the prompt has gone."""
        self._write("".join(f"{line}\n" for line in self._page.take()))

    def _prepare(self) -> None:
        """Printing here, and not through `run_in_terminal`, keeps the terminal raw: no key is echoed or lost."""
        self._rows = self._live_rows()
        self._output.write_raw(_BEGIN_FRAME)
        if lines := self._page.take():
            self.app.renderer.erase()
            self._output.enable_bracketed_paste()
            self._output.write_raw("".join(f"{line}\n" for line in lines))

    def _live_rows(self) -> tuple[Lines, Lines]:
        above, below = (side() for side in self._sides)
        room = self._output.get_size().rows - len(below) - min(self.draft.document.line_count, DRAFT_ROWS_MAX) - 1
        return above[-max(room, 1) :], below

    def _write(self, text: str) -> None:
        self._output.write_raw(text)
        self._output.flush()


def _live(rows: Callable[[], Lines]) -> ConditionalContainer:
    control = FormattedTextControl(lambda: ANSI("\n".join(rows())), show_cursor=False)
    return ConditionalContainer(Window(control, dont_extend_height=True), Condition(lambda: bool(rows())))


def _input(control: BufferControl, style: str, sign: str) -> Window:
    return Window(
        control,
        height=Dimension(min=1, max=DRAFT_ROWS_MAX),
        dont_extend_height=True,
        wrap_lines=True,
        get_line_prefix=lambda line, wraps: [(f"class:{style}", "  " if line or wraps else f"{sign} ")],
    )
