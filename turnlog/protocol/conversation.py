"""A client's prompts going into a session, and the session's lines going out.

Clients pair results with prompts by counting, so each prompt gets exactly one. The result of any other turn, such
as one that a crash left open, goes out as the system line `other_result`.
"""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import aclosing
from typing import Any, cast
from uuid import uuid4

from turnlog.cli.launch import Launch
from turnlog.events import types as ev
from turnlog.events.content import Json
from turnlog.events.errors import Refused, TurnlogError
from turnlog.protocol.inbound import Prompt, shaped
from turnlog.protocol.lines import Translator
from turnlog.protocol.steps import Fold, Step
from turnlog.protocol.wire import Wire
from turnlog.results import Result

HELD_PROMPTS_MAX = 1000
# The Agent SDK sets this to hear when we are busy, and keeps our input open for its callbacks meanwhile.
_WANTS_STATE = "CLAUDE_CODE_SDK_READS_SESSION_STATE"


class Conversation:
    def __init__(self, launch: Launch, wire: Wire, translator: Translator, observe: Callable[[Step], None]) -> None:
        self.launch, self.session = launch, launch.session
        self.failed = False  # the last prompt's result was an error
        self._wire, self._translator, self._observe = wire, translator, observe
        self._fold = Fold(launch.engine.log, launch.state)
        # Only this process's turns are the client's business, so it does not poll for those of others.
        self._subscription = launch.engine.subscriptions.open(
            self.session.id, launch.state.seq, raw=translator.extras.partial, poll_s=None
        )
        self._sent: dict[str, str | None] = {}  # the client's uuid for each unanswered prompt, by the input's key
        self._keys: dict[int, str] = {}  # by the input's event
        self._held: list[Json] | None = [] if launch.unfinished else None
        self._idle = asyncio.Event()
        self._idle.set()

    async def relay(self) -> None:
        """Write the session's lines, until cancelled."""
        while True:
            for step in self._fold.steps(await self._subscription.atake()):
                self._observe(step)
                self._wire.queue(self._lines(step))
            self._note_state()
            await self._wire.flush()

    async def finish_earlier_work(self) -> None:
        """Prompts wait for it, since they are not to run under the options of the process that left it."""
        if self._held is None:
            return
        self._note_state()
        await self.session.aresume()
        while self._held:
            await self._send(self._held.pop(0))
        self._held = None
        self._note_state()
        await self._wire.flush()

    async def take(self, line: Json) -> None:
        if self._held is None:
            await self._send(line)
        elif len(self._held) < HELD_PROMPTS_MAX:
            self._held.append(line)
        else:
            await self._refuse(line, f"{HELD_PROMPTS_MAX} prompts are waiting already, which is the limit")

    async def settled(self) -> None:
        """Wait until every prompt has its result and no turn is running."""
        self._note_state()
        while not self._idle.is_set():
            await self._idle.wait()
        await self._wire.flush()

    async def _send(self, line: Json) -> None:
        key = str(uuid4())
        try:
            prompt, session = shaped(line, Prompt, "user message"), self.session
            if session.engine.log.head(session.id).status == "parked" and not self._sent:
                raise Refused(f"session {session.id} has a parked turn: answer it, interrupt it or resume it first")
            if self.launch.unfinished:
                await asyncio.to_thread(self.launch.begin_own_turns)
            content = prompt.message.content
            if prompt.client_composed and isinstance(content, str):
                content = [{"type": "text", "text": content}]
            stream = session.astream(content, key=key)
            self._sent[key] = prompt.uuid
            self._note_state()
            # Unlike `send`, a stream is refused if the session is another process's. It starts with the commit.
            async with aclosing(cast(Any, aiter(stream))) as items:
                await anext(items, None)
        except TurnlogError as error:
            self._sent.pop(key, None)
            await self._refuse(line, str(error))

    async def _refuse(self, line: Json, why: str) -> None:
        refusal = Result(session_id=self.session.id, text=why, is_error=True, reason="prompt_blocked")
        *opening, result = self._translator.closing(refusal, self.session.state)
        self.failed = True
        self._wire.queue([*opening, result | _naming([line.get("uuid")])])
        self._note_state()
        await self._wire.flush()

    def _lines(self, step: Step) -> Iterator[Json]:
        event = step.event
        if isinstance(event, ev.InputReceived) and event.key in self._sent:
            self._keys[event.seq] = event.key
        for line in self._translator.lines(step):
            if line["type"] != "result":
                yield line
                continue
            inputs = event.inputs if isinstance(event, ev.TurnEnded) else list(self._keys)  # a park holds them all
            if uuids := [self._sent.pop(self._keys.pop(seq)) for seq in inputs if seq in self._keys]:
                self.failed = line["is_error"]
                yield line | _naming(uuids)
            else:
                yield line | {"type": "system", "subtype": "other_result", "result_subtype": line["subtype"]}

    def _note_state(self) -> None:
        state = self._fold.state
        busy = bool(self._sent) or self._held is not None or state.status == "running"
        if busy != self._idle.is_set():
            return
        (self._idle.clear if busy else self._idle.set)()
        if os.environ.get(_WANTS_STATE) == "1":
            news = {"subtype": "session_state_changed", "state": "running" if busy else "idle", "sdk_host_only": True}
            self._wire.queue([{"type": "system", **news, "session_id": self.session.id, "uuid": str(uuid4())}])


def _naming(uuids: list[Any]) -> Json:
    named = [uuid for uuid in uuids if isinstance(uuid, str)]
    return {"user_message_uuid": named[-1], "user_message_uuids": named} if named else {}
