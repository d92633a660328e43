"""One request to a server: its deadline, and the questions that the server asks on the way."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from mcp_types import ElicitResult
from pydantic import ValidationError

from turnlog.actors.executor.context import CallContext
from turnlog.events.content import Content, Json
from turnlog.events.types import ApprovalAnswered, ApprovalRequested

ASKER_WAIT_S = 0.5  # for other calls to end, when it is not known which one a question belongs to
_NO_PERSON = ("nobody", "timeout")


class Exchange:
    def __init__(self, call: CallContext | None, timeout_s: float | None) -> None:
        self.call = call
        self.limit = asyncio.timeout(timeout_s)
        self.http_status = 0
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.asked = 0
        self._pauses = 0
        self._left_s = 0.0

    @contextmanager
    def paused(self) -> Iterator[None]:
        """The deadline measures the server, so it stands still while a person is asked."""
        now = asyncio.get_running_loop().time
        if not self._pauses and self._running:
            self._left_s = (self.limit.when() or 0.0) - now()
            self.limit.reschedule(None)
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses and self._running:
                self.limit.reschedule(now() + self._left_s)

    @property
    def _running(self) -> bool:
        return not (self.ended.done() or self.limit.expired())

    async def ask(self, server: str, question: Json) -> ApprovalAnswered | None:
        """Asks the user the server's question. Returns None if the call ends first."""
        call = self.call
        assert call is not None
        self.asked += 1
        request = ApprovalRequested(
            id=f"{call.call_id}-{call.job.event.seq}-{self.asked}",  # a call that runs again asks under new ids
            call=call.call.number,
            tool=call.call.block.name,
            input=Content.of(question | {"message": call.masker.text(question["message"])}),
            kind="elicitation",
            origin=server,
        )
        asking = asyncio.create_task(call.ask(request))
        try:
            either: list[asyncio.Future[Any]] = [asking, self.ended]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            return asking.result() if asking.done() and not (asking.cancelled() or asking.exception()) else None
        finally:
            asking.cancel()


# The package runs what it does for a request in that request's context, as far as the protocol lets it.
current_exchange: ContextVar[Exchange | None] = ContextVar("current_exchange", default=None)


async def elicit(server: str, question: Json, open_exchanges: Sequence[Exchange]) -> ElicitResult:
    """Over stdio, the older protocol does not say which call asks. The one that outlasts the others does."""
    known = current_exchange.get()
    suspects = [
        exchange for exchange in ([known] if known and known in open_exchanges else open_exchanges) if exchange.call
    ]
    with ExitStack() as stack:
        for exchange in suspects:
            stack.enter_context(exchange.paused())
        while suspects := [exchange for exchange in suspects if not exchange.ended.done()]:
            if len(suspects) > 1:
                ends = [exchange.ended for exchange in suspects]
                if (await asyncio.wait(ends, timeout=ASKER_WAIT_S, return_when=asyncio.FIRST_COMPLETED))[0]:
                    continue
            asker = min(suspects, key=lambda exchange: exchange.asked)
            if answer := await asker.ask(server, question):
                return _result(answer, question["schema"])
            suspects.remove(asker)
    return ElicitResult(action="cancel")


def _result(answer: ApprovalAnswered, schema: Json) -> ElicitResult:
    if answer.behavior != "allow":
        return ElicitResult(action="cancel" if answer.interrupt or answer.by in _NO_PERSON else "decline")
    fields = schema.get("properties") or {}
    defaults = {name: field["default"] for name, field in fields.items() if field.get("default") is not None}
    try:
        return ElicitResult(action="accept", content=defaults | (answer.input.value if answer.input else {}))
    except ValidationError:
        raise ValueError("the answer's values must be strings, numbers, booleans or lists of strings") from None
