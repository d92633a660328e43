"""The chat itself: it joins the screen to the session, and says what each key does."""

import asyncio
import os
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from prompt_toolkit.document import Document
from prompt_toolkit.output import Output
from rich.text import Text

from turnlog import __version__
from turnlog.chat import keys, past, status
from turnlog.chat.asking import Asker
from turnlog.chat.completion import Completions
from turnlog.chat.connection import Connection
from turnlog.chat.paint import Lines, Painter, styled
from turnlog.chat.questions import Unclear
from turnlog.chat.screen import Screen
from turnlog.chat.transcript import Transcript
from turnlog.cli.launch import Launch
from turnlog.events.permissions import policy_of
from turnlog.events.rules.commands import HELP, available
from turnlog.events.settings import Config
from turnlog.messages import When

HINT_S = 2.0  # how long a hint stays, and so how soon a second Ctrl-C must follow the first
MODE_WAIT_S = 0.7  # after Shift-Tab, so that a mode that is only passed through never applies
LEAVE_WAIT_S = 8.0  # for input and interrupts to reach the disk

_MODES = ("default", "acceptEdits", "plan")
_AGAIN = "Press Ctrl-C again to leave."


class Chat:
    def __init__(self, launch: Launch, output: Output, verbose: bool = False) -> None:
        self._launch = launch
        self._painter = Painter(lambda: output.get_size().columns)
        self.transcript = Transcript(self._painter, verbose, keys.COMMANDS)
        page = self.transcript.page
        self.connection = Connection(launch, self.transcript, self._spawn, self._give_back)
        self.screen = Screen(output, Completions(self._commands, self._cwd), page, self._above, self._below)
        self._asker = Asker(self.connection, self.screen, page, self._painter, self._spawn)
        self._tasks: set[asyncio.Task[None]] = set()
        self._modes = list(_MODES)
        self._next_mode: tuple[str, asyncio.TimerHandle] | None = None
        self._hint, self._hint_until = "", 0.0
        self.screen.bind(keys.bindings(self))
        self.screen.app.key_processor.before_key_press += lambda _: self._asker.key_pressed()

    async def run(self, prompt: str = "") -> int:
        """The exit status."""
        self._greet()

        def begin() -> None:
            self._spawn(self.connection.open(self._settle_in))
            self._spawn(self.connection.follow(self._changed))
            if prompt.strip():
                self._send(prompt, "next")

        try:
            return await self.screen.app.run_async(pre_run=begin, set_exception_handler=False)
        finally:
            for task in self._tasks:
                task.cancel()
            self.transcript.page.unpin()
            self.transcript.end_response()

    @property
    def unsent(self) -> list[str]:
        return [unsent.text for unsent in self.connection.outbox]

    def submit(self, when: When) -> None:
        draft, state = self.screen.draft, self.connection.state
        text = draft.text.strip()
        if self._asker.question and (text.isdecimal() or text.lower() in ("y", "yes", "a", "always", "e", "n", "no")):
            draft.reset()
            self._show_hint("That came too early to be an answer.")
        elif text:
            draft.history.append_string(text)
            draft.reset()
            self._send(text, when)
        elif (self.connection.stalled or state.status == "parked") and not self.connection.questions:
            self.connection.try_again()

    def reply(self) -> None:
        line, draft = self.screen.reply.text, self.screen.draft
        self.screen.reply.reset()
        try:
            self._asker.reply(line)
        except Unclear as unclear:
            if meant_for_the_model := len(line.split()) > 2:
                draft.document = Document(f"{draft.text} {line}".lstrip())
            self._show_hint(f"{unclear}{' Your words are kept for afterwards.' * meant_for_the_model}")

    def interrupt(self) -> bool:
        connection = self.connection
        if working := connection.state.status != "idle" or bool(connection.outbox) or connection.sending:
            connection.interrupt()
        return working

    def break_off(self) -> None:
        if self._hint == _AGAIN and time.monotonic() < self._hint_until:
            self.leave()
            return
        draft = self.screen.draft
        if not self.interrupt() and draft.text:
            draft.history.append_string(draft.text)
            draft.reset()
        self._show_hint(_AGAIN)

    def next_mode(self) -> None:
        if self.connection.state.logged_config is None or self._asker.question:
            return
        modes, mode = self._modes, self._mode()
        if self._next_mode:
            self._next_mode[1].cancel()
        mode = modes[(modes.index(mode) + 1) % len(modes)] if mode in modes else modes[0]
        self._next_mode = (mode, asyncio.get_running_loop().call_later(MODE_WAIT_S, self._apply_mode))

    def leave(self) -> None:
        async def once_settled() -> None:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.connection.settled(), LEAVE_WAIT_S)
            self.stop(0)

        self._apply_mode()
        self._spawn(once_settled())

    def stop(self, outcome: int | BaseException) -> None:
        app = self.screen.app
        if app.is_running and not app.is_done:
            app.exit(result=outcome) if isinstance(outcome, int) else app.exit(exception=outcome)

    def _send(self, text: str, when: When) -> None:
        command, _, words = text.partition(" ")
        if text in ("/exit", "/quit"):
            self.leave()
        elif text == "/keys":
            self.transcript.table(keys.KEYS)
        elif command == "/next" and not words.strip():
            self._show_hint("/next takes the words to send.")
        else:
            self._apply_mode()
            self.connection.send(*((words.strip(), "next") if command == "/next" else (text, when)))

    def _apply_mode(self) -> None:
        if self._next_mode:
            (mode, timer), self._next_mode = self._next_mode, None
            timer.cancel()
            if mode != self._mode():
                self.connection.set_mode(mode)

    def _give_back(self, text: str) -> None:
        """Input that was not sent goes back to the prompt."""
        self.screen.draft.document = Document("\n".join(filter(None, [text, self.screen.draft.text])))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        def finished(task: "asyncio.Task[None]") -> None:
            work.close()  # it may have been cancelled before it began
            if not task.cancelled() and (error := task.exception()):
                self.stop(error)

        task = asyncio.create_task(work)
        task.add_done_callback(finished)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _changed(self) -> None:
        self._asker.keep_up()
        self.screen.refresh()

    def _greet(self) -> None:
        session, state, transcript = self._launch.session, self._launch.state, self.transcript
        recent, cut = past.replay(session.engine.log, state, transcript) if state.seq else ([], False)
        title = Text.assemble(
            (f"turnlog {__version__}", "bold"), ("  /help lists the commands, and /keys the keys", "dim")
        )
        transcript.page.extend(self._painter.wrapped(title))
        if state.logged_config:
            transcript.page.extend(self._painter.wrapped(styled(f"Session {session.id}, in {self._cwd()}", "dim")))
        if cut:
            more = styled(f"… `turnlog show {session.id}` has what came before.", "dim")
            transcript.page.add(self._painter.wrapped(more))
        transcript.page.add(recent)
        if self._launch.unfinished:
            transcript.note("This session has unfinished work.")

    def _settle_in(self, config: Config) -> None:
        """Does the setup that needs the session's settings."""

        async def load_history() -> None:
            if prompts := await asyncio.to_thread(past.prompts, self._launch.engine.log, config.folder):
                self.screen.remember(prompts)

        self._spawn(load_history())
        mode = self._launch.this_run.get("permission_mode") if self._launch.unfinished else self._mode()
        if mode and mode not in self._modes:  # the wider modes come round only for whoever started with one
            self._modes.append(mode)

    def _show_hint(self, hint: str) -> None:
        self._hint, self._hint_until = hint, time.monotonic() + HINT_S

    def _mode(self) -> str:
        if self._next_mode:
            return self._next_mode[0]
        return self.connection.wanted_mode or policy_of(self.connection.state.config.policy).mode

    def _cwd(self) -> str:
        config = self.connection.state.logged_config
        return policy_of(config.policy).cwd if config else os.getcwd()

    def _commands(self) -> dict[str, str]:
        state = self.connection.state
        return (available(state) if state.logged_config else HELP) | keys.COMMANDS

    def _above(self) -> Lines:
        connection, painter, response = self.connection, self._painter, self.transcript.response
        state = connection.state
        if self._asker.question:
            return ["", *self._asker.rows()]
        if connection.stalled and state.status != "idle":
            doing = painter.wrapped(Text("The turn is still open. Enter tries again, and Esc ends it.", "yellow"))
        else:
            doing = status.activity(painter, state, response.doing if response else "", connection.progress)
        rows = [*doing, *status.waiting(painter, state, self.unsent), *status.timers(painter, state)]
        return [*(response.preview() if response else []), "", *rows]

    def _below(self) -> Lines:
        state, painter = self.connection.state, self._painter
        if time.monotonic() < self._hint_until:
            return painter.wrapped(styled(self._hint, "yellow"), "  ")
        return [
            status.summary(painter, state, self._mode()) if state.logged_config else status.spinner(painter, "Loading")
        ]
