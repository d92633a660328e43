"""Serves one client over stream-json: reads its lines, opens the session at the first, and takes the rest in order."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager, AsyncExitStack, suppress
from dataclasses import dataclass, replace

from turnlog.cli.launch import Launch
from turnlog.events.content import Json
from turnlog.events.errors import Refused, TurnlogError
from turnlog.protocol import callbacks, controls, handshake
from turnlog.protocol.conversation import Conversation
from turnlog.protocol.inbound import Initialize, parse_line, shaped
from turnlog.protocol.lines import Extras, Translator
from turnlog.protocol.steps import Step
from turnlog.protocol.wire import INPUT_LINE_BYTES_MAX, Reply, Wire

WAITING_LINES_MAX = 1000  # then reading waits


@dataclass(kw_only=True)
class Server:
    wire: Wire
    open_session: Callable[..., AbstractContextManager[Launch]]  # takes `options`, `hooks` and `approver`
    extras: Extras
    asks_client: bool  # it has a `can_use_tool` callback
    observe: Callable[[Step], None]
    warn: Callable[[str], None]
    conversation: Conversation | None = None

    async def serve(self) -> bool:
        """Serves until the input ends and every prompt has its result. False if the last of those was an error."""
        waiting: asyncio.Queue[Json | None] = asyncio.Queue(WAITING_LINES_MAX)
        reading = asyncio.create_task(self._read(waiting))  # it outlives the engine, whose last hooks need answers
        try:
            async with AsyncExitStack() as stack:
                if first := await waiting.get():
                    await self._converse(await self._open(stack, first), first, waiting)
        finally:
            reading.cancel()
            self.wire.close()
        return not (self.conversation and self.conversation.failed)

    async def _read(self, waiting: "asyncio.Queue[Json | None]") -> None:
        """Answers to our requests skip the queue, since what is at its head may be waiting for them."""
        with suppress(OSError):
            async for data in self.wire.lines():
                try:
                    if line := self._sort(data):
                        await waiting.put(line)
                except Refused as problem:
                    self.warn(f"skipped a line of input: {problem}")
        await waiting.put(None)

    def _sort(self, data: bytes | None) -> Json | None:
        if data is None:
            raise Refused(f"it is over {INPUT_LINE_BYTES_MAX:,} bytes")
        line = parse_line(data) if data.strip() else {"type": "keep_alive"}
        match line.get("type"):
            case "user":
                return line
            case "control_request":
                shaped(line.get("request_id"), str, "request_id")
                return line
            case "control_response":
                self.wire.answered(shaped(line.get("response"), Reply, "control response"))
            case "keep_alive" | "control_cancel_request":  # each request is answered before a cancel could be read
                pass
            case kind:
                raise Refused(f"its type is {kind!r:.80}")
        return None

    async def _open(self, stack: AsyncExitStack, first: Json) -> Conversation:
        """Opens the session. A failure is final: without the client's hooks, calls that they refuse might run."""
        try:
            request = shaped(first["request"], Initialize, "initialize") if _is_initialize(first) else Initialize()
            approver = callbacks.Approver(self.wire)
            approver.launch = launch = stack.enter_context(
                self.open_session(
                    options=handshake.options_of(request),
                    hooks=callbacks.hooks_of(self.wire, request.hooks or {}),
                    approver=approver.ask if self.asks_client else None,
                )
            )
            engine = await stack.enter_async_context(launch.engine)
            engine.host_mcp_servers(callbacks.mcp_sender(self.wire))
            extras = replace(self.extras, subagent_text=self.extras.subagent_text or request.forward_subagent_text)
            self.conversation = Conversation(launch, self.wire, Translator(extras), self.observe)
            welcome = await handshake.initialize(self.conversation, request)
        except TurnlogError as error:
            if first["type"] == "control_request":
                await self._reply(first, "error", error=str(error))
            raise
        if _is_initialize(first):
            await self._reply(first, "success", response=welcome)
        return self.conversation

    async def _converse(self, conversation: Conversation, first: Json, waiting: "asyncio.Queue[Json | None]") -> None:
        try:
            async with asyncio.TaskGroup() as group:
                relaying = group.create_task(conversation.relay())
                group.create_task(conversation.resume_parked())
                warming = group.create_task(_load_sdk(conversation.launch))
                line = await waiting.get() if _is_initialize(first) else first
                while line:
                    await (conversation.take(line) if line["type"] == "user" else self._control(conversation, line))
                    line = await waiting.get()
                await conversation.settled()
                relaying.cancel()
                warming.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _control(self, conversation: Conversation, line: Json) -> None:
        try:
            response = await controls.answer(conversation, shaped(line.get("request"), dict, "request"))
        except Exception as error:  # whatever a request runs into, the session goes on
            await self._reply(line, "error", error=str(error) if isinstance(error, TurnlogError) else repr(error))
        else:
            await self._reply(line, "success", response=response)

    async def _reply(self, to: Json, subtype: str, **fields: object) -> None:
        response = {"subtype": subtype, "request_id": to["request_id"], **fields}
        await self.wire.send({"type": "control_response", "response": response})


async def _load_sdk(launch: Launch) -> None:
    """Loads the SDK early, so that the first prompt need not wait for it."""
    with suppress(Exception):  # the first request meets the same fault, and reports it
        await launch.engine.awarm_up(launch.session)


def _is_initialize(line: Json) -> bool:
    request = line.get("request")
    return line["type"] == "control_request" and isinstance(request, dict) and request.get("subtype") == "initialize"
