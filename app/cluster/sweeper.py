"""The store is the truth, and a signal is only quicker. This calls for every session that a signal should have moved.

One is missing if its sender died after the commit, if Temporal was down or has lost its own data, or if the input
came from the command line.
"""

import asyncio
import time
from contextlib import suppress

from turnlog.actors.runtime import Runtime
from turnlog.cluster.temporal import CALLS_AT_ONCE, Temporal
from turnlog.store import StoreError
from turnlog.store.postgres.placements import Placements, Unattended

SWEEP_S = 1.0
MAIL_PATIENCE_S = 3.0
TURN_PATIENCE_S = 10.0  # time for Temporal to move a dead node's sessions by itself
REPEAT_S = 60.0


async def sweep(runtime: Runtime, placements: Placements, temporal: Temporal, queue: str) -> None:
    call_at: dict[Unattended, float] = {}

    async def call(one: Unattended) -> bool:
        placed = await runtime.threads.run(placements.queue_of, one.session, queue)
        if heard := await temporal.call(one.session, placed):
            call_at[one] = time.monotonic() + REPEAT_S
        return heard

    while True:
        await asyncio.sleep(SWEEP_S)
        with suppress(StoreError):  # the routes and the sessions report it
            found, now = await runtime.threads.run(placements.unattended, queue, runtime.clock()), time.monotonic()
            call_at = {one: call_at.get(one, now + (MAIL_PATIENCE_S if one.mail else TURN_PATIENCE_S)) for one in found}
            due = [one for one, at in call_at.items() if at <= now]
            for start in range(0, len(due), CALLS_AT_ONCE):
                if not any(await asyncio.gather(*map(call, due[start : start + CALLS_AT_ONCE]))):
                    break
