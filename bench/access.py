"""What roles and AG-UI cost in the daemon: CPU time for one request, with the client in the same process."""

import asyncio
import os
import time

import httpx2
from common import sealed, table

from turnlog import Engine
from turnlog.daemon import Principal, create_app
from turnlog.testing import ScriptedAPI

SIZES = (20, 400)
ACME = {"tenant": "acme"}
TOKENS = {Principal("admin", ["admin"]): "admin", Principal("ann", labels=ACME): "ann"}


async def measure(engine, size):
    """The user has ten sessions among `size` of its tenant's, and one of them has `size` turns."""
    for number in range(size):
        owner = "ann" if number < 10 else f"user-{number}"
        await engine.session(f"s{number}", labels=ACME | {"turnlog/owner": owner}).aconfigure()
        await engine.session("s0").arun(f"Message {number}")
    transport = httpx2.ASGITransport(create_app(engine, tokens=TOKENS))
    async with httpx2.AsyncClient(transport=transport, base_url="http://daemon") as client:

        async def cpu_ms(token, path, body=None):
            times = []
            for _ in range(9):
                began, headers = time.process_time(), {"authorization": f"Bearer {token}"}
                (await client.request("POST" if body else "GET", path, json=body, headers=headers)).raise_for_status()
                times.append(time.process_time() - began)
            return min(times) * 1000

        run = {"threadId": "s0", "runId": "r", "messages": []}
        for name, *request in (
            ("a session", "/v1/sessions/s1"),
            ("a list of ten", "/v1/sessions?limit=10"),
            ("the messages", "/v1/sessions/s0/messages"),
            ("an AG-UI reconnection", "/v1/ag-ui", run),
        ):
            admin, user = await cpu_ms("admin", *request), await cpu_ms("ann", *request)
            yield size, name, f"{admin:.1f}", f"{user:.1f}", f"{user / admin:.2f}"


async def main():
    rows = []
    for size in SIZES:
        with sealed() as folder, ScriptedAPI("Done.") as api:
            os.environ.update(api.env)
            with Engine(folder / "store") as engine:
                rows += [row async for row in measure(engine, size)]
    table(("Sessions, and turns", "Request", "Admin, ms", "User, ms", "Ratio"), rows)


if __name__ == "__main__":
    asyncio.run(main())
