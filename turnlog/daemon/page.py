"""The daemon's page. It holds no data: it asks for the token, and then uses the routes as any client does."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from functools import cache
from pathlib import Path

from starlette.responses import HTMLResponse

from turnlog.audit.reporting.chronicle import Chronicle
from turnlog.audit.reporting.pages import Page, page
from turnlog.daemon.streams import Framer, frame
from turnlog.events.content import encode
from turnlog.events.labels import Labels
from turnlog.store import Head

_ASSETS = Path(__file__).parent / "assets"
_SCRIPTS = ("client", "cards", "inbox", "holds", "schedules", "costs", "live", "sessions", "console")


@cache
def _shell() -> Page:
    return page([_ASSETS / "console.css", *(_ASSETS / f"{name}.js" for name in _SCRIPTS)], connects=True)


def response() -> HTMLResponse:
    html, policy = _shell()
    return HTMLResponse(html, headers={"content-security-policy": f"{policy}; frame-ancestors 'none'"})


def record_framer() -> Framer:
    chronicle = Chronicle()
    return lambda event: frame("record", chronicle.record(event))


async def view_chunks(head: Head, labels: Labels, records: AsyncGenerator[bytes]) -> AsyncIterator[bytes]:
    """Starts with the log's length, so that the page can tell how much of a damaged one is missing."""
    async with aclosing(records):
        yield frame("head", encode({"seq": head.seq, "labels": labels}))
        async for chunk in records:
            yield chunk
