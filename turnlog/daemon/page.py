"""The daemon's page. It holds no data: it asks for the token, and then uses the routes as any client does."""

from functools import cache
from pathlib import Path

from starlette.responses import HTMLResponse

from turnlog.audit.reporting.chronicle import Chronicle
from turnlog.audit.reporting.pages import Page, page
from turnlog.daemon.streams import Framer, frame

_ASSETS = Path(__file__).parent / "assets"


@cache
def _shell() -> Page:
    return page([_ASSETS / name for name in ("console.css", "client.js", "live.js", "console.js")], connects=True)


def response() -> HTMLResponse:
    html, policy = _shell()
    return HTMLResponse(html, headers={"content-security-policy": f"{policy}; frame-ancestors 'none'"})


def record_framer() -> Framer:
    chronicle = Chronicle()
    return lambda event: frame("record", chronicle.record(event))
