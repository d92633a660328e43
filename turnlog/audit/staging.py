"""Reading an export. It is laid out in a store of its own, verified there like any other, and only then copied."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

import msgspec
from msgspec.structs import replace

from turnlog.audit.anchors import Anchor, File
from turnlog.audit.exporting import Chain, Header, Line, readable
from turnlog.audit.history import History, check_root
from turnlog.audit.lines import Lines, numbered
from turnlog.audit.progress import Progress, counted, silent
from turnlog.audit.trusting import powers
from turnlog.audit.verification import NONSENSE, Verdict, verify_all
from turnlog.events.chain import GENESIS, SALT_BYTES, Record, content_digest, peek
from turnlog.events.errors import Refused, TurnlogError
from turnlog.events.labels import Labels, require_labels
from turnlog.events.reducer import fold
from turnlog.store import Batch, Damaged, Head, Log, locks, packing, snapshots
from turnlog.store.backend import FORMAT, Append
from turnlog.store.log import SUBAGENT_MARK, check_id
from turnlog.store.reader import Reader
from turnlog.store.temporary import temporary_log

_PAGE_RECORDS = 2048
_PAGE_BYTES = 16 << 20
_decode_line = msgspec.json.Decoder(Line).decode


class _Version(msgspec.Struct):
    turnlog_export: int


def verify_export(
    lines: Lines, *, anchors: Sequence[Anchor] = (), checkpoint: str | None = None, public_key: File | None = None,
    progress: Progress = silent,
) -> list[Verdict]:  # fmt: skip
    """Checks an export as `verify_all` checks a store. Raises `Refused` if the file is no export at all.

    With `public_key`, the export must carry a proof from a checkpoint that this key signed: from `checkpoint`, if
    that is given. Otherwise it raises `CheckpointFailed`.
    """
    header, rest = _opened(lines)
    if public_key is not None:
        from turnlog.audit.checkpoints.notes import PublicKey
        from turnlog.audit.checkpoints.proofs import included_heads

        signed = included_heads(header.proof, header.heads[0].session, PublicKey.of(public_key), checkpoint)
        anchors = [*anchors, *signed]
    elif checkpoint is not None:
        raise Refused("a checkpoint is checked with the public key of its signer: give that too")
    with _staged(header.heads, rest, anchors, progress) as (_, verdicts):
        return verdicts


def import_export(log: Log, lines: Lines, labels: Labels, *, progress: Progress = silent) -> tuple[list[Head], int]:
    """Imports all of an export's sessions unchanged, or none. Returns their heads and the number of new events."""
    header, rest = _opened(lines)
    with _staged(header.heads, rest, (), progress) as (stage, verdicts):
        for bad in (verdict for verdict in verdicts if not (verdict.ok or verdict.bad_session)):
            raise Refused(f"nothing was imported: session {bad.session}, event {bad.bad_event}: {bad.problem}")
        heads = [stage.head(verdict.session) for verdict in verdicts]
        root = check_root(heads[0].session, "import")
        require_labels(root, stage.backend.labels(root), labels)
        heads[0] = replace(heads[0], untrusted=bool(powers(stage, root)), imported_seq=heads[0].seq)
        with locks.families(log, [heads[0].family]), locks.sessions(log, [root]):
            new = [head for head in heads if _is_new(log, head)]
            if not log.backend.insert(append for head in new for append in _copies(stage, head, progress)):
                raise Refused(f"nothing was imported: the id {root} is taken")
        return heads, sum(head.seq for head in new)


@contextmanager
def _staged(
    chains: Sequence[Chain], rest: Iterator[tuple[int, bytes]], anchors: Sequence[Anchor], progress: Progress
) -> Iterator[tuple[Log, list[Verdict]]]:
    with temporary_log() as stage:
        problem = None
        try:
            for chain in chains:
                _stage(stage, chain, counted(_records(chain, rest), progress, f"reading {chain.session}", chain.seq))
            for number, _ in islice(rest, 1):
                raise Damaged(chains[-1].session, chains[-1].seq + 1, f"line {number} lies beyond the session's head")
        except Damaged as damage:  # the lines after it cannot be told apart, so it is the only verdict
            seq, hash = next((chain.seq, chain.hash) for chain in chains if chain.session == damage.session)
            problem = Verdict(session=damage.session, seq=seq, hash=hash, problem=damage.problem, bad_event=damage.seq)
        checks = verify_all(stage, chains[0].session, anchors=anchors, progress=progress)
        yield stage, [problem] if problem else list(checks)


def _opened(lines: Lines) -> tuple[Header, Iterator[tuple[int, bytes]]]:
    """Reads the header, and returns it with the numbered lines that follow."""
    rest = numbered(lines)
    line = next(rest, (1, b""))[1]
    try:
        if (version := msgspec.json.decode(line, type=_Version).turnlog_export) not in range(1, FORMAT + 1):
            raise Refused(f"the export has format {version}, and this turnlog reads 1 to {FORMAT}")
        chains = (header := msgspec.json.decode(line, type=Header)).heads
    except (ValueError, RecursionError) as error:
        raise Refused(f"this is not a turnlog export: its first line is no header ({error})") from None
    ids = [check_id(chain.session) for chain in chains]
    if not ids or len(set(ids)) < len(ids) or not all(id.startswith(ids[0] + SUBAGENT_MARK) for id in ids[1:]):
        raise Refused("the export's header must name one session, and then each of its subagents once")
    if not all(0 < chain.seq < 1 << 31 for chain in chains):
        raise Refused("the export's header gives a session no events, or too many")
    return header, rest


def _records(chain: Chain, rest: Iterator[tuple[int, bytes]]) -> Iterator[Record]:
    """Yields the records, each checked against itself and the one before it."""
    previous = GENESIS
    for seq in range(1, chain.seq + 1):
        number, text = next(rest, (0, b""))
        if not number:
            raise Damaged(chain.session, seq, "it is missing: the file ends before it")
        try:
            record = _record(_decode_line(text), chain.session, seq)
        except (ValueError, TypeError, IndexError, RecursionError) as error:
            raise Damaged(chain.session, seq, f"line {number}: {error}") from None
        if peek(record.envelope)[0] != previous:
            raise Damaged(chain.session, max(seq - 1, 1), "its hash is not the one that the next record names")
        previous = record.hash
        yield record
    if previous.hex() != chain.hash:
        raise Damaged(chain.session, chain.seq, "its hash is not the session's head")


def _record(line: Line, session: str, seq: int) -> Record:
    envelope, salt = _decoded(line.envelope), _decoded(line.salt)
    record = Record(seq, envelope, salt, tuple(part.encode() for part in line.parts))
    if record.hash.hex() != line.hash:
        raise ValueError("its envelope does not match its hash")
    _, digest, _, found = peek(envelope)
    if (line.session, found) != (session, seq):
        raise ValueError(f"it is missing, and event {found} of {line.session:.140} stands in its place")
    if (salt or record.parts) and (len(salt) != SALT_BYTES or content_digest(salt, record.parts) != digest):
        raise ValueError("its content does not match its digest")
    event = readable(record)
    if "at" in event and _canonical(event) != _canonical(line.event):  # an unknown type is refused later, by name
        raise ValueError("its readable event is not what its envelope and content say")
    return record


def _decoded(text: str) -> bytes:
    if base64.b64encode(data := base64.b64decode(text, validate=True)).decode() != text:
        raise ValueError("its base64 has stray bits")
    return data


def _canonical(value: object) -> bytes:
    """Encodes a value for comparison, since Python takes true for 1 and JSON does not."""
    return msgspec.json.encode(value, order="sorted")


def _stage(stage: Log, chain: Chain, records: Iterable[Record]) -> None:
    """Writes a chain to the staging store. A fork has a copy of what it inherits, and stays in its family."""
    head = Head(session=chain.session, seq=0, hash=b"", family="", created_at=0.0, updated_at=0.0)
    for page in _pages(records):
        if not head.seq:
            first = readable(page[0])
            head = replace(head, family=check_id(first.get("session", chain.session)), created_at=first.get("at", 0.0))
        append = _append(head, page)
        stage.backend.append([append])
        head = append.head
    reader = Reader(stage.backend, head)
    try:
        state = fold(reader.events(content=False))
        labels = History(stage, head).labels(state)
    except (TurnlogError, *NONSENSE):
        return  # the check that follows names the event
    if state.session != chain.session:
        raise Damaged(chain.session, chain.seq, f"the records are those of session {state.session:.140}")
    figures = replace(stage.prepare(Batch(head, (), state)).head, writer="", since=state.at)
    snapshot = snapshots.encode(state, head.hash) if head.seq >= snapshots.EVERY_EVENTS else None
    stage.backend.append([Append(head.hash, figures, (), snapshot=snapshot, labels=labels or None)])


def _pages(records: Iterable[Record]) -> Iterator[list[Record]]:
    page, size = list[Record](), 0
    for record in records:
        page.append(record)
        size += sum(map(len, record.parts))
        if len(page) == _PAGE_RECORDS or size > _PAGE_BYTES:
            yield page
            page, size = [], 0
    if page:
        yield page


def _append(head: Head, page: Sequence[Record]) -> Append:
    blobs: list[tuple[bytes, bytes]] = []
    rows = [packing.pack(record, blobs) for record in page]
    return Append(head.hash if head.seq else None, replace(head, seq=page[-1].seq, hash=page[-1].hash), rows, blobs)


def _copies(stage: Log, head: Head, progress: Progress) -> Iterator[Append]:
    records = counted(Reader(stage.backend, head).records(), progress, f"importing {head.session}", head.seq)
    reached = replace(head, seq=0)
    for page in _pages(records):
        append = _append(reached, page)
        reached = append.head
        if reached == head:
            labels = stage.backend.labels(head.session) or None
            append = replace(append, snapshot=stage.backend.snapshot(head.session), labels=labels)
        yield append


def _is_new(log: Log, head: Head) -> bool:
    """Returns False if the store has the whole session. Raises `Refused` if its id means something else there."""
    known = log.backend.head(head.session)
    if known is None:
        return True
    if not known.deleted_by:
        if Reader(log.backend, known).hash_at(head.seq) == head.hash:
            return False
        why = "has other events under that id"
    elif known.hash != head.hash:  # it might undo a redaction, and the tombstone would no longer be true
        why = f"has the record that {known.deleted_by} deleted it at another point"
    elif _has_forks(log, known):
        why = "keeps part of it for forks"
    else:
        return True
    raise Refused(f"nothing was imported: for session {head.session}, the store {why}; import into another store")


def _has_forks(log: Log, head: Head) -> bool:
    family = (other for other in log.backend.family(head.family) if other.fork_of and not other.deleted_by)
    return any(head.session in _ancestors(log, other) for other in family)


def _ancestors(log: Log, head: Head | None) -> Iterator[str]:
    while head and head.fork_of:
        yield head.fork_of
        head = log.backend.head(head.fork_of)
