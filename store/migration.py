"""Copies the sessions of a format-1 store into the tables of format 2. Envelopes and hashes stay as they are."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Protocol

from turnlog.events.chain import SALT_BYTES
from turnlog.store import packing, runs
from turnlog.store.backend import Head, Progress, Row
from turnlog.store.keys import Cipher, MasterKey
from turnlog.store.sealed import MESSAGE
from turnlog.store.tables import BLOB, RECORD, Tables

OWNERS_WAIT_S = 10.0
_PAGE_RECORDS = 1024
_REPORT_S = 2.0

Step = Callable[[Tables], object]


class Source(Protocol):
    """A store of format 1, as of one moment."""

    def count(self) -> int:
        """The number of records."""

    def heads(self) -> Iterable[Head]: ...

    def rows(self, session: str) -> Iterable[Row]: ...

    def blob(self, family: str, digest: bytes) -> bytes | None: ...

    def messages(self) -> Iterable[tuple[str, bytes]]: ...

    def records(self, session: str) -> Iterable[tuple[str, bytes]]:
        """The named records that the session is to have."""


def steps(source: Source, master: MasterKey, location: object, progress: Progress | None) -> Iterator[Step]:
    """Each writes a bounded amount, and must be run before the next is taken. Snapshots, a cache, are left behind."""
    report, what, done, total = progress or _on_stderr(), f"migrating {location} to format 2", 0, source.count()

    def cipher(tables: Tables, session: str) -> Cipher:
        return Cipher(master.unwrap(tables.wrapped_key(tables.key(session)) or b"") or b"")

    def put_rows(session: str, rows: list[Row]) -> Step:
        def step(tables: Tables) -> None:
            for run in runs.seal(cipher(tables, session), rows, packed=True):
                tables.put_run(session, run)
            tables.add_change(session, rows[0].seq, rows[-1].seq)

        return step

    def put_blob(session: str, digest: bytes, blob: bytes) -> Step:
        return lambda t: t.put_cell(session, BLOB + (own := cipher(t, session)).blind(digest), own.seal(blob, BLOB))

    def put_record(session: str, name: bytes, value: bytes) -> Step:
        return lambda tables: tables.put_cell(session, name, cipher(tables, session).seal(value, name))

    def put_message(session: str, message: bytes) -> Step:
        return lambda tables: tables.put_message(session, None, cipher(tables, session).seal(message, MESSAGE))

    def put_head(head: Head) -> Step:
        return lambda tables: tables.put_head(head)

    for head in source.heads():
        yield put_head(head)
        rest, copied, before = map(_converted, source.rows(head.session)), set[bytes](), done
        while page := list(islice(rest, _PAGE_RECORDS)):
            report(what, done, total)
            yield put_rows(head.session, page)
            for digest in packing.blobs_in(page) - copied:
                copied.add(digest)
                if blob := source.blob(head.family, digest):
                    yield put_blob(head.session, digest, blob)
            done += len(page)
        for name, value in source.records(head.session) if done > before else ():
            yield put_record(head.session, RECORD + name.encode(), value)
    for session, message in source.messages():
        yield put_message(session, message)
    report(what, total, total)


def _converted(row: Row) -> Row:
    """Format 1 compressed each content alone: a codec byte, the salt, and the parts in that codec."""
    if (content := row.content) is None:
        return row
    try:
        parts = packing.decompress(content[:1] + content[1 + SALT_BYTES :])
    except ValueError:  # damaged, and so it stays, for `verify` to name
        return row
    return Row(row.seq, row.envelope, content[1 : 1 + SALT_BYTES] + parts)


def _on_stderr() -> Progress:
    """Prints progress now and then, and always the end, since a migration cannot be undone."""
    last = time.monotonic()

    def report(what: str, done: int, total: int) -> None:
        nonlocal last
        if done == total or time.monotonic() - last >= _REPORT_S:
            last = time.monotonic()
            print(f"turnlog: {what}: {done:,} of {total:,} events", file=sys.stderr, flush=True)

    return report
