"""Sessions to audit, and ways to look inside a store and to tamper with one."""

import base64
import contextlib
import io

import msgspec

from turnlog import audit, tool
from turnlog.cli import main
from turnlog.store import packing
from turnlog.store.local.tables import entry, record_key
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


def raw_bytes(store):
    return b"".join(path.read_bytes() for path in store.rglob("*") if path.is_file() and path.name == "data.mdb")


def decoded_bytes(log):
    """All that the store holds, unpacked without the code that redaction uses to search it."""
    found = [value for name in ("envelopes", "inbox", "heads") for _, value in table(log, name)]
    found += [packing.decompress(blob) for _, blob in table(log, "blobs")]
    found += [packing.decompress(snapshot[4:]) for _, snapshot in table(log, "snapshots")]
    for _, content in table(log, "contents"):
        found += [part for part in packing.unpack(content)[1] if isinstance(part, bytes)]
    return b"\n".join(found)


def stored(log, session, seq, name="envelopes"):
    def read(txn, db):
        return txn.get(record_key(entry(txn, db, session)[0], seq), db=getattr(db, name))

    return log.backend.files.transact(read)


def overwrite(log, session, seq, value, name="envelopes"):
    """None drops it."""

    def write(txn, db):
        key, where = record_key(entry(txn, db, session)[0], seq), getattr(db, name)
        txn.delete(key, db=where) if value is None else txn.put(key, value, db=where)

    log.backend.files.transact(write, write=True)


def change_head(log, session, **changes):
    def write(txn, db):
        number, head = entry(txn, db, session)
        txn.put(
            session.encode(), msgspec.msgpack.encode((number, msgspec.structs.replace(head, **changes))), db=db.heads
        )

    log.backend.files.transact(write, write=True)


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
