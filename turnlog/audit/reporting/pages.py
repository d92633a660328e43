"""One file from the view's scripts and styles, under a policy that lets nothing else run or load.

No logged text is ever put into the markup. It travels as JSON, and the scripts make text nodes of it.
"""

import base64
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from turnlog.events.content import encode

ASSETS = Path(__file__).parent / "assets"
_VIEW = ("dom", "markdown", "blocks", "calls", "conversation", "charts", "timeline", "inspector", "verdict", "view")
_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<link rel="icon" href="data:,">
<title>turnlog</title>
<style>{style}</style>
</head>
<body>
<noscript>This page needs JavaScript.</noscript>
<script type="application/json" id="data">{data}</script>
<script type="module">{script}</script>
</body>
</html>
"""


class Page(NamedTuple):
    html: str
    policy: str


def page(assets: Sequence[str | Path], *, data: object = None, connects: bool = False) -> Page:
    """Builds a page. `assets` are its own scripts and styles, which follow the view's."""
    files = [ASSETS / name for name in ("view.css", *(f"{script}.js" for script in _VIEW), *assets)]
    style, script = (
        "".join(file.read_text("utf-8") for file in files if file.suffix == end) for end in (".css", ".js")
    )
    directives = [
        "default-src 'none'",
        f"script-src {_hash(script)}",
        f"style-src {_hash(style)}",
        "img-src data:",
        *(["connect-src 'self'"] if connects else []),
        "base-uri 'none'",
        "form-action 'none'",
        "require-trusted-types-for 'script'",  # so that even a slip in our own scripts cannot parse text as markup
        "trusted-types 'none'",
    ]
    policy, text = "; ".join(directives), encode(data).decode().replace("<", "\\u003c")
    return Page(_PAGE.format(policy=policy, style=style, script=script, data=text), policy)


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(sha256(source.encode()).digest()).decode()}'"
