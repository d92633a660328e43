"""Control requests change a session's options, or close it. Neither is an event that the inbox could hold.

Only the node that has the session can do them. They go through the store, since options can hold a prompt.
"""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress

import msgspec

from turnlog.actors.resources import MissingTools
from turnlog.engine import Engine
from turnlog.events.content import Json
from turnlog.events.errors import ConfigError, EngineClosed, Refused, TurnlogError
from turnlog.store import SessionBusy, StoreError, UnknownSession
from turnlog.store.postgres.placements import Placements

ANSWER_WAIT_S = 20.0  # longer than a takeover
_ANSWER_POLL_S = 0.03
_POLL_S = 0.25
_ERRORS = {kind.__name__: kind for kind in (ConfigError, MissingTools, Refused, StoreError, UnknownSession)}


class ControlRequests:
    def __init__(self, engine: Engine, placements: Placements, call: Callable[[str], None]) -> None:
        self._engine, self._placements, self._call = engine, placements, call
        self._in_thread = engine.runtime.services.threads.run
        self._running: dict[bytes, asyncio.Task[None]] = {}

    async def ask(self, session: str, options: Json | None) -> None:
        """Has the session's node configure it, or with None close it. Raises that node's error."""
        token, request = os.urandom(16), self._engine.secrets.mask(msgspec.json.encode(options))
        await self._in_thread(self._placements.ask, token, session, request)
        self._call(session)
        try:
            async with asyncio.timeout(ANSWER_WAIT_S):
                while (answer := await self._in_thread(self._placements.answer_to, token)) is None:
                    await asyncio.sleep(_ANSWER_POLL_S)
        except TimeoutError:
            raise StoreError(
                f"no node has answered for session {session} in {ANSWER_WAIT_S:g} s: "
                "check that Temporal and a node of its task queue are running, and ask again"
            ) from None
        finally:
            await self._in_thread(self._placements.withdraw, token)
        if answer:
            kind, message = msgspec.json.decode(answer, type=tuple[str, str])
            raise _ERRORS.get(kind, TurnlogError)(message)

    async def run_for(self, session: str) -> bool:
        """Runs a session's requests; False if it has none. Raises `SessionBusy` if another node has it."""
        requests = await self._in_thread(self._placements.asked, ANSWER_WAIT_S, session)
        for request in requests:
            await asyncio.shield(self._start(*request))
        return bool(requests)

    async def watch(self) -> None:
        """Polls for the requests of the sessions that are running here, which no signal reaches."""
        live = self._engine.runtime.live
        while True:
            await asyncio.sleep(_POLL_S)
            with suppress(StoreError):
                for request in await self._in_thread(self._placements.asked, ANSWER_WAIT_S) if live else ():
                    if (handle := live.get(request[1])) and not handle.leaving:
                        self._start(*request)

    def _start(self, token: bytes, session: str, request: bytes) -> asyncio.Task[None]:
        def finished(task: asyncio.Task[None]) -> None:
            if task.cancelled() or task.exception():
                del self._running[token]
            else:  # a list that was read before the answer may still name it
                asyncio.get_running_loop().call_later(ANSWER_WAIT_S, self._running.pop, token)

        if token not in self._running:
            self._running[token] = self._engine.runtime.services.spawn(self._run(token, session, request))
            self._running[token].add_done_callback(finished)
        return self._running[token]

    async def _run(self, token: bytes, session: str, request: bytes) -> None:
        engine, answer = self._engine, b""
        try:
            if (options := msgspec.json.decode(request)) is not None:
                await engine.session(session).aconfigure(**options)
            else:  # its use may have begun on another node
                engine.lifecycle.start(await self._in_thread(engine.log.state, session))
                await engine.lifecycle.end(engine.runtime, session, "other")
        except (SessionBusy, EngineClosed):  # its next node does it
            raise
        except TurnlogError as error:
            answer = msgspec.json.encode((type(error).__name__, str(error)))
        await self._in_thread(self._placements.answer, token, answer)
