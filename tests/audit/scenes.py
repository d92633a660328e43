"""Sessions to audit, and ways to look inside a store and to tamper with one."""

import base64
import contextlib
import io

import msgspec
from store_support import opened_with

from turnlog import audit, tool
from turnlog.cli import main
from turnlog.store import packing, runs
from turnlog.store.backend import Row
from turnlog.testing import HTTPError, call

SECRET = "sk-live-9f8e7d6c5b4a39281706fedcba"
BIG = "".join(f"row {number} of the ledger\n" for number in range(1000))  # large enough to be a blob


@tool(read_only=True)
def lookup(what: str) -> str:
    """Look something up."""
    return {"big": BIG, "key": f"the key is {SECRET}, keep it safe"}.get(what, f"{what} has shipped")


@tool
def refund(order: int) -> str:
    """Refund an order."""
    return f"refunded {order}"


TOOLS = [lookup, refund, "Agent"]
OPTIONS = {"tools": TOOLS, "allow": ["Agent"], "system_prompt": "You run a shop."}


def shop(api, engine, id="shop"):
    """Two turns, with a read, a blob, a change, a subagent and a retry."""
    api.add(["Looking.", call("lookup", what="order 7"), call("lookup", what="big")], call("refund", order=7))
    api.add(call("Agent", prompt="Check the stock."), call("lookup", what="stock"), "There is plenty.", "Refunded.")
    api.add(HTTPError(529), "You are welcome.")
    session = engine.session(id)
    assert session.run("Refund order 7.").text == "Refunded."
    assert session.run("Thanks.").text == "You are welcome."
    return session


def first(log, session, type, **fields):
    events = audit.show(log, session, types=[type])
    return next(event for event in events if all(getattr(event, name) == value for name, value in fields.items()))


def problems(log):
    return [
        (verdict.session, verdict.bad_event, verdict.problem) for verdict in audit.verify_all(log) if not verdict.ok
    ]


def exported(log, session):
    return list(audit.export(log, session))


def table(log, name):
    return log.backend.files.transact(lambda txn, db: list(txn.cursor(db=getattr(db, name))))


def blobs(log):
    return [key for key, _ in table(log, "cells") if key[4:5] == b"b"]


def raw_bytes(store):
    """Every byte in the folder, and all that any key left in it can open of what this test has ever sealed."""
    files = {path: path.read_bytes() for path in store.rglob("*") if path.is_file() and path.name != "lock.mdb"}
    keys = b"".join(data for path, data in files.items() if path.name.startswith("keys"))
    return b"".join(files.values()) + opened_with(keys[at + 1 : at + 61] for at in range(0, len(keys), 64))


def decoded_bytes(log):
    """All that the store holds, unpacked without the code that redaction uses to search it."""
    backend, found = log.backend, []
    for head in backend.heads():
        rows = backend.rows(head.session, range(1, head.seq + 1))
        found += [repr(head).encode(), *(row.envelope + (row.content or b"") for row in rows)]
        found += [packing.decompress(backend.blob(head.session, digest)) for digest in packing.blobs_in(rows)]
        found += [packing.decompress(cached[4:]) for cached in [backend.snapshot(head.session)] if cached]
        found += [repr(backend.labels(head.session)).encode(), *(data for _, data in backend.inbox(head.session))]
    return b"\n".join(found)


def stored(log, session, seq, name="envelopes"):
    return next(
        (row.envelope if name == "envelopes" else row.content for row in log.backend.rows(session, [seq])), None
    )


def overwrite(log, session, seq, value, name="envelopes"):
    """As someone who has the keys would. None drops it."""

    def write(tables):
        _, found = tables.runs(session, seq, seq)
        cipher = log.backend.cipher(tables, session, tables.key(session))
        rows = {row.seq: row for run in found for row in runs.rows_of(cipher, run)}
        old = rows.pop(seq, Row(seq, b"", None))
        if name == "contents" or value is not None:
            rows[seq] = Row(seq, old.envelope, value) if name == "contents" else Row(seq, value, old.content)
        for run in found:
            tables.delete_runs(session, run.last, run.last)
        for run in runs.seal(cipher, [rows[at] for at in sorted(rows)], packed=True):
            tables.put_run(session, run)

    log.backend.packer.pack()  # or another packer, already at work, could put the old records back
    with log.backend.packer.paused:
        log.backend.transact(write, "write")


def change_cell(log, session, kind, edit):
    """The first blob (b"b") or the snapshot (b"s"), as someone who has the keys would."""

    def write(tables):
        cipher = log.backend.cipher(tables, session, tables.key(session))
        [(name, value)] = tables.cells(session, kind, kind + b"\xff" * 17, 1)[1] or [(kind, None)]
        tables.put_cell(session, name, cipher.seal(edit(value and cipher.open(value, kind)), kind))

    log.backend.transact(write, "write")


def change_head(log, session, **changes):
    log.backend.transact(lambda t: t.put_head(msgspec.structs.replace(t.head(session), **changes)), "write")


def b64(data):
    return base64.b64encode(data).decode()


def turnlog(store, *words):
    """Runs a command in this process: its status, its stdout and its stderr."""
    out, err = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = main([words[0], "--store", str(store), *map(str, words[1:])])
        except SystemExit as exit:
            status = exit.code
    return status, out.buffer.getvalue().decode(), err.getvalue()
