"""Reading the store from an event loop."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import ParamSpec, TypeVar

from turnlog.actors.threads import Threads

P = ParamSpec("P")
T = TypeVar("T")


class Reads:
    """Runs blocking work on threads, but only so many at once: the rest wait their turn."""

    def __init__(self, at_once: int) -> None:
        self._threads = Threads()
        self._places = asyncio.Semaphore(at_once)

    async def __call__(self, read: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        async with self._places:
            return await self._threads.run(partial(read, *args, **kwargs))
