"""A client's prompts going into a session, and the session's lines going out.

Clients pair results with prompts by counting, so each prompt gets exactly one. The result of any other turn, such
as one that a crash left open, goes out as the system line `other_result`.
"""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import aclosing
from itertools import count
from typing import Any, cast
from uuid import uuid4

from turnlog.cli.launch import Launch
from turnlog.events import types as ev
from turnlog.events.content import Content, Json
from turnlog.events.errors import Refused, TurnlogError
from turnlog.events.settings import Config
from turnlog.protocol.ids import prompt_key
from turnlog.protocol.inbound import Prompt, shaped
from turnlog.protocol.lines import Translator
from turnlog.protocol.steps import Fold, Step
from turnlog.protocol.wire import Wire
from turnlog.results import Result
from turnlog.session import Session

HELD_PROMPTS_MAX = 1000
# The Agent SDK sets this to hear when we are busy, and keeps our input open for its callbacks meanwhile.
_WANTS_STATE = "CLAUDE_CODE_SDK_READS_SESSION_STATE"
_SHOWS_STATE = "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS"  # and its caller sets this to hear that too


class Conversation:
    config: Config  # as of the last `configure`

    def __init__(self, launch: Launch, wire: Wire, translator: Translator, observe: Callable[[Step], None]) -> None:
        self.launch = launch
        self.failed = False  # the last prompt's result was an error
        # The first prompt may be "Stop!", so work that a killed run left is not loaded until the model can hear it.
        self.paused = launch.unfinished and launch.state.status != "parked"
        self._wire, self._translator, self._observe = wire, translator, observe
        self._fold = Fold(launch.engine.log, launch.state)
        # Only this process's turns are the client's business, so it does not poll for those of others.
        self._subscription = launch.engine.subscriptions.open(
            self.session.id, launch.state.seq, raw=translator.extras.partial, poll_s=None
        )
        self._sent: dict[str, Prompt] = {}  # those without a result, by the input's key
        self._keys: dict[int, str] = {}  # by the input's event
        self._held: list[Json] | None = [] if launch.unfinished and not self.paused else None
        self._results = count()
        self._idle = asyncio.Event()
        self._idle.set()

    @property
    def session(self) -> Session:
        return self.launch.session

    @property
    def resuming(self) -> bool:
        return self._held is not None

    @property
    def busy(self) -> bool:
        return bool(self._sent) or self.resuming or (self._fold.state.status == "running" and not self.paused)

    async def configure(self, **options: Any) -> Config:
        """Changes the session's options. While it is paused, they wait to be logged with the first prompt."""
        launch = self.launch
        before = [dict(layer) for layer in (launch.this_run, launch.in_force)]
        changes = launch.changing(**options)
        try:
            if self.paused:
                session = launch.engine.session(self.session.id, **launch.given | changes)
                self.config, launch.session = await session.apreview(), session
            else:
                self.config = (await self.session.aconfigure(**changes)).config
        except TurnlogError:
            launch.this_run, launch.in_force = before
            raise
        launch.given |= changes
        return self.config

    async def interrupt(self) -> None:
        if not self.paused:
            await self.session.ainterrupt()

    def waiting(self) -> list[str]:
        """Returns the uuids of the prompts that no turn has taken up."""
        uuids = [prompt.uuid for _, prompt in self._queued()] + [line.get("uuid") for line in self._held or ()]
        return [uuid for uuid in uuids if uuid]

    async def withdraw(self, uuid: str | None = None) -> list[str | None]:
        """Takes back one waiting prompt, or all of them, and returns the uuids. They get no result."""
        gone = [line.get("uuid") for line in self._held or () if uuid in (None, line.get("uuid"))]
        if self._held:
            self._held[:] = [line for line in self._held if line.get("uuid") not in gone]
        for received, prompt in reversed(self._queued()):
            returned = ev.InputReturned(input=received.seq, why=Content.of("The client took it back."))
            if uuid in (None, prompt.uuid) and await self.session.adeliver(returned):
                self._sent.pop(received.key, None)
                gone.insert(0, prompt.uuid)
        self._note_state()
        return gone

    def _queued(self) -> list[tuple[ev.InputReceived, Prompt]]:
        state = self.session.state if self._sent else self._fold.state  # the fold may be behind
        taken = state.turn.started.input if state.turn else 0
        queue = (queued.received for queued in state.queue if queued.received.seq != taken)
        return [(received, self._sent[received.key]) for received in queue if received.key in self._sent]

    async def relay(self) -> None:
        """Write the session's lines, until cancelled."""
        while True:
            for step in self._fold.steps(await self._subscription.atake()):
                self._observe(step)
                self._wire.queue(self._lines(step))
            self._note_state()
            await self._wire.flush()

    async def resume_parked(self) -> None:
        """Puts a parked turn's questions to this client. Prompts wait, so as not to run under that turn's options."""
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
        key = ""
        try:
            prompt, session = shaped(line, Prompt, "user message"), self.session
            content, wanted = prompt.as_input(), prompt_key(prompt.uuid or str(uuid4()))
            if wanted in self._sent or self._fold.state.keys.input_of(wanted):
                raise Refused(f"the prompt {prompt.uuid:.80} has been received already")
            overtakes = self.paused or prompt.priority == "now"
            if session.engine.log.head(session.id).status == "parked" and not (self._sent or overtakes):
                raise Refused(f"session {session.id} has a parked turn: answer it, interrupt it or resume it first")
            if self.launch.unfinished and not self.paused:
                await asyncio.to_thread(self.launch.begin_own_turns)
            stream = session.astream(content, key=wanted, when="now" if overtakes else "next", interrupt=overtakes)
            self._sent[key := wanted] = prompt
            self._note_state()
            # Unlike `send`, a stream is refused if the session is another process's. It starts with the commit.
            async with aclosing(cast(Any, aiter(stream))) as items:
                await anext(items, None)
            self.paused = self.launch.unfinished = False
        except TurnlogError as error:
            self._sent.pop(key, None)
            await self._refuse(line, str(error))

    async def _refuse(self, line: Json, why: str) -> None:
        refusal = Result(session_id=self.session.id, text=why, is_error=True, reason="prompt_blocked")
        *opening, result = self._translator.closing(refusal, self.session.state)
        self.failed = True
        self._wire.queue([*opening, result | self._answering([line.get("uuid")], None)])
        self._note_state()
        await self._wire.flush()

    def _lines(self, step: Step) -> Iterator[Json]:
        event = step.event
        if isinstance(event, ev.InputReceived) and event.key in self._sent:
            self._keys[event.seq] = event.key
        for line in self._translator.lines(step):
            if line.get("isReplay") and isinstance(event, ev.InputDelivered):
                prompt = self._sent.get(self._keys.get(event.input, ""))
                line |= _given(uuid=prompt.uuid, origin=prompt.origin) if prompt else {}
            if line["type"] != "result":
                yield line
                continue
            inputs = event.inputs if isinstance(event, ev.TurnEnded) else list(self._keys)  # a park holds them all
            keys = [self._keys.pop(seq) for seq in inputs if seq in self._keys]
            if prompts := [self._sent.pop(key) for key in keys if key in self._sent]:
                self.failed = line["is_error"]
                yield line | self._answering([prompt.uuid for prompt in prompts], prompts[-1].origin)
            else:
                yield line | {"type": "system", "subtype": "other_result", "result_subtype": line["subtype"]}

    def _answering(self, uuids: list[Any], origin: Any) -> Json:
        """Returns the fields by which a client pairs a result with its prompts."""
        named = [uuid for uuid in uuids if isinstance(uuid, str)]
        fields = _given(user_message_uuid=named and named[-1], user_message_uuids=named, origin=origin)
        return fields | {"result_index": next(self._results), "queued_turn_count": len(self._sent)}

    def _note_state(self) -> None:
        busy = self.busy
        if busy != self._idle.is_set():
            return
        (self._idle.clear if busy else self._idle.set)()
        shown = os.environ.get(_SHOWS_STATE, "").lower() in ("1", "true")
        if shown or os.environ.get(_WANTS_STATE) == "1":
            news = {"type": "system", "subtype": "session_state_changed", "state": "running" if busy else "idle"}
            self._wire.queue([news | _given(sdk_host_only=not shown, session_id=self.session.id, uuid=str(uuid4()))])


def _given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value}
