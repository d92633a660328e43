"""SessionStart and SessionEnd: the hooks that mark a session's use by one process, however often it loads."""

import asyncio
from contextlib import suppress

from turnlog import control
from turnlog.actors.runtime import Runtime
from turnlog.events.errors import TurnlogError
from turnlog.events.rules import hooks
from turnlog.events.state import State
from turnlog.events.types import Event

SESSIONS_REMEMBERED = 10_000  # one that is forgotten gets SessionStart again, and no SessionEnd


class LifecycleHooks:
    def __init__(self) -> None:
        self._started: dict[str, bool] = {}  # whether it has SessionEnd hooks

    def start(self, state: State) -> tuple[Event, ...]:
        """Returns the events that fire SessionStart, the first time that this process uses a session."""
        points = {hook.point for hook in state.config.hooks}
        if state.session in self._started or not points & {"SessionStart", "SessionEnd"}:
            return ()
        self._started[state.session] = "SessionEnd" in points
        if len(self._started) > SESSIONS_REMEMBERED:
            del self._started[next(iter(self._started))]
        source = "fork" if state.forked else "resume" if state.turns else "startup"
        return hooks.fire(state, "SessionStart", source, lambda: {"source": source})

    async def end(self, runtime: Runtime, session: str, reason: str) -> None:
        if self._started.pop(session, False):
            await self._fire_end(runtime, session, reason)
        for release in runtime.services.on_session_end:
            await release(session)

    async def _fire_end(self, runtime: Runtime, session: str, reason: str) -> None:
        with suppress(TurnlogError):  # another process has it now, and will fire the hooks
            if session in runtime.live or await control.is_at_rest(runtime, session):
                await runtime.submit(
                    session, [lambda state: hooks.fire(state, "SessionEnd", reason, lambda: {"reason": reason})]
                )

    async def end_all(self, runtime: Runtime) -> None:
        await asyncio.gather(*(self.end(runtime, session, "other") for session in list(self._started)))
