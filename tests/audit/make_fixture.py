"""Writes format-1/: a store and an export that every later release must still read.

Run `python tests/audit/make_fixture.py` only until that format has been released.
"""

import gzip
import os
import tempfile
from pathlib import Path

from turnlog import Engine, audit, open_log, tool
from turnlog.testing import HTTPError, Reply, ScriptedAPI, call

FOLDER = Path(__file__).parent / "format-1"


@tool(read_only=True)
def lookup(what: str) -> str:
    """Look something up."""
    return "the code is 4821-7730\n" + "a long line of the ledger\n" * (1000 if what == "ledger" else 1)


@tool(needs_approval=True)
def refund(order: int) -> str:
    """Refund an order."""
    return f"refunded {order}"


OPTIONS = {"tools": [lookup, refund, "Agent"], "allow": ["Agent"], "system_prompt": "You run a shop.", "cwd": "/"}
OPTIONS |= {"slash_commands": True}
SCRIPT = [
    ["Looking.", call("lookup", what="ledger")],
    call("Agent", prompt="Check the stock."),
    "There is plenty.",
    HTTPError(529),
    Reply("All is", stop_reason="max_tokens"),
    "All is well.",
    "Forked.",
    "Anything else?",
    call("refund", order=7),
]


def main():
    os.environ["HOME"] = "/"
    with tempfile.TemporaryDirectory() as store, open_log(store) as log, ScriptedAPI(SCRIPT, think=True) as api:
        log.writer = "ann@example"
        hooks = {"Stop": [lambda *_: None]}
        with Engine(
            log, client=api.client(), hooks=hooks, retry_base_s=0.01, result_chars_max=1000, **OPTIONS
        ) as engine:
            session = engine.session("shop")
            session.run("How are we doing?", by="ann")
            session.fork(id="branch").run("And here?", by="ann")
            audit.redact(log, "shop", "4821-7730", by="ann")
            session.run("/compact", by="ann")
            session.run("Thanks.", by="ann")
            assert session.run("Refund order 7.", by="ann").reason == "parked"
            session.fork(5, id="gone")
        audit.delete(log, "gone", by="ann")
        (FOLDER / "shop.jsonl").write_bytes(b"".join(audit.export(log, "shop")))
        (FOLDER / "heads.txt").write_text("".join(f"{head}\n" for head in audit.heads(log)))
        (FOLDER / "data.mdb.gz").write_bytes(gzip.compress(next(Path(store).glob("*/data.mdb")).read_bytes(), mtime=0))


if __name__ == "__main__":
    main()
