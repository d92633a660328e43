"""The seam between the routes and whoever runs a session.

The routes read the store themselves, and change a session only through a `Runner`. `LocalRunner` runs sessions in
this process. One that places them on other machines can post each event to the session's inbox and wake its owner.
"""

from typing import Protocol

from turnlog.daemon.limits import Limits
from turnlog.engine import Engine
from turnlog.events import types as ev
from turnlog.events.content import Json
from turnlog.events.labels import Labels


class Runner(Protocol):
    """Its methods are called on the server's loop with a root session's id, and return once the change is on disk."""

    async def start(self) -> None:
        """From now on, see to it that unfinished turns are carried on."""

    async def stop(self) -> None: ...

    async def deliver(self, session: str, event: ev.Event, labels: Labels | None = None) -> bool:
        """Logs an event from outside. False if it was a repeat or meant nothing; raises `Refused` as `admit` does.

        Input creates the session, with `labels`. If one that exists lacks them, this raises `LabelConflict`.
        """

    async def interrupt(self, session: str, by: str) -> bool:
        """Ends the open turn. Returns False if there is none."""

    async def configure(self, session: str, options: Json, labels: Labels | None = None) -> None:
        """Change a session's own options, creating it if need be. `labels` are as for `deliver`."""

    async def close(self, session: str) -> None:
        """Run its SessionEnd hooks and end its MCP servers. It can be used again."""


class LocalRunner:
    def __init__(self, engine: Engine, limits: Limits) -> None:
        self._engine = engine
        self._sweep_s = limits.sweep_s

    async def start(self) -> None:
        await self._engine.asweep(self._sweep_s)

    async def stop(self) -> None:
        await self._engine.asweep(None)

    async def deliver(self, session: str, event: ev.Event, labels: Labels | None = None) -> bool:
        return await self._engine.session(session, labels=labels).adeliver(event)

    async def interrupt(self, session: str, by: str) -> bool:
        return await self._engine.session(session).ainterrupt(by=by)

    async def configure(self, session: str, options: Json, labels: Labels | None = None) -> None:
        await self._engine.session(session, labels=labels).aconfigure(**options)

    async def close(self, session: str) -> None:
        await self._engine.session(session).aend()
