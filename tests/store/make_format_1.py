"""Wrote format-1/: unfinished work in a folder and in PostgreSQL. It runs only under the release of format 1.

Usage: python make_format_1.py PG_DUMP
"""

import gzip
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import threading
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from servers import Postgres

from turnlog import Engine, audit, messages, open_log, tool
from turnlog.testing import ScriptedAPI, Stall, call

FOLDER = Path(__file__).parent / "format-1"
LEDGER = "".join(f"row {number} of the ledger\n" for number in range(1000))
refund = tool(name="refund", needs_approval=True)(lambda order: f"refunded {order}")
OPTIONS = {"tools": [refund], "system_prompt": "You run a shop.", "cwd": "/"}


def fill(location, name):
    from turnlog.store.kept import keep

    script = ["Noted.", "Forked.", "Gone.", call("refund", order=7), Stall(until=threading.Event())]
    with open_log(location) as log, ScriptedAPI(script) as api:
        log.writer = "ann@example"
        engine = Engine(log, client=api.client(), **OPTIONS)
        engine.session("parent").run(f"I live at 12 Rabbit Hole Lane.\n{LEDGER}", by="ann")
        engine.session("parent").fork(id="fork").run("And?", by="ann")
        engine.session("gone").run("Hello.", by="ann")
        engine.session("parked").run("Refund order 7.", by="ann")
        audit.delete(log, ["parent", "gone"], by="ann")
        engine.session("crashed").send("Go.", by="ann")
        api.wait_for(5)
        if log.backend.folder:
            (FOLDER / "kept.txt").write_text(keep(log, "fork", {"TOKEN": "a kept value"})["TOKEN"])
        log.post("fork", messages.received("Any news from Rabbit Hole Lane?", by="ann"))
        (FOLDER / f"{name}-heads.txt").write_text("".join(f"{head}\n" for head in audit.heads(log)))
        os._exit(0)


def crashed(*args):
    subprocess.run([sys.executable, "-P", __file__, *args], check=True, env=os.environ | {"HOME": "/"})


def main():
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as store:
        crashed(store, "folder")
        with tarfile.open(FOLDER / "folder.tar.gz", "w:gz") as archive:
            archive.add(store, ".", filter=lambda entry: None if entry.name.endswith("lock.mdb") else entry)
    with Postgres() as postgres:
        crashed(url := postgres.new_database(), "postgres")
        dump = subprocess.check_output([sys.argv[1], "--inserts", "--no-owner", url], text=True)
        dump = re.sub(r"^(\\|-- Dumped|SET transaction_timeout).*\n", "", dump, flags=re.MULTILINE)
        (FOLDER / "postgres.sql.gz").write_bytes(gzip.compress(dump.encode(), mtime=0))


if __name__ == "__main__":
    fill(*sys.argv[1:]) if len(sys.argv) == 3 else main()
