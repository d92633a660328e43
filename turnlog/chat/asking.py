"""Putting the session's questions to the person, one at a time, in such a way that no stray key answers one.

A question takes the keyboard only once it has been on the screen for a moment in which no key was pressed. Until
then keys go to the draft, and an answer is a whole line, typed afresh.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

from rich.text import Text

from turnlog.chat.connection import Connection
from turnlog.chat.deferrals import Plan, Questions
from turnlog.chat.forms import Form
from turnlog.chat.page import Page
from turnlog.chat.paint import Lines, Painter
from turnlog.chat.questions import Permission, Question
from turnlog.chat.screen import Screen
from turnlog.events.types import ApprovalRequested

QUIET_S = 0.4
QUIET_IN_A_DRAFT_S = 2.0  # a person may only be looking for the next word
_ASKED_BY: dict[str, Callable[[ApprovalRequested, Painter], Question]] = {
    "elicitation": Form,
    "question": Questions,
    "plan": Plan,
}


class Asker:
    def __init__(
        self,
        connection: Connection,
        screen: Screen,
        page: Page,
        painter: Painter,
        spawn: Callable[[Coroutine[Any, Any, None]], object],
    ) -> None:
        self.question: Question | None = None
        self._connection, self._screen, self._page, self._painter = connection, screen, page, painter
        self._spawn = spawn
        self._request: ApprovalRequested | None = None
        self._quiet_since = 0.0

    def key_pressed(self) -> None:
        self._quiet_since = time.monotonic()

    def keep_up(self) -> None:
        """Shows the next question, and drops one that was settled: here, elsewhere, by a rule or by an interrupt."""
        waiting = self._connection.questions
        if self._request and self._request.seq not in (request.seq for request in waiting):
            self._request = self.question = None
            self._page.unpin()
            self._screen.take_replies(False)
        if self._request is None:
            if waiting and not self._connection.acting:
                self._request = waiting[0]
                self._spawn(self._ask(waiting[0]))
        elif self.question and not self._screen.replying:
            if self._page.has_lines or not self._screen.drafting:
                self.key_pressed()
            elif time.monotonic() - self._quiet_since >= (QUIET_IN_A_DRAFT_S if self._screen.draft.text else QUIET_S):
                self._screen.take_replies(True)

    def rows(self) -> Lines:
        if self.question and self._screen.replying:
            return self.question.choices()
        waits = Text("The question above will be asked when you pause.", "yellow")
        return self._painter.wrapped(waits) if self._screen.draft.text else []

    def reply(self, line: str) -> None:
        """Raises `Unclear`."""
        if self.question and (answer := self.question.take(line)):
            self._connection.answer(self.question.request, answer)
            self.keep_up()

    async def _ask(self, request: ApprovalRequested) -> None:
        painter, state = self._painter, self._connection.state

        def prepare() -> tuple[Question, Lines]:
            kind = _ASKED_BY.get(request.kind)
            question = kind(request, painter) if kind else Permission(request, painter, state)
            return question, question.statement()

        question, statement = await asyncio.to_thread(prepare)
        if self._request is request:
            self.question = question
            self._page.pin(statement)
            self.key_pressed()
            self._screen.refresh()
