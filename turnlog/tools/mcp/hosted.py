"""Servers of type "sdk" live in the program that drives the engine, which says here how to reach them."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from turnlog.events.content import Json

if TYPE_CHECKING:
    from turnlog.actors.services import Services

Send = Callable[[str, Json], Awaitable[Json | None]]
senders: dict["Services", Send] = {}


def register_sdk_transport(services: "Services", send: Send) -> None:
    """`send(server, message)` is awaited on the actors' loop for each JSON-RPC message, and returns its response.

    Register it before the first session loads. Requests overlap, and one that is given up is cancelled.
    """

    async def forget() -> None:
        senders.pop(services, None)

    senders[services] = send
    services.on_close.append(forget)
