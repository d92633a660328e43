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
        self._greeted: dict[str, bool] = {}  # whether it has SessionEnd hooks

    def greet(self, state: State) -> tuple[Event, ...]:
        points = {hook.point for hook in state.config.hooks}
        if state.session in self._greeted or not points & {"SessionStart", "SessionEnd"}:
            return ()
        self._greeted[state.session] = "SessionEnd" in points
        if len(self._greeted) > SESSIONS_REMEMBERED:
            del self._greeted[next(iter(self._greeted))]
        source = "fork" if state.forked else "resume" if state.turns else "startup"
        return hooks.fire(state, "SessionStart", source, lambda: {"source": source})

    async def part(self, runtime: Runtime, session: str, reason: str) -> None:
        if self._greeted.pop(session, False):
            await self._end(runtime, session, reason)
        for part in runtime.on_part:
            await part(session)

    async def _end(self, runtime: Runtime, session: str, reason: str) -> None:
        with suppress(TurnlogError):  # another process has it now, and will see it off
            if session in runtime.live or await control.is_at_rest(runtime, session):
                await runtime.submit(
                    session, [lambda state: hooks.fire(state, "SessionEnd", reason, lambda: {"reason": reason})]
                )

    async def part_from_all(self, runtime: Runtime) -> None:
        await asyncio.gather(*(self.part(runtime, session, "other") for session in list(self._greeted)))
